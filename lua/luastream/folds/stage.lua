--- The stage of `reduce` and `window`. Messages are folded one batch at a time, under a lock. A
--- checkpoint then commits the state, the receipts for those messages and the results as one change.
local C = require("luastream.core").C
local Outbox = require "luastream.folds.outbox"
local Relay = require "luastream.folds.relay"
local State = require "luastream.folds.state"
local Store = require "luastream.store"
local Verdicts = require "luastream.engine.verdicts"
local batches = require "luastream.engine.batches"
local calls = require "luastream.folds.calls"
local context = require("luastream.core").context
local failures = require "luastream.engine.failures"
local fused_stage = require "luastream.engine.fused_stage"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local settings = require "luastream.settings"

local DEFAULT_MEMORY = 2 ^ 27
--- The rest is for the copy that a spill makes.
local HEAP_SHARE = 0.7
--- Freezing large accumulators is put off for long enough to take a small share of the time.
local BYTES_FROZEN_A_SECOND = 2e7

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
---@field held { out: luastream.Batch, notes: table, failures_to: luastream.Emit? }[] since the last checkpoint
---@field held_bytes number
---@field due number? when they must not be held any longer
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
    for _, piece in ipairs(self.held) do
      C.ls_batch_abandon(piece.out, piece.out.count)
    end
    self.held = {}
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

-- Checkpoints -------------------------------------------------------------------------------------

--- Has the held messages fail that turn out to have spoiled a large accumulator.
function Fold:verify()
  local blamed = {}
  self.state:verify(function(call, problem)
    for _, piece in ipairs(self.held) do
      if piece.out == call.batch then
        blamed[piece] = blamed[piece] or {}
        blamed[piece][call.position] = problem
      end
    end
  end)
  for piece, problems in pairs(blamed) do
    piece.out = batches.map(piece.out, function(out, record)
      local problem = problems[out.count]
      if not problem then return C.ls_batch_add(out, record) end
      C.ls_batch_add_failure(out, record, failures.draft(C.LS_ERROR, self.node.id, problem))
    end)
  end
end

--- Takes over a batch, and returns its healthy records. The others go to `emit`.
---@param batch luastream.Batch
---@param emit luastream.Emit
---@return luastream.Batch
local function without_failures(batch, emit)
  local failed = C.ls_batch_derive(batch)
  local healthy = batches.map(
    batch,
    function(out, record) C.ls_batch_add(record.failure ~= nil and failed or out, record) end
  )
  batches.pass_on(emit, failed)
  return healthy
end

--- Commits what is held, and lets its results go.
---@param saves? boolean all that the store is to have is written, and waited for
---@param results? luastream.Batch more of them
function Fold:checkpoint(saves, results)
  local state, leaving = self.state, {}
  if not (self.held[1] or saves) then return end
  self:verify()
  local change = (state.is_durable or saves and state.has_more) and state.store:change() or nil
  for i, piece in ipairs(self.held) do
    if self.node.ledger then C.ls_batch_sign(piece.out, self.node.ledger, change) end
    local out = self.folder:results(piece.out, piece.notes)
    leaving[i] = piece.failures_to and without_failures(out, piece.failures_to) or out
  end
  self.held, self.held_bytes, self.due, leaving[#leaving + 1] = {}, 0, nil, results
  for _, batch in ipairs(leaving) do
    if self.node.relay then
      self.node.relay:issue(self.outbox, batch, change)
    else
      self.outbox:issue(batch, change)
    end
    if batch.failures > 0 then self.verdicts:watch(batch) end
  end
  if change then state:save(change) end
  local commit = change and state.store:submit(change)
  for _, batch in ipairs(leaving) do
    self.outbox:pass(batch, commit)
  end
  local problem = saves and commit and commit:await()
  if problem then error(problem, 0) end
end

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

-- Folding -----------------------------------------------------------------------------------------

--- Takes over what has come of folding some messages.
---@param out luastream.Batch
---@param run luastream.Run
---@param failures_to? luastream.Emit a retry's, which waits for them
function Fold:hold(out, run, failures_to)
  self.held[#self.held + 1] = { out = out, notes = run.notes, failures_to = failures_to }
  self.held_bytes = self.held_bytes + tonumber(C.ls_batch_length(out))
  self.state:undo()
  for _, dependency in ipairs(run.writes or {}) do
    local problem = dependency.write:await()
    if problem then
      error("a write to a cache failed after its message was folded: " .. problem, 0)
    end
  end
  local problem = self.state.lost or self.state.store:problem()
  if problem then error(problem, 0) end
  local may_wait = self.folder.is_silent
    and out.failures == 0
    and not (failures_to or self.node.may_repeat)
  if not may_wait or self.held_bytes >= self.state.owed then return self:checkpoint() end
  self.due = self.due or C.ls_clock() + self.state.owed / BYTES_FROZEN_A_SECOND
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
    self:limit_memory()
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
    function() self:checkpoint(true) end
  )
  if not ok or not found then C.ls_batch_settle(batch) end
  if not ok then error(found, 0) end
  if found then self:checkpoint(true, batch) end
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
    local due = math.min(self.due or math.huge, look or math.huge)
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
      held = {},
      held_bytes = 0,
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
