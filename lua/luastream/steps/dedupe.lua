local C = require("luastream.core").C
local Cache = require "luastream.library.cache"
local batches = require "luastream.engine.batches"
local common = require "luastream.steps.common"
local failures = require "luastream.engine.failures"
local fused_stage = require "luastream.engine.fused_stage"
local key = require "luastream.key"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"

--- A key whose message is on its way.
---@class luastream.Claim
---@field key string
---@field serial number
---@field family number|false
---@field attempt integer the latest that was let through
---@field piece luastream.Piece
---@field twins { batch: luastream.Batch, position: integer }[]? each with a share in its batch
---@field sibling luastream.Claim? another of the same source message

--- Records that leave together, and get their verdict together.
---@class luastream.Piece
---@field batch luastream.Batch
---@field claims luastream.Claim[]

---@class luastream.Deduper
---@field stage luastream.Stage
---@field cache luastream.Cache
---@field by_key table<string, luastream.Claim>
---@field by_serial table<number, luastream.Claim>
---@field waiting_twins integer
---@field changed luastream.Condition
---@field emit luastream.Emit? the graph's own, which outlasts those of retries
local Deduper = {}
Deduper.__index = Deduper

--- Ends a claim. If its message was delivered, its twins are dropped; else they get their turn.
---@param claim luastream.Claim
---@param delivered boolean
function Deduper:resolve(claim, delivered)
  if self.by_key[claim.key] ~= claim then return end
  self.by_key[claim.key] = nil
  if delivered then self.cache:set(claim.key, true) end
  if not claim.twins then return end
  scheduler.spawn(function()
    for _, twin in ipairs(claim.twins) do
      self:admit(
        twin.batch,
        { [twin.position] = claim.key },
        self.emit,
        twin.position,
        twin.position
      )
    end
    self.waiting_twins = self.waiting_twins - #claim.twins
    self.changed:notify()
  end)
end

---@param piece luastream.Piece
---@param emit luastream.Emit
function Deduper:send(piece, emit)
  local port
  port = scheduler.listen(function(event)
    scheduler.close(port)
    for _, claim in ipairs(piece.claims) do
      self:resolve(claim, event.value == 1)
      if self.by_serial[claim.serial] == claim then self.by_serial[claim.serial] = nil end
    end
  end)
  C.ls_batch_watch(piece.batch, port)
  batches.pass_on(emit, piece.batch)
end

--- Takes over `batch`, and lets through those of its records `first` to `last` that are new.
---@param batch luastream.Batch
---@param keys table<integer, string?>
---@param emit luastream.Emit
---@param first integer
---@param last integer
function Deduper:admit(batch, keys, emit, first, last)
  local guarded, piece = self.stage.guarded, { batch = C.ls_batch_derive(batch), claims = {} }
  for i = first, last do
    local record = batch.records + i
    local name = record.failure == nil and keys[i]
    local claim = name and self.by_key[name]
    -- Twins made of one message share its fate. A retry replaces what its claim stands for.
    local is_again = claim
      and guarded
      and (claim.family == failures.family(record) or record.envelope.passed > self.stage.last)
    -- The first one goes ahead, so that if it fails at once its twin follows it in order.
    if claim and claim.piece == piece and guarded and not is_again then
      self:send(piece, emit)
      piece, claim = { batch = C.ls_batch_derive(batch), claims = {} }, self.by_key[name]
    end
    if not name then
      C.ls_batch_add(piece.batch, record)
    elseif claim and is_again then
      if record.envelope.attempt > claim.attempt then C.ls_batch_add(piece.batch, record) end
      claim.attempt = math.max(claim.attempt, record.envelope.attempt)
    elseif not claim and self.cache:get(name) == nil then
      claim = {
        key = name,
        serial = record.serial,
        family = guarded and failures.family(record),
        attempt = record.envelope.attempt,
        piece = piece,
        sibling = self.by_serial[record.serial],
      }
      self.by_key[name], piece.claims[#piece.claims + 1] = claim, claim
      self.by_serial[record.serial] = guarded and claim or nil
      C.ls_batch_add(piece.batch, record)
    elseif claim and guarded then -- with no handler, the first is delivered or read again
      C.ls_batch_share(batch)
      claim.twins, self.waiting_twins = claim.twins or {}, self.waiting_twins + 1
      claim.twins[#claim.twins + 1] = { batch = batch, position = i }
    end
  end
  C.ls_batch_settle(batch)
  self:send(piece, emit)
end

---@param serial number a source message that a handler has dropped or dead-lettered
function Deduper:release(serial)
  local claim = self.by_serial[serial]
  while claim do
    self:resolve(claim, false)
    claim = claim.sibling
  end
end

--- The end waits for twins, whose first ones may be waiting for a flush.
---@param marker luastream.Batch
function Deduper:pass_marker(marker)
  while marker.mark == C.LS_END and self.waiting_twins > 0 do
    self.emit(batches.marker(C.LS_FLUSH, marker.lane))
    if self.waiting_twins > 0 then self.changed:wait(0.1) end
  end
  self.emit(marker)
end

---@param stage luastream.Stage
---@param listener fun(serial: number)
---@param seen table<luastream.Stage, true>
local function listen_below(stage, listener, seen)
  for _, below in ipairs(stage.outputs) do
    if not seen[below] then
      seen[below], below.drop_listeners[#below.drop_listeners + 1] = true, listener
      listen_below(below, listener, seen)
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
  options = { common.name_option },
  operations = function(args)
    return { { role = "note", fn = key.getter(args.key), after = key.text } }
  end,
  stateful = true,
  build = function(stage, job)
    local deduper = setmetatable({
      stage = stage,
      cache = stage.node.args.cache,
      by_key = {},
      by_serial = {},
      waiting_twins = 0,
      changed = scheduler.condition(),
    }, Deduper)
    listen_below(stage, function(serial) deduper:release(serial) end, {})
    return function(emit, for_retry)
      local pass_marker = for_retry and emit or function(marker) deduper:pass_marker(marker) end
      if not for_retry then deduper.emit = emit end
      return fused_stage.here(
        job,
        stage,
        pass_marker,
        function(out, keys) deduper:admit(out, keys, emit, 0, out.count - 1) end
      )
    end
  end,
}
