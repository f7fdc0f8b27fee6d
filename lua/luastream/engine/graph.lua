--- Wires a version's stages together, from the ends of its pipelines up to their sources.
local C = require("luastream.core").C
local activity = require("luastream.core").context.activity
local batches = require "luastream.engine.batches"
local fused_stage = require "luastream.engine.fused_stage"
local meters = require "luastream.engine.meters"
local origins = require "luastream.engine.origins"

--- Has the time that `push` takes, or waits, put down to a step.
---@param id integer
---@param push luastream.Emit
---@return luastream.Emit
local function as_step(id, push)
  return function(batch)
    local outer = activity.step
    activity.step, activity.beat = id, activity.beat + 1
    push(batch)
    activity.step = outer
  end
end

--- Where a pipeline ends. The first failure to get this far stops the job, once all that came
--- before it is on its way.
---@param job luastream.Job
---@param stage luastream.Stage the last
---@return luastream.Emit
local function ending(job, stage)
  local node, stopped = assert(stage.ending), false
  local writer = job.writers[node]
  local function deliver(batch)
    if writer and batch.count > 0 then return writer:write(batch, "delivered") end
    C.ls_batch_settle(batch)
  end
  stage.version.open_ends = stage.version.open_ends + 1

  return as_step(node.id, function(batch)
    if batch.mark == C.LS_END then job:reach_end(stage.version) end
    if batch.mark ~= C.LS_DATA and writer then writer:flush() end
    if batch.mark ~= C.LS_DATA then return C.ls_batch_settle(batch) end
    if stopped or stage.version.is_given_up then return C.ls_batch_abandon(batch, 0) end
    if writer then batch = writer:format(batch, node) end
    if batch.failures == 0 then return deliver(batch) end

    local healthy = 0
    while batch.records[healthy].failure == nil do
      healthy = healthy + 1
    end
    local before = batches.slice(batch, 0, healthy)
    stopped = true
    job:fail_on(batch.records + healthy, stage)
    C.ls_batch_abandon(batch, healthy)
    deliver(before)
  end)
end

---@param branches luastream.Emit[]
---@return luastream.Emit
local function fan_out(branches)
  return branches[2] == nil and branches[1]
    or function(batch)
      for _ = 2, #branches do
        C.ls_batch_share(batch)
      end
      for _, branch in ipairs(branches) do
        branch(batch)
      end
    end
end

--- Passes the end on when the last of a merge's inputs has ended.
---@param emit luastream.Emit
---@param inputs integer
---@return luastream.Emit
local function awaiting_all(emit, inputs)
  return function(batch)
    if batch.mark == C.LS_END then inputs = inputs - 1 end
    if batch.mark == C.LS_END and inputs > 0 then return C.ls_batch_settle(batch) end
    return emit(batch)
  end
end

--- After a run of handlers, a message is what the next run will get.
---@param out luastream.Batch
---@param record luastream.Record
local function enter_afresh(out, record)
  local entered = C.ls_batch_add(out, record)
  if record.failure ~= nil then return end
  entered.origin, entered.route, entered.gathered = nil, 0, false
  origins.distinguish(entered)
  if record.envelope.attempt > 1 then
    local envelope = C.ls_batch_envelope(out, record.envelope)
    envelope.attempt, envelope.passed, envelope.retried_by, entered.envelope = 1, 0, 0, envelope
  end
end

--- Tells what waits for a message to get this far, such as the next of its key, that it has.
---@param reached integer an `ls_watch`
---@param push luastream.Emit
---@return luastream.Emit
local function letting_go(reached, push)
  return function(batch) return push(C.ls_batch_let_go(batch, reached)) end
end

--- The way from `from` into `into`, keeping the books that handlers below need.
---@param from luastream.Stage
---@param into luastream.Stage
---@param earlier_routes integer those of the inputs of `into` that come before this one
---@param push luastream.Emit
---@return luastream.Emit
local function edge(from, into, earlier_routes, push)
  if earlier_routes > 0 then
    push = batches.per_record(
      push,
      function(out, record) C.ls_batch_add(out, record).route = record.route + earlier_routes end
    )
  end
  local is_past_retries = (from.handler and not into.handler)
    or not (into.awaits_retry or into.retries_in_place)
  if is_past_retries and (from.awaits_retry or from.retries_in_place) then
    push = letting_go(C.LS_UNTIL_RETRIED, push)
  end
  if from.handler and not into.handler and into.guarded then
    push = batches.per_record(push, enter_afresh)
  end
  return push
end

--- Sets the function that makes the stage's instances.
---@param job luastream.Job
---@param stage luastream.Stage
local function prepare(job, stage)
  local open = stage.node and stage.node.step.build(stage, job)
    or function(emit, for_retry) return fused_stage.open(job, stage, emit, for_retry) end
  local node = stage.node
  local ends_step = node and not node.step.undecoded
    or stage.reads and not stage.is_spared
    or not node and stage.operations[1]
  function stage.open(emit, for_retry)
    local push = open(ends_step and meters.counting("out", stage.last, emit) or emit, for_retry)
    return job:gate(
      stage,
      as_step(
        stage.first,
        node and not stage.decodes and meters.counting("in", node.id, push) or push
      )
    )
  end
end

--- Returns each source's stage, and where its batches go.
---@param job luastream.Job
---@param version luastream.Version
---@return { head: luastream.Stage, push: luastream.Emit }[]
return function(job, version)
  local heads, branches = {}, {}
  version.open_ends = 0
  for _, stage in ipairs(version.stages) do
    stage.version = version
  end
  for number = #version.stages, 1, -1 do
    local stage = version.stages[number]
    prepare(job, stage)
    local push = stage.open(
      branches[stage] and fan_out(branches[stage])
        or letting_go(C.LS_UNTIL_HANDLED, ending(job, stage))
    )
    if stage.inputs[2] then push = awaiting_all(push, #stage.inputs) end
    local intake = stage.intake or not stage.inputs[1] and { head = stage, push = push }
    if intake then table.insert(heads, 1, intake) end

    local routes = 0
    for _, input in ipairs(stage.inputs) do
      branches[input] = branches[input] or {}
      table.insert(branches[input], 1, edge(input, stage, routes, push))
      if stage.retried then routes = routes + (input.handler and 1 or #input.routes) end
    end
  end
  return heads
end
