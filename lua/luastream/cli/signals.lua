--- What signals mean to a process that runs jobs.
local core = require "luastream.core"
local scheduler = require "luastream.engine.scheduler"

local C = core.C

local SIGHUP = 1

local signals = {
  --- A wrapper such as `timeout` signals both the process and its group: that is one request.
  SAME_SECONDS = 0.1,
}

--- None of the functions may wait.
---@class luastream.SignalHandlers
---@field reload fun()? without it, SIGHUP is as the others
---@field drain fun() at the first SIGINT or SIGTERM
---@field insist fun() at a later one

---@param on luastream.SignalHandlers
function signals.catch(on)
  local first_at
  scheduler.listen(function(event)
    if event.value == SIGHUP and on.reload then return on.reload() end
    if not first_at then
      first_at = C.ls_clock()
      on.drain()
    elseif C.ls_clock() > first_at + signals.SAME_SECONDS then
      on.insist()
    end
  end, 0)
  C.ls_loop_catch_signals(core.context.loop)
end

return signals
