--- The control state: reads the command line, starts a job and watches over it. It runs no user
--- code, so signals and the progress line work whatever a script does.
local Monitor = require "luastream.monitor"
local arguments = require "luastream.cli.arguments"
local buffer = require "string.buffer"
local core = require "luastream.core"
local ffi = require "ffi"
local log = require "luastream.library.log"
local scheduler = require "luastream.engine.scheduler"
local signals = require "luastream.cli.signals"
local tally = require "luastream.engine.tally"

local C = core.C

local PROGRESS_SECONDS = 0.2
--- A script that is still loading has nothing in flight, and may be stuck.
local LOADING_GRACE_SECONDS = 2

--- What the control state knows of its job.
---@class luastream.Watch
---@field job any
---@field inbox luastream.Port its first worker's
---@field monitor luastream.Monitor
---@field wants_reload boolean? while the script still loads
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
  watch.monitor:look()
  local step, seconds = watch.monitor:stuck(signals.SAME_SECONDS)
  if step then log.report(Monitor.stuck_words(step, math.ceil(seconds))) end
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
    local summary = require("luastream.engine.summary").take(event)
    watch.drain_timeout = summary.drain_timeout
    watch.monitor:learn(summary)
    if watch.wants_reload then C.ls_port_send(watch.inbox, C.LS_RELOAD, 0, nil) end
    watch.wants_reload = false
    watch.progress = watch.progress
      or log.on_terminal and require("luastream.cli.progress").new(watch.job)
      or nil
  elseif event.kind == C.LS_PARTIAL then
    watch.partials[#watch.partials + 1] = core.take_text(event.pointer)
  else
    watch.status = event.value
  end
  watch.changed:notify()
end

---@param watch luastream.Watch
---@param can_reload boolean
local function catch_signals(watch, can_reload)
  local function reload()
    watch.wants_reload = not watch.monitor.memory
    if not watch.wants_reload then C.ls_port_send(watch.inbox, C.LS_RELOAD, 0, nil) end
  end
  signals.catch {
    reload = can_reload and reload or nil,
    drain = function()
      watch.signalled_at, watch.monitor.is_draining = C.ls_clock(), true
      watch.monitor:look()
      C.ls_port_send(watch.inbox, C.LS_DRAIN, 0, nil)
      watch.changed:notify()
    end,
    insist = function() give_up(watch, "stopped by a second signal") end,
  }
end

--- Returns why it cannot, if so.
---@param monitor luastream.Monitor
---@param host string
---@param port string
---@return string? problem
local function serve_metrics(monitor, host, port)
  local metrics = require "luastream.monitor.metrics"
  local url, problem = require("luastream.server.listener").start(
    { host = host, port = port },
    function(request) return metrics.answer_for(monitor, request) end
  )
  if url then log.info(("metrics are at %s/metrics"):format(url)) end
  return problem
end

---@param request luastream.Request
---@return luastream.Watch
local function start(request)
  local job, http = C.ls_job_new(), request.command == "run" and request.http
  local watch = {
    job = job,
    monitor = Monitor.start(job, http and true or false),
    changed = scheduler.condition(),
    drain_timeout = LOADING_GRACE_SECONDS,
    partials = {},
  }
  local problem = http and serve_metrics(watch.monitor, http[1], http[2])
  if problem then
    log.report("luastream: " .. problem)
    watch.status = 2
    return watch
  end
  if request.command == "run" then catch_signals(watch, request.name ~= "-e") end
  local port, argument =
    scheduler.listen(function(event) note(watch, event) end), buffer.encode(request)
  watch.inbox = ffi.new("ls_port", C.ls_job_add_worker(job, port, argument, #argument), 0)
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
  watch.monitor:stop()
  C.ls_job_free(watch.job)
  return watch.status
end

---@param words string[]
---@return integer status
return function(words)
  if not words[1] and C.isatty(0) == 1 and C.isatty(1) == 1 then words = { "repl" } end
  local ok, request = pcall(arguments.parse, words)
  if not ok then
    log.report(
      words[1] and ("luastream: %s\n%s"):format(request, arguments.hint(words[1]))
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
  if request.command == "repl" then
    return require "luastream.cli.repl"(request.arguments[1], request.data)
  end
  return scheduler.run(function()
    if request.command == "top" then return require "luastream.cli.top"(unpack(request.http)) end
    if request.command == "streams" then
      return require "luastream.cli.streams"(request.data, request.doomed)
    end
    if request.command == "serve" then return require "luastream.server"(request) end
    return run(request)
  end)
end
