local C = require("luastream.core").C
local Cache = require "luastream.library.cache"
local Verdicts = require "luastream.engine.verdicts"
local batches = require "luastream.engine.batches"
local common = require "luastream.steps.common"
local failures = require "luastream.engine.failures"
local fused_stage = require "luastream.engine.fused_stage"
local key = require "luastream.key"
local origins = require "luastream.engine.origins"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"

local RENUMBERS = { batch = true, catch = true, unarchive = true }

--- A key whose message is on its way.
---@class luastream.Claim
---@field key string
---@field serial number
---@field tag number? that of its origin
---@field result any which of its source message's results it is, as a record's `piece`
---@field has_failed boolean?
---@field is_dropped boolean? a handler has dropped its source message, for this result or another
---@field withdrawn boolean? a retry has taken its message back, and may bring it again
---@field piece luastream.Piece
---@field twins luastream.Batch[]? each holds one
---@field sibling luastream.Claim? another of the same source message

--- Records that leave together, and get their verdict together.
---@class luastream.Piece
---@field batch luastream.Batch
---@field claims luastream.Claim[]

---@class luastream.Deduper
---@field job luastream.Job
---@field stage luastream.Stage
---@field store luastream.Store
---@field by_key table<string, luastream.Claim>
---@field by_serial table<number, luastream.Claim>
---@field verdicts luastream.Verdicts on its pieces, and the twins that wait
---@field peers table<luastream.Deduper, true> this step in each version that runs
---@field emit luastream.Emit? the graph's own, which outlasts those of retries
local Deduper = {}
Deduper.__index = Deduper

