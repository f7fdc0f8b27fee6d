--- One service: its definition, what it has in the store, and its job.
local C = require("luastream.core").C
local Run = require "luastream.server.guest_run"
local codec = require "luastream.json.codec"
local definition = require "luastream.server.definition"
local history = require "luastream.server.history"
local metrics = require "luastream.monitor.metrics"
local replies = require "luastream.server.replies"
local tally = require "luastream.engine.tally"

--- In tail position, so that no line of it is taken for the user's.
local OWN_SCRIPT = 'return require("luastream.server.guest").declare(_G)'

--- What a service's script reads and writes, as it last loaded.
---@class luastream.Holdings
---@field inputs table<string, string|true> by label, the group if there is one
---@field outputs table<string, true> labels
---@field folds table<string, true> the names of their state
---@field flows string[][] the labels of an input and an output that its messages reach

--- What is stored of it. Later releases must read this.
---@class luastream.ServiceRecord
---@field definition luastream.Definition
---@field holdings luastream.Holdings
---@field group string names its position and state. A new start has another, since a broker's offsets stay
---@field disabled boolean

---@class luastream.Service
---@field record luastream.ServiceRecord
---@field run luastream.GuestRun? the latest
---@field is_stopped boolean? by a command
---@field locations { of: table<string, number>, count: integer, scanned: number }? of its output's keys
---@field private server luastream.Server
local Service = { SPACE = "server:services" }
Service.__index = Service

---@param server luastream.Server
---@param record luastream.ServiceRecord
---@return luastream.Service
function Service.new(server, record)
  return setmetatable({ server = server, record = record }, Service)
end

---@param server luastream.Server
---@param command "run"|"check"
---@param guest table a luastream.Guest, but for its memory
---@return luastream.GuestRun
function Service.launch(server, command, guest)
  guest.memory = server.config.services.memory
  return Run.start({
    command = command,
    name = guest.definition.script or "service",
    source = OWN_SCRIPT,
    arguments = {},
    data = server.config.streams.path,
    log_format = server.log_format,
    guest = guest,
  }, server.config.services)
end

---@param summary luastream.Summary
---@param is_pipeline boolean one may send its failures round again
---@return luastream.Holdings
local function holdings_of(summary, is_pipeline)
  local holdings = { inputs = {}, outputs = {}, folds = {}, flows = codec.mark_list {} }
  for _, step in ipairs(summary.steps) do
    if step.source then holdings.inputs[step.source] = step.group or true end
    if step.sink then holdings.outputs[step.sink] = true end
    for _, label in
      ipairs(step.sink and not (is_pipeline and step.is_handler) and step.origins or {})
    do
      local is_ours = not is_pipeline or label:find "^stream:"
      holdings.flows[#holdings.flows + 1] = is_ours and { label, step.sink } or nil
    end
    if step.state then holdings.folds[step.state] = true end
  end
  return holdings
end

--- Loads a service's script without running it, and sets its holdings. Refuses the request if that fails.
---@param server luastream.Server
---@param record luastream.ServiceRecord
function Service.examine(server, record)
  local run =
    Service.launch(server, "check", { definition = record.definition, group = record.group })
  local problem = run:await_end()
  if problem then replies.refuse(400, "%s", problem) end
  record.holdings = holdings_of(assert(run.summary), record.definition.service == "pipeline")
end

-- The store ---------------------------------------------------------------------------------------

--- Adds to a change that its positions and state are gone.
---@private
---@param change luastream.Change
function Service:forget(change)
  local holdings = self.record.holdings
  for _, found in ipairs(self.server.store:list(C.ls_view_positions)) do
    local is_own = found.value == self.record.group
      or found.value == holdings.inputs["stream:" .. found.name]
      or found.value == holdings.inputs[found.name]
    if is_own then C.ls_change_forget(change, found.name, found.value) end
  end
  for state in pairs(holdings.folds) do
    C.ls_change_delete_state(change, state)
  end
end

--- The streams of this server that it writes.
---@return string[]
function Service:outputs()
  local names = {}
  for label in pairs(self.record.holdings.outputs) do
    names[#names + 1] = label:match "^stream:(.*)"
  end
  return names
end

--- Stores a record in place of its own, in one commit with what goes with that.
---@param record luastream.ServiceRecord? nil deletes the service
---@param resets? boolean its output and state are emptied
function Service:save(record, resets)
  local store, id = self.server.store, self.record.definition.id
  local change, json = store:change(), record and codec.encode(record)
  if resets or not record then self:forget(change) end
  for _, name in ipairs(resets and self:outputs() or {}) do
    history.cut(store, change, name)
    C.ls_change_append(change, name, nil)
  end
  local input = record and definition.local_name(record.definition.input_stream)
  if input then C.ls_change_append(change, input, nil) end
  store.put(change, Service.SPACE, id, json)
  store:commit(change)
  self.record, self.locations = record or self.record, nil
end

-- The job -----------------------------------------------------------------------------------------

---@return "RUNNING"|"STOPPED"|"FAILED"
function Service:state()
  local run = self.run
  if run and run.error and not (self.is_stopped and run.status) then return "FAILED" end
  return run and not run.status and "RUNNING" or "STOPPED"
end

--- Refuses the request if the job cannot be ended.
function Service:stop()
  if self.run and not self.run:stop() then
    replies.refuse(
      409,
      'the service "%s" is inside a call that cannot be interrupted; try again, or restart the server',
      self.record.definition.id
    )
  end
end

--- Starts it, unless it runs or is meant not to, and waits for its script to load.
function Service:resume()
  if
    self.is_stopped
    or self.record.disabled
    or self.server.is_draining
    or self:state() == "RUNNING"
  then
    return
  end
  if self.run and not self.run:stop() then return end
  self.run = Service.launch(
    self.server,
    "run",
    { definition = self.record.definition, group = self.record.group }
  )
  self.run:await_load()
end

--- How many messages of its inputs it has not finished, as far as that is known.
---@private
---@param positions table<string, number> by stream and group
---@return number?
function Service:lag(positions)
  local lag, run = nil, self.run
  for label, group in pairs(self.record.holdings.inputs) do
    local name = group ~= true and label:match "^stream:(.*)"
    local found = name and C.ls_view_stream(self.server.store.view, name)
    if name and found ~= nil then
      lag = (lag or 0)
        + math.max(found.next - math.max(positions[name .. " " .. group] or 0, found.first), 0)
    end
  end
  for _, counter in ipairs(run and run.monitor and tally.list(run.monitor.job) or {}) do
    local is_lag = counter.name:find "^lag " or counter.name:find "^behind "
    if is_lag and counter.total >= 0 then lag = (lag or 0) + counter.total end
  end
  return lag
end

--- Its definition, and how it stands.
---@param positions table<string, number> by stream and group
---@return table
function Service:describe(positions)
  local run, state = self.run, self:state()
  local remedy = ("To start afresh, POST /service/%s/reset"):format(self.record.definition.id)
  local described = {
    state = state,
    disabled = self.record.disabled,
    error = run and state == "FAILED" and run.error:gsub("To start afresh, [^\n]*", remedy) or nil,
    obstacle = run and state == "RUNNING" and metrics.obstacle(assert(run.monitor)) or nil,
    read = run and run:count_read() or 0,
    lag = self:lag(positions),
  }
  for field, value in pairs(self.record.definition) do
    described[field] = value
  end
  return described
end

return Service
