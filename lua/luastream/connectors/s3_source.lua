--- A bucket as a source: the objects under a prefix, or those that an SQS queue announces.
local Health = require "luastream.health"
local agent = require "luastream.connectors.agent"
local core = require "luastream.core"
local ffi = require "ffi"
local formats = require "luastream.formats.read"
local s3 = require "luastream.connectors.s3"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"

local C = core.C

local CONCURRENCY = 8
--- Each reader keeps a few batches ahead, so they share this size of one.
local BATCH_BYTES = 2 ^ 19

local s3_source = {
  options = schema.join(formats.options(), {
    s3.url(
      "sqs",
      { doc = "of the queue that announces objects; without one the prefix is listed" }
    ),
    schema.name("sqs_key_path", {
      doc = "the dotted path of the key, or of a list of keys, in notifications that are no S3 events",
    }),
    schema.choice("outside", {
      default = "fail",
      values = { "fail", "skip", "read" },
      doc = "what to do with an announced object that is not under the address",
    }),
    schema.duration("visibility", {
      default = 30,
      min = 1,
      max = "1h",
      doc = "how long a notification stays hidden after its instance has crashed",
    }),
    schema.count("concurrency", {
      min = 1,
      max = 256,
      doc = ("objects that are read at once; by default %d, or 1 for `ls.read`"):format(
        CONCURRENCY
      ),
    }),
    schema.boolean("delete", { default = false, doc = "delete each object once it is delivered" }),
    schema.boolean(
      "until_end",
      { default = false, doc = "end when the queue is empty; a listing always ends" }
    ),
  }, s3.options),
}

---@param owner string
---@param address luastream.Address
---@param options table
---@return luastream.Endpoint
function s3_source.declare(owner, address, options)
  formats.to_c(options)
  if options.sqs and not options.sqs:find "//[^/]+/." then
    script.fail(
      "%s: sqs must be a queue's URL, as in https://sqs.eu-west-1.amazonaws.com/123456789012/uploads",
      owner
    )
  elseif options.sqs_key_path and not options.sqs then
    script.fail("%s: sqs_key_path needs sqs", owner)
  end
  options.bucket, options.prefix = s3.place(owner, address, options)
  return {
    connector = s3_source,
    address = address,
    options = options,
    label = address.label,
    replayable = true,
    remembers = options.sqs ~= nil or options.delete,
  }
end

--- Notes its prefix as an input.
---@param endpoint luastream.Endpoint
---@param claims { inputs: table<string, string> }
function s3_source.claim(endpoint, claims)
  claims.inputs[s3.claim(endpoint, endpoint.options.prefix)] = endpoint.label
end

---@param endpoint luastream.Endpoint
---@param claims { inputs: table<string, string> }
function s3_source.check(endpoint, _, claims)
  local options = endpoint.options
  endpoint.endless = options.sqs ~= nil and not (options.until_end or settings.until_end)
  s3_source.claim(endpoint, claims)
end

---@param endpoint luastream.Endpoint
---@param id integer
---@param port luastream.Port
---@param on_hopeless fun(report: string)
---@return luastream.Reading
function s3_source.start(endpoint, id, port, on_hopeless)
  local options, read_options = endpoint.options, formats.to_c(endpoint.options)
  local concurrency = options.concurrency or endpoint.peeks and 1 or CONCURRENCY
  read_options.batch_bytes = BATCH_BYTES / concurrency
  tally.add("bytes_total", math.huge)
  local handle = agent.start(C.ls_agent_start, "luastream.s3.source", port, {
    options = options,
    read_options = ffi.string(read_options, ffi.sizeof(read_options)),
    lane = id,
    concurrency = concurrency,
    endless = endpoint.endless,
    peeks = endpoint.peeks,
  })
  return {
    stop = function() C.ls_agent_stop(handle) end,
    free = function()
      C.ls_job_free_connector(core.context.job, handle)
      C.ls_job_free_sources(core.context.job, port)
    end,
    health = Health.new(endpoint.label, on_hopeless),
  }
end

return s3_source
