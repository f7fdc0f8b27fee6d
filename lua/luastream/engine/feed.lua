--- A running source: queues what its connector sends, and pushes that into a version's pipeline. Each
--- lane has a task of its own, so one that waits holds up no other.
local batches = require "luastream.engine.batches"
local core = require "luastream.core"
local ffi = require "ffi"
local log = require "luastream.library.log"
local meters = require "luastream.engine.meters"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"

local C = core.C

--- Where one version takes a source's messages.
---@class luastream.Inlet
---@field push luastream.Emit
---@field lanes table<integer, true> those that it has had messages of
---@field busy table<any, true> those that are being pushed, and flushes that are due
---@field has_ended boolean?

---@class luastream.Feed
---@field head luastream.Stage of the version that has it, or had it last
---@field node luastream.Node
---@field port luastream.Port
---@field is_dropped boolean? the script has it no more
---@field package job luastream.Job
---@field package lane integer its own, for markers
---@field package inlet luastream.Inlet?
---@field package reading luastream.Reading?
---@field package queues table<integer, luastream.Batch[]> by lane, only of those that are busy
---@field package awaited table<integer, true> lanes with messages in an earlier version
---@field package parked table<integer, true> lanes with messages that this version has sent back
---@field package counted table<integer, number> by lane, the last serial that was counted as read
---@field package changed luastream.Condition
---@field package outcome integer? an `ls_source_outcome`, once it has ended
---@field package caught_up boolean?
---@field package is_stopped boolean?
---@field package closed boolean?
local Feed = {}
Feed.__index = Feed

--- Starts the source of `node`.
---@param job luastream.Job
---@param node luastream.Node
---@param rivals luastream.Feed[] which must have closed before it reads
---@return luastream.Feed
function Feed.start(job, node, rivals)
  local self = setmetatable({
    job = job,
    node = node,
    lane = node.id,
    queues = {},
    awaited = {},
    counted = {},
    changed = scheduler.condition(),
  }, Feed)
  self.port = scheduler.listen(function(event) self:note(event) end)
  local function start()
    for _, rival in ipairs(rivals) do
      rival:await_close()
    end
    local source = assert(node.source)
    self.reading = source.connector.start(
      source,
      node.id,
      self.port,
      function(report) job:fail(report) end
    )
    if self.is_stopped then self.reading.stop() end
    self.changed:notify()
  end
  if rivals[1] then
    scheduler.spawn(start)
  else
    start()
  end
  return self
end

--- Asks the source to end. Safe to repeat.
function Feed:stop()
  self.is_stopped = true
  if self.reading then self.reading.stop() end
  self.changed:notify()
end

--- Whether the source has sent all that it will.
---@return boolean
function Feed:is_exhausted() return self.outcome == C.LS_EXHAUSTED end

--- Whether it waits for its server.
---@return boolean
function Feed:is_down()
  local health = self.reading and self.reading.health
  return health ~= nil and health.down_since ~= nil
end

--- Counts messages as read, unless they were before they came back.
---@param lane integer
---@param count integer
---@param last number the serial of the last
function Feed:count(lane, count, last)
  if last <= (self.counted[lane] or -1) then return end
  self.counted[lane] = last
  tally.add("read", count)
  meters.add("in", self.node.id, count)
end

-- Events ------------------------------------------------------------------------------------------

---@package
---@param event any
function Feed:note(event)
  local kind, reading = event.kind, assert(self.reading)
  if kind == C.LS_BATCH then return self:enqueue(ffi.cast("ls_batch *", event.pointer)) end
  if kind == C.LS_NOTICE then return reading.health:note(event) end
  if kind == C.LS_RETURNED then
    self:take_back(ffi.cast("ls_batch *", event.pointer))
  elseif kind == C.LS_IDLE then
    self.awaited[event.value] = nil
  elseif kind == C.LS_STALLED then
    self:flush(event.value)
    -- Any pipeline may be the one that holds the budget.
    for _, other in pairs(self.job.feeds) do
      if other ~= self then other:flush(other.lane) end
    end
  elseif kind == C.LS_REVOKED then
    self.job:revoke(event.value)
    self:flush(event.value)
  elseif kind == C.LS_CAUGHT_UP then
    self.caught_up = true
    if not self.node.source.endless then reading.stop() end
  elseif kind == C.LS_ENDED then
    self.outcome = self.caught_up and not self.node.source.endless and C.LS_EXHAUSTED or event.value
  else
    self.closed = true
    if reading.on_close then reading.on_close() end
  end
  self.changed:notify()
end

