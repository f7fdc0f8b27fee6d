--- A reduce's results leave on one lane, in which those of its own lanes are mixed. For a window below,
--- a relay knows which lane each came of, so that the clock can still follow the slowest.
local C = require("luastream.core").C
local batches = require "luastream.engine.batches"

--- A source's lane by its number, or one as it is seen below a relay.
---@alias luastream.Lane integer|{ waiting: integer }

---@class luastream.Relay
---@field private inputs table<luastream.Node, true>
---@field private above table<integer, luastream.Node>?
---@field private lanes table<luastream.Lane, { waiting: integer }> by the lane above
---@field private by_serial table<number, { waiting: integer }> of the results on their way
local Relay = {}
Relay.__index = Relay

--- Those of a fold's inputs that relay, by their lanes, if any does.
---@param inputs table<luastream.Node, true>
---@return table<integer, luastream.Node>?
function Relay.among(inputs)
  local found = {}
  for node in pairs(inputs) do
    found[node.id] = node.relays and node or nil
  end
  return next(found) and found or nil
end

--- The lane that a record came of. For a result that an earlier run or version has left, it is the
--- outbox's, which no clock follows.
---@param relaying table<integer, luastream.Node>? as `among` gives them
---@param batch luastream.Batch
---@param record luastream.Record
---@return luastream.Lane
function Relay.lane_of(relaying, batch, record)
  local lane = C.ls_batch_lane_of(batch, record)
  local node = relaying and relaying[lane]
  return node and node.relay.by_serial[record.serial] or lane
end

---@param inputs table<luastream.Node, true> the reduce's
---@return luastream.Relay
function Relay.new(inputs)
  return setmetatable(
    { inputs = inputs, above = Relay.among(inputs), lanes = {}, by_serial = {} },
    Relay
  )
end

---@private
---@param above luastream.Lane
---@return { waiting: integer }
function Relay:lane_for(above)
  self.lanes[above] = self.lanes[above] or { waiting = 0 }
  return self.lanes[above]
end

--- Has an outbox issue a batch, and remembers the lanes of its results until they are delivered.
---@param outbox luastream.Outbox
---@param batch luastream.Batch
---@param change luastream.Change?
function Relay:issue(outbox, batch, change)
  local lanes, serials = {}, {}
  for i = 0, batch.count - 1 do
    local record = batch.records + i
    lanes[i] = record.failure == nil and self:lane_for(Relay.lane_of(self.above, batch, record))
      or nil
  end
  outbox:issue(batch, change)
  for i, lane in pairs(lanes) do
    serials[i], lane.waiting = batch.records[i].serial, lane.waiting + 1
    self.by_serial[serials[i]] = lane
  end
  if not next(lanes) then return end
  batches.watch(batch, C.LS_UNTIL_DELIVERED, function()
    for i, lane in pairs(lanes) do
      self.by_serial[serials[i]], lane.waiting = nil, lane.waiting - 1
    end
  end)
end

--- Adds its lanes to those that are open. One with results on their way is busy.
---@param open table<luastream.Lane, boolean> whether each is busy
---@param above table<luastream.Lane, boolean> the same for the reduce's inputs
function Relay:add_lanes(open, above)
  for lane, is_busy in pairs(above) do
    open[self:lane_for(lane)] = is_busy
  end
  for key, lane in pairs(self.lanes) do
    if lane.waiting > 0 then open[lane] = true end
    if open[lane] == nil then self.lanes[key] = nil end
  end
end

return Relay
