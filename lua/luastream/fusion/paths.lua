--- Trees of the fields that code uses in a document.

---@class luastream.Paths
---@field read boolean? its value is looked at
---@field whole boolean? its value goes where it cannot be followed, so all of it is needed
---@field scanned table? all of it is looked at, as by `pairs`, but changed only through its children
---@field inside luastream.Paths? it stands for anything inside that scanned path
---@field tested boolean? it is compared, or its type or truth is asked
---@field written boolean? it is assigned
---@field is_literal boolean? it is no document, but a table that the code makes
---@field children table<string, luastream.Paths>
---@field depth integer

local paths = {}

---@param whole? boolean
---@return luastream.Paths
function paths.root(whole) return { children = {}, depth = 0, read = true, whole = whole } end

---@param tree luastream.Paths
---@param name string
---@return luastream.Paths
function paths.child(tree, name)
  tree.children[name] = tree.children[name] or { children = {}, depth = tree.depth + 1 }
  return tree.children[name]
end

--- A change to something inside a scanned value may be a change to any of it.
---@param path luastream.Paths
function paths.make_whole(path) (path.inside or path).whole = true end

--- Iterates over names and children, in the order of the names. Nothing below a whole value counts.
---@param tree luastream.Paths
---@param even_if_whole? boolean
---@return fun(): string, luastream.Paths
function paths.each(tree, even_if_whole)
  local names, position = {}, 0
  for name in pairs((even_if_whole or not tree.whole) and tree.children or {}) do
    names[#names + 1] = name
  end
  table.sort(names)
  return function()
    position = position + 1
    return names[position], tree.children[names[position]]
  end
end

--- Adds what `other` uses to `tree`.
---@param tree luastream.Paths
---@param other luastream.Paths
---@return luastream.Paths tree
function paths.merge(tree, other)
  tree.read = tree.read or other.read
  tree.whole = tree.whole or other.whole
  tree.scanned = tree.scanned or other.scanned
  tree.written = tree.written or other.written
  for name, child in paths.each(other) do
    paths.merge(paths.child(tree, name), child)
  end
  return tree
end

--- Marks all below a scanned path as read, since it is.
---@param tree luastream.Paths
---@param within_scan? boolean
---@return luastream.Paths tree
function paths.spread_scans(tree, within_scan)
  tree.read = tree.read or within_scan
  for _, child in paths.each(tree) do
    paths.spread_scans(child, within_scan or tree.scanned ~= nil)
  end
  return tree
end

--- Whether running the code can change the value, or keep a table of it.
---@param tree luastream.Paths
---@return boolean
function paths.may_change(tree)
  if tree.whole or tree.written then return true end
  for _, child in paths.each(tree) do
    if paths.may_change(child) then return true end
  end
  return false
end

--- The dotted paths that are read, and those that are written.
---@param tree luastream.Paths
---@return string[] read
---@return string[] written
function paths.list(tree)
  local read, written = {}, {}
  local function visit(node, prefix, is_read)
    for name, child in paths.each(node) do
      local is_leaf = child.scanned or not paths.each(child)()
      if child.read and is_leaf and not is_read then read[#read + 1] = prefix .. name end
      if child.written then written[#written + 1] = prefix .. name end
      visit(child, prefix .. name .. ".", is_read or child.scanned)
    end
  end
  visit(tree, "", tree.scanned)
  return read, written
end

return paths