---@package
---@param lane integer
function Feed:flush(lane)
  local queue = self.queues[lane] or {}
  if self.outcome or (queue[1] and queue[#queue].mark == C.LS_FLUSH) then return end
  self:enqueue(batches.marker(C.LS_FLUSH, lane))
end

---@package
---@param batch luastream.Batch
---@param position? integer
function Feed:enqueue(batch, position)
  local lane = batch.lane
  if not self.queues[lane] then
    self.queues[lane], self.job.feed_of[lane] = {}, self
    scheduler.spawn(function() self:pump(lane) end)
  end
  table.insert(self.queues[lane], position or #self.queues[lane] + 1, batch)
end

--- Puts messages that have come back in their place, for the next version.
---@package
---@param batch luastream.Batch
function Feed:take_back(batch)
  local queue, position = self.queues[batch.lane] or {}, 1
  local function is_earlier(other)
    return other and other.count > 0 and other.records[0].serial < batch.records[0].serial
  end
  while is_earlier(queue[position]) do
    position = position + 1
  end
  if not self.awaited[batch.lane] then self.parked[batch.lane] = true end
  self:enqueue(batch, position)
end

-- Pushing -----------------------------------------------------------------------------------------

---@package
---@param lane integer
---@return boolean
function Feed:must_wait(lane)
  if self.awaited[lane] then return true end
  local job = self.job
  if job.draining or job.is_over or self.is_dropped or job:is_revoked(lane) then return false end
  return not self.inlet or (self.parked[lane] and not self.head.unwanted) or false
end

---@package
---@param batch luastream.Batch
function Feed:push(batch)
  local lane, is_data = batch.lane, batch.mark == C.LS_DATA
  local inlet = not self.parked[lane] and self.inlet
  if is_data then C.ls_source_taken(batch) end
  if not inlet or (is_data and self.job:gives_up(self.head, batch)) then
    if is_data then return self.job:discard(self.head, batch) end
    return C.ls_batch_settle(batch)
  end
  if is_data and self.job.awaits_edits then C.ls_source_insure(batch) end
  inlet.lanes[lane], inlet.busy[lane] = is_data or inlet.lanes[lane], true
  inlet.push(batch)
  inlet.busy[lane] = nil
  if inlet ~= self.inlet then self.changed:notify() end
end

---@package
---@param lane integer
function Feed:pump(lane)
  local queue = self.queues[lane]
  while queue[1] do
    if self:must_wait(lane) then
      self.changed:wait()
    else
      self:push(table.remove(queue, 1))
      if queue[1] then scheduler.pause() end
    end
  end
  self.queues[lane] = nil
  self.changed:notify()
end

---@package
---@return boolean
function Feed:is_spent()
  return self.outcome ~= nil and not next(self.queues) and not next(self.awaited)
end

--- Whether a source that has ended had more that was wanted.
---@return boolean
function Feed:has_ended_early() return not (self:is_exhausted() or self.head.unwanted) end

--- After the last version's end.
function Feed:note_early_end()
  local source = assert(self.node.source)
  if not self:has_ended_early() then return end
  if source.replayable then
    self.job.cut_short[source] = true
  elseif self.outcome == C.LS_STOPPED_MID_MESSAGE and not self.job.failed then
    log.warn(source.label .. " was stopped in the middle of a message, which is not read")
  end
end

-- Versions ----------------------------------------------------------------------------------------

--- Gives a version the messages from now on, and an end after the last that it gets.
---@param head luastream.Stage
---@param push luastream.Emit
function Feed:attach(head, push)
  local inlet = { push = push, lanes = {}, busy = {} }
  self.head, self.node, self.inlet, self.parked = head, head.reads, inlet, {}
  self.changed:notify()
  scheduler.spawn(function()
    while self.inlet == inlet and not self:is_spent() or self.inlet ~= inlet and next(inlet.busy) do
      self.changed:wait()
    end
    inlet.has_ended = true
    push(batches.marker(C.LS_END, self.lane))
  end)
end

--- Takes the source from its version. Each lane waits until that has finished, or sent back, all that
--- it has of it.
function Feed:detach()
  local inlet = self.inlet
  if not inlet then return end
  self.inlet = nil
  for lane in pairs(inlet.lanes) do
    self.awaited[lane] = C.ls_job_await_lane(core.context.job, lane) or nil
    -- The end may be held up by another lane.
    local flush = {}
    inlet.busy[flush] = true
    scheduler.spawn(function()
      while inlet.busy[lane] do
        self.changed:wait()
      end
      if not inlet.has_ended then inlet.push(batches.marker(C.LS_FLUSH, lane)) end
      inlet.busy[flush] = nil
      self.changed:notify()
    end)
  end
  self.changed:notify()
end

-- Waiting -----------------------------------------------------------------------------------------

--- Waits until all that the source holds now has been pushed, or the source has ended.
function Feed:catch_up()
  while not self.reading do
    self.changed:wait()
  end
  local inlet = self.inlet
  self.caught_up = false
  self.reading.catch_up()
  while self.inlet == inlet and (not (self.caught_up or self.outcome) or next(self.queues)) do
    self.changed:wait()
  end
end

--- Stops the source, and waits until the feed holds nothing.
function Feed:empty()
  self:stop()
  repeat
    scheduler.pause() -- for what is on its way back
    local is_spent = self:is_spent()
    if not is_spent then self.changed:wait() end
  until is_spent
end

--- Waits until the source has ended, and committed its position.
function Feed:await_close()
  while not self:is_spent() or (self.reading.health and not self.closed) do
    self.changed:wait()
  end
  if self.reading.health then self.reading.health:forget() end
end

--- Waits for all of a dropped source's verdicts, and frees it.
function Feed:free()
  self:detach()
  self:empty()
  for lane, feed in pairs(self.job.feed_of) do
    if feed == self then
      self.awaited[lane], self.job.feed_of[lane] =
        C.ls_job_await_lane(core.context.job, lane) or nil, nil
    end
  end
  self:await_close()
  if self.reading.free then self.reading.free() end
  scheduler.close(self.port)
end

return Feed
