--- All of the server's services, and the commands that change them.
local C = require("luastream.core").C
local Service = require "luastream.server.service"
local codec = require "luastream.json.codec"
local find_circle = require "luastream.server.circles"
local replies = require "luastream.server.replies"
local scheduler = require "luastream.engine.scheduler"
local scripts = require "luastream.server.scripts"
local streams = require "luastream.server.streams"
local uuid = require "luastream.library.uuid"

local MOST_SERVICES = 1000
--- A service between two streams has 16 open. The server has some, and a script that is checked or tried.
local DESCRIPTORS_EACH, SPARE_DESCRIPTORS = 18, 128

---@class luastream.Services
---@field by_id table<string, luastream.Service>
---@field private by_state_stream table<string, luastream.Service>? made anew after each change
---@field private most integer
---@field private server luastream.Server
---@field private lock luastream.Lock for changes, which may concern several
local Services = {}
Services.__index = Services

--- The stored ones, not yet started.
---@param server luastream.Server
---@param descriptors integer how many they may open. The process would not survive their lack
---@return luastream.Services
function Services.load(server, descriptors)
  local self = setmetatable({ server = server, by_id = {}, lock = scheduler.lock() }, Services)
  self.most = math.min(
    math.floor(math.max(descriptors - SPARE_DESCRIPTORS, 0) / DESCRIPTORS_EACH),
    MOST_SERVICES
  )
  for _, found in ipairs(server.store:list(C.ls_view_entries, nil, Service.SPACE, "", 0)) do
    self.by_id[found.name] = Service.new(server, (codec.decode(found.value)))
  end
  return self
end

