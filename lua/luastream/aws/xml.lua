--- The XML of AWS's replies, as a tree.
local C = require("luastream.core").C
local ffi = require "ffi"

--- Its list part holds its children.
---@class luastream.Element
---@field name string
---@field text string

local xml = {}

local MOST_DEPTH = 32

local length = ffi.new "size_t[1]"

--- The root. For what is no XML, or is nested too deeply, it has no name and no children.
---@param text string
---@return luastream.Element
function xml.parse(text)
  text = text:gsub("^%s+", "") -- S3 sends white space while a slow reply is in the making
  local flat = C.ls_xml_flatten(text, #text, length)
  local open, tags = { {} }, ffi.string(flat, length[0])
  C.free(flat)
  for tag, name, after in tags:gmatch "%z(.)(%Z+)%z(%Z*)" do
    if tag == "<" then
      if #open > MOST_DEPTH then break end
      open[#open + 1] = { name = name, text = after }
    else
      local closed = table.remove(open)
      table.insert(open[#open], closed)
    end
  end
  return open[1][1] or { name = "", text = "" }
end

--- The text of the first element of that name, at any depth.
---@param element luastream.Element
---@param name string
---@return string?
function xml.text(element, name)
  for _, child in ipairs(element) do
    local text = child.name == name and child.text or xml.text(child, name)
    if text then return text end
  end
end

---@param text string
---@return string
function xml.escape(text)
  return (text:gsub("[<>&]", { ["<"] = "&lt;", [">"] = "&gt;", ["&"] = "&amp;" }))
end

return xml
