--- `luastream streams`: what the store holds. But for `--delete` it only reads, so a pipeline may be running.
local C = require("luastream.core").C
local Store = require "luastream.store"
local log = require "luastream.library.log"

---@param bytes number
---@return string
local function size(bytes)
  local unit = bytes < 1000 and 0 or math.min(math.floor(math.log10(bytes) / 3), 4)
  return unit == 0 and bytes .. " B"
    or ("%.1f %sB"):format(bytes / 1000 ^ unit, ("kMGT"):sub(unit, unit))
end

--- Names are set to the left, and numbers to the right.
---@param rows any[][] the first is the heading
---@param names integer how many columns hold names
---@return string?
local function layout(rows, names)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for column, cell in ipairs(row) do
      row[column] = type(cell) == "number" and ("%d"):format(cell) or cell:gsub("%c", "?")
      widths[column] = math.max(widths[column] or 0, #row[column])
    end
  end
  for number, row in ipairs(rows) do
    for column, cell in ipairs(row) do
      local padding = (" "):rep(widths[column] - #cell)
      row[column] = column <= names and cell .. padding or padding .. cell
    end
    lines[number] = table.concat(row, "  "):gsub(" +$", "") .. "\n"
  end
  return rows[2] and table.concat(lines)
end

--- A fold's outbox is a stream with the name of its state, which no address can have.
---@param store luastream.EmbeddedStore
---@return string
local function describe(store)
  local streams = { { "STREAM", "MESSAGES", "FIRST", "NEXT", "SIZE" } }
  local positions = { { "INPUT", "GROUP", "POSITION", "BEHIND" } }
  local spaces = { { "STATE", "KEYS", "SIZE", "UNDELIVERED" } }
  local ends, behind = {}, {}
  for _, found in ipairs(store:list(C.ls_view_streams)) do
    ends[found.name] = found.next
    streams[#streams + 1] = not found.name:find ":"
        and { found.name, found.next - found.first, found.first, found.next, size(found.bytes) }
      or nil
  end
  for _, found in ipairs(store:list(C.ls_view_positions)) do
    local input = found.name
    behind[input] = ends[input] and math.max(ends[input] - found.next, 0)
    positions[#positions + 1] = (not input:find ":" or input:find "^kafka:")
        and { input, found.value, found.next, behind[input] or "" }
      or nil
  end
  for _, found in ipairs(store:list(C.ls_view_spaces)) do
    local count = found.next - (found.name:find "^window:" and 1 or 0) -- one entry is its clock
    spaces[#spaces + 1] = { found.name, count, size(found.bytes), behind[found.name] or "" }
  end
  local tables = { layout(streams, 1) }
  tables[#tables + 1] = layout(positions, 2)
  tables[#tables + 1] = layout(spaces, 1)
  return table.concat(tables, "\n")
end

--- Raises if the store is in use, or has no such state.
---@param store luastream.EmbeddedStore
---@param name string
---@return string
local function delete(store, name)
  local problem = store:claim()
  if problem then error(problem, 0) end
  local change = store:change()
  C.ls_change_delete_state(change, name)
  local commit = store:submit(change)
  problem = commit:await()
  if problem then error(problem, 0) end
  if commit.result == 0 then error(("%s has no %s"):format(store.label, name), 0) end
  return ("deleted %s\n"):format(name)
end

---@param folder string?
---@param doomed string? a state to delete
---@return integer status
return function(folder, doomed)
  local store = Store.open(folder)
  if not C.ls_store_exists(store.handle) then
    log.report(("luastream: there is no store in %s"):format(folder or Store.DEFAULT_FOLDER))
    return 1
  end
  local ok, text = pcall(doomed and delete or describe, store, doomed)
  if not ok then log.report("luastream: " .. text) end
  return ok and io.stdout:write(text) and io.stdout:flush() and 0 or 1
end
