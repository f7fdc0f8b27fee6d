--- A binary heap, in a plain list, of tables that have a number `at`. The least is first. Either all or
--- none have a `tie`, which decides between equals.
local heap = {}

local function precedes(a, b) return a.at < b.at or (a.at == b.at and a.tie and a.tie < b.tie) end

---@param items { at: number }[]
---@param item { at: number }
function heap.add(items, item)
  local place = #items + 1
  while place > 1 and precedes(item, items[math.floor(place / 2)]) do
    items[place], place = items[math.floor(place / 2)], math.floor(place / 2)
  end
  items[place] = item
end

---@param items { at: number }[]
---@return any first
function heap.take(items)
  local first, last, place = items[1], table.remove(items), 1
  local count = #items
  while place * 2 <= count do
    local child = place * 2
    if child < count and precedes(items[child + 1], items[child]) then child = child + 1 end
    if not precedes(items[child], last) then break end
    items[place], place = items[child], child
  end
  if count > 0 then items[place] = last end
  return first
end

return heap
