--- The stage of `reduce` and `window`. Messages are folded one batch at a time, under a lock, into a
--- state that passes from each version of the script to the next.
local C = require("luastream.core").C
local Checkpoints = require "luastream.folds.checkpoints"
local Outbox = require "luastream.folds.outbox"
local Relay = require "luastream.folds.relay"
local State = require "luastream.folds.state"
local Store = require "luastream.store"
local Verdicts = require "luastream.engine.verdicts"
local batches = require "luastream.engine.batches"
local calls = require "luastream.folds.calls"
local context = require("luastream.core").context
local fused_stage = require "luastream.engine.fused_stage"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local settings = require "luastream.settings"

local DEFAULT_MEMORY = 2 ^ 27
--- The rest is for the copy that a spill makes.
local HEAP_SHARE = 0.7

--- What a kind of fold adds. `fold` leaves one record in the cursor's `out` for each message that it
--- has folded, and fails the others.
---@class luastream.Folder
---@field state luastream.State
---@field fold fun(self, run: luastream.Run, key: string?, doc: any, msg: any): string?
---@field step fun(self, value: any, doc: any, msg: any, note: any, record: luastream.Record): any
---@field open fun(self, state: luastream.State)
---@field before_batch fun(self)?
---@field after_batch fun(self)?
---@field is_silent boolean? its results are not due when their messages are folded
---@field results fun(self, out: luastream.Batch, notes: table): luastream.Batch takes over such records
--- Adds to a batch some results that are due, if there are any. `checkpoint` saves the state first.
---@field take_due fun(self, batch: luastream.Batch, is_end: boolean?, checkpoint: fun()): boolean
---@field checks_itself boolean? it encodes each new value
---@field next_look (fun(self): number?)? when some might be due without another message
---@field flush fun(self)?

--- What the versions of a fold share.
---@class luastream.KeptFold
---@field turn luastream.Lock one version has the rest at a time
---@field state luastream.State?
---@field outbox luastream.Outbox?
---@field sources table<string, table<luastream.Endpoint, true>>? by label
---@field heap_floor number? KiB of the heap that are not the state

---@class luastream.Fold
---@field job luastream.Job
---@field stage luastream.Stage
---@field node luastream.Node
---@field folder luastream.Folder
---@field kept luastream.KeptFold
---@field state luastream.State
---@field outbox luastream.Outbox
---@field lock luastream.Lock
---@field checkpoints luastream.Checkpoints
---@field verdicts luastream.Verdicts on failures, which a retry may bring back
---@field is_broken boolean? nothing more may be committed
---@field has_ended boolean?
---@field changed luastream.Condition
local Fold = {}
Fold.__index = Fold

--- Calls `method`, and releases the lock. If it raises, the state is in doubt, so the job stops.
---@param method function
---@return any result
function Fold:release_after(method, ...)
  local ok, result = true, nil
  if not self.is_broken then
    ok, result = xpcall(method, script.trap, self, ...)
  end
  if not ok then
    self.is_broken = true
    self.job:abort(("%s: %s: %s"):format(self.node.where, self.node.name, (script.untrap(result))))
    self.checkpoints:abandon()
  end
  self.lock:release()
  return ok and result
end

---@param method function
---@return any result
function Fold:locked(method, ...)
  self.lock:acquire()
  return self:release_after(method, ...)
end

--- Whether anything below would take its results.
---@return boolean
function Fold:is_wanted() return not (self.stage.closed or self.stage.unwanted or self.is_broken) end

-- Folding -----------------------------------------------------------------------------------------

function Fold:checkpoint() self.checkpoints:commit() end

--- Leaves the state to the store once it takes too much of the heap.
function Fold:limit_memory()
  local allowed = (settings.state_memory or DEFAULT_MEMORY)
    * HEAP_SHARE
    / 1024
    / self.stage.version.folds
  if collectgarbage "count" < self.kept.heap_floor + allowed then return end
  collectgarbage()
  if collectgarbage "count" < self.kept.heap_floor + allowed / 2 then return end
  self:checkpoint()
  self.state:spill()
  collectgarbage()
  self.kept.heap_floor = collectgarbage "count"
end

--- As `Checkpoints:hold`.
function Fold:hold(...)
  self.checkpoints:hold(...)
  self:limit_memory()
end

--- Takes over a batch.
---@param batch luastream.Batch
---@param failures_to? luastream.Emit
function Fold:take(batch, failures_to)
  local is_taken = false
  self:locked(function()
    is_taken, self.state.now, self.state.is_concluded = true, C.ls_now(), false
    if self.node.ledger then batch = C.ls_batch_sieve(batch, self.node.ledger) end
    if batch.count == 0 then return C.ls_batch_settle(batch) end
    if self.folder.before_batch then self.folder:before_batch() end
    local problem
    fused_stage.folding(self.job, self.stage, batch, self.folder, function(out, run)
      if problem then return C.ls_batch_abandon(out, out.count) end
      problem = select(2, pcall(self.hold, self, out, run, failures_to))
      self.stage.closed = self.stage.closed or problem ~= nil
    end)
    if self.folder.after_batch then self.folder:after_batch() end
    if problem then error(problem, 0) end
  end)
  if not is_taken then self.job:discard(self.stage, batch) end
  self.changed:notify()
end

--- Returns whether there may be more.
---@param is_end boolean? given for the last time, after which the next version may have the state
---@return boolean
function Fold:send_some_due(is_end)
  if not self:is_wanted() or (self.has_ended and is_end == nil) then return false end
  local batch = C.ls_batch_new(context.job, self.node.id)
  local ok, found = pcall(
    self.folder.take_due,
    self.folder,
    batch,
    is_end,
    function() self.checkpoints:commit(true) end
  )
  if not ok or not found then C.ls_batch_settle(batch) end
  if not ok then error(found, 0) end
  if found then self.checkpoints:commit(true, batch) end
  return found
