--- Makes a stage's calls, up to its `concurrency` at once and the oldest first: on tasks of this
--- thread or, for a blocking step, on threads of its own.
local buffer = require "string.buffer"
local core = require "luastream.core"
local ffi = require "ffi"
local heap = require "luastream.heap"
local scheduler = require "luastream.engine.scheduler"
local settings = require "luastream.settings"
local writes = require "luastream.engine.writes"

local C = core.C

--- One message's turn.
---@class luastream.Call
---@field at number the least goes first
---@field batch luastream.Batch
---@field position integer
---@field out luastream.Batch? its results; nil if it was given up
---@field note any
---@field consumed integer?
---@field caller luastream.Caller

---@class luastream.Caller
---@field wants fun(self, call: luastream.Call): boolean false gives it up
---@field is_urgent fun(self, call: luastream.Call): boolean finished results wait for it
---@field finish fun(self, call: luastream.Call)

---@class luastream.Crew
---@field size integer
---@field ready luastream.Call[] a heap
---@field backlog number the bytes of results that have not left; its callers count them
---@field private stage luastream.Stage
---@field private pool luastream.Pool?
---@field private busy integer
---@field private idle { cursor: luastream.Cursor, loop: luastream.Loop? }[]
local Crew = {}
Crew.__index = Crew

---@param stage luastream.Stage
---@param pool luastream.Pool?
---@return luastream.Crew
function Crew.new(stage, pool)
  return setmetatable({
    stage = stage,
    pool = pool,
    size = stage.concurrency.size,
    ready = {},
    backlog = 0,
    busy = 0,
    idle = {},
  }, Crew)
end

--- Results can be far larger than their messages, so calls stop while those pile up.
---@private
function Crew:may_start()
  local call = self.ready[1]
  if not call then return false end
  return self.backlog < settings.memory / 4 or call.caller:is_urgent(call)
end

---@private
function Crew:new_hand()
  local cursor = ffi.gc(C.ls_cursor_new(nil, settings.max_message), C.ls_cursor_free) --[[@as luastream.Cursor]]
  cursor.guarded = self.stage.guarded
  return { cursor = cursor, loop = not self.pool and self.stage.loop:fork() or nil }
end

---@private
---@param call luastream.Call
function Crew:make(call, hand)
  local cursor = hand.cursor
  C.ls_cursor_aim(cursor, call.batch, call.position)
  if self.pool then
    self.pool:lend(self.stage, cursor)()
    call.out, call.note =
      cursor.out, cursor.note.data ~= nil and buffer.decode(assert(core.text(cursor.note))) or nil
  else
    local run = hand.loop:advance(cursor)
    call.out, call.note = writes.confirm(run, cursor.out), run.notes[0]
  end
  call.consumed, cursor.consumed = cursor.consumed, 0
end

---@private
function Crew:work()
  local hand = table.remove(self.idle) or self:new_hand()
  while self:may_start() do
    local call = heap.take(self.ready)
    if call.caller:wants(call) then self:make(call, hand) end
    call.caller:finish(call)
  end
  self.busy, self.idle[#self.idle + 1] = self.busy - 1, hand
end

--- Sets more hands to work, if there is work for them.
---@param most integer
function Crew:rouse(most)
  for _ = 1, self:may_start() and math.min(self.size - self.busy, #self.ready, most) or 0 do
    self.busy = self.busy + 1
    scheduler.spawn(function() self:work() end)
  end
end

---@param call luastream.Call
function Crew:offer(call)
  heap.add(self.ready, call)
  self:rouse(1)
end

return Crew
