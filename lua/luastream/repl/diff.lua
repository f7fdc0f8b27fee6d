--- What differs between two trees, field by field.
local layout = require "luastream.repl.layout"

--- By the end of their path: ".name", '["a name"]' or "[1]".
---@param node luastream.Tree
---@return string[] names
---@return table<string, luastream.Tree> children
local function children_of(node)
  local names, children = {}, {}
  for i, item in ipairs(node.items) do
    local key = node.keys and node.keys[i] or tostring(i)
    local word = key:match '^"([%a_][%w_]*)"$'
    names[i] = word and "." .. word or "[" .. key .. "]"
    children[names[i]] = item
  end
  return names, children
end

---@param before luastream.Tree?
---@param after luastream.Tree?
---@param path string
---@param changes { role: string, text: string }[]
local function compare(before, after, path, changes)
  if before and after and before.items and before.text == after.text then
    local old_names, old = children_of(before)
    local new_names, new = children_of(after)
    for _, name in ipairs(old_names) do
      compare(old[name], new[name], path .. name, changes)
    end
    for _, name in ipairs(new_names) do
      if not old[name] then compare(nil, new[name], path .. name, changes) end
    end
  elseif not (before and after and before.text == after.text) then
    local function add(role, sign, node)
      local label = path == "" and "doc" or path:gsub("^%.", "")
      changes[#changes + 1] =
        { role = role, text = ("%s %s: %s"):format(sign, label, layout.line(node)) }
    end
    if before then add("removed", "-", before) end
    if after then add("added", "+", after) end
  end
  return changes
end

--- Lines such as "- user.id: 1" and "+ user.id: 2", each with the role to paint it in.
---@param before luastream.Tree?
---@param after luastream.Tree?
---@param name string what the trees are; "" for a doc
---@return { role: string, text: string }[]
return function(before, after, name) return compare(before, after, name, {}) end
