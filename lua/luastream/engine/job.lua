--- A running script, as its first thread sees it: its sources and sinks, and how it ends.
local batches = require "luastream.engine.batches"
local connectors = require "luastream.connectors"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local log = require "luastream.library.log"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"
local wire = require "luastream.engine.graph"

local C = core.C

---@class luastream.RunningSource
---@field handle any `ls_source *`
---@field events luastream.Queue
---@field stop fun()

---@class luastream.Job
---@field stages luastream.Stage[]
---@field pool luastream.Pool? with more than one thread
---@field writers table<luastream.Node, luastream.Writer>
---@field open_ends integer pipelines that have not ended
---@field draining boolean
---@field failed boolean
---@field private running table<luastream.Node, luastream.RunningSource>
---@field private cut_short table<luastream.Node, true> sources that were not read to their end
---@field private give_up_listeners table<luastream.Stage, fun(serial: number)[]>
---@field private changed luastream.Condition
---@field private stopped_on_message boolean?
local Job = {}
Job.__index = Job

---@param stages luastream.Stage[]
---@return luastream.Job
function Job.new(stages)
  return setmetatable({
    stages = stages,
    writers = {},
    open_ends = 0,
    draining = false,
    failed = false,
    running = {},
    cut_short = {},
    give_up_listeners = {},
    changed = scheduler.condition(),
  }, Job)
end

-- Ending ------------------------------------------------------------------------------------------

--- Stops the sources, and lets what they have read run to its end.
function Job:drain()
  self.draining = true
  for _, source in pairs(self.running) do
    source.stop()
  end
  self.changed:notify()
end

--- Ends the branches of a sink that takes no more. Others read their files to the end, unless the
--- job has failed; a source with no known end is drained.
---@param writer luastream.Writer
function Job:lose(writer)
  local endless = false
  for _, stage in ipairs(self.stages) do
    if self.writers[stage.node] == writer then self:satisfy(stage) end
    endless = endless or (not stage.inputs[1] and not stage.reads.source.replayable)
  end
  if not endless then return end
  for node in pairs(self.running) do
    self.cut_short[node] = true
  end
  self:drain()
end

---@param report string
function Job:fail(report)
  log.report(report)
  self.failed = true
  self:drain()
end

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

---@param stage luastream.Stage
---@return boolean
local function is_wanted(stage)
  if stage.satisfied then return false end
  for _, output in ipairs(stage.outputs) do
    if is_wanted(output) then return true end
  end
  return stage.outputs[1] == nil
end

--- Notes that a stage wants no more messages, and stops whatever works only for it.
---@param stage luastream.Stage
function Job:satisfy(stage)
  if stage.satisfied then return end
  stage.satisfied = true
  for _, other in ipairs(self.stages) do
    if not is_wanted(other) then
      other.unwanted = true
      local source = not other.inputs[1] and self.running[other.reads]
      if source then source.stop() end
    end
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
  return stage.closed or (stage.unwanted and not is_retried) or false
end

--- As `refuses`, for a stage that is about to wait. While the job drains, it closes instead if its
--- messages can be read again; those from a pipe cannot, so they are worth the wait.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@return boolean
function Job:gives_up(stage, batch)
  local replayable = self.draining
  for node in pairs(self.draining and stage.sources or {}) do
    replayable = replayable and node.source.replayable == true
  end
  stage.closed = stage.closed or replayable
  return self.refuses(stage, batch)
end

--- Waits on behalf of a stage's batch. Returns false, maybe early, if the stage gives it up.
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param seconds number
---@return boolean
function Job:wait(stage, batch, seconds)
  local due = C.ls_clock() + seconds
  while not self:gives_up(stage, batch) do
    if C.ls_clock() >= due then return true end
    self.changed:wait(due - C.ls_clock())
  end
  return false
end

