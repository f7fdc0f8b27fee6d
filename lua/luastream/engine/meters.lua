--- What goes into each step, comes out of it and fails in it, as counters of the job.
local C = require("luastream.core").C
local plan = require "luastream.plan"
local tally = require "luastream.engine.tally"

local meters = {}

---@alias luastream.Meter "in"|"out"|"failed"|"waiting"|"busy_seconds"|"waiting_seconds"

--- The name of a step's tally.
---@param meter luastream.Meter
---@param key string the step's
---@return luastream.Tally
function meters.name(meter, key) return ("step_%s %s"):format(meter, key) end

---@param meter luastream.Meter
---@param node luastream.Node
---@return any counter
function meters.of(meter, node) return tally.counter(meters.name(meter, node.key)) end

---@param meter luastream.Meter
---@param id integer the step's
---@param amount number
function meters.add(meter, id, amount)
  local node = plan.node(id)
  if not node then return end
  node.meters = node.meters or {}
  node.meters[meter] = node.meters[meter] or meters.of(meter, node)
  C.ls_counter_add(node.meters[meter], amount)
end

--- Makes the function that counts what has passed between the steps of a fused loop. It takes the
--- number of calls of each operation, and sets them to 0.
---@param above luastream.Node? the step whose output the loop decodes
---@param operations luastream.Operation[]
---@return fun(calls: integer[])
function meters.between(above, operations)
  return function(calls)
    local before = above
    for number, operation in ipairs(operations) do
      if operation.node ~= before and calls[number] > 0 then
        meters.add("in", operation.node.id, calls[number])
        if before then meters.add("out", before.id, calls[number]) end
      end
      before, calls[number] = operation.node, 0
    end
  end
end

--- Counts the healthy messages on their way to `push`.
---@param meter "in"|"out"
---@param id integer
---@param push luastream.Emit
---@return luastream.Emit
function meters.counting(meter, id, push)
  return function(batch)
    meters.add(meter, id, batch.count - batch.failures)
    return push(batch)
  end
end

return meters
