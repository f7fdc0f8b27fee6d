--- A stage whose calls overlap, in a window that spans batches. Messages with one key, or lists of one
--- rail, take turns. Each lane's results leave in order, unless the step gives that up.
local C = require("luastream.core").C
local Crew = require "luastream.engine.crew"
local ThreadCrew = require "luastream.engine.thread_crew"
local batches = require "luastream.engine.batches"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local meters = require "luastream.engine.meters"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"

local MOST_IN_A_PIECE = 2048
local FLUSH_SECONDS = 0.1
--- A retry's messages go before all others, which may be waiting for them.
local RETRIES_FIRST = -2 ^ 52

--- A batch that came in.
---@class luastream.Intake
---@field left integer its messages that have not left
---@field first_lost integer?

---@class luastream.Turn: luastream.Call
---@field intake luastream.Intake
---@field lane luastream.ConcurrentLane
---@field key string|integer|nil
---@field follower luastream.Turn? the next of its key
---@field done boolean
---@field holds_key boolean? until a retry below is done with it
---@field bytes number

---@class luastream.ConcurrentLane
---@field number integer
---@field leaving luastream.Queue turns and markers, in the order in which they leave
---@field open integer turns and markers that have not left
---@field is_emitting boolean?
---@field is_broken boolean? one was given up, so nothing after it may leave

---@class luastream.ConcurrentStage: luastream.Caller
---@field job luastream.Job
---@field stage luastream.Stage
---@field crew luastream.Crew shared with the instances that retries make
---@field emit luastream.Emit takes markers
---@field deliver fun(out: luastream.Batch, notes: table) notes by position, and `all` in a list
---@field is_ordered boolean
---@field holds_keys boolean
---@field lanes table<integer, luastream.ConcurrentLane> only those that are busy
---@field last_of_key table<string|integer, luastream.Turn>
---@field count number
---@field doomed_at number no handler takes the failure of that turn, so later ones must not start
---@field last_started number
---@field unfinished integer
---@field last_to_leave luastream.Turn[] such failures, where there is no order to keep them back
---@field held integer
---@field changed luastream.Condition
local Stage = {}
Stage.__index = Stage

-- Taking turns ------------------------------------------------------------------------------------

---@param turn luastream.Turn
---@param is_ahead? boolean
function Stage:wants(turn, is_ahead)
  if turn.at > self.doomed_at then return false end
  local fills_gap = turn.at < self.last_started and self.job:may_finish(self.stage, turn.batch, 0)
  if not fills_gap and self.job:gives_up(self.stage, turn.batch) then return false end
  if not is_ahead then self.last_started = math.max(self.last_started, turn.at) end
  return true
end

---@param turn luastream.Turn
function Stage.is_urgent(_, turn)
  local first = turn.lane.leaving:oldest()
  return first == nil or first == turn
end

---@param turn luastream.Turn
function Stage:release_key(turn)
  if turn.follower then return self.crew:offer(turn.follower) end
  if turn.key then self.last_of_key[turn.key] = nil end
end

---@param out luastream.Batch
local function may_be_retried(out)
  for i = 0, out.failures > 0 and out.count - 1 or -1 do
    local failure = out.records[i].failure
    if failure ~= nil and failure.kind ~= C.LS_DECODE then return true end
  end
  return false
end

---@param turn luastream.Turn
function Stage:let_leave(turn)
  if not self.is_ordered then turn.lane.leaving:push(turn) end
  self:start_emitting(turn.lane)
end

---@param turn luastream.Turn
function Stage:finish(turn)
  local out = turn.out
  turn.done = true
  if out then
    turn.bytes = tonumber(C.ls_batch_length(out)) --[[@as number]]
    self.last_started = math.max(self.last_started, turn.at)
    self.crew.backlog = self.crew.backlog + turn.bytes
    if out.failures > 0 and not self.stage.guarded then
      self.doomed_at = math.min(self.doomed_at, turn.at)
    end
    turn.holds_key = self.holds_keys and turn.key ~= nil and may_be_retried(out)
  end
  if not turn.holds_key then self:release_key(turn) end
  self.unfinished = self.unfinished - 1
  if not self.is_ordered and turn.at == self.doomed_at then
    table.insert(self.last_to_leave, 1, turn)
  else
    self:let_leave(turn)
  end
  while self.unfinished == 0 and self.last_to_leave[1] do
    self:let_leave(table.remove(self.last_to_leave, 1))
  end
  if #self.crew.ready < self.crew.size then self.changed:notify() end
end

---@param turn luastream.Turn
function Stage:hold_key(turn)
  batches.watch(turn.out, C.LS_UNTIL_RETRIED, function()
    self.held = self.held - 1
    self:release_key(turn)
  end)
  self.held = self.held + 1
end

-- Leaving -----------------------------------------------------------------------------------------

--- Takes the next turn off its lane. Returns it if its results go on.
---@param lane luastream.ConcurrentLane
---@return luastream.Turn?
function Stage:retire(lane)
  local turn = lane.leaving:pop()
  local intake, out = turn.intake, turn.out
  lane.is_broken = lane.is_broken or (self.is_ordered and not out)
  if lane.is_broken or not out then
    intake.first_lost = math.min(intake.first_lost or turn.position, turn.position)
  end
  if turn.holds_key then self:hold_key(turn) end
  if out and lane.is_broken then C.ls_batch_settle(out) end
  intake.left, lane.open, self.crew.backlog =
    intake.left - 1, lane.open - 1, self.crew.backlog - turn.bytes
  if intake.left == 0 and intake.first_lost then
    self.job:discard(self.stage, turn.batch, intake.first_lost)
  elseif intake.left == 0 then
    C.ls_batch_settle(turn.batch)
  end
  return out and not lane.is_broken and turn or nil
