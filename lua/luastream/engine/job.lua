--- A running script, as its first thread sees it: its sources and sinks, which outlast the versions
--- of its code, and how it ends.
local Feed = require "luastream.engine.feed"
local clients = require "luastream.clients"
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
--- A retry that would take longer than this after a reload is left to the new code.
local RETRY_GRACE = 1

---@class luastream.Job
---@field current luastream.Version
---@field versions luastream.Version[] the current one, after those that are still finishing
---@field writers table<luastream.Node, luastream.Writer>
---@field feeds table<luastream.Node, luastream.Feed> by source
---@field feed_of table<integer, luastream.Feed> by lane
---@field awaits_edits boolean? a failure that no handler takes waits for the next version
---@field draining number? since when
---@field failed boolean
---@field is_over boolean? no more messages flow
---@field cut_short table<luastream.Endpoint, true> sources that were not read to their end
---@field changed luastream.Condition
---@field private revoked table<integer, number> since when, by lane: another reader will get its messages
---@field private kept_by_step table<string, table>
---@field private is_aborted boolean?
---@field private stopped_on_message boolean?
local Job = {}
Job.__index = Job

---@param awaits_edits? boolean
---@return luastream.Job
function Job.new(awaits_edits)
  return setmetatable({
    awaits_edits = awaits_edits,
    versions = {},
    writers = {},
    failed = false,
    feeds = {},
    feed_of = {},
    revoked = {},
    cut_short = {},
    kept_by_step = {},
    changed = scheduler.condition(),
  }, Job)
end

--- A table that a step shares with itself in other versions of the script.
---@param node luastream.Node
---@return table
function Job:kept(node)
  local name = node.step.name .. " " .. node.key
  self.kept_by_step[name] = self.kept_by_step[name] or {}
  return self.kept_by_step[name]
end

