local C = require("luastream.core").C
local connectors = require "luastream.connectors"
local schema = require "luastream.schema"

--- The writing itself is at the end of the graph, after any handlers that follow. This stage only
--- finds out for them which messages the sink would refuse.
---@type luastream.Step
return {
  name = "to",
  doc = 'Ends the pipeline at a file, or at stdout for `"-"`.',
  arguments = { schema.text("address", { doc = 'a path, or `"-"`' }) },
  options = require("luastream.connectors.file_sink").options,
  ends = true,
  declare = function(node) node.sink = connectors.sink("to", node.args.address, node.args) end,
  build = function(stage, job)
    local writer = job.writers[stage.node]
    return function(emit)
      if not stage.guarded then return emit end
      return function(batch)
        emit(batch.mark == C.LS_DATA and writer:screen(batch, stage.node) or batch)
      end
    end
  end,
}
