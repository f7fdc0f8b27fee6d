local C = require("luastream.core").C
local Window = require "luastream.engine.window"
local batches = require "luastream.engine.batches"
local common = require "luastream.handlers.common"
local failures = require "luastream.engine.failures"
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

--- The messages of a batch to run again, and the families of records that they replace.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@return luastream.RetrySlot[], table<number, true>
local function choose(stage, batch)
  local slots, replaced, seen = {}, {}, {}
  for i = 0, batch.failures > 0 and batch.count - 1 or -1 do
    local record = batch.records + i
    local failure = record.failure
    if
      failure ~= nil
      and failure.kind ~= C.LS_DECODE
      and guards(stage, record)
      and common.takes(stage.node, failures.error_of(record))
    then
      replaced[failures.family(record)] = true
      for _, origin in ipairs(failures.origins(record, seen)) do
        local failed_at = math.max(failure.step, origin.record.envelope.passed)
        slots[#slots + 1] =
          { origin = origin.record, route = origin.route, position = i, failed_at = failed_at }
      end
    end
  end
  return slots, replaced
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
---@param replaced table<number, true>
---@return luastream.Batch
local function put_in_place(batch, results, slots, replaced)
  local out, next_result = C.ls_batch_derive(results), 0
  for i = 0, batch.count - 1 do
    if not replaced[failures.family(batch.records + i)] then
      C.ls_batch_add(out, batch.records + i)
    end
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
---@return luastream.Batch?
local function persist(job, stage, batch)
  local args = stage.node.args
  for retry = 0, args.attempts - 2 do
    local slots, replaced = choose(stage, batch)
    if not slots[1] then break end
    if not job:wait(stage, batch, args.delay * args.backoff ^ retry) then
      return job:discard(stage, batch)
    end
    batch = put_in_place(batch, run_again(stage, batch, slots), slots, replaced)
  end
  return batch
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
      local function finish(batch)
        if not batch then return end
        if batch.mark == C.LS_DATA and job.refuses(stage, batch) then
          return job:discard(stage, batch)
        end
        batches.pass_on(emit, batch)
      end
      local window = Window.new(finish, BATCHES_WAITING)
      return function(batch)
        if batch.failures == 0 then return window:pass(batch) end
        if not overlaps then return finish(persist(job, stage, batch)) end
        local outcome = scheduler.queue()
        scheduler.spawn(function() outcome:push(persist(job, stage, batch) or false) end)
        window:add(batch.lane, function() finish(outcome:pop()) end)
      end
    end
  end,
}
