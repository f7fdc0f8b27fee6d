--- A Lua list, or a function that is called until it returns nil.
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"

local C = core.C

--- A batch leaves at any of these, and whenever the function waits.
local MOST_RECORDS, MOST_BYTES, LONGEST_SECONDS = 2048, 2 ^ 18, 0.002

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

---@param node luastream.Node
---@param port luastream.Port
---@param job luastream.Job
---@return any handle
---@return fun() stop
function lua_source.start(node, port, job)
  local room, stopping, ended = scheduler.condition(), false, false
  local handle =
    C.ls_fed_source(core.context.job, port, node.id, scheduler.listen(function() room:notify() end))
  local model = ffi.new("ls_record", { data = "" })
  local feeder =
    setmetatable({ node = node, handle = handle, model = model, bytes = 0, count = 0 }, Feeder)
  local next_value = lua_source.iterator(node.source.address)
  tally.add("bytes_total", math.huge)

  local function finish(outcome)
    if ended then return end
    ended = true
    feeder:flush()
    C.ls_source_end(handle, outcome)
  end

  --- Returns false after the last value.
  local function feed_batch()
    local due = C.ls_clock() + LONGEST_SECONDS
    repeat
      local value = next_value()
      if value == nil or ended then return false end
      if not rawequal(value, codec.drop) then feeder:add(value) end
    until (feeder.batch and feeder.batch.count >= MOST_RECORDS)
      or feeder.bytes >= MOST_BYTES
      or C.ls_clock() > due
    return true
  end

  local calling = false
  scheduler.spawn(function()
    while not stopping do
      if C.ls_source_admit(handle) then
        calling = true
        local ok, more = xpcall(feed_batch, script.trap)
        calling = false
        feeder:flush()
        if not ok then
          local text, where = script.untrap(more)
          job:fail(("%s: the source's function failed:\n  %s"):format(where or node.where, text))
        end
        if not ok or not more then return finish(C.LS_EXHAUSTED) end
        scheduler.pause()
      else
        room:wait()
      end
    end
    finish(C.LS_STOPPED)
  end)

  return handle,
    function()
      stopping = true
      C.ls_source_stop(handle)
      -- A function that is asleep may be so for long. It is given a moment, for a value in hand.
      if calling then
        scheduler.spawn(function()
          scheduler.sleep(1)
          finish(C.LS_STOPPED)
        end)
      end
    end
end

return lua_source
