--- A running script, as its first thread sees it: its sources and sinks, and how it ends.
local Feed = require "luastream.engine.feed"
local clients = require "luastream.clients"
local connectors = require "luastream.connectors"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local log = require "luastream.library.log"
local scheduler = require "luastream.engine.scheduler"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"
local wire = require "luastream.engine.graph"

local C = core.C

local LONGEST_GRACE = 9

---@class luastream.Job
---@field stages luastream.Stage[]
---@field pool luastream.Pool? with more than one thread
---@field own_pools table<any, luastream.Pool> of blocking stages, by number
---@field writers table<luastream.Node, luastream.Writer>
---@field open_ends integer pipelines that have not ended
---@field draining number? since when
---@field failed boolean
---@field feeds table<luastream.Node, luastream.Feed> by source
---@field feed_of table<integer, luastream.Feed> by lane
---@field private revoked table<integer, number> since when, by lane: another reader will get its messages
---@field cut_short table<luastream.Node, true> sources that were not read to their end
---@field private is_aborted boolean?
---@field private changed luastream.Condition
---@field private stopped_on_message boolean?
local Job = {}
Job.__index = Job

---@param stages luastream.Stage[]
---@return luastream.Job
function Job.new(stages)
  return setmetatable({
    stages = stages,
    own_pools = {},
    writers = {},
    open_ends = 0,
    failed = false,
    feeds = {},
    feed_of = {},
    revoked = {},
    cut_short = {},
    changed = scheduler.condition(),
  }, Job)
end

-- Ending ------------------------------------------------------------------------------------------

--- Stops the sources, and lets what they have read run to its end.
function Job:drain()
  self.draining = self.draining or C.ls_clock()
  for _, feed in pairs(self.feeds) do
    feed:stop()
  end
  self.changed:notify()
end

--- Ends the branches of a sink that takes no more. Others read their files to the end, unless the
--- job has failed; a source with no known end is drained.
---@param writer luastream.Writer
function Job:lose(writer)
  for _, stage in ipairs(self.stages) do
    if self.writers[stage.node] == writer then self:satisfy(stage) end
  end
  for node in pairs(self.feeds) do
    if not node.source.replayable then
      self.cut_short[node] = true
      self:drain()
    end
  end
end

---@param report string
function Job:fail(report)
  log.report(report)
  self.failed = true
  self:drain()
end

--- Fails so that nothing more passes any stage: steps are about to fail for no fault of their
--- messages, which no handler may take.
---@param report string
function Job:abort(report)
  self.is_aborted = true
  for _, stage in ipairs(self.stages) do
    stage.closed = true
  end
  if not self.failed then self:fail(report) end
end

--- Has the messages of a lane dropped wherever they would wait.
---@param lane integer
function Job:revoke(lane)
  self.revoked[lane] = self.revoked[lane] or C.ls_clock()
  self.changed:notify()
end

---@param lane integer
---@return boolean
function Job:is_revoked(lane) return self.revoked[lane] ~= nil end

--- Fails because of a message that no handler took.
---@param record luastream.Record
---@param stage luastream.Stage the last of its pipeline
function Job:fail_on(record, stage)
  self:satisfy(stage)
  if self.stopped_on_message then return end
  local err = failures.error_of(record)
  local tries = record.envelope.attempt > 1
      and (" after %d attempts"):format(record.envelope.attempt)
    or ""
  self.stopped_on_message = true
  tally.add("failed", 1)
  self:fail(("%s%s:\n  %s"):format(failures.headline(record, err), tries, err.message))
end

function Job:reach_end()
  self.open_ends = self.open_ends - 1
  self.changed:notify()
end

--- Notes that a stage wants no more messages, and stops whatever works only for it.
---@param stage luastream.Stage
function Job:satisfy(stage)
  if stage.unwanted then return end
  stage.unwanted = true
  if stage.intake then self:satisfy(stage.intake.head) end
  if self.feeds[stage.reads] then self.feeds[stage.reads]:stop() end
  for _, input in ipairs(stage.inputs) do
    local is_wanted = false
    for _, branch in ipairs(input.outputs) do
      is_wanted = is_wanted or not branch.unwanted
    end
    if not is_wanted then self:satisfy(input) end
  end
  self.changed:notify()
end

