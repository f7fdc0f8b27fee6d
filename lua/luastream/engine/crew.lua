--- Makes a stage's calls, up to its `concurrency` at once and the oldest first, on tasks of this thread.
local C = require("luastream.core").C
local ffi = require "ffi"
local heap = require "luastream.heap"
local scheduler = require "luastream.engine.scheduler"
local settings = require "luastream.settings"
local writes = require "luastream.engine.writes"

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
--- False gives it up. One that is sent ahead may come back unmade, and be asked about again.
---@field wants fun(self, call: luastream.Call, is_ahead: boolean?): boolean
---@field is_urgent fun(self, call: luastream.Call): boolean finished results wait for it
---@field finish fun(self, call: luastream.Call)

---@class luastream.Crew
---@field size integer
---@field ready luastream.Call[] a heap
---@field backlog number the bytes of results that have not left; its callers count them
---@field protected stage luastream.Stage
---@field protected busy integer its tasks
---@field private idle { cursor: luastream.Cursor, loop: luastream.Loop }[]
local Crew = {}
Crew.__index = Crew

---@param stage luastream.Stage
---@return luastream.Crew
function Crew.new(stage)
  return setmetatable(
    { stage = stage, size = stage.concurrency.size, ready = {}, backlog = 0, busy = 0, idle = {} },
    Crew
  )
end

--- Results can be far larger than their messages, so calls stop while those pile up.
---@protected
function Crew:may_start()
  local call = self.ready[1]
  if not call then return false end
  return self.backlog < settings.memory / 4 or call.caller:is_urgent(call)
end

---@protected
---@return luastream.Cursor
function Crew:new_cursor()
  local cursor = ffi.gc(C.ls_cursor_new(nil, settings.max_message), C.ls_cursor_free) --[[@as luastream.Cursor]]
  cursor.guarded = self.stage.guarded
  return cursor
end

---@protected
function Crew:work()
  local hand = table.remove(self.idle)
    or { cursor = self:new_cursor(), loop = self.stage.loop:fork() }
  local cursor = hand.cursor
  while self:may_start() do
    local call = heap.take(self.ready)
    if call.caller:wants(call) then
      C.ls_cursor_aim(cursor, call.batch, call.position)
      local run = hand.loop:advance(cursor)
      call.out, call.note = writes.confirm(run, cursor.out), run.notes[0]
      call.consumed, cursor.consumed = cursor.consumed, 0
    end
    call.caller:finish(call)
  end
  self.busy, self.idle[#self.idle + 1] = self.busy - 1, hand
end

--- Sets more hands to work, if there is work for them.
---@param most integer
function Crew:rouse(most)
  if self.busy == self.size or not self:may_start() then return end
  for _ = 1, math.min(self.size - self.busy, #self.ready, most) do
    self.busy = self.busy + 1
    scheduler.spawn_method(self.work, self)
  end
end

---@param call luastream.Call
function Crew:offer(call)
  heap.add(self.ready, call)
  self:rouse(1)
end

return Crew
