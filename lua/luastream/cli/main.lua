--- The control state: reads the command line, starts a job and watches over it. It runs no user
--- code, so signals and the progress line work whatever a script does.
local arguments = require "luastream.cli.arguments"
local buffer = require "string.buffer"
local core = require "luastream.core"
local ffi = require "ffi"
local log = require "luastream.library.log"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"

local C = core.C

local PROGRESS_SECONDS = 0.2
--- A wrapper such as `timeout` signals both the process and its group: that is one request.
local SAME_SIGNAL_SECONDS = 0.1
--- A script that is still loading has nothing in flight, and may be stuck.
local LOADING_GRACE_SECONDS = 2

--- What the control state knows of its job.
---@class luastream.Watch
---@field job any
---@field changed luastream.Condition
---@field drain_timeout number
---@field partials string[]
---@field progress luastream.Progress?
---@field signalled_at number?
---@field status integer?

--- Ends the process while the job still runs. What is unfinished has not been acknowledged.
---@param watch luastream.Watch
---@param reason string
local function give_up(watch, reason)
  log.report(("luastream: %s; messages in flight were not delivered"):format(reason))
  for _, path in ipairs(watch.partials) do
    log.report("partial output is in " .. path)
  end
  C._exit(1)
end

---@param watch luastream.Watch
---@param event any from the first worker
local function note(watch, event)
  if event.kind == C.LS_RUNNING then
    watch.drain_timeout = event.value / 1000
    watch.progress = log.on_terminal and require("luastream.cli.progress").new(watch.job) or nil
  elseif event.kind == C.LS_PARTIAL then
    watch.partials[#watch.partials + 1] = ffi.string(event.pointer)
    C.free(event.pointer)
  else
    watch.status = event.value
  end
  watch.changed:notify()
end

---@param request luastream.Request
---@return luastream.Watch
local function start(request)
  local watch = {
    job = C.ls_job_new(),
    changed = scheduler.condition(),
    drain_timeout = LOADING_GRACE_SECONDS,
    partials = {},
  }
  if request.command == "run" then C.ls_loop_catch_signals(core.context.loop) end
  local port, argument =
    scheduler.listen(function(event) note(watch, event) end), buffer.encode(request)
  local inbox = ffi.new("ls_port", C.ls_job_add_worker(watch.job, port, argument, #argument), 0)
  scheduler.listen(function()
    watch.signalled_at = watch.signalled_at or C.ls_clock()
    if C.ls_clock() > watch.signalled_at + SAME_SIGNAL_SECONDS then
      give_up(watch, "stopped by a second signal")
    end
    C.ls_port_send(inbox, C.LS_DRAIN, 0, nil)
    watch.changed:notify()
  end, 0)
  return watch
end

---@param request luastream.Request
---@return integer status
local function run(request)
  local watch = start(request)
  while not watch.status do
    local left = watch.signalled_at and watch.signalled_at + watch.drain_timeout - C.ls_clock()
    if left and left <= 0 then
      give_up(watch, ("could not finish within %s s"):format(watch.drain_timeout))
    end
    watch.changed:wait(watch.progress and PROGRESS_SECONDS or left)
    if watch.progress and not watch.status then watch.progress:show() end
  end

  if watch.progress then watch.progress:summarise() end
  local repaired = tally.add("repaired", 0, watch.job)
  if repaired > 0 and request.command == "run" then
    local count = repaired == 1 and "1 byte was" or repaired .. " bytes were"
    log.warn(count .. " not UTF-8, and became U+FFFD in JSON")
  end
  C.ls_job_free(watch.job)
  return watch.status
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
  log.use_format(request.log_format)
  return scheduler.run(function() return run(request) end)
end