---@param test? fun(service: luastream.Service): any
---@return luastream.Service[] by id
function Services:list(test)
  local list = {}
  for _, service in pairs(self.by_id) do
    list[#list + 1] = (not test or test(service)) and service or nil
  end
  table.sort(list, function(a, b) return a.record.definition.id < b.record.definition.id end)
  return list
end

--- Refuses the request if there is none.
---@param id string
---@return luastream.Service
function Services:find(id)
  return self.by_id[id] or replies.refuse(404, 'there is no service "%s"', id)
end

--- The service whose `state_stream` has a name, if one has.
---@param name string
---@return luastream.Service?
function Services:shown_by(name)
  if not self.by_state_stream then
    self.by_state_stream = {}
    for _, service in ipairs(self:list()) do
      local shown = service.record.definition.state_stream
      if shown then self.by_state_stream[shown] = service end
    end
  end
  return self.by_state_stream[name]
end

---@return table<string, number> by stream and group
function Services:positions()
  local positions = {}
  for _, found in ipairs(self.server.store:list(C.ls_view_positions)) do
    positions[found.name .. " " .. found.value] = found.next
  end
  return positions
end

--- Calls a method of some services, all at once. Raises the first error, once all are done.
---@param list luastream.Service[]
---@param method string
function Services.each(list, method)
  local left, done, problem = #list, scheduler.condition(), nil
  for _, service in ipairs(list) do
    scheduler.spawn(function()
      local ok, raised = pcall(service[method], service)
      left, problem = left - 1, problem or not ok and raised
      done:notify()
    end)
  end
  while left > 0 do
    done:wait()
  end
  if problem then error(problem, 0) end
end

--- Calls `change` while no other change is under way.
---@param change function
function Services:exclusively(change)
  self.lock:acquire()
  local ok, problem = pcall(change)
  self.by_state_stream = nil
  self.lock:release()
  if not ok then error(problem, 0) end
end

--- Calls `change` while no service reads these streams, and `also` does not run.
---@param names string[]
---@param also luastream.Service?
---@param change function
function Services:without_readers(names, also, change)
  local paused = self:list(function(service)
    for _, name in ipairs(service:state() == "RUNNING" and names or {}) do
      if service.record.holdings.inputs["stream:" .. name] then return true end
    end
    return service == also
  end)
  local ok, problem = pcall(function()
    Services.each(paused, "stop")
    change()
  end)
  Services.each(paused, "resume")
  if not ok then error(problem, 0) end
end

-- Checks ------------------------------------------------------------------------------------------

--- Refuses a record that does not go with the other services.
---@private
---@param record luastream.ServiceRecord
function Services:check_neighbours(record)
  local own, all = record.definition, { record }
  local state_stream = own.state_stream
  for id, other in pairs(self.by_id) do
    local holdings = id ~= own.id and other.record.holdings
    all[#all + 1] = holdings and other.record or nil
    for label, group in pairs(holdings and holdings.inputs or {}) do
      if group ~= true and record.holdings.inputs[label] == group and not label:find "^kafka:" then
        replies.refuse(409, 'the service "%s" reads %s as the group "%s" too', id, label, group)
      end
    end
    for state in pairs(holdings and holdings.folds or {}) do
      if record.holdings.folds[state] then
        replies.refuse(409, 'the service "%s" has the state "%s" too', id, state)
      end
    end
  end
  if state_stream and streams.find(self.server.store, state_stream) then
    replies.refuse(409, 'there is a stream "%s"; choose another state_stream', state_stream)
  end
  local circle = find_circle(all, self.server.url)
  if circle then
    replies.refuse(400, "the service would feed itself: its input comes back through%s", circle)
  end
end

--- The record that a definition would have. Refuses one that would not run.
---@private
---@param defined luastream.Definition
---@param before luastream.ServiceRecord?
---@param resets? boolean
---@return luastream.ServiceRecord
function Services:examine(defined, before, resets)
  if defined.script and not scripts.get(self.server.store, defined.script) then
    replies.refuse(400, 'there is no script "%s"; POST it to /script/ first', defined.script)
  end
  local record = {
    definition = defined,
    group = before and not resets and before.group
      or ("service.%s.%s"):format(defined.id:sub(1, 200), uuid():sub(1, 8)),
    disabled = before and before.disabled or false,
  }
  Service.examine(self.server, record)
  return record
end

-- Commands ----------------------------------------------------------------------------------------

---@param defined luastream.Definition
---@return luastream.Service
function Services:create(defined)
  local function check_room()
    if self.by_id[defined.id] then
      replies.refuse(409, 'there is a service "%s" already; PUT replaces it', defined.id)
    end
    if #self:list() >= self.most then
      local remedy = self.most < MOST_SERVICES and "; for more, raise its limit on open files" or ""
      replies.refuse(409, "this server may have %d services%s", self.most, remedy)
    end
  end
  check_room()
  local service = Service.new(self.server, self:examine(defined))
  self:exclusively(function()
    check_room()
    self:check_neighbours(service.record)
    service:save(service.record)
    self.by_id[defined.id] = service
    service:resume()
  end)
  return service
end

--- Calls `change` exclusively, if the service is still there by then.
---@private
---@param service luastream.Service
---@param change function
function Services:changing(service, change)
  self:exclusively(function()
    if self:find(service.record.definition.id) == service then return change() end
    replies.refuse(409, "the service has been replaced meanwhile")
  end)
end

--- Calls `change` exclusively, with the record that a service would have by a definition. Its script
--- loads before that, since it may take long.
---@private
---@param service luastream.Service
---@param defined luastream.Definition
---@param resets boolean?
---@param change fun(record: luastream.ServiceRecord)
function Services:redefining(service, defined, resets, change)
  local before = service.record
  local record = self:examine(defined, before, resets)
  self:changing(service, function()
    if service.record ~= before then
      record = self:examine(
        defined == before.definition and service.record.definition or defined,
        service.record,
        resets
      )
    end
    record.disabled = service.record.disabled
    self:check_neighbours(record)
    change(record)
  end)
end

---@param service luastream.Service
---@param defined luastream.Definition
---@param resets? boolean
function Services:replace(service, defined, resets)
  self:redefining(service, defined, resets, function(record)
    self:without_readers(
      resets and service:outputs() or {},
      service,
      function() service:save(record, resets) end
    )
  end)
end

---@param service luastream.Service
function Services:delete(service)
  self:changing(service, function()
    service:stop()
    service:save(nil)
    self.by_id[service.record.definition.id] = nil
  end)
end

--- Has a service run its script as that is now: between two messages, if it is running.
---@param service luastream.Service
function Services:restart(service)
  self:redefining(service, service.record.definition, false, function(record)
    if record.disabled then self.refuse_disabled(service) end
    local problem = service:state() == "RUNNING" and service.run:reload()
    if problem then replies.refuse(400, "%s", problem) end
    service.is_stopped = false
    service:save(record)
    service:resume()
  end)
end

---@private
---@param service luastream.Service
function Services.refuse_disabled(service)
  replies.refuse(409, 'the service "%s" is disabled; enable it', service.record.definition.id)
end

--- Stops or starts a service.
---@param service luastream.Service
---@param command "stop"|"start"|"disable"|"enable"
function Services:switch(service, command)
  self:changing(service, function()
    local record = service.record
    if command == "start" and record.disabled then self.refuse_disabled(service) end
    if command == "disable" or command == "enable" then
      record.disabled = command == "disable"
      service:save(record)
    end
    service.is_stopped = command == "stop" or command == "disable"
    if service.is_stopped then service:stop() end
    service:resume()
  end)
end

return Services
