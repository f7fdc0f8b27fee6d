--- Looks at a job from the control state, which runs no user code: where its time goes, and whether a
--- step is stuck.
local C = require("luastream.core").C
local ffi = require "ffi"
local log = require "luastream.library.log"
local meters = require "luastream.engine.meters"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"

local SAMPLE_SECONDS, LOOK_SECONDS = 0.01, 0.5
local STUCK_SECONDS, BLOCKED_SECONDS, REMINDER_SECONDS = 3, 60, 60

--- One call of a step, for as long as it has been seen.
---@class luastream.Sighting
---@field step luastream.StepSummary?
---@field beat number
---@field since number

---@class luastream.Monitor
---@field job any
---@field steps luastream.StepSummary[] each once, in the order of the script
---@field memory number? the budget, once the script has loaded
---@field service string? the one whose job it is
---@field is_draining boolean?
---@field private by_id table<integer, luastream.StepSummary>
---@field package sightings luastream.Sighting[] by worker
---@field package is_over boolean?
local Monitor = {}
Monitor.__index = Monitor

---@param summary luastream.Summary
function Monitor:learn(summary)
  local seen = {}
  self.memory, self.steps, self.by_id = summary.memory, {}, {}
  for _, step in ipairs(summary.steps) do
    self.steps[#self.steps + 1] = not seen[step.key] and not step.is_retired and step or nil
    self.by_id[step.id], seen[step.key] = step, true
  end
end

---@param meter luastream.Meter
---@param step luastream.StepSummary
---@param amount? number
---@return number total
function Monitor:meter(meter, step, amount)
  step.counters = step.counters or {}
  step.counters[meter] = step.counters[meter]
    or tally.counter(meters.name(meter, step.key), self.job)
  return C.ls_counter_add(step.counters[meter], amount or 0)
end

--- The step whose call has lasted longest, if that is more than some seconds.
---@param seconds? number by default, so long that it counts as stuck
---@return luastream.StepSummary?
---@return number seconds
function Monitor:stuck(seconds)
  local longest, step = 0, nil
  for _, sighting in ipairs(self.sightings) do
    local lasted = C.ls_clock() - sighting.since
    local limit = math.max(
      seconds or STUCK_SECONDS,
      sighting.step and sighting.step.blocks and BLOCKED_SECONDS or 0
    )
    if sighting.step and lasted > math.max(limit, longest) then
      longest, step = lasted, sighting.step
    end
  end
  return step, longest
end

---@param step luastream.StepSummary
---@param seconds number
---@return string
function Monitor.stuck_words(step, seconds)
  return ('%sstep "%s" has not returned for %d s; is it stuck in a loop?'):format(
    step.where and step.where .. ": " or "",
    step.title,
    seconds
  )
end

local activity = ffi.new "ls_activity" --[[@as any]]

--- Looks at each worker. Returns whether any has done something since the last look.
---@param seconds? number the time to put down to the steps that they are in
---@return boolean
function Monitor:look(seconds)
  local count, has_moved = 0, false
  while C.ls_job_activity(self.job, count, activity) do
    count = count + 1
    local step, last = self.by_id[activity.step], self.sightings[count]
    if not last or last.beat ~= activity.beat or last.step ~= step then
      self.sightings[count], has_moved =
        { step = step, beat = activity.beat, since = C.ls_clock() }, true
    end
    if step and seconds then self:meter("busy_seconds", step, seconds) end
  end
  for number = count + 1, #self.sightings do
    self.sightings[number] = nil
  end
  return has_moved
end

--- Before the job is freed.
function Monitor:stop() self.is_over = true end

--- Looks often while the job is at work, if it is to measure, and otherwise seldom.
---@package
---@param measures boolean
---@param on_look? fun()
function Monitor:attend(measures, on_look)
  local looked_at, reported_at, moved_at = C.ls_clock(), -math.huge, C.ls_clock()
  while not self.is_over do
    local now = C.ls_clock()
    -- After the whole process has been stopped, no call has lasted that long.
    if now > looked_at + STUCK_SECONDS then self.sightings = {} end
    if self:look(measures and now - looked_at or nil) then moved_at = now end
    for _, step in ipairs(measures and self.steps or {}) do
      if self:meter("waiting", step) > 0 then
        self:meter("waiting_seconds", step, now - looked_at)
      end
    end
    looked_at = now
    local step, seconds = self:stuck()
    if step and (now - seconds > reported_at or now > reported_at + REMINDER_SECONDS) then
      reported_at = now
      log.warn(Monitor.stuck_words(step, seconds))
    end
    if on_look then on_look() end
    local period = measures and now < moved_at + LOOK_SECONDS and SAMPLE_SECONDS or LOOK_SECONDS
    scheduler.sleep(period - C.ls_clock() % period) -- so that the monitors of many jobs wake together
  end
end

---@param job any
---@param measures boolean the time of each step
---@param on_look? fun()
---@return luastream.Monitor
function Monitor.start(job, measures, on_look)
  local self = setmetatable({ job = job, steps = {}, by_id = {}, sightings = {} }, Monitor)
  scheduler.spawn(function() self:attend(measures, on_look) end)
  return self
end

return Monitor
