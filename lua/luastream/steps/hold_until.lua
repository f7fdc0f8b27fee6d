local C = require("luastream.core").C
local codec = require "luastream.json.codec"
local common = require "luastream.steps.common"
local fused_stage = require "luastream.engine.fused_stage"
local schema = require "luastream.schema"

--- The wall clock may be set while we wait, so it is read at least this often.
local LONGEST_WAIT = 10

---@param result any
---@return number
local function to_time(result)
  if not result or rawequal(result, codec.null) then return 0 end
  if type(result) == "number" and result - result == 0 then return result end
  error("the function must return epoch seconds, or nil not to wait", 0)
end

---@type luastream.Step
return {
  name = "hold_until",
  doc = "Holds a message, and those behind it in its own file or partition, until a time.",
  arguments = {
    schema.callback("fn", { doc = "`fn(doc, msg)` returns epoch seconds, or nil not to wait" }),
  },
  options = common.call_options,
  operations = function(args) return { { role = "note", fn = args.fn, after = to_time } } end,
  stateful = true,
  only_waits = true,
  build = function(stage, job)
    return function(emit, for_retry)
      return fused_stage.noting(job, stage, emit, function(out, times)
        common.pace(
          job,
          stage,
          out,
          emit,
          function(i) return math.min(times[i] - C.ls_now(), LONGEST_WAIT) end
        )
      end, for_retry)
    end
  end,
}
