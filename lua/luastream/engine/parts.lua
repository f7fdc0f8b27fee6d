--- Keeps the parts of a list true to its docs. One that a step rejects fails alone, and what the step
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

local ABSORBED = ffi.new("ls_failure", { kind = C.LS_ABSORBED })

local parts = {}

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

--- Gives the results an envelope with these parts, and those that the list has absorbed.
---@param cursor luastream.Cursor
---@param records luastream.Record[]
---@param absorbed? luastream.Record[] more of those
local function set_parts(cursor, records, absorbed)
  local count, before = #records, cursor.envelope
  table.move(absorbed or {}, 1, #(absorbed or {}), count + 1, records)
  for i = 0, before.part_count - 1 do
    local failure = before.parts[i].failure
    records[#records + 1] = failure ~= nil and failure.kind == C.LS_ABSORBED and before.parts + i
      or nil
  end
  local envelope, array = C.ls_batch_envelope(cursor.out, before), ffi.new("ls_record[?]", #records)
  for i, record in ipairs(records) do
    array[i - 1] = record[0]
    if i > count then array[i - 1].failure = ABSORBED end
  end
  envelope.parts, envelope.part_count =
    C.ls_batch_store_records(cursor.out, array, #records), #records
  cursor.envelope = envelope
end

--- If a map has sorted or shortened its list, the parts follow their docs.
---@param cursor luastream.Cursor
---@param result any
---@param rejected? table<integer, string>
---@return boolean followed
function parts.follow(cursor, result, rejected)
  if not cursor.record.gathered or type(result) ~= "table" or result[1] == nil then return false end
  local owners, own_docs = codec.owners(cursor, result)
  local all, ordered, is_same = message.parts_of(cursor.envelope), {}, true
  for position = 1, #result do
    if not own_docs[position] then return false end
    ordered[position], is_same = all[owners[position]], is_same and owners[position] == position
  end
  if #ordered < #all then C.ls_batch_mix(cursor.out) end -- the others may be folded into these
  if is_same and #ordered == #all then return true end
  local stays, absorbed = {}, {}
  for position = 1, #result do
    stays[owners[position]] = true
  end
  for number, part in ipairs(all) do
    absorbed[#absorbed + 1] = not (stays[number] or rejected and rejected[number]) and part or nil
  end
  set_parts(cursor, ordered, absorbed)
  return true
end

--- Takes the rejected parts' own docs out of a list.
---@param cursor luastream.Cursor
---@param list any
---@param rejected table<integer, string>
---@param is_input boolean it is the step's doc, so a scalar in it is known by its place
local function remove_rejected(cursor, list, rejected, is_input)
  if type(list) ~= "table" or list[1] == nil then return end
  local owners, own_docs = codec.owners(cursor, list)
  for position = #list, 1, -1 do
    local is_known = own_docs[position]
      or (is_input and (type(list[position]) ~= "table" or not cursor.record.gathered))
    if is_known and rejected[owners[position]] then table.remove(list, position) end
  end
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

--- Emits a result, unless every part was rejected.
---@return string? problem
local function emit_one(cursor, result, doc, rejected)
  remove_rejected(cursor, result, rejected, rawequal(result, doc))
  local rest = {}
  for number, part in ipairs(message.parts_of(cursor.envelope)) do
    rest[#rest + 1] = not rejected[number] and part or nil
  end
  if not rest[1] then return end
  if not parts.follow(cursor, result, rejected) then set_parts(cursor, rest) end
  return runtime.emit(cursor, result)
end

--- Ends the call of an operation in which parts were rejected, as its outcome would.
---@param run luastream.Run
---@param role luastream.Role
---@param doc any
---@param result any
---@return string? problem
function parts.end_call(run, role, doc, result)
  local cursor, rejected, before = run.cursor, assert(run.rejected_parts), {}
  local all, first = message.parts_of(cursor.envelope), cursor.out.count
  run.rejected_parts = nil
  local problem = run.changes and message.commit(run) or nil
  local is_dropped = rawequal(result, codec.drop)
    or (role == "filter" and (not result or rawequal(result, codec.null)))
  -- The result may hold the list, as the body of a request does.
  if not rawequal(result, doc) then remove_rejected(cursor, doc, rejected, true) end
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
    problem = emit_one(cursor, doc, doc, rejected)
  else
    problem = result == nil and runtime.NOTHING_RETURNED or emit_one(cursor, result, doc, rejected)
  end

  local last = cursor.out.count
  for number = #all, 1, -1 do
    if rejected[number] then
      fail_part(
        run,
        all[number],
        rejected[number],
        math.min(first + (before[number] or math.huge), last)
      )
    end
  end
  return problem
end

return parts
