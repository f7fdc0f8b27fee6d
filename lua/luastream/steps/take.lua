local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local failures = require "luastream.engine.failures"
local schema = require "luastream.schema"

---@type luastream.Step
return {
  name = "take",
  doc = "Lets the first messages through. Then its sources stop, unless another branch still reads them.",
  arguments = { schema.count("n", { min = 0, doc = "how many" }) },
  build = function(stage, job)
    local left = stage.node.args.n
    if left == 0 then job:satisfy(stage) end
    return function(emit, for_retry)
      if for_retry then return emit end
      return function(batch)
        local stop = 0
        while stop < batch.count and left > 0 do
          if not failures.is_final(batch.records + stop, stage) then left = left - 1 end
          stop = stop + 1
        end
        if left == 0 then job:satisfy(stage) end
        if stop == batch.count then return emit(batch) end
        local wanted = batches.slice(batch, 0, stop)
        job:discard(stage, batch)
        if stop == 0 then return C.ls_batch_settle(wanted) end
        emit(wanted)
      end
    end
  end,
}
