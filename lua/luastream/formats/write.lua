--- How a sink turns messages into its lines.
local batches = require "luastream.engine.batches"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local tally = require "luastream.engine.tally"

local C = core.C

--- Each function takes over a batch and returns another. What it refuses has failed there.
---@class luastream.WriteFormat
---@field format (fun(batch: luastream.Batch, node: luastream.Node): luastream.Batch)? nil leaves the bytes
---@field screen (fun(batch: luastream.Batch, node: luastream.Node): luastream.Batch)? only refuses
---@field header (fun(batch: luastream.Batch): boolean)? adds the first line, once it is known

local write_formats = {}

---@return luastream.WriteFormat
function write_formats.json()
  local function quote(out, record)
    if record.kind ~= C.LS_TEXT or record.failure ~= nil then return C.ls_batch_add(out, record) end
    local json = assert(codec.encode(ffi.string(record.data, record.length)))
    C.ls_batch_add_value(out, record, C.LS_JSON, json, #json)
  end
  return {
    format = function(batch)
      local out = batches.map(batch, quote)
      tally.add_repairs()
      return out
    end,
  }
end

---@return luastream.WriteFormat
function write_formats.text()
  local function unquote(cursor)
    local slot = cursor.slots[0]
    if slot.type ~= C.LS_STRING then return C.ls_cursor_keep(cursor) end
    C.ls_batch_add_value(cursor.out, cursor.record, C.LS_TEXT, slot.text.data, slot.text.length)
  end
  return { format = function(batch) return batches.rewrite(batch, unquote) end }
end

write_formats.bytes = write_formats.text

---@param options { separator: string, columns: string[]?, found_columns: string[]? }
---@return luastream.WriteFormat
function write_formats.csv(options)
  local columns = options.found_columns or options.columns or {}
  local writer = ffi.gc(
    C.ls_csv_writer_new(
      options.separator:byte(),
      core.strings(columns),
      #columns,
      options.columns ~= nil
    ),
    C.ls_csv_writer_free
  )
  local function checking(accept)
    return function(batch, node)
      return batches.rewrite(batch, function(cursor)
        local problem = C.ls_csv_writer_check(writer, cursor)
        if problem == nil then return accept(cursor) end
        C.ls_cursor_fail(cursor, failures.draft(C.LS_REFUSED, node.id, ffi.string(problem)))
      end)
    end
  end
  return {
    format = checking(function(cursor) C.ls_csv_writer_row(writer, cursor) end),
    screen = checking(C.ls_cursor_keep),
    header = not options.found_columns and function(batch)
      return C.ls_csv_writer_header(writer, batch)
    end or nil,
  }
end

return write_formats
