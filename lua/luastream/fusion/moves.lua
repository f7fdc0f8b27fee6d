--- Finds the parts of a doc that code only moves into its result, as in `return { event = doc }`. No
--- code looks at them there, so they need not be built: their text can stand in for them.
local paths = require "luastream.fusion.paths"

--- With the nesting that `ls_cursor_text_of` allows, this keeps a result within the limit.
local MOST_DEPTH = 64

---@class luastream.Moves
---@field private places table<luastream.Paths, table<luastream.Paths, true>> where each value is put
---@field private depths table<luastream.Paths, number>
local Moves = {}
Moves.__index = Moves

---@return luastream.Moves
function Moves.new() return setmetatable({ places = {}, depths = {} }, Moves) end

--- Notes that a path or a literal is put in a field of another.
---@param value luastream.Paths
---@param field luastream.Paths
function Moves:add(value, field)
  self.places[value] = self.places[value] or {}
  self.places[value][field] = true
end

--- How deep in a result a value can come to lie by being put somewhere. It is infinite if code could
--- come to it there, or if it goes into itself.
---@private
---@param value luastream.Paths
---@return number
function Moves:depth_of(value)
  if not self.depths[value] then
    local depth = 0
    self.depths[value] = math.huge
    for field in pairs(self.places[value] or {}) do
      depth = math.max(depth, field.read and math.huge or self:depth_inside(field.parent))
    end
    self.depths[value] = depth
  end
  return self.depths[value]
end

--- The same for what is put in a table. A path that is assigned may be any other table by then.
---@private
---@param holder luastream.Paths?
---@return number
function Moves:depth_inside(holder)
  if not holder then return 0 end
  if holder.whole or holder.scanned or holder.written or holder.is_looked_into then
    return math.huge
  end
  return 1 + math.max(self:depth_of(holder), self:depth_inside(holder.parent))
end

--- Marks each value that was put somewhere as moved, or else as needed whole.
---@param may_move boolean? the result is only ever encoded
function Moves:settle(may_move)
  for value in pairs(self.places) do
    self:depth_of(value)
  end
  for value in pairs(self.places) do
    if may_move and self.depths[value] <= MOST_DEPTH then
      value.moved = true
    else
      paths.make_whole(value)
    end
  end
end

return Moves
