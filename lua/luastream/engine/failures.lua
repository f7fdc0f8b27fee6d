--- Failed records: making them, and telling handlers and people about them.
local core = require "luastream.core"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local meters = require "luastream.engine.meters"
local plan = require "luastream.plan"

local C = core.C

--- What a handler is told.
---@class luastream.Error
---@field kind "decode"|"rejected"|"error"|"sink"
---@field message string
---@field step string
---@field where string?

local KINDS = {
  [C.LS_DECODE] = "decode",
  [C.LS_REJECTED] = "rejected",
  [C.LS_ERROR] = "error",
  [C.LS_REFUSED] = "sink",
}

local failures = {}

local draft = ffi.new "ls_failure" --[[@as any]]
--- Keeps the strings that the draft points to.
failures.anchors = {}

--- An `ls_failure` for C to copy, valid until the next call.
---@param kind integer
---@param step integer the node's id
---@param text string
---@param where string?
---@return any
function failures.draft(kind, step, text, where)
  failures.anchors.text, failures.anchors.where = text, where
  meters.add("failed", step, 1)
  draft.kind, draft.step, draft.late = kind, step, false
  draft.message.data, draft.message.length = text, #text
  draft.where.data, draft.where.length = where, where and #where or 0
  return draft
end

--- Gives the failures that C found, which name no step, to the node that was reading.
---@param batch luastream.Batch
---@param node luastream.Node
---@return luastream.Batch batch
function failures.blame(batch, node)
  for i = 0, batch.failures > 0 and batch.count - 1 or -1 do
    local failure = ffi.cast("ls_failure *", batch.records[i].failure) --[[@as any]]
    if failure ~= nil and failure.step == 0 then
      failure.step = node.id
      meters.add("failed", node.id, 1)
    end
  end
  return batch
end

---@param record luastream.Record
---@return luastream.Error
function failures.error_of(record)
  local failure = record.failure
  local node = plan.node(failure.step)
  return {
    kind = KINDS[failure.kind],
    message = ffi.string(failure.message.data, failure.message.length),
    step = node.name,
    where = core.text(failure.where) or node.where,
  }
end

--- Names a message that has no place in a source, such as a window's result, by its key and time.
---@param record luastream.Record
---@return string
local function described(record)
  local key, seconds = core.text(record.envelope.key), record.envelope.time
  local has_time, text = pcall(require("luastream.library.time").format, seconds)
  local traits = { key and ("the key %q"):format(key:sub(1, 100)) or nil }
  traits[#traits + 1] = has_time and seconds ~= 0 and "the time " .. text or nil
  return traits[1] and "a message with " .. table.concat(traits, " and ") or "a message"
end

--- Such as "orders.tar.gz entry a.json line 3".
---@param position luastream.Position
---@param record? luastream.Record
---@return string
local function place_at(position, record)
  local words = { position.path == "-" and "stdin" or position.path }
  if position.topic then
    words[#words + 1] = ("topic %s partition %d offset %d"):format(
      position.topic,
      position.partition,
      position.offset
    )
  end
  if position.entry then words[#words + 1] = "entry " .. position.entry end
  if position.line then
    words[#words + 1] = ("%s %d"):format(words[1] and "line" or "message", position.line)
  end
  if words[1] then return table.concat(words, " ") end
  return record and described(record) or "a message"
end

---@param record luastream.Record
---@return string
function failures.place_of(record) return place_at(message.position(record), record) end

--- The first line of a report: which step failed on what.
---@param record luastream.Record
---@param err luastream.Error
---@return string
function failures.headline(record, err)
  return failures.headline_at(message.position(record), err, record)
end

---@param position luastream.Position
---@param err luastream.Error
---@param record? luastream.Record
---@return string
function failures.headline_at(position, err, record)
  local what = err.kind == "decode" and "cannot decode"
    or err.kind == "sink" and "the sink refused"
    or ('step "%s" %s'):format(err.step, err.kind == "rejected" and "rejected" or "failed on")
  return ("%s%s %s"):format(err.where and err.where .. ": " or "", what, place_at(position, record))
end

--- Whether a batch holds what a sink's server refused. That comes out of turn, and may be what a
--- handler has just made of the same message.
---@param batch luastream.Batch
---@return boolean
function failures.are_late(batch)
  local first = batch.failures > 0 and batch.records[0].failure or nil
  return first ~= nil and first.late
end

--- Whether a record has failed, and no handler below `stage` is likely to make a message of it.
---@param record luastream.Record
---@param stage luastream.Stage
---@return boolean
function failures.is_final(record, stage)
  if record.failure == nil then return false end
  return not stage.caught and not (stage.retried and record.failure.kind ~= C.LS_DECODE)
end

return failures
