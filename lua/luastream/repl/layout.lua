--- Trees as lines of coloured JSON. What fits a line stays on one.
local screen = require "luastream.repl.screen"

local WIDTH, LONGEST_TEXT = 100, 400
local CLOSERS = { ["["] = "]", ["{"] = "}" }

local layout = {}

--- The width of a tree on one line, or some number above `room`.
---@param node luastream.Tree
---@param room integer
---@return integer
local function width_of(node, room)
  local width = #node.text
  for i, item in ipairs(node.items or {}) do
    if width > room then break end
    width = width + (node.keys and #node.keys[i] + 4 or 2) + width_of(item, room - width)
  end
  return width
end

---@param role string
---@param text string
---@param is_whole boolean?
---@return string
local function leaf(role, text, is_whole)
  if is_whole or #text <= LONGEST_TEXT then return screen.paint(role, text) end
  local start = text:sub(1, LONGEST_TEXT):gsub("[\192-\255][\128-\191]*$", "")
  return screen.paint(role, start)
    .. screen.paint("note", ("... (%d bytes more)"):format(#text - #start))
end

---@param node luastream.Tree
---@param indent string
---@param taken integer columns before it on its line
---@param is_whole boolean?
---@return string
local function render(node, indent, taken, is_whole)
  if not node.items then return leaf(node.role, node.text, is_whole) end
  local parts, inner = {}, indent .. "  "
  for i, item in ipairs(node.items) do
    local key = node.keys and node.keys[i]
    parts[i] = (key and leaf("key", key, is_whole) .. ": " or "")
      .. render(item, inner, #inner + (key and #key + 2 or 0), is_whole)
  end
  if node.left_out then
    parts[#parts + 1] = screen.paint("note", ("... %d more"):format(node.left_out))
  end
  if not parts[1] or width_of(node, WIDTH) <= WIDTH - taken then
    return node.text .. table.concat(parts, ", ") .. CLOSERS[node.text]
  end
  return ("%s\n%s%s\n%s%s"):format(
    node.text,
    inner,
    table.concat(parts, ",\n" .. inner),
    indent,
    CLOSERS[node.text]
  )
end

--- A tree as painted text.
---@param node luastream.Tree
---@param most_lines? integer without it, nothing is cut
---@return string
function layout.text(node, most_lines)
  local text, at = render(node, "", 0, not most_lines), 0
  for _ = 1, most_lines or 0 do
    at = text:find("\n", at + 1, true) or #text
  end
  if at == 0 or at == #text then return text end
  local left = select(2, text:sub(at):gsub("\n", ""))
  return text:sub(1, at)
    .. screen.paint("note", ("-- %s; .all shows them"):format(screen.counted(left, "more line")))
end

--- A tree as JSON on one line, neither painted nor cut.
---@param node luastream.Tree
---@return string
function layout.line(node)
  if not node.items then return node.text end
  local parts = {}
  for i, item in ipairs(node.items) do
    parts[i] = (node.keys and node.keys[i] .. ": " or "") .. layout.line(item)
  end
  return node.text .. table.concat(parts, ", ") .. CLOSERS[node.text]
end

layout.leaf = leaf

return layout
