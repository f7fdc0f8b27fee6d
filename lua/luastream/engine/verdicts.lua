--- Lets a stage wait until all that was made from some batches is delivered, or will not be.
local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local scheduler = require "luastream.engine.scheduler"

local FLUSH_SECONDS = 0.1

---@class luastream.Verdicts
---@field open integer
---@field changed luastream.Condition notified at each
local Verdicts = {}
Verdicts.__index = Verdicts

---@return luastream.Verdicts
function Verdicts.new() return setmetatable({ open = 0, changed = scheduler.condition() }, Verdicts) end

--- Counts what is to be waited for beside the batches, or no longer is.
---@param count integer
function Verdicts:add(count)
  self.open = self.open + count
  if count < 0 then self.changed:notify() end
end

---@param batch luastream.Batch one that no other branch shares
---@param listener? fun(delivered: boolean) it must not wait
---@return luastream.Batch batch
function Verdicts:watch(batch, listener)
  self:add(1)
  batches.watch(batch, C.LS_UNTIL_DELIVERED, function(delivered)
    if listener then listener(delivered) end
    self:add(-1)
  end)
  return batch
end

--- Waits for them all. What holds them may need a flush, which `emit` gets.
---@param emit luastream.Emit
---@param lane integer
function Verdicts:await(emit, lane)
  while self.open > 0 do
    emit(batches.marker(C.LS_FLUSH, lane))
    if self.open > 0 then self.changed:wait(FLUSH_SECONDS) end
  end
end

return Verdicts
