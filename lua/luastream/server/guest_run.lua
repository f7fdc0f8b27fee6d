--- A job that the server runs for a service, as the control state sees it.
local Monitor = require "luastream.monitor"
local buffer = require "string.buffer"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local ffi = require "ffi"
local scheduler = require "luastream.engine.scheduler"
local summary = require "luastream.engine.summary"
local tally = require "luastream.engine.tally"

local C = core.C

--- After an interruption. Only a call into C, such as a pattern that backtracks, outlasts it.
local LAST_SECONDS = 3
local SLOW_LOAD = "the script has not loaded within %s s; is it stuck in a loop?"

---@class luastream.GuestRun
---@field summary luastream.Summary? once the script has loaded
---@field monitor luastream.Monitor? until it has ended
---@field status integer? once it has ended
---@field error string? why it has failed, or is about to
---@field results table[] of a trial
---@field read number messages, as last counted
---@field package job any
---@field package inbox luastream.Port
---@field package timeout number for a load, or one call
---@field package loading_since number
---@field package loads integer how many have succeeded
---@field package report string? the first since the script last began to load
---@field package changed luastream.Condition
local Run = {}
Run.__index = Run

--- Fails the job, wherever its script stands. What is unfinished is not acknowledged.
---@param reason string
function Run:interrupt(reason)
  if self.status or self.error then return end
  self.error = reason
  C.ls_job_interrupt(self.job)
  C.ls_port_send(self.inbox, C.LS_FAILED, 0, C.strdup(reason))
  self.changed:notify()
end

---@package
function Run:check_time()
  local step, seconds = self.monitor:stuck(self.timeout)
  if step then self:interrupt(Monitor.stuck_words(step, seconds)) end
  if not self.summary and C.ls_clock() > self.loading_since + self.timeout then
    self:interrupt(SLOW_LOAD:format(self.timeout))
  end
end

---@return number
function Run:count_read()
  self.read = self.status and self.read or tally.add("read", 0, self.job)
  return self.read
end

---@package
---@param event any
function Run:note(event)
  if event.kind == C.LS_RUNNING then
    self.summary, self.loads, self.report = summary.take(event), self.loads + 1, nil
    self.monitor:learn(self.summary)
  elseif event.kind == C.LS_NOTICE and event.value == C.LS_DETAIL then
    self.results[#self.results + 1] = codec.decode(core.take_text(event.pointer))
  elseif event.kind == C.LS_NOTICE then
    local report = core.take_text(event.pointer)
    self.report = self.report or report
  elseif event.kind == C.LS_PARTIAL then
    C.free(event.pointer)
  else
    self:count_read()
    self.status, self.error =
      event.value, self.error or event.value ~= 0 and (self.report or "it failed") or nil
    self.monitor:stop()
    self.monitor = nil
    C.ls_job_free(self.job)
  end
  self.changed:notify()
end

---@param request luastream.Request
---@param limits { memory: number, call_timeout: number }
---@return luastream.GuestRun
function Run.start(request, limits)
  local self = setmetatable({
    job = C.ls_job_new(),
    timeout = limits.call_timeout,
    loading_since = C.ls_clock(),
    loads = 0,
    read = 0,
    results = codec.mark_list {},
    changed = scheduler.condition(),
  }, Run)
  self.monitor = Monitor.start(self.job, true, function() self:check_time() end)
  self.monitor.service = request.guest.definition.id
  C.ls_job_cap_memory(self.job, limits.memory)
  local argument, port = buffer.encode(request), nil
  port = scheduler.listen(function(event)
    self:note(event)
    if self.status then scheduler.close(port) end
  end)
  self.inbox = ffi.new("ls_port", C.ls_job_add_worker(self.job, port, argument, #argument), 0)
  return self
end

--- Waits until `test` passes or the job has ended, for some seconds at most.
---@package
---@param seconds number
---@param test? fun(): any
---@return boolean in_time
function Run:await(seconds, test)
  local due = C.ls_clock() + seconds
  while not (self.status or test and test()) do
    if C.ls_clock() >= due then return false end
    self.changed:wait(due - C.ls_clock())
  end
  return true
end

--- Waits until the script has loaded, or the job has ended.
function Run:await_load()
  self:await(self.timeout + LAST_SECONDS, function() return self.summary end)
end

--- Waits for the end of a job that should have one soon. Returns its error.
---@return string?
function Run:await_end()
  if not self:await(self.timeout + 1) then
    self:interrupt(("it did not end within %s s"):format(self.timeout))
  end
  self:await(LAST_SECONDS)
  return self.error
end

--- Returns why the new code has not taken over, if it has not. The old then runs on.
---@return string?
function Run:reload()
  local loads = self.loads
  self.report = nil
  C.ls_port_send(self.inbox, C.LS_RELOAD, 0, nil)
  self:await(self.timeout, function() return self.loads > loads or self.report end)
  if self.loads > loads then return nil end
  if not (self.report or self.status) then self:interrupt(SLOW_LOAD:format(self.timeout)) end
  local report = self.error or self.report or "it has ended"
  self.report = nil
  return report
end

--- Drains the job, and interrupts it if that takes long. Returns false if it still runs.
---@return boolean
function Run:stop()
  if self.status then return true end
  local had_failed = self.error
  self.monitor.is_draining = true
  C.ls_port_send(self.inbox, C.LS_DRAIN, 0, nil)
  if
    not had_failed
    and not self:await(math.min(self.timeout, self.summary and self.summary.drain_timeout or 0))
  then
    self:interrupt "it was stopped before it could finish; what was in flight is read again"
  end
  return self:await(LAST_SECONDS)
end

return Run
