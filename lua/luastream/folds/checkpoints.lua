--- Holds what a fold has made of its messages, and commits it: the state, the receipts for those messages
--- and the results, as one change. The fold's lock guards it, and whatever raises leaves the state in doubt.
local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local failures = require "luastream.engine.failures"

--- Freezing large accumulators is put off for long enough to take a small share of the time.
local BYTES_FROZEN_A_SECOND = 2e7

---@class luastream.Checkpoints
---@field due number? when the next must be made
---@field private stage luastream.Stage
---@field private node luastream.Node
---@field private folder luastream.Folder
---@field private outbox luastream.Outbox
---@field private verdicts luastream.Verdicts gets the failures, which a retry may bring back
---@field private held { out: luastream.Batch, notes: table, failures_to: luastream.Emit? }[] since the last
---@field private held_bytes number
local Checkpoints = {}
Checkpoints.__index = Checkpoints

---@param stage luastream.Stage
---@param folder luastream.Folder
---@param outbox luastream.Outbox
---@param verdicts luastream.Verdicts
---@return luastream.Checkpoints
function Checkpoints.new(stage, folder, outbox, verdicts)
  return setmetatable({
    stage = stage,
    node = stage.node,
    folder = folder,
    outbox = outbox,
    verdicts = verdicts,
    held = {},
    held_bytes = 0,
  }, Checkpoints)
end

--- Has the held messages fail that turn out to have spoiled a large accumulator.
---@private
function Checkpoints:verify()
  local blamed = {}
  self.folder.state:verify(function(call, problem)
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

---@private
---@param batch luastream.Batch
---@param change luastream.Change?
function Checkpoints:issue(batch, change)
  if self.node.relay then
    self.node.relay:issue(self.outbox, batch, change)
  else
    self.outbox:issue(batch, change)
  end
  if batch.failures == 0 then return end
  self.verdicts:watch(batch)
  for _, listener in ipairs(self.stage.failure_listeners) do
    listener(batch)
  end
end

--- Commits what is held, and lets its results go.
---@param saves? boolean all that the store is to have is written, and waited for
---@param results? luastream.Batch more of them
function Checkpoints:commit(saves, results)
  local state, leaving = self.folder.state, {}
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
    self:issue(batch, change)
  end
  if change then state:save(change) end
  local commit = change and state.store:submit(change)
  for _, batch in ipairs(leaving) do
    self.outbox:pass(batch, commit)
  end
  local problem = saves and commit and commit:await()
  if problem then error(problem, 0) end
end

--- Takes over what has come of folding some messages.
---@param out luastream.Batch
---@param run luastream.Run
---@param failures_to? luastream.Emit a retry's, which waits for them
function Checkpoints:hold(out, run, failures_to)
  local state = self.folder.state
  self.held[#self.held + 1] = { out = out, notes = run.notes, failures_to = failures_to }
  self.held_bytes = self.held_bytes + tonumber(C.ls_batch_length(out))
  state:undo()
  for _, dependency in ipairs(run.writes or {}) do
    local problem = dependency.write:await()
    if problem then
      error("a write to a cache failed after its message was folded: " .. problem, 0)
    end
  end
  local problem = state.lost or state.store:problem()
  if problem then error(problem, 0) end
  local may_wait = self.folder.is_silent
    and out.failures == 0
    and not (failures_to or self.node.may_repeat)
  if not may_wait or self.held_bytes >= state.owed then return self:commit() end
  self.due = self.due or C.ls_clock() + state.owed / BYTES_FROZEN_A_SECOND
end

--- Gives up what is held.
function Checkpoints:abandon()
  for _, piece in ipairs(self.held) do
    C.ls_batch_abandon(piece.out, piece.out.count)
  end
  self.held = {}
end

return Checkpoints
