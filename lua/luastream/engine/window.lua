--- Keeps a stage's output in order while several of its batches are being worked on. Each lane has
--- an order of its own, so one that is held up below does not hold the others.
local C = require("luastream.core").C
local context = require("luastream.core").context
local scheduler = require "luastream.engine.scheduler"

---@class luastream.Window
---@field private emit luastream.Emit
---@field private size integer
---@field private lanes table<integer, luastream.Queue> only those that are busy
---@field private changed luastream.Condition
local Window = {}
Window.__index = Window

---@param emit luastream.Emit
---@param size integer how many batches of a lane may wait, while the budget lasts
---@return luastream.Window
function Window.new(emit, size)
  return setmetatable(
    { emit = emit, size = size, lanes = {}, changed = scheduler.condition() },
    Window
  )
end

--- Calls `finish`, which may wait and emit, once all that was added before it has finished.
---@param lane integer
---@param finish fun()
function Window:add(lane, finish)
  local queue = self.lanes[lane]
  if not queue then
    queue = scheduler.queue()
    self.lanes[lane] = queue
    scheduler.spawn(function()
      while queue:length() > 0 do
        queue:pop()()
        self.changed:notify()
      end
      self.lanes[lane] = nil
    end)
  end
  queue:push(finish)
  while queue:length() >= (C.ls_job_is_over_budget(context.job) and 1 or self.size) do
    self.changed:wait()
  end
end

--- Emits a batch that needs no work, in its turn. The end waits for every lane.
---@param batch luastream.Batch
function Window:pass(batch)
  while batch.mark == C.LS_END and next(self.lanes) do
    self.changed:wait()
  end
  if not self.lanes[batch.lane] then return self.emit(batch) end
  self:add(batch.lane, function() self.emit(batch) end)
end

return Window
