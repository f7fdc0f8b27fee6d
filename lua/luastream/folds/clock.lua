--- Event time: it is that of the slowest lane that is not idle, less the lateness, and never goes back.
--- Times are whole microseconds.
local core = require "luastream.core"
local ffi = require "ffi"

local C = core.C

--- A lane that seems idle but has batches on their way is asked again this often.
local BUSY_SECONDS = 0.25

---@class luastream.Clock
---@field time number windows that stop by then are closed
---@field private job luastream.Job
---@field private inputs table<luastream.Node, true> sources and folds
---@field private lateness number
---@field private idle number seconds
---@field private lanes table<luastream.Lane, { latest: number, heard_at: number, is_idle: boolean? }>
---@field private slowest number the `latest` that sets the time
---@field private now number
---@field private heard_at number from any lane
local Clock = {}
Clock.__index = Clock

---@param job luastream.Job
---@param inputs table<luastream.Node, true>
---@param lateness number
---@param idle number
---@return luastream.Clock
function Clock.new(job, inputs, lateness, idle)
  return setmetatable({
    job = job,
    inputs = inputs,
    lateness = lateness,
    idle = idle,
    lanes = {},
    time = -math.huge,
    slowest = -math.huge,
    heard_at = -math.huge,
  }, Clock)
end

---@private
function Clock:advance()
  local slowest, fastest = math.huge, -math.huge
  for _, lane in pairs(self.lanes) do
    if not lane.is_idle then slowest = math.min(slowest, lane.latest) end
    fastest = math.max(fastest, lane.latest)
  end
  self.slowest = math.min(slowest, fastest)
  self.time = math.max(self.time, self.slowest - self.lateness)
end

--- The lanes that may still bring messages, and whether each has some on their way, or is cut off.
---@private
---@param inputs table<luastream.Node, true>
---@return table<luastream.Lane, boolean>
function Clock:open_lanes(inputs)
  local open = {}
  for node in pairs(inputs) do
    local feed = self.job.feeds[node]
    local count = feed and C.ls_job_lanes(core.context.job, feed.port, nil, 0) or 0
    local lanes = ffi.new("ls_lane[?]", count + 1)
    if feed then C.ls_job_lanes(core.context.job, feed.port, lanes, count) end
    for i = 0, count - 1 do
      if lanes[i].is_busy or not feed:is_exhausted() or node.source.remembers then
        open[lanes[i].number] = lanes[i].is_busy or feed:is_down()
      end
    end
    if node.relay then
      node.relay:add_lanes(open, self:open_lanes(node.fold_inputs))
    elseif count == 0 then
      -- A source that has not found its partitions yet holds the time back as one lane.
      open[node.id] = feed ~= nil and not feed:is_exhausted()
    end
  end
  return open
end

--- Finds out which lanes there are, and which are idle.
---@param has_batch? boolean one is about to be folded
function Clock:look(has_batch)
  local open, now = self:open_lanes(self.inputs), C.ls_clock()
  -- After a silence of all, such as an outage, the first to speak must not leave the others behind.
  local is_new_start = has_batch and now >= self.heard_at + self.idle
  for number in pairs(self.lanes) do
    if open[number] == nil then self.lanes[number] = nil end
  end
  for number, is_busy in pairs(open) do
    local lane = self.lanes[number] or { latest = -math.huge, heard_at = now }
    if is_new_start then lane.heard_at = now end
    self.lanes[number], lane.is_idle =
      lane, now >= lane.heard_at + self.idle and (lane.is_idle or not is_busy)
  end
  self.now, self.heard_at = now, has_batch and now or self.heard_at
  self:advance()
end

--- The least that the time will be once a message has been noted.
---@param number luastream.Lane
---@param time number
---@return number
function Clock:time_after(number, time)
  local is_alone = next(self.lanes) == number and next(self.lanes, number) == nil
  return is_alone and math.max(self.time, time - self.lateness) or self.time
end

--- Notes the time of a message that has been folded. That of a retry queue does not count.
---@param number luastream.Lane
---@param time number
function Clock:note(number, time)
  local lane = self.lanes[number]
  if not lane then return end
  local before = lane.latest
  lane.latest, lane.heard_at, lane.is_idle = math.max(before, time), self.now, false
  if time > before and before <= self.slowest then self:advance() end
end

--- When a lane that holds the time back may have become idle or have ended, if one does.
---@return number?
function Clock:next_look()
  local fastest = -math.huge
  for _, lane in pairs(self.lanes) do
    fastest = math.max(fastest, lane.latest)
  end
  return fastest > self.slowest and self.now + math.min(BUSY_SECONDS, self.idle) or nil
end

return Clock
