--- The graph that this state's script declares, as data.
local script = require "luastream.script"

---@class luastream.Node
---@field id integer its place in `plan.nodes`; inputs come first
---@field step luastream.Step
---@field name string
---@field where string? the script's line
---@field args table its checked arguments and options, by name
---@field inputs luastream.Node[]
---@field outputs luastream.Node[]
---@field source luastream.Endpoint?
---@field sink luastream.Endpoint?
---@field follows_batch boolean?
---@field reads_docs boolean? apart from its operations, it needs its records to be JSON
---@field also_runs luastream.Operation? in a pass of its own
---@field ending luastream.Node? the `to` or `consume` that only handlers have followed

--- What every step, handler, source and sink is declared as. It has `operations`, `build` or both.
---@class luastream.Step
---@field name string
---@field doc string
---@field arguments luastream.Field[]?
---@field options luastream.Field[]?
---@field parse (fun(...): table)? checks a call whose options depend on its arguments
---@field before (fun(args: table): luastream.Step?)? a step to put in front of it
---@field declare fun(node: luastream.Node)? completes a new node
---@field operations (fun(args: table): table[])? what it runs in a fused loop
--- Called once for a job. Its result makes an instance: one for the graph, and one for each retry.
---@field build (fun(stage: luastream.Stage, job: luastream.Job): fun(emit: luastream.Emit, for_retry?: boolean): luastream.Emit)?
---@field loop (fun(stage: luastream.Stage): luastream.Loop)? for a step that calls a function without operations
---@field stateful boolean? its operations run on one thread, in order
---@field once boolean? a retry does not ask it again about a message that it has let through
---@field undecoded boolean? what it emits is not yet known to be JSON
---@field emits_raw boolean? and need not be, until a step reads it
---@field handler boolean?
---@field ends boolean? only handlers may follow

local plan = {
  ---@type luastream.Node[]
  nodes = {},
  --- The script has returned, and may declare nothing more.
  sealed = false,
}

--- Forgets the script, so that another can be loaded.
function plan.reset()
  plan.nodes, plan.sealed = {}, false
end

--- Raises unless the script is still being loaded.
---@param what string
function plan.require_loading(what)
  if plan.sealed then script.fail("%s belongs in the body of the script, not in a step", what) end
end

---@param step luastream.Step
---@param args table
---@param inputs luastream.Node[]
---@return luastream.Node
function plan.add(step, args, inputs)
  plan.require_loading(step.name)
  local node = {
    step = step,
    name = args.name or step.name,
    where = script.where(),
    args = args,
    inputs = inputs,
    outputs = {},
  }
  for _, input in ipairs(inputs) do
    if input.ending and not step.handler then
      script.fail("%s: only handlers may follow :%s", step.name, input.ending.step.name)
    elseif input.ending and input.outputs[1] then
      script.fail("%s: a stream cannot fan out after :%s", step.name, input.ending.step.name)
    end
    node.ending = input.ending
    node.follows_batch = node.follows_batch or input.follows_batch or input.step.name == "batch"
  end
  node.ending = step.ends and node or node.ending
  if step.declare then step.declare(node) end
  for _, input in ipairs(inputs) do
    input.outputs[#input.outputs + 1] = node
  end
  node.id = #plan.nodes + 1
  plan.nodes[node.id] = node
  return node
end

--- Ends the declarations, and raises if they make no whole pipelines.
---@param script_name string
function plan.seal(script_name)
  plan.sealed = true
  if #plan.nodes == 0 then
    script.fail_at(script_name, "the script declares no pipeline; start one with ls.from(...)")
  end
  for _, node in ipairs(plan.nodes) do
    if not node.outputs[1] and not node.ending then
      script.fail_at(node.where, "the stream goes nowhere; end it with :to(...) or :consume(...)")
    end
  end
end

return plan
