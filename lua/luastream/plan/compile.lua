--- Turns the plan into stages. Every thread comes to the same ones, whatever the number of threads.
local Loop = require "luastream.fusion.loop"
local bytecode = require "luastream.fusion.bytecode"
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
---@field ending luastream.Node?
---@field stateful boolean?
---@field consumes boolean?
---@field handler boolean?
---@field guarded boolean a handler lies somewhere below
---@field retried boolean a retry does
---@field caught boolean a catch with a function does
---@field routes luastream.Stage[][] the ways here from the previous run of handlers, if retried
---@field sources table<luastream.Node, true> those above it
--- What a running job adds:
---@field open fun(emit: luastream.Emit, for_retry?: boolean): luastream.Emit
---@field closed boolean? it takes no more messages
---@field unwanted boolean? it has had enough, or all its branches have
---@field withdraw fun(serial: number)? told of each message whose results a retry replaces
---@field drop_listeners fun(serial: number)[] told of each message that this handler drops

--- A Lua function may have 60 upvalues, and the generated loop needs up to two for each.
local MOST_OPERATIONS = 16
local ENDS_LOOP = { expand = true, consume = true, note = true }

---@param node luastream.Node
---@return luastream.Operation[]
---@return boolean stateful
local function operations_of(node)
  local list, stateful = {}, node.step.stateful or false
  for i, spec in ipairs(node.step.operations(node.args)) do
    list[i] = operation.analyse(spec, node)
    stateful = stateful or bytecode.reaches(spec.fn, shared.objects)
  end
  return list, stateful
end

---@param stage luastream.Stage
---@param operations luastream.Operation[]
---@param stateful boolean
local function can_join(stage, operations, stateful)
  local above = stage.operations
  if stage.node or not above or #above + #operations > MOST_OPERATIONS then return false end
  if #above == 0 then return true end
  if stage.stateful ~= stateful or ENDS_LOOP[above[#above].role] then return false end
  for _, below in ipairs(operations) do
    for _, earlier in ipairs(below.sees_bytes and above or {}) do
      if earlier.role == "map" then return false end
    end
  end
  return true
end

---@param nodes luastream.Node[]
---@return luastream.Stage[]
local function group(nodes)
  local stages, stage_of = {}, {}
  local function add(node, inputs, stage)
    stage.number, stage.first, stage.inputs, stage.outputs = #stages + 1, node.id, inputs, {}
    stage.drop_listeners = {}
    stage.sources = node.source and { [node] = true } or {}
    for _, input in ipairs(inputs) do
      input.outputs[#input.outputs + 1] = stage
      for source in pairs(input.sources) do
        stage.sources[source] = true
      end
    end
    stages[stage.number], stage.last = stage, node.id
    return stage
  end

  for _, node in ipairs(nodes) do
    local step, inputs, stage = node.step, {}, nil
    for i, input in ipairs(node.inputs) do
      inputs[i] = stage_of[input]
    end
    if step.operations then
      local operations, stateful = operations_of(node)
      local joins = not step.build
        and #node.inputs[1].outputs == 1
        and can_join(inputs[1], operations, stateful)
      stage = joins and inputs[1]
        or add(node, inputs, { operations = {}, node = step.build and node })
      table.move(operations, 1, #operations, #stage.operations + 1, stage.operations)
      stage.stateful, stage.consumes = stateful, operations[#operations].role == "consume"
    elseif step.build then
      stage = add(node, inputs, { node = node, handler = step.handler })
    end
    if step.undecoded then stage = add(node, { stage }, { operations = {}, reads = node }) end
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
  local stages = group(nodes)
  for number = #stages, 1, -1 do
    local stage = stages[number]
    local kind = stage.node and stage.node.step.name
    stage.guarded, stage.retried = false, kind == "retry"
    stage.caught = kind == "catch" and stage.node.args.fn ~= "log"
    for _, output in ipairs(stage.outputs) do
      stage.guarded = stage.guarded or output.guarded or output.handler or false
      stage.retried = stage.retried or output.retried
      stage.caught = stage.caught or output.caught
    end
  end
  for _, stage in ipairs(stages) do
    stage.routes = stage.retried and routes_to(stage) or {}
    stage.loop = stage.operations and Loop.new(stage.operations)
  end
  return stages
end