--- The stages of every version that runs.
---@return luastream.Stage[]
function Job:stages()
  local stages = {}
  for _, version in ipairs(self.versions) do
    table.move(version.stages, 1, #version.stages, #stages + 1, stages)
  end
  return stages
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
  writer.is_lost = true
  for _, stage in ipairs(self:stages()) do
    if self.writers[stage.node] == writer then self:satisfy(stage) end
  end
  for node in pairs(self.feeds) do
    if not node.source.replayable or self.awaits_edits then
      self.cut_short[node.source] = true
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
  for _, stage in ipairs(self:stages()) do
    stage.closed = true
  end
  if not self.failed then self:fail(report) end
end

--- Aborts, and waits for no call, and no sink that is down.
---@param report string
function Job:give_up(report)
  self:abort(report)
  clients.cancel(report)
  for _, version in ipairs(self.versions) do
    for _, pool in pairs(version.pools) do
      pool:cancel(report)
    end
  end
  for _, writer in pairs(self.writers) do
    writer:give_up()
  end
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

--- Takes its sources from a version, which then ends.
---@param version luastream.Version
function Job:retire(version)
  if not version.retired then require "luastream.engine.hand_back"(self, version) end
  version.retired = version.retired or C.ls_clock()
  for _, node in ipairs(version.nodes) do
    local feed = self.feeds[node]
    if feed and feed.node == node and not feed.is_dropped then feed:detach() end
  end
  self.changed:notify()
end

--- Deals with a message that no handler took: fails, or has it wait for the next version.
---@param record luastream.Record
---@param stage luastream.Stage the last of its pipeline
function Job:fail_on(record, stage)
  local version, err = stage.version, failures.error_of(record)
  local tries = record.envelope.attempt > 1
      and (" after %d attempts"):format(record.envelope.attempt)
    or ""
  local report = ("%s%s:\n  %s"):format(failures.headline(record, err), tries, err.message)
  if self.awaits_edits and not self.draining then
    local is_last = version == self.current
    log.report(report .. (is_last and "\nIt waits for the next edit." or "\nThe new code gets it."))
    version.halted = true
    if is_last then tally.set("halted", 1) end
    self:retire(version)
    return self:satisfy(stage)
  end
  self:satisfy(stage)
  if self.stopped_on_message then return end
  self.stopped_on_message = true
  tally.add("failed", 1)
  self:fail(report)
end

---@param version luastream.Version
function Job:reach_end(version)
  version.open_ends = version.open_ends - 1
  self.changed:notify()
end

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

-- Running -----------------------------------------------------------------------------------------

--- Fills `writers` for the sinks that have none, and gets what sources need. Returns why it cannot, if so.
---@param version luastream.Version
---@return string? problem
function Job:open_sinks(version)
  for _, node in ipairs(version.nodes) do
    local prepare = node.source and node.source.connector.prepare
    local problem = prepare and prepare(node.source)
    if node.sink and not self.writers[node] and not problem then
      self.writers[node], problem = node.sink.connector.open(node.sink, self)
    end
    if problem then return ("%s%s"):format(node.where and node.where .. ": " or "", problem) end
  end
end

--- Has a version, whose sinks are open, take the messages from now on.
---@param version luastream.Version
---@param rivals_of? fun(source: luastream.Endpoint): luastream.Feed[]
function Job:start(version, rivals_of)
  self.current, self.versions[#self.versions + 1] = version, version
  tally.set("halted", 0)
  for _, intake in ipairs(wire(self, version)) do
    local node = assert(intake.head.reads)
    local feed = self.feeds[node]
      or Feed.start(self, node, rivals_of and rivals_of(node.source) or {})
    self.feeds[node] = feed
    feed:attach(intake.head, intake.push)
    if self.draining or intake.head.unwanted then feed:stop() end
  end
  for _, writer in pairs(self.writers) do
    if writer.is_lost then self:lose(writer) end
  end
end

--- Closes the sinks. A file is replaced only if all that feeds it was read and nothing failed.
---@param stages luastream.Stage[]
function Job:close_sinks(stages)
  local distinct, sources_of = {}, {}
  for _, stage in ipairs(stages) do
    local writer = self.writers[stage.node]
    if writer and not sources_of[writer] then
      sources_of[writer], distinct[#distinct + 1] = {}, writer
    end
    for node in pairs(writer and stage.sources or {}) do
      table.insert(sources_of[writer], node.source)
    end
  end
  for _, writer in ipairs(distinct) do
    writer:close()
  end
  clients.await_writes()
  for _, feed in pairs(self.feeds) do
    feed:empty()
    feed:note_early_end()
  end
  local unsettled = C.ls_job_unsettled(core.context.job)
  if unsettled > 0 then
    self:fail(("luastream: internal error: %d batches have no verdict"):format(unsettled))
  end
  for _, feed in pairs(unsettled == 0 and self.feeds or {}) do
    feed:await_close()
    scheduler.close(feed.port)
  end
  for _, writer in ipairs(distinct) do
    local is_complete = not self.failed
    for _, source in ipairs(sources_of[writer]) do
      is_complete = is_complete and not self.cut_short[source]
    end
    if writer.conclude then writer.conclude(is_complete) end
    writer:free()
  end
end

---@private
---@return boolean
function Job:has_work()
  local current = self.current
  return self.versions[2] ~= nil
    or current.open_ends > 0
    or (current.halted and not self.draining)
    or false
end

--- Runs the job to its end, and returns the exit status.
---@param version luastream.Version
---@return integer
function Job:run(version)
  local problem = self:open_sinks(version)
  if problem then self:fail(problem) end
  if not problem then self:start(version) end
  while not problem and self:has_work() do
    self.changed:wait()
  end
  self.is_over, self.current = true, self.current or version
  if self.current.halted then self:fail "stopped at a message that has failed" end
  self:close_sinks(self.current.stages)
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
---@return luastream.Job
function Job:successor()
  self.feeds = {}
  C.ls_job_free_connectors(core.context.job)
  return Job.new(self.awaits_edits)
end

return Job
