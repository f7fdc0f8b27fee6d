--- The graph that this state's script declares, as data.
local script = require "luastream.script"

---@class luastream.Node
---@field id integer inputs come first; no node of another version that runs has the same
---@field step luastream.Step
---@field name string
---@field pipeline string the label of its first source
---@field title string its name, numbered if that is taken
---@field key string the same for this step in the script's next version
---@field meters table<luastream.Meter, any>?
---@field where string? the script's line
---@field args table its checked arguments and options, by name
---@field inputs luastream.Node[]
---@field outputs luastream.Node[]
---@field depth integer the most nodes on a way from a source to it
---@field source luastream.Endpoint?
---@field sink luastream.Endpoint?
---@field follows_batch boolean?
---@field reads_docs boolean? apart from its operations, it needs its records to be JSON
---@field also_runs luastream.Operation? in a pass of its own
---@field ledger string? the owner of the receipts by which it drops messages that come again
--- Of a fold:
---@field state_name string?
---@field is_durable boolean?
---@field relays boolean? a reduce whose lanes a window below it follows
---@field relay luastream.Relay? which knows them, once it runs
---@field fold_inputs table<luastream.Node, true>? the nearest sources and folds above
---@field may_repeat boolean? a retry may bring it a message that it has folded
---@field bars_hand_back boolean? it would not know a message that came again
--- Of any:
---@field ending luastream.Node? the `to` or `consume` that only handlers have followed

--- What every step, handler, source and sink is declared as. It has `operations`, `build` or both.
---@class luastream.Step
---@field name string
---@field doc string
---@field arguments luastream.Field[]?
---@field options luastream.Field[]?
---@field parse (fun(...): table)? checks a call whose options depend on its arguments
---@field before (fun(args: table): luastream.Step?)? a step to put in front of it
---@field check_reload fun(node: luastream.Node, running: luastream.Node)? raises if it cannot inherit the state
---@field declare fun(node: luastream.Node)? completes a new node
---@field operations (fun(args: table): table[])? what it runs in a fused loop
--- Called once for a job. Its result makes an instance: one for the graph, and one for each retry.
---@field build (fun(stage: luastream.Stage, job: luastream.Job): fun(emit: luastream.Emit, for_retry?: boolean): luastream.Emit)?
---@field loop (fun(stage: luastream.Stage): luastream.Loop)? for a step that calls a function without operations
---@field stateful boolean? its operations run on one thread, in order
---@field folds boolean? its results are made from state, and are messages of their own
---@field once boolean? a retry does not ask it again about a message that it has let through
---@field only_waits boolean? it passes each message on as it came, and keeps no trace of it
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

--- Ids start again before a lane that is made of one would overflow.
local LAST_ID = 2 ^ 20

--- Stages call each other, and a task's stack is small.
local MOST_IN_A_ROW = 1000

local first_id, titles = 1, {}
---@type table<integer, luastream.Node>
local by_id = setmetatable({}, { __mode = "v" })

--- Makes room for another script.
---@param id? integer that of its first node; by default one that is not in use
function plan.reset(id)
  first_id = id or (first_id < LAST_ID and first_id + #plan.nodes or 1)
  plan.nodes, plan.sealed, titles = {}, false, {}
end

--- A node of any version that still runs.
---@param id integer
---@return luastream.Node
function plan.node(id) return by_id[id] end

--- The nodes above one that read a source, retry queues among them, each once.
---@param node luastream.Node
---@return luastream.Node[]
function plan.sources_above(node)
  local found, seen = {}, {}
  local function visit(below)
    for _, input in ipairs(below.inputs) do
      if not seen[input] then
        seen[input], found[#found + 1] = true, input.source and input or nil
        visit(input)
      end
    end
  end
  visit(node)
  return found
end

--- A step is known by its name, or else by its pipeline, its kind and how many of that came before.
---@param node luastream.Node
local function entitle(node)
  node.pipeline = node.inputs[1] and node.inputs[1].pipeline or node.source.label
  local scope = node.name ~= node.step.name and "" or node.pipeline .. " "
  local count = (titles[scope .. node.name] or 0) + 1
  titles[scope .. node.name] = count
  node.title = count > 1 and ("%s#%d"):format(node.name, count) or node.name
  node.key = scope .. node.title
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
    depth = 1,
  }
  for _, input in ipairs(inputs) do
    if input.ending and not step.handler then
      script.fail("%s: only handlers may follow :%s", step.name, input.ending.step.name)
    elseif input.ending and input.outputs[1] then
      script.fail("%s: a stream cannot fan out after :%s", step.name, input.ending.step.name)
    end
    node.ending, node.depth = input.ending, math.max(node.depth, input.depth + 1)
    node.follows_batch = node.follows_batch or input.follows_batch or input.step.name == "batch"
  end
  if node.depth > MOST_IN_A_ROW then
    script.fail("a pipeline can have at most %d steps in a row", MOST_IN_A_ROW)
  end
  node.ending = step.ends and node or node.ending
  if step.declare then step.declare(node) end
  for _, input in ipairs(inputs) do
    input.outputs[#input.outputs + 1] = node
  end
  entitle(node)
  node.id = first_id + #plan.nodes
  plan.nodes[#plan.nodes + 1], by_id[node.id] = node, node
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
