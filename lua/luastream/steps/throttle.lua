local C = require("luastream.core").C
local common = require "luastream.steps.common"
local schema = require "luastream.schema"

--- Timers wake a little late. Catching up by this much keeps the rate without allowing bursts.
local SLACK_SECONDS = 0.005

local positive = schema.type("a number above 0", function(value)
  local number = tonumber(value)
  return number and number > 0 and number or nil
end)

---@type luastream.Step
return {
  name = "throttle",
  doc = "Spaces messages evenly, holding its sources back.",
  arguments = { positive("per_second", { doc = "the most messages a second" }) },
  build = function(stage, job)
    local interval, due = 1 / stage.node.args.per_second, nil
    local function delay()
      local now = C.ls_clock()
      if due and due > now then return due - now end
      due = math.max(due or now, now - SLACK_SECONDS) + interval
      return 0
    end
    return function(emit)
      return function(batch) common.pace(job, stage, batch, emit, delay) end
    end
  end,
}
