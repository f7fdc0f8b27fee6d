--- Finds the stages of a retiring version that may send messages back to their source, for the next
--- version: those where nothing that a message has been through would show if it were done again.
local has_effects = require "luastream.fusion.effects"

--- Whether a stage keeps its messages in order, one for one or fewer, and can stop between two.
---@param stage luastream.Stage
---@return boolean
local function is_plain(stage)
  local node = stage.node
  if node and node.step.only_waits then
    return node.args.ordered ~= false and not stage.concurrency
  end
  return not node or node.step.name == "lookup"
end

---@param stage luastream.Stage
---@return boolean
local function splits(stage)
  for _, operation in ipairs(stage.operations or {}) do
    if operation.role == "expand" then return true end
  end
  return stage.outputs[2] ~= nil
end

---@param stage luastream.Stage
---@return boolean
local function leaves_no_trace(stage)
  if stage.node then return stage.node.step.only_waits or false end
  for _, operation in ipairs(stage.operations) do
    if operation.role == "consume" or has_effects(operation.fn) then return false end
  end
  return true
end

--- Sets `hands_back` and `may_hand_back`.
---@param job luastream.Job
---@param version luastream.Version
return function(job, version)
  ---@type table<luastream.Stage, boolean>, table<luastream.Stage, boolean> of what each emits
  local in_line, untouched = {}, {}
  for _, stage in ipairs(version.stages) do
    local feed = job.feeds[stage.reads]
    local is_in_line = stage.inputs[1] ~= nil
      or feed ~= nil and (not feed.is_dropped or feed.node.source.replayable)
    local is_untouched = true
    for _, input in ipairs(stage.inputs) do
      is_in_line, is_untouched = is_in_line and in_line[input], is_untouched and untouched[input]
    end
    local is_traceless = leaves_no_trace(stage)
    -- Other threads are at work on later batches already.
    local works_ahead = version.pools.shared
      and not (stage.node or stage.stateful or stage.concurrency)
    stage.hands_back = is_in_line
      and is_untouched
      and is_plain(stage)
      and (is_traceless or not works_ahead)
    stage.may_hand_back = is_in_line and stage.retries_in_place
    in_line[stage] = is_in_line and is_plain(stage) and not splits(stage) and not stage.concurrency
    untouched[stage] = is_untouched and is_traceless
    if stage.intake then stage.intake.head.closed = true end
  end
end
