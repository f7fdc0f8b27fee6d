--- Ctrl-C. The signal itself stops the user's code, and this ends whatever that code waits for.
local C = require("luastream.core").C
local clients = require "luastream.clients"
local ls = require "luastream"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local signal = require "luastream.repl.signal"

local NAP_SECONDS = 0.05

local interrupt = {
  REASON = "interrupted",
  ---@type fun(): boolean
  is_pending = signal.is_pending,
  --- Ends the preview that runs.
  ---@type fun()?
  on_signal = nil,
}

--- Raises if there has been a signal.
function interrupt.check()
  if signal.is_pending() then error(interrupt.REASON, 0) end
end

local function end_waits()
  if interrupt.on_signal then interrupt.on_signal() end
  clients.cancel(interrupt.REASON)
end

--- `ls.sleep` in short naps, which works where it cannot yield too.
---@param sleep fun(duration: any)
local function napping(sleep)
  return function(duration)
    local seconds = schema.seconds(duration)
    if not seconds then return sleep(duration) end
    local due = C.ls_clock() + seconds
    repeat
      sleep(math.min(due - C.ls_clock(), NAP_SECONDS))
      interrupt.check()
    until C.ls_clock() >= due
  end
end

function interrupt.catch()
  jit.off() -- no hook reaches a compiled loop
  jit.flush()
  ls.sleep = napping(ls.sleep)
  signal.catch(scheduler.listen(end_waits))
end

interrupt.release = signal.release

--- Lets code run again. Connections, also those that were cancelled, are made anew when needed.
function interrupt.clear()
  signal.clear()
  clients.keep_only {}
  scheduler.pause() -- the loop's clock has stood still at the prompt
end

return interrupt
