--- The control state: reads the command line, starts a job and watches over it. It runs no user
--- code, so signals and the progress line work whatever a script does.
local arguments = require "luastream.cli.arguments"
local buffer = require "string.buffer"
local core = require "luastream.core"
local ffi = require "ffi"
local log = require "luastream.library.log"
local scheduler = require "luastream.engine.scheduler"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"

local C = core.C

local PROGRESS_SECONDS = 0.2
--- A wrapper such as `timeout` signals both the process and its group: that is one request.
local SAME_SIGNAL_SECONDS = 0.1

--- Ends the process while the job still runs. What is unfinished has not been acknowledged.
---@param reason string
local function give_up(reason)
  log.report(("luastream: %s; messages in flight were not delivered"):format(reason))
  C._exit(1)
end

---@param request luastream.Request
---@return integer status
local function run(request)
  local job, changed = C.ls_job_new(), scheduler.condition()
  local drain_timeout, status, progress = settings.drain_timeout, nil, nil
  local port = scheduler.listen(function(event)
    if event.kind == C.LS_RUNNING then
      drain_timeout = event.value / 1000
      progress = log.on_terminal and require("luastream.cli.progress").new(job)
    else
      status = event.value
      changed:notify()
    end
  end)
  if request.command == "run" then C.ls_loop_catch_signals(core.context.loop) end
  local argument = buffer.encode(request)
  local inbox = ffi.new("ls_port", C.ls_job_add_worker(job, port, argument, #argument), 0)

  local signalled_at
  scheduler.listen(function()
    if signalled_at and C.ls_clock() > signalled_at + SAME_SIGNAL_SECONDS then
      give_up "stopped by a second signal"
    end
    signalled_at = signalled_at or C.ls_clock()
    C.ls_port_send(inbox, C.LS_DRAIN, 0, nil)
    changed:notify()
  end, 0)

  local shows_line = log.on_terminal and request.command == "run"
  while not status do
    local left = signalled_at and signalled_at + drain_timeout - C.ls_clock()
    if left and left <= 0 then give_up(("could not finish within %s s"):format(drain_timeout)) end
    changed:wait(shows_line and PROGRESS_SECONDS or left)
    -- Data that goes to or comes from the terminal would run into the line.
    if progress and not status and tally.add("terminals", 0, job) == 0 then progress:show() end
  end

  if progress then progress:summarise() end
  local repaired = tally.add("repaired", 0, job)
  if repaired > 0 then
    log.warn(
      ("%d %s not UTF-8, and became U+FFFD in JSON"):format(
        repaired,
        repaired == 1 and "byte was" or "bytes were"
      )
    )
  end
  C.ls_job_free(job)
  return status
end

---@param words string[]
---@return integer status
return function(words)
  local ok, request = pcall(arguments.parse, words)
  if not ok then
    log.report(
      words[1] and ("luastream: %s\nTry luastream --help."):format(request)
        or arguments.HELP:sub(1, -2)
    )
    return 2
  end
  if request.command == "help" or request.command == "version" then
    io.stdout:write(
      request.command == "help" and arguments.HELP
        or "luastream " .. require "luastream.version" .. "\n"
    )
    return 0
  end
  return scheduler.run(function() return run(request) end)
end
