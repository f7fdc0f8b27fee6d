--- Trees of the fields that code uses in a document.

---@class luastream.Paths
---@field read boolean? its value is looked at
---@field whole boolean|"inside"? its value, or just something inside it, goes where it cannot be followed, so all of it is needed
---@field scanned luastream.Scan? all of it is looked at, as by `pairs`, but changed only through its children
---@field inside luastream.Paths? it stands for something inside that scanned path
---@field escapes boolean? that something goes where it cannot be followed
---@field moved boolean? it goes into the result, where no code looks at it
---@field tested boolean? it is compared, or its type or truth is asked
---@field written boolean? it is assigned
---@field is_literal boolean? it is no document, but a table that the code makes
---@field is_looked_into boolean? code takes values from that table
---@field has_positions boolean? or puts them there under keys that are not known
---@field parent luastream.Paths?
---@field children table<string, luastream.Paths>
---@field depth integer

--- Stands for the elements of a scanned path.
---@class luastream.Scan
---@field inside luastream.Paths
---@field escapes boolean?
---@field members table<string, table> stand for what is taken from them by name, at any depth
---@field is_deep boolean? something inside is scanned in its turn

local paths = {}

local MOST_OUTLINED_MEMBERS = 16

---@param whole? boolean
---@return luastream.Paths
function paths.root(whole) return { children = {}, depth = 0, read = true, whole = whole } end

---@param tree luastream.Paths
---@param name string
---@return luastream.Paths
function paths.child(tree, name)
  tree.children[name] = tree.children[name]
    or { children = {}, depth = tree.depth + 1, parent = tree }
  return tree.children[name]
end

--- A change to something inside a scanned value may be a change to any of it.
---@param path luastream.Paths
function paths.make_whole(path)
  if path.inside then
    path.escapes, path.inside.whole = true, path.inside.whole or "inside"
  else
    path.whole = true
  end
end

--- Marks a path as read throughout, and returns what stands for its elements.
---@param path luastream.Paths
---@return luastream.Scan
function paths.scan(path)
  local outer = path.inside or path
  outer.scanned = outer.scanned or { inside = outer, members = {} }
  if path.inside then outer.scanned.is_deep = true end
  return outer.scanned
end

--- What stands for the members of one name inside a scanned path.
---@param scan luastream.Scan
---@param name string
---@return table
function paths.member(scan, name)
  scan.members[name] = scan.members[name] or { inside = scan.inside }
  return scan.members[name]
end

--- Whether a list at this path is only looked through for a few members of its elements. It can then
--- be built with just those, and stays as it is unless a table escapes from it.
---@param path luastream.Paths
---@return boolean
function paths.can_outline(path)
  local scan, count = path.scanned, 0
  if not scan or scan.is_deep or path.whole == true or path.moved or next(path.children) then
    return false
  end
  for _ in pairs(scan.members) do
    count = count + 1
  end
  return path.depth > 0 and count <= MOST_OUTLINED_MEMBERS
end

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

---@param scan luastream.Scan
---@param other luastream.Scan
local function merge_scans(scan, other)
  scan.escapes, scan.is_deep = scan.escapes or other.escapes, scan.is_deep or other.is_deep
  for name, member in pairs(other.members) do
    local own = paths.member(scan, name)
    own.escapes = own.escapes or member.escapes
  end
end

--- Adds what `other` uses to `tree`.
---@param tree luastream.Paths
---@param other luastream.Paths
---@param is_last? boolean no code sees the result of `other`, so what it moves need not be whole
---@return luastream.Paths tree
function paths.merge(tree, other, is_last)
  tree.read, tree.moved = tree.read or other.read, tree.moved or is_last and other.moved
  local is_whole = other.whole and not paths.can_outline(other) or other.moved and not is_last
  tree.whole = is_whole or tree.whole or other.whole
  if other.scanned then merge_scans(paths.scan(tree), other.scanned) end
  tree.written = tree.written or other.written
  for name, child in paths.each(other) do
    paths.merge(paths.child(tree, name), child, is_last)
  end
  return tree
end

--- Marks all below a scanned or moved path as read, since it may be built in full.
---@param tree luastream.Paths
---@param within_scan? boolean
---@return luastream.Paths tree
function paths.spread_scans(tree, within_scan)
  tree.read = tree.read or within_scan
  for _, child in paths.each(tree) do
    paths.spread_scans(child, within_scan or tree.scanned ~= nil or tree.moved)
  end
  return tree
end

--- Whether running the code can change the value, or keep a table of it.
---@param tree luastream.Paths
---@return boolean
function paths.may_change(tree)
  if tree.whole or tree.written or tree.moved then return true end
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
