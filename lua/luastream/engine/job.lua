--- A running script, as its first thread sees it: its sources and sinks, which outlast the versions
--- of its code, and how it ends.
local Feed = require "luastream.engine.feed"
local clients = require "luastream.clients"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local gates = require "luastream.engine.gates"
local log = require "luastream.library.log"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"
local wire = require "luastream.engine.graph"

local C = core.C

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
local Job = setmetatable({}, { __index = gates })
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
