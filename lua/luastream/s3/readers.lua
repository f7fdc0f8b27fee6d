--- Reads several objects at once, and follows each until all of its batches have their verdicts.
local Download = require "luastream.s3.download"
local agent = require "luastream.connectors.agent"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local scheduler = require "luastream.engine.scheduler"

local C, context = core.C, core.context

--- With so many objects waiting for a sink or a `batch`, those are asked to let go.
local MOST_OPEN, FLUSH_SECONDS = 4096, 1

--- An object to read, or a failure to report in its place.
---@class luastream.Assignment
---@field object luastream.S3Object?
---@field other_key string? what its key may be instead
---@field failure { path: string, text: string, problem: string }?
---@field on_verdict fun(self: luastream.Assignment) must not wait
--- By its verdict:
---@field is_delivered boolean?
---@field is_whole boolean? nothing of the object was left out
---@field package awaited integer? batches without a verdict, less those that are yet to be counted
---@field package is_read boolean?

--- A thread that reads one object at a time.
---@class luastream.Slot
---@field source any `ls_object_source *`
---@field download luastream.Download?
---@field outcome any `ls_object_outcome *`, once its object has ended
---@field ended luastream.Condition

---@class luastream.Readers
---@field is_stopped boolean?
---@field private session luastream.AwsSession
---@field private task luastream.S3SourceTask
---@field private slots luastream.Slot[]
---@field private idle luastream.Slot[]
---@field private open table<integer, luastream.Assignment> by id
---@field private open_count integer
---@field private last_id integer
---@field private flush_due number
---@field private changed luastream.Condition
local Readers = {}
Readers.__index = Readers

---@param session luastream.AwsSession
---@param task luastream.S3SourceTask
---@return luastream.Readers
function Readers.new(session, task)
  return setmetatable({
    session = session,
    task = task,
    slots = {},
    idle = {},
    open = {},
    open_count = 0,
    last_id = 0,
    flush_due = 0,
    changed = scheduler.condition(),
  }, Readers)
end

--- A batch may have its verdict before its object's end says how many there are.
---@private
---@param id integer
---@param batches integer more to await, or fewer
---@param is_good boolean
function Readers:count(id, batches, is_good)
  local assignment = self.open[id]
  assignment.awaited, assignment.is_delivered =
    assignment.awaited + batches, assignment.is_delivered and is_good
  if not assignment.is_read or assignment.awaited > 0 then return end
  self.open[id], self.open_count = nil, self.open_count - 1
  assignment:on_verdict()
  self.changed:notify()
end

---@private
---@return luastream.Slot
function Readers:new_slot()
  local slot = { ended = scheduler.condition() }
  local port = scheduler.listen(function(event)
    if event.kind == C.LS_SETTLED then
      local has_cut = C.ls_ticket_has_cut(event.pointer)
      local id = C.ls_object_source_finish(event.pointer)
      self.open[id].is_whole = self.open[id].is_whole and not has_cut
      self:count(id, -1, event.value == 1)
    elseif event.kind == C.LS_ENDED then
      slot.outcome = ffi.cast("ls_object_outcome *", event.pointer)
      if slot.download then slot.download:cancel() end -- the rest of a damaged object is of no use
      slot.ended:notify()
    elseif slot.download then
      slot.download:resume()
    end
  end)
  local options = ffi.cast("const ls_read_options *", self.task.read_options)
  slot.source = C.ls_object_source_new(context.job, context.parent, port, options)
  self.slots[#self.slots + 1] = slot
  return slot
end

---@param failure { path: string, text: string, problem: string }
---@return luastream.Batch
local function batch_of(failure)
  local batch = C.ls_batch_new(context.job, 0)
  local envelope = C.ls_batch_envelope(batch, nil)
  local record = ffi.new("ls_record", { envelope = envelope, kind = C.LS_JSON }) --[[@as any]]
  local text = ffi.new "ls_slice" --[[@as any]]
  message.store(batch, envelope.path, failure.path)
  message.store(batch, text, failure.text)
  record.data, record.length = text.data, text.length
  C.ls_batch_add_failure(batch, record, failures.draft(C.LS_DECODE, 0, failure.problem))
  return batch
end

---@private
---@param slot luastream.Slot
---@param id integer
---@param assignment luastream.Assignment
function Readers:feed(slot, id, assignment)
  local object = assignment.object
  if not object then
    return C.ls_object_source_give(slot.source, id, batch_of(assignment.failure))
  end
  slot.download = Download.new(self.session)
  if assignment.other_key and slot.download:is_missing(object) then
    object.key = assignment.other_key
  end
  local inlet =
    C.ls_object_source_read(slot.source, id, ("s3://%s/%s"):format(object.bucket, object.key))
  local has_ended, problem = false, nil
  if not self.is_stopped then
    has_ended, problem = slot.download:run(object, inlet)
  end
  slot.download = nil
  -- SQS may announce an object twice, and we have deleted it the first time.
  if problem == Download.MISSING and self.task.options.delete then
    problem, assignment.is_whole = nil, false
    agent.warn(("%s is gone, and taken to have been read before"):format(object.key))
  end
  if has_ended then return C.ls_inlet_end(inlet, problem) end
  if slot.outcome then return end
  assignment.is_delivered = false
  C.ls_object_source_stop(slot.source)
end

---@private
---@param slot luastream.Slot
---@param id integer
function Readers:serve(slot, id)
  local assignment = self.open[id]
  slot.outcome = nil
  self:feed(slot, id, assignment)
  while not slot.outcome do
    slot.ended:wait()
  end
  assignment.is_read, assignment.is_whole = true, assignment.is_whole and slot.outcome.is_whole
  self:count(id, slot.outcome.batches, slot.outcome.is_finished)
  self.idle[#self.idle + 1] = slot
  self.changed:notify()
end

--- Waits until an object could begin, and returns how many could. 0 after the stop.
---@return integer
function Readers:await_room()
  while not self.is_stopped do
    local free = self.task.concurrency - #self.slots + #self.idle
    if free > 0 and self.open_count < MOST_OPEN then return free end
    if free > 0 and C.ls_clock() >= self.flush_due then
      self.flush_due = C.ls_clock() + FLUSH_SECONDS
      agent.tell(C.LS_STALLED, self.task.lane)
    end
    self.changed:wait(free > 0 and FLUSH_SECONDS or nil)
  end
  return 0
end

--- Waits for room, and begins. After the stop, the verdict comes at once.
---@param assignment luastream.Assignment
function Readers:add(assignment)
  if self:await_room() == 0 then return assignment:on_verdict() end
  local slot, id = table.remove(self.idle) or self:new_slot(), self.last_id + 1
  assignment.awaited, assignment.is_delivered, assignment.is_whole = 0, true, true
  self.open[id], self.open_count, self.last_id = assignment, self.open_count + 1, id
  scheduler.spawn(function() self:serve(slot, id) end)
end

--- Leaves the objects at hand unfinished.
function Readers:stop()
  self.is_stopped = true
  for _, slot in ipairs(self.slots) do
    C.ls_object_source_stop(slot.source)
    if slot.download then slot.download:cancel() end
  end
  self.changed:notify()
end

--- Waits until the last batch is sent, and ends the threads. No object may follow.
function Readers:close()
  while #self.idle < #self.slots do
    self.changed:wait()
  end
  for _, slot in ipairs(self.slots) do
    C.ls_object_source_close(slot.source)
  end
  self.slots, self.idle = {}, {}
end

function Readers:await_verdicts()
  while self.open_count > 0 do
    self.changed:wait()
  end
end

return Readers
