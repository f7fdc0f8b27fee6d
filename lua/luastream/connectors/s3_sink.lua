--- A bucket as a sink: objects with names of their own, each of many messages.
local C = require("luastream.core").C
local Health = require "luastream.health"
local Writer = require "luastream.engine.writer"
local agent = require "luastream.connectors.agent"
local file_formats = require "luastream.formats.by_name"
local files = require "luastream.files"
local s3 = require "luastream.connectors.s3"
local schema = require "luastream.schema"
local script = require "luastream.script"
local set = require "luastream.set"
local settings = require "luastream.settings"

--- Any other address is a folder.
local NAMES_A_FILE = set "json ndjson jsonl csv tsv txt log bin"
local SUFFIXES = { gzip = ".gz", zstd = ".zst", none = "" }
local EXTENSIONS = { csv = ".csv", text = ".txt", bytes = ".bin" }
local CONTENT_TYPES = {
  [C.LS_GZIP] = "application/gzip",
  [C.LS_ZSTD] = "application/zstd",
  csv = "text/csv",
  text = "text/plain",
  bytes = "application/octet-stream",
}

---@param period string
---@return luastream.Field[]
local function storing(period)
  return schema.join({
    schema.choice("compression", {
      values = { "gzip", "zstd", "none" },
      doc = "by default gzip or, if the address has an extension, what that says",
    }),
    schema.group("batch", {
      schema.count("count", { min = 1, doc = "the most messages in an object" }),
      schema.size("bytes", {
        default = "64MiB",
        min = 1,
        max = "64GiB",
        doc = "its most bytes, before compression; a larger message goes alone",
      }),
      schema.duration("period", {
        default = period,
        min = "1ms",
        max = "6h",
        doc = "the longest that a message waits for others",
      }),
    }),
  }, s3.options)
end

local s3_sink =
  { options = schema.join(file_formats.options, storing "60s"), letter_options = storing "5s" }

--- What the keys begin and end with. An address such as `out/orders.csv.gz` says both.
---@param prefix string
---@param options table
---@return string stem
---@return string extension
local function name_parts(prefix, options)
  local content, compression = files.extensions(prefix)
  if not (NAMES_A_FILE[content] or compression) then
    local format = options.format or options.columns and "csv"
    local stem = prefix == "" and "" or prefix:gsub("/?$", "/", 1)
    return stem, (EXTENSIONS[format] or ".ndjson") .. SUFFIXES[options.compression or "gzip"]
  end
  local suffix = compression and "." .. compression or ""
  local extension = content and prefix:sub(-#content - #suffix - 1, -#suffix - 1) or ""
  return prefix:sub(1, -#extension - #suffix - 1) .. "-",
    extension .. (SUFFIXES[options.compression] or suffix)
end

---@param owner string
---@param address luastream.Address
---@param options table
---@return luastream.Endpoint
function s3_sink.declare(owner, address, options)
  local bucket, prefix = s3.place(owner, address, options)
  options.bucket, options.stem, options.extension = bucket, name_parts(prefix, options)
  file_formats.choose(owner, options.extension, options)
  return { connector = s3_sink, address = address, options = options, label = address.label }
end

--- Refuses to write what a source would read again.
---@param endpoint luastream.Endpoint
---@param where string?
---@param claims { inputs: table<string, string> }
function s3_sink.check(endpoint, where, claims)
  local own = s3.claim(endpoint, endpoint.options.stem)
  for claim, label in pairs(claims.inputs) do
    if own:sub(1, #claim) == claim then
      script.fail_at(
        where,
        "%s is inside the input %s; write under another prefix",
        endpoint.label,
        label
      )
    end
  end
end

---@param endpoint luastream.Endpoint
---@param job luastream.Job
---@return luastream.Writer
function s3_sink.open(endpoint, job)
  local options, plain = endpoint.options, {}
  for name, value in pairs(options) do
    plain[name] = type(value) ~= "function" and value or nil -- a handler's `when` is among them
  end
  local writer = Writer.new(file_formats.formatter(options))
  writer.keeps_no_batches = true
  writer.health = Health.new(endpoint.label, function(report)
    job:fail(report)
    job:lose(writer)
  end)
  writer.handle = agent.start(C.ls_agent_sink, "luastream.s3.sink", writer.port, {
    options = plain,
    budget = not job.awaits_edits and settings.memory or math.huge,
    content_type = CONTENT_TYPES[options.compression]
      or CONTENT_TYPES[options.format]
      or "application/x-ndjson",
  })
  return writer
end

return s3_sink
