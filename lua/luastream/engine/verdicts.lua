--- Lets a stage wait until all that was made from some batches is delivered, or will not be.
local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local scheduler = require "luastream.engine.scheduler"

local FLUSH_SECONDS = 0.1

---@class luastream.Verdicts
---@field package open integer
---@field package changed luastream.Condition
local Verdicts = {}
Verdicts.__index = Verdicts

---@return luastream.Verdicts
function Verdicts.new() return setmetatable({ open = 0, changed = scheduler.condition() }, Verdicts) end

---@param batch luastream.Batch one that no other branch shares
---@return luastream.Batch batch
function Verdicts:watch(batch)
  self.open = self.open + 1
  batches.watch(batch, C.LS_UNTIL_DELIVERED, function()
    self.open = self.open - 1
    if self.open == 0 then self.changed:notify() end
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
