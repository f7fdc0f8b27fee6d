--- What both kinds of retry do: choose the messages to run again, and run them.
local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local common = require "luastream.handlers.common"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local origins = require "luastream.engine.origins"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"

--- One message to run again. Its envelope carries the slot's number through the steps.
---@class luastream.RetrySlot
---@field origin luastream.Record
---@field route integer
---@field position integer where in the batch its results belong
---@field failed_at integer the node
---@field tries integer how many it has had under this handler

local rerun = {}

--- Whether the handler can run the step that failed. It cannot if that is above an earlier run of
--- handlers, which passed the failure on.
---@param stage luastream.Stage
---@param record luastream.Record
local function guards(stage, record)
  for _, route in ipairs(stage.routes) do
    for _, guarded in ipairs(route) do
      if guarded.first <= record.failure.step and record.failure.step <= guarded.last then
        return true
      end
    end
  end
  return false
end

--- How many tries a message has had here. One that a later retry has taken over has had them all.
---@param node luastream.Node
---@param envelope any
---@return number
local function tries_of(node, envelope)
  if envelope.retried_by > node.id then return math.huge end
  return envelope.retried_by == node.id and envelope.tries or 1
end

--- The messages of a batch to run again, as slots and as a set.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@return luastream.RetrySlot[], luastream.OriginSet
function rerun.choose(stage, batch)
  local slots, chosen = {}, {}
  for i = 0, batch.failures > 0 and batch.count - 1 or -1 do
    local record = batch.records + i
    local failure = record.failure
    if
      failure ~= nil
      and failure.kind ~= C.LS_DECODE
      and tries_of(stage.node, record.envelope) < stage.node.args.attempts
      and guards(stage, record)
      and common.takes(stage.node, failures.error_of(record), record)
    then
      for _, origin in ipairs(origins.add(chosen, record)) do
        slots[#slots + 1] = {
          origin = origin.record,
          route = origin.route,
          position = i,
          failed_at = math.max(failure.step, origin.record.envelope.passed),
          tries = tries_of(stage.node, record.envelope),
        }
      end
    end
  end
  return slots, chosen
end

--- The stages that a slot runs again.
---@param stage luastream.Stage
---@param slot luastream.RetrySlot
---@return luastream.Stage[]
local function stages_for(stage, slot)
  local stages = {}
  for _, guarded in ipairs(stage.routes[slot.route + 1]) do
    local has_passed = guarded.node and guarded.node.step.once and guarded.last < slot.failed_at
    if not has_passed then stages[#stages + 1] = guarded end
  end
  return stages
end

--- Runs `input` through instances of its own, so that no other branch sees it, into `results`.
---@param stages luastream.Stage[]
---@param input luastream.Batch
---@param results luastream.Batch
local function run_through(stages, input, results)
  local ended, changed, lane = false, scheduler.condition(), input.lane
  local function push(batch)
    C.ls_batch_adopt(results, batch.records, batch.count)
    if batch.count > 0 then C.ls_batch_hold_tickets(results, batch) end
    ended = ended or batch.mark == C.LS_END
    C.ls_batch_settle(batch)
    changed:notify()
  end
  for i = #stages, 1, -1 do
    push = stages[i].open(push, true)
  end
  push(input)
  push(batches.marker(C.LS_END, lane))
  while not ended do
    changed:wait()
  end
end

--- An envelope for the next try. The parts of a list get one too, since results may take theirs.
---@param batch luastream.Batch
---@param last any
---@param node luastream.Node
---@param slot luastream.RetrySlot
---@param number integer the slot's
---@return any envelope
local function next_envelope(batch, last, node, slot, number)
  local envelope = C.ls_batch_envelope(batch, last)
  envelope.attempt, envelope.retry_slot, envelope.passed = last.attempt + 1, number, slot.failed_at
  envelope.retried_by, envelope.tries = node.id, slot.tries + 1
  if last.part_count == 0 then return envelope end
  local parts =
    ffi.cast("ls_record *", C.ls_batch_store_records(batch, last.parts, last.part_count)) --[[@as any]]
  for i = 0, last.part_count - 1 do
    parts[i].envelope = next_envelope(batch, parts[i].envelope, node, slot, number)
  end
  envelope.parts = parts
  return envelope
end

---@param stage luastream.Stage
---@param batch luastream.Batch
---@param slots luastream.RetrySlot[]
---@return luastream.Batch results
function rerun.run(stage, batch, slots)
  local results, first = C.ls_batch_derive(batch), 1
  tally.add("retries", #slots)
  while slots[first] do
    local input, model = C.ls_batch_derive(batch), slots[first]
    while
      slots[first]
      and slots[first].route == model.route
      and slots[first].failed_at == model.failed_at
      and slots[first].tries == model.tries
    do
      local origin = slots[first].origin
      local record = C.ls_batch_add_value(input, origin, origin.kind, origin.data, origin.length)
      record.envelope = next_envelope(input, origin.envelope, stage.node, model, first)
      record.route, first = model.route, first + 1
    end
    run_through(stages_for(stage, model), input, results)
  end
  return results
end

--- Takes over a batch, and returns it without the results that a retry already makes again: those of
--- one message may fill several batches. Also says whether there were any.
---@param batch luastream.Batch
---@param chosen luastream.OriginSet
---@return luastream.Batch, boolean
function rerun.without_replaced(batch, chosen)
  local is_replaced, count = origins.covered_by(chosen), batch.count
  local rest = batches.map(batch, function(out, record)
    if not is_replaced(record) then C.ls_batch_add(out, record) end
  end)
  return rest, rest.count < count
end

--- The wait after so many tries.
---@param args table
---@param tries integer
---@return number seconds
function rerun.delay(args, tries) return args.delay * args.backoff ^ (tries - 1) end

--- Makes the first step of a retry. It takes over a batch, and returns it without the results that
--- are already being made again, and the messages of its failures, as slots and as a set.
---@param stage luastream.Stage
---@return fun(batch: luastream.Batch): luastream.Batch, luastream.RetrySlot[], luastream.OriginSet
function rerun.sorter(stage)
  ---@type table<integer, luastream.OriginSet?> by lane: what the latest retry there runs again
  local latest = {}
  return function(batch)
    local lane = batch.lane
    local is_late = failures.are_late(batch)
    if latest[lane] and batch.mark == C.LS_DATA and not is_late then
      local had_any
      batch, had_any = rerun.without_replaced(batch, latest[lane])
      if not had_any then latest[lane] = nil end
    end
    local slots, chosen = rerun.choose(stage, batch)
    if slots[1] and not is_late then latest[lane] = chosen end
    return batch, slots, chosen
  end
end

return rerun
