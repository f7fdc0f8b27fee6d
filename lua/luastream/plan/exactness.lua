--- Decides how each fold and each stream sink counts a message once, and refuses a plan in which
--- one could not. They keep receipts, in a ledger, for the source messages that have had their effect,
--- and drop those that come again. That needs a message to be known by its source's offset.
local plan = require "luastream.plan"
local script = require "luastream.script"
local settings = require "luastream.settings"

--- What is known of the messages that leave a node.
---@class luastream.Trace
---@field inputs table<luastream.Node, true> the nearest sources and folds above
---@field strays table<luastream.Node, true> the inputs of those folds, whose failures pass them
---@field rejoins luastream.Node? a merge at which two of those could be one message
---@field shuffled_by luastream.Node? a merge of branches of one input, which overtake each other
---@field catches boolean? a catch may have made messages of them
---@field flaw string? why one that comes again would not be recognised
---@field is_exact boolean? the store keeps the position of one of the inputs
---@field lists luastream.Node? the batch step that they have come through
---@field queue luastream.Node? the retry queue that they may have
---@field is_split boolean? one source message may have made several
---@field has_siblings boolean? another branch gets them too
--- Since the last run of handlers:
---@field splits_guarded boolean?
---@field guarded_fold luastream.Node?

local SPLITS = { flat_map = true, unarchive = true }

---@param node luastream.Node
local function mention(node)
  return ("the %s at %s"):format(node.step.name, node.where or "the start")
end

---@param node luastream.Node
---@return string
local function state_name(node) return ("%s:%s"):format(node.step.name, node.args.name or "") end

---@param merge luastream.Node
---@return string flaw
local function rejoining(merge)
  return ("%s joins branches of one source; end each branch by itself"):format(mention(merge))
end

--- What comes into a node.
---@param node luastream.Node
---@param traces table<luastream.Node, luastream.Trace>
---@return luastream.Trace
local function arriving(node, traces)
  local trace = { inputs = {}, strays = {} }
  for _, input in ipairs(node.inputs) do
    local above = traces[input]
    for name, value in pairs(above) do
      local is_over = input.step.handler and not node.step.handler and name:find "guarded"
      trace[name] = trace[name] or not is_over and value or nil
    end
    for _, set in ipairs { "strays", "inputs" } do
      for each in pairs(above[set]) do
        if trace.inputs[each] or trace.strays[each] then trace.rejoins = node end
        if set == "inputs" and trace.inputs[each] then
          trace.flaw = trace.flaw or rejoining(node)
          trace.shuffled_by = trace.shuffled_by or node
        end
        trace[set][each] = true
      end
    end
    local gatherer = input.outputs[2] and (above.lists or above.queue)
    trace.has_siblings = trace.has_siblings or input.outputs[2] ~= nil
    trace.flaw = trace.flaw
      or gatherer
        and ("the stream fans out below %s; give each branch its own"):format(mention(gatherer))
  end
  return trace
end

--- Adds what a node does to its messages.
---@param node luastream.Node
---@param trace luastream.Trace
local function pass(node, trace)
  local kind, flaw, gatherer = node.step.name, nil, trace.lists or trace.queue
  if kind == "from" then
    local source = assert(node.source)
    trace.inputs[node] = true
    trace.is_exact = source.options.folds ~= nil or source.is_stream and source.remembers
  elseif kind == "unarchive" then
    flaw = ("what %s unpacks has no offsets"):format(mention(node))
  elseif kind == "flat_map" and gatherer then
    flaw = ("%s follows %s"):format(mention(node), mention(gatherer))
  elseif node.source then
    trace.queue = node
    flaw = not node.sink.is_stream and ("the queue of %s is no stream"):format(mention(node))
      or trace.splits_guarded
        and ("%s has a queue and guards a flat_map; put a handler after that"):format(mention(node))
  end
  trace.catches = trace.catches
    or kind == "catch" and node.args.fn ~= "log" and next(trace.strays) ~= nil
  flaw = flaw or trace.catches and trace.rejoins and rejoining(trace.rejoins)
  trace.flaw, trace.lists = trace.flaw or flaw or nil, kind == "batch" and node or trace.lists
  if SPLITS[kind] then
    trace.is_split, trace.splits_guarded = true, true
  end
end

-- Folds -------------------------------------------------------------------------------------------

--- Sets `is_durable`, and raises if the fold's sources do not go together.
---@param node luastream.Node
---@param sources luastream.Node[]
local function judge_sources(node, sources)
  local remembering, forgetting
  for _, each in ipairs(sources) do
    local source = assert(each.source)
    remembering = source.remembers and source or remembering
    forgetting = not source.remembers and source or forgetting
    if source.remembers and not source.has_places then
      script.fail_at(
        node.where,
        "%s: %s may give a message twice, which would be counted twice; write it to a stream first",
        node.step.name,
        source.label
      )
    end
  end
  if remembering and forgetting then
    script.fail_at(
      node.where,
      "%s: %s remembers its position and %s does not, so the next run would count wrongly",
      node.step.name,
      remembering.label,
      forgetting.label
    )
  elseif remembering and not (node.args.name or ""):find "^%C+$" then
    script.fail_at(
      node.where,
      '%s: %s remembers its position, so the state is stored and needs a name, as in { name = "totals" }',
      node.step.name,
      remembering.label
    )
  end
  node.is_durable = remembering ~= nil
end

