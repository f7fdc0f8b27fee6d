--- The crew of a blocking step, whose hands are threads. Waking one costs more than a quick call, so a
--- lone thread is sent calls ahead, and returns them unmade after one that was slow or stops the run.
--- Several threads get one call each, since none may wait behind a slow one while another thread is free.
local Crew = require "luastream.engine.crew"
local buffer = require "string.buffer"
local core = require "luastream.core"
local heap = require "luastream.heap"

local C = core.C

local MOST_AHEAD = 128

---@class luastream.ThreadCrew: luastream.Crew
---@field private pool luastream.Pool
---@field private lent integer calls that have not come back
---@field private ahead integer how many more than `size` that may be; it grows with each that is made
---@field private last_at number that of the call last lent
---@field private cursors luastream.Cursor[] idle ones
---@field private calls table<luastream.Cursor, luastream.Call> by the cursor that each is lent with
---@field private on_back fun(cursor: luastream.Cursor)
local ThreadCrew = setmetatable({}, Crew)
ThreadCrew.__index = ThreadCrew

---@param stage luastream.Stage
---@param pool luastream.Pool
---@return luastream.ThreadCrew
function ThreadCrew.new(stage, pool)
  local self = setmetatable(Crew.new(stage), ThreadCrew) --[[@as luastream.ThreadCrew]]
  self.pool, self.lent, self.ahead, self.cursors, self.calls = pool, 0, 0, {}, {}
  function self.on_back(cursor) self:take_back(cursor) end
  return self
end

--- A call goes ahead only straight after the one before it, which keeps the oldest first.
function ThreadCrew:may_start()
  if not Crew.may_start(self) then return false end
  if self.lent < self.size then return true end
  return self.lent < self.size + self.ahead and self.ready[1].at == self.last_at + 1
end

---@package
---@param cursor luastream.Cursor
function ThreadCrew:take_back(cursor)
  local call = self.calls[cursor]
  self.lent, self.calls[cursor], self.cursors[#self.cursors + 1] = self.lent - 1, nil, cursor
  if cursor.out == nil then
    self.ahead = 0
    heap.add(self.ready, call)
  else
    if self.size == 1 then self.ahead = math.min(self.ahead + 1, MOST_AHEAD) end
    local note = core.text(cursor.note)
    call.out, call.note = cursor.out, note and buffer.decode(note)
    call.consumed, cursor.consumed = cursor.consumed, 0
    call.caller:finish(call)
  end
  self:rouse()
end

function ThreadCrew:work()
  while self:may_start() do
    local call, is_ahead = heap.take(self.ready), self.lent >= self.size
    if call.caller:wants(call, is_ahead) then
      local cursor = table.remove(self.cursors) or self:new_cursor()
      C.ls_cursor_aim(cursor, call.batch, call.position)
      self.calls[cursor], self.lent, self.last_at = call, self.lent + 1, call.at
      self.pool:send(self.stage, cursor, self.on_back, is_ahead)
    else
      call.caller:finish(call)
    end
  end
  self.busy = 0
end

--- One task lends all the calls.
function ThreadCrew:rouse()
  if self.busy == 0 then Crew.rouse(self, 1) end
end

return ThreadCrew
