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

--- Takes over a batch. Emits what comes before the messages to run again, and returns the rest.
---@param batch luastream.Batch
---@param slots luastream.RetrySlot[]
---@param chosen luastream.OriginSet
---@param emit luastream.Emit
---@return luastream.Batch
local function without_start(batch, slots, chosen, emit)
  local is_replaced, first = origins.covered_by(chosen), 0
  while first < slots[1].position and not is_replaced(batch.records + first) do
    first = first + 1
  end
  if first == 0 then return batch end
  local start, rest = batches.slice(batch, 0, first), batches.slice(batch, first, batch.count)
  for _, slot in ipairs(slots) do
    slot.position = slot.position - first
  end
  C.ls_batch_settle(batch)
  emit(start)
  return rest
end

--- Takes over a batch, and emits it in pieces as its failures are mended or run out of attempts.
---@param job luastream.Job
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param slots luastream.RetrySlot[] for the first retry
---@param chosen luastream.OriginSet
---@param emit fun(batch: luastream.Batch, is_given_up: boolean?)
local function persist(job, stage, batch, slots, chosen, emit)
  while slots[1] do
    batch = without_start(batch, slots, chosen, emit)
    if not job:wait(stage, batch, rerun.delay(stage.node.args, slots[1].tries)) then
      return emit(batch, true)
    end
    for _, slot in ipairs(slots) do
      for _, guarded in ipairs(stage.routes[slot.route + 1]) do
        if guarded.withdraw then guarded.withdraw(slot.origin.serial) end
      end
    end
    batch = put_in_place(batch, rerun.run(stage, batch, slots), slots, chosen)
    if job.cut_retries[batch.lane] then return emit(batch, true) end
    slots, chosen = rerun.choose(stage, batch)
  end
  emit(batch)
end

--- False just below a step that has given up order, and itself holds the key of a failed message.
---@param stage luastream.Stage
---@return boolean
local function keeps_order(stage)
  local above = stage.inputs[1]
  if above.handler then return keeps_order(above) end
  return not above.concurrency
    or stage.node.follows_batch
    or (above.concurrency.ordered and not above.consumes)
end

---@param stage luastream.Stage
---@param job luastream.Job
---@param emit luastream.Emit
---@return luastream.Emit
local function in_place(stage, job, emit)
  -- The effects of `consume` are the output, so unless its calls overlap, nothing may overtake there.
  local ending = stage.ending
  local overlaps = not ending or ending.step.name ~= "consume" or ending.args.concurrency ~= nil
  ---@type table<integer, true> lanes on which a message was given up, so that none may follow it
  local broken = {}
  local is_ordered, lock, retries = keeps_order(stage), scheduler.lock(), 0
  local function pass_on(batch)
    if is_ordered then return batches.pass_on(emit, batch) end
    lock:acquire()
    batches.pass_on(emit, batch)
    lock:release()
  end
  local function leave(batch, is_given_up)
    local is_refused = is_given_up
      or broken[batch.lane]
      or (job.refuses(stage, batch) and (job.failed or stage.unwanted))
    if batch.mark ~= C.LS_DATA or not is_refused then return pass_on(batch) end
    broken[batch.lane] = is_given_up or broken[batch.lane]
    job:discard(stage, batch)
  end
  local window, sort = Window.new(leave, BATCHES_WAITING), rerun.sorter(stage)
  ---@type table<integer, integer> by a batch's lane: that in `window` of the latest retry
  local latest = {}
  return function(arrived)
    local batch, slots, chosen, replaced = sort(arrived)
    -- What has lost results to a retry must not count as delivered before that is over.
    local behind = replaced and not is_ordered and latest[batch.lane]
    if not slots[1] and behind then
      return window:add(behind, function() leave(batch) end)
    end
    if not slots[1] then return window:pass(batch) end
    if not overlaps then return persist(job, stage, batch, slots, chosen, leave) end
    retries = retries + 1
    local lane = is_ordered and batch.lane or behind or -(retries % BATCHES_WAITING) - 1
    local pieces = scheduler.queue()
    latest[batch.lane] = lane
    scheduler.spawn(function()
      persist(job, stage, batch, slots, chosen, function(...) pieces:push { ... } end)
      pieces:push(false)
    end)
    window:add(lane, function()
      for piece in function() return pieces:pop() or nil end do
        leave(piece[1], piece[2])
      end
    end)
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
    schema.text("queue", {
      doc = "a `kafka://` topic or a `stream:` where the message waits, while healthy ones pass it",
    }),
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