--- Disposes of a batch that a closed stage will not pass on.
---@param stage luastream.Stage
---@param batch luastream.Batch
function Job:discard(stage, batch)
  if not is_wanted(stage) and not self.failed then
    for _, head in ipairs(self.stages) do
      -- Where another branch reads on, this one drops the rest on purpose.
      if not head.inputs[1] and stage.sources[head.reads] and is_wanted(head) then
        return C.ls_batch_settle(batch)
      end
    end
  else
    for node in pairs(stage.sources) do
      self.cut_short[node] = true
    end
  end
  C.ls_batch_abandon(batch)
end

-- Verdicts that stages ask about --------------------------------------------------------------------

--- Has `listener` told of each message that a handler below `stage` drops or dead-letters.
---@param stage luastream.Stage
---@param listener fun(serial: number)
function Job:on_give_up(stage, listener)
  local seen = {}
  local function register(below)
    if seen[below] then return end
    seen[below], self.give_up_listeners[below] = true, self.give_up_listeners[below] or {}
    table.insert(self.give_up_listeners[below], listener)
    for _, output in ipairs(below.outputs) do
      register(output)
    end
  end
  register(stage)
end

---@param handler luastream.Stage
---@param record luastream.Record
function Job:give_up(handler, record)
  if not self.give_up_listeners[handler] then return end
  for _, listener in ipairs(self.give_up_listeners[handler]) do
    listener(record.serial)
  end
end

-- Running -----------------------------------------------------------------------------------------

--- Pushes a source's batches, and then its end, into its pipeline.
---@param node luastream.Node
---@param push luastream.Emit
function Job:pump(node, push)
  local source, head = self.running[node], self:head_of(node)
  local event = source.events:pop()
  while event.kind ~= C.LS_ENDED do
    if event.kind == C.LS_STALLED then
      push(batches.marker(C.LS_FLUSH, node.id))
    else
      C.ls_source_taken(source.handle)
      if self:gives_up(head, event.batch) then
        self:discard(head, event.batch)
      else
        push(event.batch)
      end
      scheduler.pause()
    end
    event = source.events:pop()
  end
  if is_wanted(head) then
    if event.value ~= C.LS_EXHAUSTED and node.source.replayable then self.cut_short[node] = true end
    if event.value == C.LS_STOPPED_MID_MESSAGE and not self.failed and not self.cut_short[node] then
      log.warn(
        ("%s was stopped in the middle of a message, which is not read"):format(node.source.label)
      )
    end
  end
  push(batches.marker(C.LS_END, node.id))
end

---@param node luastream.Node a source
---@return luastream.Stage
function Job:head_of(node)
  for _, stage in ipairs(self.stages) do
    if stage.reads == node then return stage end
  end
  error "a source has no stage"
end

---@param node luastream.Node
---@param push luastream.Emit
function Job:start_source(node, push)
  local events = scheduler.queue()
  local port = scheduler.listen(function(event)
    if event.kind ~= C.LS_STALLED then
      return events:push {
        kind = event.kind,
        value = event.value,
        batch = ffi.cast("ls_batch *", event.pointer),
      }
    end
    -- Any pipeline may be the one that holds the budget.
    for _, source in pairs(self.running) do
      if source.events:length() == 0 or source.events == events then
        source.events:push { kind = C.LS_STALLED }
      end
    end
  end)
  local handle, stop = node.source.connector.start(node, port, self)
  self.running[node] = { handle = handle, events = events, stop = stop }
  if self.draining or self:head_of(node).unwanted then stop() end
  scheduler.spawn(function() self:pump(node, push) end)
end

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
  local unsettled = C.ls_job_unsettled(core.context.job)
  if unsettled > 0 then
    self:fail(("luastream: internal error: %d batches have no verdict"):format(unsettled))
  end
  for _, writer in ipairs(distinct) do
    writer:conclude(not self.failed and not incomplete[writer])
  end
end

--- Runs the job to its end, and returns the exit status.
---@param nodes luastream.Node[]
---@return integer
function Job:run(nodes)
  if connectors.open_sinks(nodes, self) then
    local heads = wire(self)
    for _, node in ipairs(nodes) do
      if node.source then self:start_source(node, heads[node]) end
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

return Job
