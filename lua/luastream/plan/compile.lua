--- Turns the plan into stages. Every thread comes to the same ones, whatever the number of threads.
local Loop = require "luastream.fusion.loop"
local Survey = require "luastream.fusion.survey"
local bytecode = require "luastream.fusion.bytecode"
local meters = require "luastream.engine.meters"
local operation = require "luastream.fusion.operation"
local origins = require "luastream.engine.origins"
local script = require "luastream.script"
local shared = require "luastream.library.shared"

--- Batch in, batch out.
---@class luastream.Stage
---@field number integer
---@field node luastream.Node? the step that builds it; a fused stage has none
---@field first integer the ids of its first and last nodes
---@field last integer
---@field inputs luastream.Stage[]
---@field outputs luastream.Stage[]
---@field operations luastream.Operation[]?
---@field loop luastream.Loop?
---@field reads luastream.Node? the node whose output it decodes
---@field decodes luastream.Node? the same, for a fold that spares the stage above it that work
---@field is_spared boolean?
---@field folds boolean?
---@field ending luastream.Node?
---@field stateful boolean?
---@field concurrency { size: integer, ordered: boolean, blocking: boolean }? its calls may overlap
---@field shares_fate boolean? giving up a message here would repeat others, or effects that it has had
---@field raw boolean? what it emits may not have been parsed
---@field blames luastream.Node? the source of the raw records that it parses
---@field consumes boolean?
---@field handler boolean?
---@field guarded boolean a handler lies somewhere below
---@field retried boolean a retry does
---@field retries_in_place boolean?
---@field awaits_retry boolean? one of those is among the handlers that guard it
---@field gathers_before_retry boolean? and a batch step is on the way there
---@field caught boolean a catch with a function does
---@field routes luastream.Stage[][] the ways here from the previous run of handlers, if retried
---@field sources table<luastream.Node, true> those above it
--- What a running job adds:
---@field version luastream.Version
---@field open fun(emit: luastream.Emit, for_retry?: boolean): luastream.Emit
---@field intake { head: luastream.Stage, push: luastream.Emit }? a source of its own
---@field crew luastream.Crew?
---@field dropping table<integer, true>? revoked lanes of which it takes no more
---@field must_finish boolean? it gets final totals, of which a drain may not leave a part
---@field closed boolean? it takes no more messages
---@field hands_back boolean? the next version gets what it has not begun, from the source
---@field may_hand_back boolean? a retry that will, rather than wait long
---@field unwanted boolean? it has had enough, or all its branches have
---@field withdraw fun(serial: number)? told of each message whose results a retry replaces
---@field forget fun(serial: number)? told of each message that will come again from a retry queue
---@field drop_listeners fun(serial: number)[] told of each message that this handler drops
---@field failure_listeners fun(batch: luastream.Batch)[] told of each batch with failures that leaves this fold, or comes to this handler
---@field await_held fun(lane: integer)? waits for the twins that a retry queue has brought after the end

--- A Lua function may have 60 upvalues, and the generated loop needs up to two for each.
local MOST_OPERATIONS = 16
local MOST_THREADS = 256
local ENDS_LOOP = { expand = true, consume = true, note = true }

--- What is known of a node before it is given a stage.
---@class luastream.Needs
---@field operations luastream.Operation[]
---@field stateful boolean
---@field sees_doc boolean one of its operations does
---@field concurrency table?
---@field parsed boolean it, or a node below it, needs JSON

---@param node luastream.Node
---@return table?
local function concurrency_of(node)
  local args = node.args
  if not (args.concurrency or args.blocking) then return nil end
  if args.blocking and (args.concurrency or 1) > MOST_THREADS then
    script.fail_at(
      node.where,
      "%s: a blocking step can have at most %d threads",
      node.step.name,
      MOST_THREADS
    )
  end
  return { size = args.concurrency or 1, ordered = args.ordered, blocking = args.blocking }
end

