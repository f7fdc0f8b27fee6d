--- A running source: queues what its connector sends, and pushes that into the pipeline. Each lane
--- has a task of its own, so one that waits holds up no other.
local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local ffi = require "ffi"
local log = require "luastream.library.log"
local scheduler = require "luastream.engine.scheduler"

---@class luastream.Feed
---@field head luastream.Stage
---@field node luastream.Node
---@field port luastream.Port
---@field package job luastream.Job
---@field package push luastream.Emit
---@field package reading luastream.Reading
---@field package lanes table<integer, luastream.Queue> only those that are busy
---@field package changed luastream.Condition
---@field package outcome integer? an `ls_source_outcome`, once it has ended
---@field package caught_up boolean?
---@field package closed boolean?
local Feed = {}
Feed.__index = Feed

--- Starts the source of `head.reads`.
---@param job luastream.Job
---@param head luastream.Stage
---@param push luastream.Emit
---@return luastream.Feed
function Feed.start(job, head, push)
  local node = assert(head.reads)
  local self = setmetatable({
    job = job,
    head = head,
    node = node,
    push = push,
    lanes = {},
    changed = scheduler.condition(),
  }, Feed)
  self.port = scheduler.listen(function(event) self:note(event) end)
  self.reading = node.source.connector.start(
    node.source,
    node.id,
    self.port,
    function(report) job:fail(report) end
  )
  scheduler.spawn(function() self:pass_end() end)
  return self
end

--- Asks the source to end. Safe to repeat.
function Feed:stop() self.reading.stop() end

---@package
---@param event any
function Feed:note(event)
  local kind = event.kind
  if kind == C.LS_BATCH then return self:enqueue(ffi.cast("ls_batch *", event.pointer)) end
  if kind == C.LS_NOTICE then return self.reading.health:note(event) end
  if kind == C.LS_STALLED then
    self:flush(event.value)
    -- Any pipeline may be the one that holds the budget.
    for _, other in pairs(self.job.feeds) do
      if other ~= self then other:flush(other.node.id) end
    end
  elseif kind == C.LS_REVOKED then
    self.job:revoke(event.value)
    self:flush(event.value)
  elseif kind == C.LS_CAUGHT_UP then
    self.caught_up = true
    if not self.node.source.endless then self:stop() end
  elseif kind == C.LS_ENDED then
    self.outcome = self.caught_up and not self.node.source.endless and C.LS_EXHAUSTED or event.value
  else
    self.closed = true
  end
  self.changed:notify()
end

---@package
---@param lane integer
function Feed:flush(lane)
  local last = self.lanes[lane] and self.lanes[lane]:newest()
  if self.outcome or (last and last.mark == C.LS_FLUSH) then return end
  self:enqueue(batches.marker(C.LS_FLUSH, lane))
end

---@package
---@param batch luastream.Batch
function Feed:enqueue(batch)
  local lane = batch.lane
  if not self.lanes[lane] then
    self.lanes[lane], self.job.feed_of[lane] = scheduler.queue(), self
    scheduler.spawn(function() self:pump(lane) end)
  end
  self.lanes[lane]:push(batch)
end

---@package
---@param lane integer
function Feed:pump(lane)
  local queue = self.lanes[lane]
  while queue:length() > 0 do
    local batch = queue:pop()
    local is_data = batch.mark == C.LS_DATA
    if is_data then C.ls_source_taken(batch) end
    if is_data and self.job:gives_up(self.head, batch) then
      self.job:discard(self.head, batch)
    else
      self.push(batch)
      if queue:length() > 0 then scheduler.pause() end
    end
  end
  self.lanes[lane] = nil
  self.changed:notify()
end

---@package
function Feed:pass_end()
  while not self.outcome or next(self.lanes) do
    self.changed:wait()
  end
  local source = assert(self.node.source)
  local is_early = self.outcome ~= C.LS_EXHAUSTED and not self.head.unwanted
  if is_early and source.replayable then
    self.job.cut_short[self.node] = true
  elseif is_early and self.outcome == C.LS_STOPPED_MID_MESSAGE and not self.job.failed then
    log.warn(source.label .. " was stopped in the middle of a message, which is not read")
  end
  self.push(batches.marker(C.LS_END, self.node.id))
end

--- Waits until all that the source holds now has been pushed, or the source has ended.
function Feed:catch_up()
  self.caught_up = false
  self.reading.catch_up()
  while not (self.caught_up or self.outcome) or next(self.lanes) do
    self.changed:wait()
  end
end

--- Waits until the source has committed its position.
function Feed:await_close()
  while self.reading.health and not self.closed do
    self.changed:wait()
  end
  scheduler.close(self.port)
end

return Feed
