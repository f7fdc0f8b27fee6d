local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local schema = require "luastream.schema"

---@type luastream.Step
return {
  name = "sample",
  doc = "Keeps each message with a given probability.",
  arguments = { schema.number("rate", { min = 0, max = 1, doc = "the share of messages to keep" }) },
  once = true,
  build = function(stage)
    local rate = stage.node.args.rate
    return function(emit)
      return batches.per_record(emit, function(out, record)
        if record.failure ~= nil or math.random() < rate then C.ls_batch_add(out, record) end
      end)
    end
  end,
}