--- Tells each source which stored state moves with its position.
---@param nodes luastream.Node[]
local function bind_folds(nodes)
  local names_of, named = {}, {}
  for _, node in ipairs(nodes) do
    local sources = node.step.folds and plan.sources_above(node)
    if sources then
      judge_sources(node, sources)
      node.state_name = state_name(node)
      if node.args.name and named[node.state_name] then
        script.fail_at(
          node.where,
          "%s: %s has that name too",
          node.step.name,
          named[node.state_name]
        )
      end
      named[node.state_name] = mention(node)
    end
    for _, each in ipairs(sources or {}) do
      each.source.starts_afresh = not node.is_durable
      names_of[each] = node.is_durable and (names_of[each] or "") .. node.state_name .. "\n" or nil
    end
  end
  for node, names in pairs(names_of) do
    node.source.options.folds = names
  end
end

--- Whether a node is a fold whose results come in the order of its messages.
---@param node luastream.Node
---@return boolean
local function keeps_order(node) return node.step.name == "reduce" and node.args.emit ~= "end" end

--- Has the reduces above a window tell it which lane each result came of.
---@param inputs table<luastream.Node, true>
local function relay_lanes(inputs)
  for input in pairs(inputs) do
    input.relays = keeps_order(input)
    if input.relays then relay_lanes(input.fold_inputs) end
  end
end

--- Returns what leaves the fold: messages of its own.
---@param node luastream.Node
---@param trace luastream.Trace
---@param has_retries boolean
---@return luastream.Trace
local function plan_fold(node, trace, has_retries)
  node.may_repeat = trace.is_split and has_retries
  local reason = node.is_durable and "after a crash"
    or settings.watch and "under --watch"
    or node.may_repeat and "by a retry"
  if reason and trace.flaw then
    script.fail_at(
      node.where,
      "%s: a message could be counted twice %s, since %s",
      node.step.name,
      reason,
      trace.flaw
    )
  end
  if node.step.name == "window" and trace.shuffled_by then
    script.fail_at(
      node.where,
      "window: %s joins branches of one source, which overtake each other, so messages in order would be late; do their work in one map or flat_map, or give each its own window",
      mention(trace.shuffled_by)
    )
  end
  if node.step.name == "window" then relay_lanes(trace.inputs) end
  -- A reload may send back what other steps give up. A sink gives up only the fold's results.
  local has_company = trace.has_siblings or node.outputs[2] or node.outputs[1].step.name ~= "to"
  node.ledger = (reason or has_company)
      and not trace.flaw
      and node.state_name .. (node.is_durable and "" or node.key)
    or nil
  node.fold_inputs, node.bars_hand_back = trace.inputs, trace.flaw ~= nil
  local strays = {}
  for _, set in ipairs { trace.strays, trace.inputs } do
    for each in pairs(set) do
      strays[each] = true
    end
  end
  return {
    inputs = { [node] = true },
    strays = strays,
    is_exact = node.is_durable,
    shuffled_by = keeps_order(node) and trace.shuffled_by or nil,
    guarded_fold = node,
    splits_guarded = trace.splits_guarded,
  }
end

-- Streams -----------------------------------------------------------------------------------------

--- A message ends at just one of the handlers, the fold or the sink of a line of steps, though maybe at
--- another when it comes again. So they share the ledger of the line's end.
---@param node luastream.Node
---@return string?
local function shared_ledger(node)
  if node.step.folds then return node.ledger end
  if node.ending then return node.ending.ledger end
  local below = not node.outputs[2] and node.outputs[1]
  return below and not SPLITS[below.step.name] and shared_ledger(below) or nil
end

--- Gives a node that writes to a stream a ledger, if it can know what it gets again after a crash.
---@param exact luastream.Node[] those so far
---@param node luastream.Node
---@param trace luastream.Trace of what it writes
local function add_if_exact(exact, node, trace)
  local sink, number = node.sink, 1
  if not (sink and sink.is_stream and sink.options.exactly_once and trace.is_exact) then return end
  if trace.flaw then
    script.fail_at(
      node.where,
      "%s could get a message twice after a crash, since %s. To accept that, give it exactly_once = false",
      sink.label,
      trace.flaw
    )
  end
  for _, earlier in ipairs(exact) do
    number = number + (earlier.sink.label == sink.label and 1 or 0)
  end
  exact[#exact + 1], node.ledger = node, ("%s %d"):format(sink.label, number)
end

--- Sets `ledger` on the nodes that sieve, and in the options of stream sinks.
---@param nodes luastream.Node[]
return function(nodes)
  local traces, exact, has_retries = {}, {}, false
  for _, node in ipairs(nodes) do
    has_retries = has_retries or node.step.name == "retry"
  end
  bind_folds(nodes)
  for _, node in ipairs(nodes) do
    local trace = arriving(node, traces)
    pass(node, trace)
    if node.source and trace.guarded_fold then
      script.fail_at(
        node.where,
        "retry: a queue cannot bring messages back into %s; put a handler right after that",
        mention(trace.guarded_fold)
      )
    end
    if node ~= node.ending then add_if_exact(exact, node, trace) end
    -- A `to` writes what has passed the handlers after it.
    if not node.outputs[1] then add_if_exact(exact, assert(node.ending), trace) end
    traces[node] = node.step.folds and plan_fold(node, trace, has_retries) or trace
  end
  for _, node in ipairs(nodes) do
    if node.step.name == "batch" and not traces[node].flaw then
      node.ledger = shared_ledger(node)
    end
  end
  for _, node in ipairs(exact) do
    -- Several handlers may each get one message whose results have failed in different ways.
    local shares = not (node.step.handler and traces[node].splits_guarded)
    node.sink.options.ledger = shares and shared_ledger(node) or node.ledger
  end
end
