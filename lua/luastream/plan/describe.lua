--- The plan as text: what `luastream check` prints. It shows no options, which may hold secrets.
local paths = require "luastream.fusion.paths"

---@param tree luastream.Paths
---@return string
local function describe_uses(tree)
  if tree.whole then return "uses the whole doc" end
  local read, written = paths.list(tree)
  local words = "reads "
    .. (read[1] and table.concat(read, ", ") or tree.scanned and "every field" or "no fields")
  if tree.moved then words = words .. ", and copies the doc as it is" end
  return written[1] and ("%s; writes %s"):format(words, table.concat(written, ", ")) or words
end

---@param node luastream.Node
---@param before integer the id before that of the first node
---@return string
local function title(node, before)
  local words = { node.step.name }
  local endpoint = node.source or node.sink
  if endpoint then words[#words + 1] = endpoint.label end
  if node.name ~= node.step.name then words[#words + 1] = ("%q"):format(node.name) end
  local at_once = node.args.concurrency or node.args.blocking and 1
  if at_once then
    words[#words + 1] = ("(%d at once%s)"):format(
      at_once,
      node.args.blocking and ", blocking" or ""
    )
  end
  if #node.inputs > 1 or (node.inputs[1] and node.inputs[1].id ~= node.id - 1) then
    local ids = {}
    for i, input in ipairs(node.inputs) do
      ids[i] = input.id - before
    end
    words[#words + 1] = ("(after %s)"):format(table.concat(ids, ", "))
  end
  return table.concat(words, " ")
end

---@param nodes luastream.Node[]
---@param stages luastream.Stage[]
---@return string
return function(nodes, stages)
  local uses, pinned, lines, before = {}, {}, {}, nodes[1].id - 1
  for _, stage in ipairs(stages) do
    for i, operation in ipairs(stage.operations or {}) do
      local node = operation.node
      uses[node], pinned[node] =
        paths.merge(uses[node] or paths.root(), operation.uses, i == #stage.operations),
        stage.stateful and not stage.concurrency
    end
  end
  for number, node in ipairs(nodes) do
    if not node.inputs[1] and number > 1 then lines[#lines + 1] = "" end
    lines[#lines + 1] = ("%2d  %s  %s"):format(
      number,
      title(node, before),
      node.where and "[" .. node.where .. "]" or ""
    )
    if node.also_runs then paths.merge(uses[node], node.also_runs.uses) end
    if uses[node] then
      lines[#lines + 1] = ("      %s%s"):format(
        describe_uses(uses[node]),
        pinned[node] and "; runs on one thread" or ""
      )
    end
  end
  return table.concat(lines, "\n") .. "\n"
end
