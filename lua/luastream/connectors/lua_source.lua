--- A Lua list, or a function that is called until it returns nil.
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local log = require "luastream.library.log"
local plan = require "luastream.plan"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"

local C, activity = core.C, core.context.activity

--- A batch leaves at any of these, and whenever the function waits.
local MOST_RECORDS, MOST_BYTES, LONGEST_SECONDS = 2048, 2 ^ 18, 0.002

--- A function that is asleep when it should stop gets this long, for a value that it has in hand.
local GRACE_SECONDS = 1

local lua_source = { options = {} }

---@param owner string
---@param address table|function
---@param options table
---@return luastream.Endpoint
function lua_source.declare(owner, address, options)
  local is_list = type(address) == "table"
  for position in pairs(type(address) == "table" and address or {}) do
    if type(position) ~= "number" then
      script.fail(
        "%s: the table must be a list of messages, as in { { id = 1 }, { id = 2 } }",
        owner
      )
    end
  end
  return {
    connector = lua_source,
    address = address,
    options = options,
    label = is_list and "a list" or "a function",
    replayable = is_list,
  }
end

function lua_source.check() end

--- A list is unchanged if its values are, and a function if its code is.
---@param address table|function
---@return string
function lua_source.identity(address)
  if type(address) == "table" then return codec.encode(address) or tostring(address) end
  return script.owns(address) and string.dump(address, true) or "a library's function"
end

--- The function that gives the next value. It passes over holes in a list.
---@param address table|function
---@return fun(): any
function lua_source.iterator(address)
  if type(address) == "function" then return address end
  local position, last = 0, table.maxn(address)
  return function()
    repeat
      position = position + 1
    until position > last or address[position] ~= nil
    return address[position]
  end
end

---@class luastream.Feeder
---@field node luastream.Node
---@field handle any
---@field batch luastream.Batch?
---@field model any the record that those of the batch are like
---@field bytes integer
---@field count integer values so far
---@field next_value fun(): any
---@field room luastream.Condition
---@field stopping boolean?
---@field ended boolean?
local Feeder = {}
Feeder.__index = Feeder

function Feeder:flush()
  if not self.batch then return end
  C.ls_source_deliver(self.handle, self.batch, self.count)
  tally.add_repairs()
  self.batch = nil
end

---@param value any
function Feeder:add(value)
  if not self.batch then
    self.batch, self.bytes = C.ls_batch_new(core.context.job, self.node.id), 0
    self.model.envelope = C.ls_batch_envelope(self.batch, nil)
    scheduler.spawn(function() self:flush() end)
  end
  self.count = self.count + 1
  self.model.line = self.count
  local kind, text, problem = C.LS_TEXT, value, nil
  if type(value) ~= "string" or #value > settings.max_message then
    kind, text, problem = C.LS_JSON, codec.encode(value, settings.max_message)
  end
  if text then
    C.ls_batch_add_value(self.batch, self.model, kind, text, #text)
    self.bytes = self.bytes + #text
  else
    C.ls_batch_add_failure(
      self.batch,
      self.model,
      failures.draft(C.LS_DECODE, self.node.id, problem or "")
    )
  end
end

---@param outcome integer
function Feeder:finish(outcome)
  if self.ended then return end
  self.ended = true
  self:flush()
  C.ls_source_end(self.handle, outcome)
end

--- Returns false after the last value.
---@return boolean
function Feeder:fill()
  local due = C.ls_clock() + LONGEST_SECONDS
  repeat
    activity.step, activity.beat = self.node.id, activity.beat + 1
    local value = self.next_value()
    if value == nil then return false end
    if self.ended then
      log.warn(
        self.node.where .. ": the source's function was stopped, so its last value is not read"
      )
      return false
    end
    if not rawequal(value, codec.drop) then self:add(value) end
    local is_full = self.batch and (self.batch.count >= MOST_RECORDS or self.bytes >= MOST_BYTES)
  until is_full or C.ls_clock() > due
  return true
end

---@param fail fun(report: string)
function Feeder:run(fail)
  while not self.stopping do
    if C.ls_source_admit(self.handle) then
      local ok, more = xpcall(self.fill, script.trap, self)
      activity.step = 0
      self:flush()
      if not ok then
        local text, where = script.untrap(more)
        fail(("%s: the source's function failed:\n  %s"):format(where or self.node.where, text))
      end
      if not ok or not more then return self:finish(C.LS_EXHAUSTED) end
      scheduler.pause()
    else
      self.room:wait()
    end
  end
  self:finish(C.LS_STOPPED)
end

function Feeder:stop()
  if self.stopping then return end
  self.stopping = true
  C.ls_source_stop(self.handle)
  scheduler.spawn(function()
    scheduler.sleep(GRACE_SECONDS)
    self:finish(C.LS_STOPPED)
  end)
end

---@param endpoint luastream.Endpoint
---@param id integer
---@param port luastream.Port
---@param fail fun(report: string)
---@return luastream.Reading
function lua_source.start(endpoint, id, port, fail)
  local room = scheduler.condition()
  local wake = scheduler.listen(function(event)
    if event.kind == C.LS_ROOM then return room:notify() end
    if endpoint.on_commit then endpoint.on_commit(event.value) end
  end)
  local feeder = setmetatable({
    node = plan.node(id),
    handle = C.ls_fed_source(core.context.job, port, id, wake),
    model = ffi.new("ls_record", { data = "" }),
    next_value = lua_source.iterator(endpoint.address),
    room = room,
    bytes = 0,
    count = 0,
  }, Feeder)
  tally.add("bytes_total", math.huge)
  scheduler.spawn(function() feeder:run(fail) end)
  return { stop = function() feeder:stop() end }
end

return lua_source