end

--- Sends the results that are due, under back pressure.
---@param is_end? boolean
function Fold:send_due(is_end)
  repeat
    self.outbox:await_room()
  until not self:locked(self.send_some_due, is_end)
end

--- Does what is due when no message comes.
function Fold:keep_time()
  while not (self.has_ended or self.is_broken) do
    local look = self:is_wanted() and self.folder.next_look and self.folder:next_look()
    local due = math.min(self.checkpoints.due or math.huge, look or math.huge)
    if due > C.ls_clock() then
      self.changed:wait(due < math.huge and due - C.ls_clock() or nil)
    else
      self:locked(self.checkpoint)
      self:send_due()
    end
  end
end

-- Beginning and ending ----------------------------------------------------------------------------

--- Whether the state of the version before fits: a source that is opened anew reads from its start.
---@return boolean
function Fold:may_inherit()
  local kept, sources = self.kept, {}
  local fits = kept.state ~= nil and kept.state.is_durable == self.node.is_durable
  for node in pairs(self.stage.sources) do
    local source = assert(node.source)
    local earlier = kept.sources and kept.sources[source.label]
    sources[source.label] = sources[source.label] or {}
    sources[source.label][source] = true
    fits = fits and (self.node.is_durable or not earlier or earlier[source] == true)
  end
  for label, earlier in pairs(fits and kept.sources or {}) do
    sources[label] = sources[label] or earlier
  end
  kept.sources = sources
  return fits
end

--- Takes the state over from the version before, once that has ended.
function Fold:open()
  local kept, node = self.kept, self.node
  local left = kept.outbox and kept.outbox:close() or {}
  kept.outbox = self.outbox
  if not self:may_inherit() then
    if kept.state and kept.state.store.is_scratch then kept.state.store:close() end
    local store = node.is_durable and Store.open() or Store.scratch()
    kept.state = State.new(store, node.state_name, node.is_durable)
  end
  local state, folder = assert(kept.state), self.folder
  local undoes = node.is_durable
    or self.stage.guarded
    or self.job.awaits_edits
    or not folder.checks_itself
  if state.undoes ~= nil and state.undoes ~= undoes then state:spill() end
  state.undoes, state.logs_large, state.ttl = undoes, not folder.checks_itself, node.args.ttl
  state.now, state.replay = C.ls_now(), function(...) return calls.replay(folder, ...) end
  self.state, kept.heap_floor = state, kept.heap_floor or collectgarbage "count"
  folder:open(state)
  self.outbox:open(state.store, left)
  scheduler.spawn(function()
    self:send_due()
    self:keep_time()
  end)
end

--- Whether the input has been read to its end, rather than been stopped or handed on.
---@return boolean
function Fold:has_seen_all()
  if self.stage.version.retired or self.job.failed then return false end
  for node in pairs(self.stage.sources) do
    local has_more = node.source.replayable
      and not node.source.is_queue
      and self.job.feeds[node]:has_ended_early()
    if has_more or self.job.cut_short[node.source] then return false end
  end
  return true
end

---@param marker luastream.Batch
function Fold:flush(marker)
  self:locked(self.checkpoint)
  if self.folder.flush then self.folder:flush() end
  self.outbox:pass(batches.marker(marker.mark, self.node.id))
  C.ls_batch_settle(marker)
end

--- Has a drain wait for the stages from here on.
---@param stage luastream.Stage
local function insist(stage)
  stage.must_finish = true
  for _, output in ipairs(stage.outputs) do
    if not output.must_finish then insist(output) end
  end
end

---@param marker luastream.Batch
function Fold:finish(marker)
  self:locked(self.checkpoint)
  self.verdicts:await(function(flush) self:flush(flush) end, self.node.id)
  self.has_ended = true
  self.changed:notify()
  local is_end = self:has_seen_all()
  if is_end and self.node.args.emit == "end" then insist(self.stage) end
  self:send_due(is_end)
  self:flush(marker)
  self.kept.turn:release()
end

--- Makes the `build` of a kind of fold.
---@param new_folder fun(stage: luastream.Stage, job: luastream.Job, verdicts: luastream.Verdicts): luastream.Folder
return function(new_folder)
  ---@param stage luastream.Stage
  ---@param job luastream.Job
  return function(stage, job)
    local node, verdicts = assert(stage.node), Verdicts.new()
    local self = setmetatable({
      job = job,
      stage = stage,
      node = node,
      folder = new_folder(stage, job, verdicts),
      kept = job:kept(node),
      lock = scheduler.lock(),
      verdicts = verdicts,
      changed = scheduler.condition(),
    }, Fold)
    node.relay = node.relays and Relay.new(node.fold_inputs) or nil
    self.kept.turn = self.kept.turn or scheduler.lock()
    stage.version.folds = (stage.version.folds or 0) + 1

    return function(emit, for_retry)
      if for_retry then
        return function(batch)
          if batch.mark ~= C.LS_DATA then return emit(batch) end
          local failed = {}
          self:take(batch, function(each) failed[#failed + 1] = each end)
          for _, each in ipairs(failed) do
            emit(each)
          end
        end
      end
      self.outbox = Outbox.new(stage, emit)
      self.checkpoints = Checkpoints.new(stage, self.folder, self.outbox, verdicts)
      self.lock:acquire()
      scheduler.spawn(function()
        self.kept.turn:acquire()
        self:release_after(self.open)
      end)
      return function(batch)
        if batch.mark == C.LS_END then return self:finish(batch) end
        if batch.mark == C.LS_FLUSH then return self:flush(batch) end
        self:take(batch)
        self:send_due()
      end
    end
  end
end
