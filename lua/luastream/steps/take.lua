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
    local kept, n = job:kept(stage.node), stage.node.args.n
    ---@type table<integer, number> by lane, the serial of the last that this version has taken
    local last = {}
    kept.taken, kept.lasts = kept.taken or 0, kept.lasts or {}
    if n == 0 then job:satisfy(stage) end
    --- Under a retry: how many of those taken came of each source message. It may pass as many again.
    local shares = {}

    local function for_a_retry(emit)
      local used = {}
      return batches.per_record(emit, function(out, record)
        local serial = record.serial
        if not failures.is_final(record, stage) then used[serial] = (used[serial] or 0) + 1 end
        if (used[serial] or 0) > (shares[serial] or 1) then
          if kept.taken >= n then return end
          kept.taken, shares[serial] = kept.taken + 1, used[serial]
        end
        C.ls_batch_add(out, record)
      end)
    end

    --- One that an earlier version has taken has come back undelivered, and is not counted again.
    local function admits(record, lane)
      local earlier = kept.lasts[lane]
      if earlier and earlier ~= last and record.serial <= earlier[lane] then return true end
      if kept.taken >= n then return false end
      if failures.is_final(record, stage) then return true end
      kept.taken, kept.lasts[lane], last[lane] = kept.taken + 1, last, record.serial
      if stage.retried then shares[record.serial] = (shares[record.serial] or 0) + 1 end
      return true
    end

    return function(emit, for_retry)
      if for_retry then return for_a_retry(emit) end
      return function(batch)
        local stop, before = 0, kept.taken
        while stop < batch.count and admits(batch.records + stop, batch.lane) do
          stop = stop + 1
        end
        local is_last = kept.taken > before or stop < batch.count or batch.mark == C.LS_END
        if kept.taken >= n and is_last then job:satisfy(stage) end
        if stop == batch.count then return emit(batch) end
        local wanted = batches.slice(batch, 0, stop)
        job:discard(stage, batch, stop)
        if stop == 0 then return C.ls_batch_settle(wanted) end
        emit(wanted)
      end
    end
  end,
}
