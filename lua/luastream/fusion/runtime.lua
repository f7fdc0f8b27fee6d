--- What generated loops call. A function that can fail returns the reason, or nothing.
local big_integer = require "luastream.json.big_integer"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local settings = require "luastream.settings"

local C, null = core.C, codec.null
local ABSENT, NULL, TRUE, FALSE = C.LS_ABSENT, C.LS_NULL, C.LS_TRUE, C.LS_FALSE
local NUMBER, STRING, BIG_INTEGER, NO_VALUE =
  C.LS_NUMBER, C.LS_STRING, C.LS_BIG_INTEGER, C.LS_NO_VALUE

local runtime = {
  C = C,
  turns = scheduler.turns,
  activity = core.context.activity,
  new_message = message.new,
  set_key = message.set_key,
  set_destination = message.set_destination,
  commit = message.commit,
  outline = codec.outline,
  drop = codec.drop,
  null = null,
  --- Stands in a partial table for a field that is assigned but never read.
  UNREAD = newproxy(false),
  NOTHING_RETURNED = "the function returned nothing; return the doc, or ls.drop to drop it",
}

---@param cursor luastream.Cursor
---@param slot any an `ls_slot`
---@return any
function runtime.load(cursor, slot)
  local kind = slot.type
  if kind == NUMBER then return slot.number end
  if kind == STRING then return (ffi.string(slot.text.data, slot.text.length)) end
  if kind == ABSENT then return nil end
  if kind == NULL then return null end
  if kind == TRUE or kind == FALSE then return kind == TRUE end
  if kind == NO_VALUE then return codec.tombstone end
  if kind == BIG_INTEGER then
    return big_integer.from_digits(ffi.string(slot.text.data, slot.text.length))
  end
  return (codec.load(cursor, slot.node))
end

--- Has a table be encoded as a field of the record, whatever it holds, if that field allows it.
---@param cursor luastream.Cursor
---@param field integer
---@param partial table
---@return boolean
function runtime.stand_in(cursor, field, partial)
  local text = cursor.slots[field].text
  if not C.ls_cursor_text_of(cursor, field) then return false end
  codec.provenance[partial] = ffi.string(text.data, text.length)
  return true
end

---@param cursor luastream.Cursor
---@param field integer
---@param value any
---@param path string
---@param depth integer
---@return string?
function runtime.store(cursor, field, value, path, depth)
  local kind = type(value)
  if kind == "number" and C.ls_cursor_set_number(cursor, field, value) then return nil end
  if kind == "string" and #value <= cursor.max_message then
    C.ls_cursor_set_string(cursor, field, value, #value)
  elseif kind == "nil" then
    C.ls_cursor_remove(cursor, field)
  elseif kind == "boolean" then
    C.ls_cursor_set_json(cursor, field, tostring(value), value and 4 or 5)
  else
    local json, problem = codec.encode(value, cursor.max_message, path, depth)
    if not json then return problem end
    C.ls_cursor_set_json(cursor, field, json, #json)
  end
end

---@param cursor luastream.Cursor
---@return string?
function runtime.splice(cursor)
  local problem = C.ls_cursor_splice(cursor)
  if problem ~= nil then return core.text(problem) end
end

---@param value table
---@return table
function runtime.copy(value)
  return codec.copy(value, settings.max_message)
    or error(select(2, codec.encode(value, settings.max_message)), 0)
end

---@param cursor luastream.Cursor
---@param value any
---@return string?
function runtime.emit(cursor, value)
  local _, problem = codec.emit(cursor, value)
  return problem
end

---@param cursor luastream.Cursor
---@param list table
---@return string?
function runtime.emit_each(cursor, list)
  local _, problem = codec.emit_each(cursor, list, codec.drop)
  return problem
end

---@param result any
---@return string
function runtime.no_list(result)
  local found = result == nil and "nothing"
    or rawequal(result, null) and "null"
    or "a " .. type(result)
  return ("the function returned %s; return a list, or {} for no messages"):format(found)
end

--- Fails the current record. A rejection counts whatever happened after it.
---@param run luastream.Run
---@param ok boolean as xpcall returned it
---@param problem any
function runtime.fail(run, ok, problem)
  local kind, text, where = C.LS_ERROR, problem, nil
  if run.rejected then
    kind, text, run.rejected = C.LS_REJECTED, run.rejected, false
  elseif not ok then
    text, where = script.untrap(problem)
  end
  -- Stages below keep the order of its key. Handlers get its origin.
  if run.changes and run.changes.key then
    run.changes = { key = run.changes.key }
    message.commit(run)
  end
  C.ls_cursor_fail(run.cursor, failures.draft(kind, run.step, text, where))
  run.changes, run.rejected_parts = false, nil
end

return runtime
