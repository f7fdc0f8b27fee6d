local C = require("luastream.core").C
local Window = require "luastream.engine.window"
local batches = require "luastream.engine.batches"
local common = require "luastream.handlers.common"
local failures = require "luastream.engine.failures"
local origins = require "luastream.engine.origins"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"

--- Later batches run the guarded steps while earlier ones wait for their next attempt, so that
--- their delays overlap. They still leave in order.
local BATCHES_WAITING = 256

--- One message to run again. Its envelope carries the slot's number through the steps.
---@class luastream.RetrySlot
---@field origin luastream.Record
---@field route integer
---@field position integer where in the batch its results belong
---@field failed_at integer the node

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

--- The messages of a batch to run again, as slots and as a set.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@return luastream.RetrySlot[], luastream.OriginSet
local function choose(stage, batch)
  local slots, chosen, families = {}, {}, {}
  for i = 0, batch.failures > 0 and batch.count - 1 or -1 do
    local record = batch.records + i
    local failure = record.failure
    if
      failure ~= nil
      and failure.kind ~= C.LS_DECODE
      and not families[origins.family(record)]
      and guards(stage, record)
      and common.takes(stage.node, failures.error_of(record))
    then
      families[origins.family(record)] = true
      for _, origin in ipairs(origins.of(record)) do
        local failed_at = math.max(failure.step, origin.record.envelope.passed)
        local slot =
          { origin = origin.record, route = origin.route, position = i, failed_at = failed_at }
        slots[#slots + 1] = origins.add(chosen, origin) and slot or nil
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

---@param stage luastream.Stage
---@param batch luastream.Batch
---@param slots luastream.RetrySlot[]
---@return luastream.Batch results
local function run_again(stage, batch, slots)
  local results, first = C.ls_batch_derive(batch), 1
  while slots[first] do
    local input, model = C.ls_batch_derive(batch), slots[first]
    while
      slots[first]
      and slots[first].route == model.route
      and slots[first].failed_at == model.failed_at
    do
      local origin = slots[first].origin
      local record = C.ls_batch_add_value(input, origin, origin.kind, origin.data, origin.length)
      local envelope = C.ls_batch_envelope(input, origin.envelope)
      envelope.attempt, envelope.retry_slot, envelope.passed =
        envelope.attempt + 1, first, model.failed_at
      for _, guarded in ipairs(stage.routes[model.route + 1]) do
        if guarded.withdraw then guarded.withdraw(origin.serial) end
      end
      record.envelope, record.route, first = envelope, model.route, first + 1
    end
    run_through(stages_for(stage, model), input, results)
  end
  return results
end

--- A batch in which the results stand where their messages did. Takes over both.
---@param batch luastream.Batch
---@param results luastream.Batch
---@param slots luastream.RetrySlot[]
---@param chosen luastream.OriginSet
---@return luastream.Batch
local function put_in_place(batch, results, slots, chosen)
  local is_replaced = origins.covered_by(chosen)
  local out, next_result = C.ls_batch_derive(results), 0
  for i = 0, batch.count - 1 do
    if not is_replaced(batch.records + i) then C.ls_batch_add(out, batch.records + i) end
    while next_result < results.count do
      local result = results.records + next_result
      if slots[result.envelope.retry_slot].position > i then break end
      C.ls_batch_add(out, result)
      next_result = next_result + 1
    end
  end
  C.ls_batch_settle(results)
  C.ls_batch_settle(batch)
  return out
end

--- Takes over a batch, and returns it once its failures are mended or out of attempts; nil if the
--- job could not wait for that.
---@param job luastream.Job
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param slots luastream.RetrySlot[] for the first retry
---@param chosen luastream.OriginSet
---@return luastream.Batch?
local function persist(job, stage, batch, slots, chosen)
  local args = stage.node.args
  for attempt = 2, args.attempts do
    if not job:wait(stage, batch, args.delay * args.backoff ^ (attempt - 2)) then
      return job:discard(stage, batch)
    end
    batch = put_in_place(batch, run_again(stage, batch, slots), slots, chosen)
    if attempt == args.attempts then break end
    slots, chosen = choose(stage, batch)
    if not slots[1] then break end
  end
  return batch
end

--- Takes over a batch, and returns it without the results that a retry already makes again: those of
--- one message may fill several batches. Also says whether there were any.
---@param batch luastream.Batch
---@param chosen luastream.OriginSet
---@return luastream.Batch, boolean
local function without_replaced(batch, chosen)
  local is_replaced, count = origins.covered_by(chosen), batch.count
  local rest = batches.map(batch, function(out, record)
    if not is_replaced(record) then C.ls_batch_add(out, record) end
  end)
  return rest, rest.count < count
end

---@type luastream.Step
return {
  name = "retry",
  doc = "Runs the guarded steps again for a failed message, which keeps its place. Decode failures are not retried.",
  options = {
    schema.count("attempts", { default = 3, min = 1, doc = "how many in all, the first included" }),
    schema.duration("delay", { default = "100ms", doc = "the wait before the second attempt" }),
    schema.number(
      "backoff",
      { default = 1, min = 1, doc = "each wait is this many times the last" }
    ),
    common.when_option,
  },
  handler = true,
  build = function(stage, job)
    -- The effects of `consume` are the output, so nothing may overtake a message there.
    local overlaps = not (stage.ending and stage.ending.step.name == "consume")
    return function(emit)
      local leave = job:gate(stage, function(batch) batches.pass_on(emit, batch) end)
      local function finish(batch)
        if batch then leave(batch) end
      end
      local window = Window.new(leave, BATCHES_WAITING)
      ---@type table<integer, luastream.OriginSet?> by lane: what the latest retry there runs again
      local latest = {}
      return function(batch)
        local lane = batch.lane
        if latest[lane] and batch.mark == C.LS_DATA then
          local had_any
          batch, had_any = without_replaced(batch, latest[lane])
          if not had_any then latest[lane] = nil end
        end
        if batch.failures == 0 or stage.node.args.attempts == 1 then return window:pass(batch) end
        local slots, chosen = choose(stage, batch)
        if not slots[1] then return window:pass(batch) end
        latest[lane] = chosen
        if not overlaps then return finish(persist(job, stage, batch, slots, chosen)) end
        local outcome = scheduler.queue()
        scheduler.spawn(
          function() outcome:push(persist(job, stage, batch, slots, chosen) or false) end
        )
        window:add(lane, function() finish(outcome:pop()) end)
      end
    end
  end,
}
