--- How a file or an object is written, by its name and its options.
local C = require("luastream.core").C
local files = require "luastream.files"
local schema = require "luastream.schema"
local script = require "luastream.script"

local COMPRESSIONS = { gz = C.LS_GZIP, zst = C.LS_ZSTD }
local NOT_WRITTEN =
  { zip = true, tar = true, tgz = true, xz = true, bz2 = true, lz4 = true, xlsx = true }

local file_formats = {}

file_formats.options = {
  schema.choice("format", {
    values = { "json", "csv", "text", "bytes" },
    doc = "by default CSV for `.csv` and `.tsv`; else a string that a step made is written as it is, and anything else as JSON",
  }),
  schema.names(
    "columns",
    { doc = "the fields that become CSV columns; by default those of the first message" }
  ),
  schema.character(
    "separator",
    { doc = "between CSV cells; by default a comma, or a tab for `.tsv`" }
  ),
}

--- Completes `format` and `separator`, and makes `compression` an `ls_compression`.
---@param owner string
---@param name string
---@param options table
function file_formats.choose(owner, name, options)
  local content, compression = files.extensions(name)
  if options.takes_letters then options.format = "lines" end
  if NOT_WRITTEN[content] and options.format ~= "bytes" then
    script.fail("%s: .%s files are not written; .gz and .zst compress", owner, content)
  end
  local has_cells = content == "csv" or content == "tsv" or options.columns
  options.format = options.format or has_cells and "csv" or "lines"
  if options.format == "csv" then
    options.separator = options.separator or content == "tsv" and "\t" or ","
  elseif options.columns or options.separator then
    script.fail('%s: columns and separator need format = "csv"', owner)
  end
  options.compression = COMPRESSIONS[compression] or C.LS_PLAIN
end

---@param options table as `choose` leaves them
---@return luastream.WriteFormat
function file_formats.formatter(options)
  return options.format == "lines" and {}
    or require("luastream.formats.write")[options.format](options)
end

return file_formats