end

--- Emits as one batch the finished turns at the front of a lane that came in together. A failure goes
--- alone, so that nothing waits for its retry but what must.
---@param lane luastream.ConcurrentLane
function Stage:emit_piece(lane)
  local first = self:retire(lane)
  if not first then return end
  local piece, notes, consumed =
    first.out, { [0] = first.note, all = { first.note } }, first.consumed or 0
  while piece.failures == 0 and piece.count < MOST_IN_A_PIECE do
    local turn = lane.leaving:oldest()
    if
      not (turn and turn.done and turn.out and turn.intake == first.intake)
      or turn.out.failures > 0
    then
      break
    end
    self:retire(lane)
    notes[piece.count], consumed = turn.note, consumed + turn.consumed
    notes.all[#notes.all + 1] = turn.note
    C.ls_batch_absorb(piece, turn.out)
  end
  if consumed > 0 then
    tally.add("delivered", consumed)
    meters.add("out", self.stage.last, consumed)
  end
  failures.blame(piece, assert(self.stage.blames))
  self.deliver(piece, notes)
end

---@param lane luastream.ConcurrentLane
---@return boolean
local function is_ready(lane) return lane.leaving:length() > 0 and lane.leaving:oldest().done end

---@param lane luastream.ConcurrentLane
function Stage:emit_ready(lane)
  while is_ready(lane) do
    if lane.leaving:oldest().marker then
      lane.open = lane.open - 1
      self.emit(lane.leaving:pop().marker)
    else
      self:emit_piece(lane)
    end
    self.crew:rouse(self.crew.size)
  end
  lane.is_emitting = false
  if lane.open == 0 then self.lanes[lane.number] = nil end
  self.changed:notify()
end

---@param lane luastream.ConcurrentLane
function Stage:start_emitting(lane)
  if lane.is_emitting or not is_ready(lane) then return end
  lane.is_emitting = true
  scheduler.spawn_method(self.emit_ready, self, lane)
end

-- Coming in ---------------------------------------------------------------------------------------

---@param batch luastream.Batch
function Stage:admit(batch)
  local number, intake = batch.lane, { left = batch.count }
  local lane = self.lanes[number] or { number = number, leaving = scheduler.queue(), open = 0 }
  self.lanes[number], lane.open = lane, lane.open + batch.count
  -- Straight from the rails, a failure between two lists takes its turn with them.
  local above = self.stage.inputs[1].node
  local rail = above and above.args.rails and number
  for position = 0, batch.count - 1 do
    local envelope = batch.records[position].envelope
    local key = rail or envelope.rail > 0 and envelope.rail or core.text(envelope.key)
    self.count, self.unfinished = self.count + 1, self.unfinished + 1
    local turn = {
      at = self.count,
      batch = batch,
      position = position,
      caller = self,
      intake = intake,
      lane = lane,
      key = key,
      done = false,
      bytes = 0,
    }
    local before = key and self.last_of_key[key]
    if key then self.last_of_key[key] = turn end
    if self.is_ordered then lane.leaving:push(turn) end
    if before then
      before.follower = turn
    else
      self.crew:offer(turn)
    end
  end
  -- It reads on past keys that are slow, for as long as the budget lasts.
  while
    self.lanes[number]
    and (#self.crew.ready >= self.crew.size or C.ls_job_is_over_budget(core.context.job))
  do
    self.changed:wait()
  end
end

--- A flush goes at once, since what waits here may be waiting for it, and again in its turn.
---@param marker luastream.Batch
function Stage:flush(marker)
  local lane = self.lanes[marker.lane]
  if lane and self.is_ordered and not (lane.leaving:newest() or {}).marker then
    lane.open = lane.open + 1
    lane.leaving:push { marker = batches.marker(C.LS_FLUSH, lane.number), done = true }
    self:start_emitting(lane)
  end
  self.emit(marker)
end

---@param marker luastream.Batch
function Stage:pass_end(marker)
  while next(self.lanes) do
    local may_be_gathered = self.stage.gathers_before_retry
    if may_be_gathered and self.held > 0 then self.emit(batches.marker(C.LS_FLUSH, marker.lane)) end
    if next(self.lanes) then self.changed:wait(may_be_gathered and FLUSH_SECONDS or nil) end
  end
  self.emit(marker)
end

---@param job luastream.Job
---@param stage luastream.Stage
---@param emit luastream.Emit takes markers
---@param deliver fun(out: luastream.Batch, notes: table)
---@param for_retry boolean?
---@return luastream.Emit
return function(job, stage, emit, deliver, for_retry)
  local pool = stage.version.pools[stage.number]
  stage.crew = stage.crew or pool and ThreadCrew.new(stage, pool) or Crew.new(stage)
  local self = setmetatable({
    job = job,
    stage = stage,
    crew = stage.crew,
    emit = emit,
    deliver = deliver,
    -- All that leaves `consume` is failures, and a handler had better have them at once.
    is_ordered = for_retry
      or (stage.concurrency.ordered and not (stage.consumes and stage.guarded)),
    holds_keys = stage.awaits_retry and not for_retry,
    lanes = {},
    last_of_key = {},
    count = for_retry and RETRIES_FIRST or 0,
    doomed_at = math.huge,
    last_started = -math.huge,
    unfinished = 0,
    last_to_leave = {},
    held = 0,
    changed = scheduler.condition(),
  }, Stage)
  return function(batch)
    if batch.mark == C.LS_END then return self:pass_end(batch) end
    if batch.mark == C.LS_FLUSH then return self:flush(batch) end
    if batch.count == 0 then return C.ls_batch_settle(batch) end
    self:admit(batch)
  end
end
