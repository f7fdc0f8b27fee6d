local C = require("luastream.core").C
local Window = require "luastream.engine.window"
local batches = require "luastream.engine.batches"
local common = require "luastream.handlers.common"
local origins = require "luastream.engine.origins"
local rerun = require "luastream.handlers.rerun"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local script = require "luastream.script"

--- Later batches run the guarded steps while earlier ones wait for their next attempt, so that
--- their delays overlap. They still leave in order.
local BATCHES_WAITING = 256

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
  while slots[1] do
    if not job:wait(stage, batch, rerun.delay(stage.node.args, slots[1].tries)) then
      return job:discard(stage, batch)
    end
    for _, slot in ipairs(slots) do
      for _, guarded in ipairs(stage.routes[slot.route + 1]) do
        if guarded.withdraw then guarded.withdraw(slot.origin.serial) end
      end
    end
    batch = put_in_place(batch, rerun.run(stage, batch, slots), slots, chosen)
    slots, chosen = rerun.choose(stage, batch)
  end
  return batch
end

---@param stage luastream.Stage
---@param job luastream.Job
---@param emit luastream.Emit
---@return luastream.Emit
local function in_place(stage, job, emit)
  -- The effects of `consume` are the output, so nothing may overtake a message there.
  local overlaps = not (stage.ending and stage.ending.step.name == "consume")
  local leave = job:gate(stage, function(batch) batches.pass_on(emit, batch) end)
  local function finish(batch)
    if batch then leave(batch) end
  end
  local window, sort = Window.new(leave, BATCHES_WAITING), rerun.sorter(stage)
  return function(arrived)
    local batch, slots, chosen = sort(arrived)
    if not slots[1] then return window:pass(batch) end
    if not overlaps then return finish(persist(job, stage, batch, slots, chosen)) end
    local lane, outcome = batch.lane, scheduler.queue()
    scheduler.spawn(function() outcome:push(persist(job, stage, batch, slots, chosen) or false) end)
    window:add(lane, function() finish(outcome:pop()) end)
  end
end

---@type luastream.Step
return {
  name = "retry",
  doc = "Runs the guarded steps again for a failed message, which keeps its place unless there is a `queue`. Decode failures are not retried.",
  options = {
    schema.count("attempts", { default = 3, min = 1, doc = "how many in all, the first included" }),
    schema.duration("delay", { default = "100ms", doc = "the wait before the second attempt" }),
    schema.number(
      "backoff",
      { default = 1, min = 1, doc = "each wait is this many times the last" }
    ),
    schema.text(
      "queue",
      { doc = "a `kafka://` topic where the message waits, while healthy ones pass it" }
    ),
    schema.table(
      "rdkafka",
      { doc = "for the queue; by default that of a source on the same brokers" }
    ),
    common.when_option,
  },
  handler = true,
  declare = function(node)
    if node.args.queue then return require("luastream.handlers.retry_queue").declare(node) end
    if node.args.rdkafka then script.fail "retry: rdkafka needs a queue" end
  end,
  build = function(stage, job)
    local open = stage.node.args.queue and require("luastream.handlers.retry_queue").open
      or in_place
    return function(emit) return open(stage, job, emit) end
  end,
}
