--- Parts of a list that a step has rejected through `msg.parts`: each fails alone, and what the step
--- returned for it does not go on.
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local runtime = require "luastream.fusion.runtime"

local C = core.C

--- No retry takes a message that a later one has taken over.
local NEVER_RETRIED = 2 ^ 32 - 1

--- Adds a part as failed, at `position` among the results.
---@param run luastream.Run
---@param part luastream.Record
---@param reason string
---@param position integer
local function fail_part(run, part, reason, position)
  local out, list = run.cursor.out, run.cursor.record
  local failed = C.ls_batch_add_failure(out, part, failures.draft(C.LS_REJECTED, run.step, reason))
  failed.route = part.route + list.route
  if not (list.origin ~= nil and list.origin or list).gathered then
    -- Handlers lie between the batch and here, so the guarded steps take lists and not parts.
    local envelope = C.ls_batch_envelope(out, part.envelope)
    envelope.retried_by, failed.envelope, failed.origin, failed.route =
      NEVER_RETRIED, envelope, nil, 0
  end
  local moved = ffi.new("ls_record", failed[0])
  for i = out.count - 1, position + 1, -1 do
    out.records[i] = out.records[i - 1]
  end
  out.records[position] = moved
end

--- Gives the results an envelope whose rejected parts count no more.
---@param run luastream.Run
---@param rejected table<integer, string>
local function forget_parts(run, rejected)
  local cursor, number = run.cursor, 0
  local envelope = C.ls_batch_envelope(cursor.out, cursor.envelope)
  local kept = ffi.new("ls_record[?]", envelope.part_count)
  local count = 0
  for i = 0, envelope.part_count - 1 do
    number = number + (envelope.parts[i].failure == nil and 1 or 0)
    if envelope.parts[i].failure == nil and not rejected[number] then
      kept[count], count = envelope.parts[i], count + 1
    end
  end
  envelope.parts, envelope.part_count = C.ls_batch_store_records(cursor.out, kept, count), count
  cursor.envelope = envelope
  return count
end

--- Emits each element that is not a rejected part's. Returns how many came before each such part.
---@return table<integer, integer> positions by part
---@return string? problem
local function emit_each(run, list, rejected)
  local owners, kept, before, emitted = codec.owners(run.cursor, list), codec.mark_list {}, {}, 0
  for position = 1, table.maxn(list) do
    local owner = owners[position]
    kept[position] = rejected[owner] and codec.drop or list[position]
    if rejected[owner] then before[owner] = before[owner] or emitted end
    if kept[position] ~= nil and not rawequal(kept[position], codec.drop) then
      emitted = emitted + 1
    end
  end
  return before, runtime.emit_each(run.cursor, kept)
end

--- Emits a result that, if it is a list, lacks the rejected parts' own docs.
---@return string? problem
local function emit_one(run, result, doc, rejected)
  local is_list = type(result) == "table" and result[1] ~= nil
  local owners, own_docs = {}, {}
  if is_list then
    owners, own_docs = codec.owners(run.cursor, result)
  end
  for position = is_list and #result or 0, 1, -1 do
    local is_known = own_docs[position]
      or (rawequal(result, doc) and type(result[position]) ~= "table")
    if is_known and rejected[owners[position]] then table.remove(result, position) end
  end
  if forget_parts(run, rejected) > 0 then return runtime.emit(run.cursor, result) end
end

--- Ends the call of an operation in which parts were rejected, as its outcome would.
---@param run luastream.Run
---@param role luastream.Role
---@param doc any
---@param result any
---@return string? problem
return function(run, role, doc, result)
  local cursor, rejected, before = run.cursor, assert(run.rejected_parts), {}
  local parts, first = message.parts_of(cursor.envelope), cursor.out.count
  run.rejected_parts = nil
  local problem = run.changes and message.commit(run) or nil
  local is_dropped = rawequal(result, codec.drop)
    or (role == "filter" and (not result or rawequal(result, codec.null)))
  if role == "consume" then
    cursor.consumed = cursor.consumed + 1
  elseif problem or is_dropped then
    before = {}
  elseif role == "expand" and type(result) ~= "table" then
    problem = runtime.no_list(result)
  elseif role == "expand" then
    before, problem = emit_each(run, result, rejected)
  elseif role == "filter" then
    doc = runtime.load(cursor, cursor.slots[0])
    problem = emit_one(run, doc, doc, rejected)
  else
    problem = result == nil and runtime.NOTHING_RETURNED or emit_one(run, result, doc, rejected)
  end

  local last = cursor.out.count
  for number = #parts, 1, -1 do
    if rejected[number] then
      fail_part(
        run,
        parts[number],
        rejected[number],
        math.min(first + (before[number] or math.huge), last)
      )
    end
  end
  return problem
end