--- Whether a stage takes a batch no further. One that nobody below wants any more still serves
--- retries, since those are of messages that were wanted.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@return boolean
function Job.refuses(stage, batch)
  local is_retried = batch.count > 0 and batch.records[0].envelope.attempt > 1
  local is_dropped = stage.dropping and stage.dropping[batch.lane]
  return stage.closed or is_dropped or (stage.unwanted and not is_retried) or false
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

--- Whether there is time for a message that a drain or a rebalance would rather not leave, since
--- later ones have gone on, and would come again with it.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param seconds number how long it is about to wait
---@return boolean
function Job:may_finish(stage, batch, seconds)
  local since = self.draining or self.revoked[batch.lane]
  if not since or stage.unwanted or self.is_aborted or not select(2, abilities(stage)) then
    return false
  end
  return C.ls_clock() + seconds < since + math.min(settings.drain_timeout / 2, LONGEST_GRACE)
end

--- As `refuses`, for a stage that is about to wait. While the job drains, it closes instead if its
--- messages can be read again; those from a pipe cannot, so they are worth the wait.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param seconds? number
---@return boolean
function Job:gives_up(stage, batch, seconds)
  if not (stage.shares_fate and self:may_finish(stage, batch, seconds or 0)) then
    if self.draining and abilities(stage) then stage.closed = true end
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
  local sources = feed and { [feed.node] = true } or stage.sources
  if not stage.unwanted or self.failed then
    for node in pairs(sources) do
      self.cut_short[node] = true
    end
    if batch.count > 0 then return C.ls_batch_abandon(batch, first or 0) end
  end
  -- It is dropped on purpose. Where another branch reads on, its messages must count as done.
  local lanes = {}
  for lane, each in pairs(batch.count > 0 and self.feed_of or {}) do
    lanes[#lanes + 1] = sources[each.node] and each.head.unwanted and lane or nil
  end
  if not lanes[1] then return C.ls_batch_settle(batch) end
  C.ls_batch_abandon_for(batch, first or 0, ffi.new("uint32_t[?]", #lanes, lanes), #lanes)
end

-- Running -----------------------------------------------------------------------------------------

--- Closes the sinks. A file is replaced only if all that feeds it was read and nothing failed.
function Job:close_sinks()
  local incomplete, distinct = {}, {}
  for _, stage in ipairs(self.stages) do
    local writer = self.writers[stage.node]
    if writer and incomplete[writer] == nil then
      incomplete[writer], distinct[#distinct + 1] = false, writer
    end
    for node in pairs(writer and stage.sources or {}) do
      incomplete[writer] = incomplete[writer] or self.cut_short[node] or false
    end
  end
  for _, writer in ipairs(distinct) do
    writer:close()
  end
  clients.await_writes()
  local unsettled = C.ls_job_unsettled(core.context.job)
  if unsettled > 0 then
    self:fail(("luastream: internal error: %d batches have no verdict"):format(unsettled))
  end
  for _, feed in pairs(unsettled == 0 and self.feeds or {}) do
    feed:await_close()
  end
  for _, writer in ipairs(distinct) do
    if writer.conclude then writer.conclude(not self.failed and not incomplete[writer]) end
  end
end

--- Runs the job to its end, and returns the exit status.
---@param nodes luastream.Node[]
---@return integer
function Job:run(nodes)
  if connectors.open_sinks(nodes, self) then
    for _, intake in ipairs(wire(self)) do
      local feed = Feed.start(self, intake.head, intake.push)
      self.feeds[feed.node] = feed
      if self.draining or intake.head.unwanted then feed:stop() end
    end
    while self.open_ends > 0 do
      self.changed:wait()
    end
  end
  self:close_sinks()
  if self.stopped_on_message then
    local delivered = tally.add("delivered", 0)
    log.report(
      ("%d %s delivered. To go on past failures, add :dead_letter(...), :retry{...} or :catch(...)."):format(
        delivered,
        delivered == 1 and "message was" or "messages were"
      )
    )
  end
  return self.failed and 1 or 0
end

--- Frees what this job, which has run, still holds, and returns another to run in its place.
---@param stages luastream.Stage[]
---@return luastream.Job
function Job:successor(stages)
  self.feeds = {}
  C.ls_job_free_connectors(core.context.job)
  return Job.new(stages)
end

return Job
