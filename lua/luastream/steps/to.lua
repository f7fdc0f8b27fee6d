local C = require("luastream.core").C
local Verdicts = require "luastream.engine.verdicts"
local batches = require "luastream.engine.batches"
local connectors = require "luastream.connectors"
local failures = require "luastream.engine.failures"
local schema = require "luastream.schema"

--- Goes before a sink that chooses each message's key or destination.
---@type luastream.Step
local route = {
  name = "route",
  doc = "Runs a sink's key and topic functions.",
  operations = function(args) return args.endpoint.routing end,
}

--- The writing itself is at the end of the graph, after any handlers that follow. This stage gives
--- them what the sink refuses: at once where that can be known, else when its server has said so.
---@type luastream.Step
return {
  name = "to",
  doc = "Ends the pipeline at a sink. Its options depend on the address.",
  arguments = {
    schema.text(
      "address",
      { doc = 'a path, `"-"` for stdout, a `kafka://`, `s3://` or `stream:` address, or a URL' }
    ),
  },
  options = {},
  ends = true,
  parse = function(address, options) return { endpoint = connectors.sink("to", address, options) } end,
  before = function(args) return args.endpoint.routing and route end,
  declare = function(node)
    node.sink, node.reads_docs = node.args.endpoint, not node.args.endpoint.takes_raw
  end,
  build = function(stage, job)
    local node, writer = assert(stage.node), job.writers[stage.node]
    local verdicts = writer.refuses_late and Verdicts.new()
    local taker = { stops = not stage.guarded, lane = stage.guarded and node.id or nil }
    return function(emit, for_retry)
      if not for_retry then
        function taker.take(batch) emit(failures.blame(batch, node)) end
      end
      return function(batch)
        if batch.mark == C.LS_END and verdicts and not for_retry then
          verdicts:await(emit, batch.lane)
        end
        if batch.mark ~= C.LS_DATA then return emit(batch) end
        if stage.guarded then batch = writer:screen(batch, node) end
        writer:refuse_to(batch.lane, taker)
        emit(verdicts and verdicts:watch(batches.unshared(batch)) or batch)
      end
    end
  end,
}
