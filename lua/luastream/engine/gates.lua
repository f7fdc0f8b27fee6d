--- The part of a job that decides whether a stage takes a batch any further, when it has had enough or
--- there is a drain, a rebalance or a reload, and what becomes of one that it does not.
local core = require "luastream.core"
local ffi = require "ffi"
local settings = require "luastream.settings"

local C = core.C

local LONGEST_GRACE = 9
--- A retry that would take longer than this after a reload is left to the new code.
local RETRY_GRACE = 1

---@class luastream.Job
local Job = {}

--- Has the messages of a lane dropped wherever they would wait.
---@param lane integer
function Job:revoke(lane)
  self.revoked[lane] = self.revoked[lane] or C.ls_clock()
  self.changed:notify()
end

---@param lane integer
---@return boolean
function Job:is_revoked(lane) return self.revoked[lane] ~= nil end

--- Notes that a stage wants no more messages, and stops whatever works only for it.
---@param stage luastream.Stage
function Job:satisfy(stage)
  if stage.unwanted then return end
  stage.unwanted = true
  if stage.intake then self:satisfy(stage.intake.head) end
  if self.feeds[stage.reads] and not stage.version.retired then self.feeds[stage.reads]:stop() end
  for _, input in ipairs(stage.inputs) do
    local is_wanted = false
    for _, branch in ipairs(input.outputs) do
      is_wanted = is_wanted or not branch.unwanted
    end
    if not is_wanted then self:satisfy(input) end
  end
  self.changed:notify()
end

--- Whether a stage takes a batch no further. One that nobody below wants any more, or that hands back,
--- still serves retries, since those are of messages that it has begun.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@return boolean
function Job.refuses(stage, batch)
  local is_retried = batch.count > 0 and batch.records[0].envelope.attempt > 1
  local is_dropped = stage.dropping and stage.dropping[batch.lane]
  return stage.closed
    or is_dropped
    or ((stage.unwanted or stage.hands_back) and not is_retried)
    or false
end

--- Lets through to `push` the markers, and the batches that the stage does not refuse.
---@param stage luastream.Stage
---@param push luastream.Emit
---@return luastream.Emit
function Job:gate(stage, push)
  return function(batch)
    if batch.mark == C.LS_DATA and self.refuses(stage, batch) then
      return self:discard(stage, batch)
    end
    return push(batch)
  end
end

--- Whether all that a stage's sources have not acknowledged can be read again, and whether one of
--- them remembers its position.
---@param stage luastream.Stage
---@return boolean replayable
---@return boolean remembers
local function abilities(stage)
  local replayable, remembers = true, false
  for node in pairs(stage.sources) do
    replayable = replayable and node.source.replayable == true
    remembers = remembers or node.source.remembers == true
  end
  return replayable, remembers
end

--- Whether there is time for a message that a drain, a rebalance or a reload would rather not leave, since
--- later ones have gone on, and would come again with it.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param seconds number how long it is about to wait
---@return boolean
function Job:may_finish(stage, batch, seconds)
  local since = self.draining or self.revoked[batch.lane]
  if stage.unwanted or self.is_aborted then return false end
  if not since then return stage.version.retired ~= nil end
  if not select(2, abilities(stage)) then return false end
  return C.ls_clock() + seconds < since + math.min(settings.drain_timeout / 2, LONGEST_GRACE)
end

---@param stage luastream.Stage
local function hand_back_from(stage)
  stage.hands_back = true
  for _, input in ipairs(stage.inputs) do
    hand_back_from(input)
  end
end

--- As `refuses`, for a stage that is about to wait. While the job drains, it closes instead if its
--- messages can be read again; those from a pipe cannot, so they are worth the wait.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param seconds? number
---@return boolean
function Job:gives_up(stage, batch, seconds)
  if
    stage.may_hand_back and C.ls_clock() + (seconds or 0) > stage.version.retired + RETRY_GRACE
  then
    hand_back_from(stage)
    return true
  end
  if not (stage.shares_fate and self:may_finish(stage, batch, seconds or 0)) then
    local must_finish = stage.must_finish and not self.failed
    if self.draining and not must_finish and abilities(stage) then stage.closed = true end
    if self:is_revoked(batch.lane) then
      stage.dropping = stage.dropping or {}
      stage.dropping[batch.lane] = true
    end
  end
  return self.refuses(stage, batch)
end

--- Waits on behalf of a stage's batch. Returns false, maybe early, if the stage gives it up.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param seconds number
---@return boolean
function Job:wait(stage, batch, seconds)
  local due = C.ls_clock() + seconds
  while not self:gives_up(stage, batch, math.max(due - C.ls_clock(), 0)) do
    if C.ls_clock() >= due then return true end
    self.changed:wait(due - C.ls_clock())
  end
  return false
end

--- Disposes of a batch that a closed stage will not pass on.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param first? integer the records before this one have been passed on
function Job:discard(stage, batch, first)
  local feed = self.feed_of[batch.lane]
  local sources = {}
  for node in pairs(feed and { [feed.node] = true } or stage.sources) do
    sources[node.source] = true
  end
  if not stage.unwanted or self.failed or stage.version.halted then
    local comes_back = (stage.version.retired or self.awaits_edits) and not self.draining
    for source in pairs(comes_back and {} or sources) do
      self.cut_short[source] = true
    end
    if batch.count > 0 then return C.ls_batch_abandon(batch, first or 0) end
  end
  -- It is dropped on purpose. Where another branch reads on, its messages must count as done.
  local lanes = {}
  for lane, each in pairs(batch.count > 0 and self.feed_of or {}) do
    lanes[#lanes + 1] = sources[each.node.source] and each.head.unwanted and lane or nil
  end
  for _, each in ipairs(batch.count > 0 and self:stages() or {}) do
    lanes[#lanes + 1] = each.folds and each.unwanted and each.node.id or nil -- its outbox
  end
  if not lanes[1] then return C.ls_batch_settle(batch) end
  C.ls_batch_abandon_for(batch, first or 0, ffi.new("uint32_t[?]", #lanes, lanes), #lanes)
end

return Job