---@param nodes luastream.Node[]
---@return table<luastream.Node, luastream.Needs>
local function analyse(nodes)
  local all, arguments = {}, {}
  for id, node in ipairs(nodes) do
    arguments[id] = node.args
  end
  local survey = Survey.new(arguments)
  for id = #nodes, 1, -1 do
    local node = nodes[id]
    local needs = { operations = {}, stateful = node.step.stateful or false, sees_doc = false }
    for i, spec in ipairs(node.step.operations and node.step.operations(node.args) or {}) do
      needs.operations[i] = operation.analyse(spec, node, survey)
      needs.stateful = needs.stateful or bytecode.reaches(spec.fn, shared.is_object)
      needs.sees_doc = needs.sees_doc or needs.operations[i].sees_doc
    end
    needs.concurrency = concurrency_of(node)
    needs.parsed = needs.sees_doc or node.reads_docs or false
    for _, output in ipairs(node.step.undecoded and {} or node.outputs) do
      needs.parsed = needs.parsed or all[output].parsed
    end
    all[node] = needs
  end
  return all
end

---@param stage luastream.Stage
---@param needs luastream.Needs
local function can_join(stage, needs)
  local above, operations = stage.operations, needs.operations
  if stage.node or not above or #above + #operations > MOST_OPERATIONS then return false end
  if stage.concurrency or needs.concurrency then return false end
  if #above == 0 then return true end
  if above[#above].sees_parts or operations[#operations].sees_parts then return false end
  if stage.stateful ~= needs.stateful or ENDS_LOOP[above[#above].role] then return false end
  -- What the steps above drop need never be JSON.
  if stage.raw and needs.sees_doc then return false end
  for _, below in ipairs(operations) do
    for _, earlier in ipairs(below.sees_bytes and above or {}) do
      if earlier.role == "map" then return false end
    end
  end
  return true
end

---@param stages luastream.Stage[]
---@param node luastream.Node
---@param inputs luastream.Stage[]
---@param stage table
---@return luastream.Stage stage
local function add_stage(stages, node, inputs, stage)
  stage.number, stage.first, stage.inputs, stage.outputs = #stages + 1, node.id, inputs, {}
  stage.drop_listeners, stage.failure_listeners = {}, {}
  stage.sources = node.source and (stage.node or stage.reads) and { [node] = true } or {}
  for _, input in ipairs(inputs) do
    input.outputs[#input.outputs + 1] = stage
    stage.raw, stage.blames = stage.raw or input.raw, stage.blames or input.blames
    for source in pairs(input.sources) do
      stage.sources[source] = true
    end
  end
  stages[stage.number], stage.last = stage, node.id
  return stage
end

--- A stage that emits what `input` does, known to be JSON.
---@param stages luastream.Stage[]
---@param node luastream.Node the one that `input` ends with
---@param input luastream.Stage
---@return luastream.Stage
local function parsing(stages, node, input)
  local is_idle = input.operations and not input.operations[1] and #node.outputs == 1
  local stage = is_idle and input or add_stage(stages, node, { input }, { operations = {} })
  stage.raw = false
  return stage
end

--- A fold parses what it gets, so a stage that would do only that for it need not. Receipts are for
--- single messages, though, which that stage makes of a file's runs.
---@param stage luastream.Stage
---@param node luastream.Node
local function prepare_fold(stage, node)
  local above, source = stage.inputs[1], node.inputs[1]
  stage.folds, stage.raw = true, false
  if above.reads == source and source.source and not source.outputs[2] and not node.ledger then
    stage.decodes, above.is_spared = source, true
  end
end

---@param nodes luastream.Node[]
---@return luastream.Stage[]
local function group(nodes)
  local stages, stage_of, needs_of = {}, {}, analyse(nodes)
  for _, node in ipairs(nodes) do
    local step, needs, inputs, stage = node.step, needs_of[node], {}, nil
    for i, input in ipairs(node.inputs) do
      -- Raw records pass steps that do not see them, but no handler that could take a bad one.
      local parses_first = stage_of[input].raw
        and step.build
        and needs.parsed
        and not (needs.sees_doc or step.folds)
      inputs[i] = parses_first and parsing(stages, input, stage_of[input]) or stage_of[input]
    end
    if step.operations then
      local joins = not step.build and #node.inputs[1].outputs == 1 and can_join(inputs[1], needs)
      stage = joins and inputs[1]
        or add_stage(stages, node, inputs, { operations = {}, node = step.build and node })
      table.move(needs.operations, 1, #needs.operations, #stage.operations + 1, stage.operations)
      stage.stateful, stage.consumes =
        needs.stateful, needs.operations[#needs.operations].role == "consume"
      stage.raw, stage.concurrency = stage.raw and not needs.sees_doc, needs.concurrency
      if step.folds then prepare_fold(stage, node) end
    elseif step.build then
      stage = add_stage(
        stages,
        node,
        inputs,
        { node = node, handler = step.handler, concurrency = needs.concurrency }
      )
    end
    if step.undecoded then
      stage = add_stage(stages, node, { stage }, { operations = {}, reads = node })
      stage.raw, stage.blames = step.emits_raw or node.source and node.source.is_raw, node
    end
    stage.last, stage.ending, stage_of[node] = node.id, node.ending, stage
  end
  return stages
end

--- A retry runs the guarded steps again, with the handlers before it that are no retries.
---@param stage luastream.Stage
---@return luastream.Stage[][]
local function routes_to(stage)
  local routes = stage.inputs[1] and {} or { { stage } }
  local is_retry = stage.node and stage.node.step.name == "retry"
  for _, input in ipairs(stage.inputs) do
    for _, route in ipairs(input.handler and not stage.handler and { {} } or input.routes) do
      routes[#routes + 1] = is_retry and route
        or table.move({ stage }, 1, 1, #route + 1, { unpack(route) })
    end
  end
  -- A fold's results are messages of their own, which a retry runs from there.
  if stage.folds then routes[#routes + 1] = {} end
  if #routes > origins.MOST_ROUTES then
    script.fail_at(
      stage.node.where,
      "a retry can guard at most %d merged streams",
      origins.MOST_ROUTES
    )
  end
  return routes
end

---@param nodes luastream.Node[]
---@return luastream.Stage[]
return function(nodes)
  for _, node in ipairs(nodes) do
    if node.step.folds or (node.sink and node.sink.is_stream) then
      require "luastream.plan.exactness"(nodes)
      break
    end
  end
  local stages = group(nodes)
  for number = #stages, 1, -1 do
    local stage = stages[number]
    local kind = stage.node and stage.node.step.name
    stage.guarded, stage.retried = false, kind == "retry"
    stage.caught = kind == "catch" and stage.node.args.fn ~= "log"
    stage.retries_in_place = kind == "retry" and not stage.node.args.queue
    for _, output in ipairs(stage.outputs) do
      if
        (output.handler or not stage.handler) and (output.retries_in_place or output.awaits_retry)
      then
        local gathers = output.node and output.node.step.name == "batch"
        stage.awaits_retry = true
        stage.gathers_before_retry = stage.gathers_before_retry
          or gathers
          or output.gathers_before_retry
      end
      stage.guarded = stage.guarded or output.guarded or output.handler or false
      stage.retried = stage.retried or output.retried
      stage.caught = stage.caught or output.caught
    end
  end
  for _, stage in ipairs(stages) do
    for _, input in ipairs(stage.inputs) do
      local has_written = input.node
          and (input.node.sink or input.node.step.name == "batch" or input.node.args.ordered == false)
        or input.concurrency
      stage.shares_fate = stage.shares_fate
        or input.shares_fate
        or input.outputs[2] ~= nil
        or has_written and true
    end
    stage.routes = stage.retried and routes_to(stage) or {}
    stage.loop = stage.operations and Loop.new(stage.operations, false, stage.raw)
      or stage.node.step.loop and stage.node.step.loop(stage)
    if not stage.node or stage.decodes then
      stage.loop.tally = meters.between(stage.reads or stage.decodes, stage.operations)
    end
  end
  return stages
end