--- Ends a claim. If its message was delivered, its twins are dropped; else they get their turn.
---@param claim luastream.Claim
---@param delivered boolean
function Deduper:resolve(claim, delivered)
  if self.by_key[claim.key] ~= claim then return end
  self.by_key[claim.key] = nil
  if delivered and not claim.withdrawn then self.store:set(claim.key, "true") end
  if not claim.twins then return end
  scheduler.spawn(function()
    for _, twin in ipairs(claim.twins) do
      self:admit(twin, { [0] = claim.key }, self.emit)
    end
    self.verdicts:add(-#claim.twins)
  end)
end

--- Forgets a source message's newest claims, as far as they have ended. An older one may outlast them.
---@param serial number
function Deduper:prune(serial)
  local claim = self.by_serial[serial]
  while claim and self.by_key[claim.key] ~= claim do
    claim = claim.sibling
  end
  self.by_serial[serial] = claim
end

---@param piece luastream.Piece
---@param emit luastream.Emit
function Deduper:send(piece, emit)
  -- A retry may bring a failure back as a twin, so the end waits for that too.
  if piece.claims[1] or (piece.batch.failures > 0 and self.stage.awaits_retry) then
    self.verdicts:watch(piece.batch, function(delivered)
      for _, claim in ipairs(piece.claims) do
        self:resolve(claim, delivered)
        if self.by_serial[claim.serial] then self:prune(claim.serial) end
      end
    end)
  end
  batches.pass_on(emit, piece.batch)
end

---@param piece luastream.Piece
---@param name string
---@param record luastream.Record
function Deduper:claim(piece, name, record)
  local claim = { key = name, serial = record.serial, piece = piece }
  self.by_key[name], piece.claims[#piece.claims + 1] = claim, claim
  if not self.stage.guarded then return end
  claim.tag, claim.sibling = origins.tag(record), self.by_serial[record.serial]
  claim.result, self.by_serial[record.serial] = record.piece, claim
end

---@param earlier luastream.Record
---@param record luastream.Record
---@return boolean
local function is_remade(earlier, record)
  return earlier.serial == record.serial
    and earlier.envelope.attempt < record.envelope.attempt
    and origins.tag(earlier) == origins.tag(record)
end

--- Sets a twin aside. It holds its source's ticket but no watch, which may be the very one that it
--- waits for. One that a retry has made again takes the place of its earlier self.
---@param claim luastream.Claim
---@param batch luastream.Batch
---@param record luastream.Record
function Deduper:park(claim, batch, record)
  local twin = C.ls_batch_derive_unwatched(batch)
  C.ls_batch_add(twin, record)
  for i, waiting in ipairs(record.envelope.attempt > 1 and claim.twins or {}) do
    if is_remade(waiting.records, record) then
      claim.twins[i] = twin
      return C.ls_batch_settle(waiting)
    end
  end
  self.verdicts:add(1)
  claim.twins = claim.twins or {}
  claim.twins[#claim.twins + 1] = twin
end

---@param piece luastream.Piece
---@param name string
---@param record luastream.Record
---@param view luastream.View
function Deduper:admit_if_new(piece, name, record, view)
  local ok, found = pcall(view.get, view, name)
  if not ok then
    C.ls_batch_add_failure(
      piece.batch,
      record,
      failures.draft(C.LS_ERROR, self.stage.node.id, tostring(found))
    )
  elseif not found then
    self:claim(piece, name, record)
    C.ls_batch_add(piece.batch, record)
  end
end

--- The deduper of another version, if it has one of the keys on its way.
---@param keys table<integer, string?>
---@param count integer
---@return luastream.Deduper?
function Deduper:rival(keys, count)
  for peer in pairs(self.peers) do
    for i = 0, peer ~= self and peer.verdicts.open > 0 and count - 1 or -1 do
      if peer.by_key[keys[i]] then return peer end
    end
  end
end

--- Takes over `batch`, and lets through those of its records that are new.
---@param batch luastream.Batch
---@param keys table<integer, string?>
---@param emit luastream.Emit
function Deduper:admit(batch, keys, emit)
  local view = self.store:view(keys, batch.count)
  for rival in function() return self:rival(keys, batch.count) end do
    rival.verdicts.changed:wait()
  end
  if self.stage.closed and batch.failures == 0 then
    view:close()
    return self.job:discard(self.stage, batch)
  end
  local piece = { batch = C.ls_batch_derive(batch), claims = {} }
  for i = 0, batch.count - 1 do
    local record = batch.records + i
    local name = record.failure == nil and keys[i]
    local claim = name and self.by_key[name]
    -- With no handler the first is delivered or read again, and twins of one message share its fate.
    local must_wait = claim
      and self.stage.guarded
      and (claim.serial ~= record.serial or claim.tag ~= origins.tag(record))
    -- The first goes ahead, so that if it fails at once its twin follows it in order.
    if claim and must_wait and claim.piece == piece then
      self:send(piece, emit)
      piece, claim = { batch = C.ls_batch_derive(batch), claims = {} }, self.by_key[name]
    end
    if not name then
      C.ls_batch_add(piece.batch, record)
    elseif
      claim
      and claim.withdrawn
      and claim.serial == record.serial
      and record.envelope.attempt > 1
    then
      claim.withdrawn, claim.has_failed = false, false
      claim.tag, claim.result = origins.tag(record), record.piece
      C.ls_batch_add(piece.batch, record)
    elseif claim and must_wait then
      self:park(claim, batch, record)
    elseif not claim then
      self:admit_if_new(piece, name, record, view)
    end
  end
  view:close()
  C.ls_batch_settle(batch)
  self:send(piece, emit)
end

--- Visits the claims that came of one source message.
---@param serial number
---@param visit fun(claim: luastream.Claim)
function Deduper:each_claim(serial, visit)
  local claim = self.by_serial[serial]
  while claim do
    visit(claim)
    claim = claim.sibling
  end
end

--- The end waits for every verdict, since a twin may yet have to follow.
---@param marker luastream.Batch
function Deduper:pass_marker(marker)
  if marker.mark == C.LS_END and self.stage.guarded then
    self.verdicts:await(self.emit, marker.lane)
  end
  self.emit(marker)
end

--- Notes a fact about a claim, which ends once its own message has failed and been dropped.
---@param claim luastream.Claim
---@param fact "has_failed"|"is_dropped"
function Deduper:learn(claim, fact)
  claim[fact] = true
  if claim.has_failed and claim.is_dropped then self:resolve(claim, false) end
end

--- Takes note of the failures that have come to a handler.
---@param batch luastream.Batch
function Deduper:note_failures(batch)
  local are_late = failures.are_late(batch)
  for i = 0, batch.count - 1 do
    local record = batch.records + i
    if record.failure ~= nil then
      self:each_claim(record.serial, function(claim)
        if are_late or claim.result == record.piece then self:learn(claim, "has_failed") end
      end)
    end
  end
end

--- Whether each record that leaves a stage is known by the same `piece` as the one that it came of.
---@param stage luastream.Stage
---@return boolean
local function keeps_pieces(stage)
  for _, operation in ipairs(stage.operations or {}) do
    if operation.role == "expand" then return false end
  end
  local name = stage.node and stage.node.step.name
  return not (stage.inputs[2] or stage.folds or RENUMBERS[name])
end

--- Has the handlers below a stage say what is not delivered. Where they cannot tell which result of a
--- source message has failed, all of them count as failed.
---@param stage luastream.Stage
---@param can_tell boolean
---@param seen table<luastream.Stage, true>
function Deduper:listen_below(stage, can_tell, seen)
  local function on_drop(claim)
    if not can_tell then claim.has_failed = true end
    self:learn(claim, "is_dropped")
  end
  for _, below in ipairs(stage.outputs) do
    if not seen[below] then
      seen[below] = true
      table.insert(below.drop_listeners, function(serial) self:each_claim(serial, on_drop) end)
      if can_tell and below.handler then
        table.insert(below.failure_listeners, function(batch) self:note_failures(batch) end)
      end
      self:listen_below(below, can_tell and keeps_pieces(below), seen)
    end
  end
end

---@type luastream.Step
return {
  name = "dedupe",
  doc = "Drops a message whose key has been delivered before. A key is remembered only then; a twin that comes sooner waits for that verdict. A message without a key passes.",
  arguments = {
    Cache.argument("cache", { doc = "where keys are remembered, for as long as its `ttl`" }),
    schema.key("key", { doc = "what makes two messages twins" }),
  },
  options = common.call_options,
  operations = function(args)
    return { { role = "note", fn = key.getter(args.key), after = key.text } }
  end,
  stateful = true,
  build = function(stage, job)
    local deduper = setmetatable({
      job = job,
      stage = stage,
      store = stage.node.args.cache.store,
      by_key = {},
      by_serial = {},
      verdicts = Verdicts.new(),
    }, Deduper)
    local kept = job:kept(stage.node)
    kept.dedupers = kept.dedupers or setmetatable({}, { __mode = "k" })
    deduper.peers, kept.dedupers[deduper] = kept.dedupers, true
    local function release(claim) deduper:resolve(claim, false) end
    local function withdraw(claim) claim.withdrawn = true end
    deduper:listen_below(stage, true, {})
    function stage.forget(serial) deduper:each_claim(serial, release) end
    function stage.await_held(lane) deduper.verdicts:await(deduper.emit, lane) end
    function stage.withdraw(serial) deduper:each_claim(serial, withdraw) end
    return function(emit, for_retry)
      local pass_marker = for_retry and emit or function(marker) deduper:pass_marker(marker) end
      if not for_retry then deduper.emit = emit end
      return fused_stage.noting(
        job,
        stage,
        pass_marker,
        function(out, keys) deduper:admit(out, keys, emit) end,
        for_retry
      )
    end
  end,
}
