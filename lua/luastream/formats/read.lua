--- The options that say how bytes are cut into messages.
local C = require("luastream.core").C
local ffi = require "ffi"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"

local FORMATS = {
  json = C.LS_AS_JSON,
  csv = C.LS_AS_CSV,
  text = C.LS_AS_TEXT,
  bytes = C.LS_AS_BYTES,
  dead_letter = C.LS_AS_JSON,
}

local read_formats = {}

---@param formats? string[] by default all
---@return luastream.Field[]
function read_formats.options(formats)
  return {
    schema.choice("format", {
      values = formats or { "json", "csv", "text", "bytes", "dead_letter" },
      doc = "by default CSV for `.csv` and `.tsv`, else JSON",
    }),
    schema.boolean("split_arrays", {
      doc = "whether a top-level JSON array gives its elements; by default it does in `.json` files",
    }),
    schema.character("separator", { doc = "between CSV cells; by default it is found" }),
    schema.count(
      "header_line",
      { min = 1, max = 2 ^ 31, doc = "the line of the CSV header; by default it is found" }
    ),
    schema.text("encoding", {
      doc = 'a name that iconv knows, such as `"windows-1252"`; by default UTF-8, or what a byte-order mark says',
    }),
  }
end

--- Raises if the encoding is unknown.
---@param options table
---@return any options an `ls_read_options`
function read_formats.to_c(options)
  local converted = ffi.new "ls_read_options" --[[@as any]]
  converted.max_message = settings.max_message
  converted.format = FORMATS[options.format] or C.LS_BY_NAME
  converted.header_line = options.header_line or 0
  converted.separator = options.separator and options.separator:byte() or 0
  converted.split_arrays = options.split_arrays == nil and C.LS_SPLIT_BY_NAME
    or options.split_arrays and C.LS_SPLIT_ALWAYS
    or C.LS_SPLIT_NEVER
  local encoding = options.encoding
  if encoding and not encoding:lower():find "^utf%-?8$" then
    -- A slash would let iconv drop or change what it cannot convert.
    if
      #encoding >= ffi.sizeof(converted.encoding)
      or encoding:find "/"
      or not C.ls_encoding_exists(encoding)
    then
      script.fail('there is no encoding "%s"; `iconv -l` lists them', encoding)
    end
    converted.encoding = encoding
  end
  return converted
end

return read_formats
