--- The server's streams: documents in, and documents out.
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local definition = require "luastream.server.definition"
local envelopes = require "luastream.formats.envelopes"
local ffi = require "ffi"
local replies = require "luastream.server.replies"
local scheduler = require "luastream.engine.scheduler"
local settings = require "luastream.settings"

local C = core.C

local PAGE_RECORDS, PAGE_BYTES, MOST_IN_A_POST = 1000, 2 ^ 22, 1e6

---@class luastream.StreamSummary
---@field name string
---@field first number the location of the oldest document that is kept
---@field count number that of the next
---@field size number bytes

local streams = {}

---@param name string
function streams.check_name(name)
  if not definition.is_name(name) then
    replies.refuse(400, "a stream's name is %s", definition.NAME_RULE)
  end
end

---@param store luastream.EmbeddedStore
---@return luastream.StreamSummary[]
function streams.list(store)
  local list = {}
  for _, found in ipairs(store:list(C.ls_view_streams)) do
    local summary =
      { name = found.name, first = found.first, count = found.next, size = found.bytes }
    list[#list + 1] = definition.is_name(found.name) and summary or nil
  end
  return list
end

---@param store luastream.EmbeddedStore
---@param name string
---@return luastream.StreamSummary?
function streams.find(store, name)
  local found = C.ls_view_stream(store.view, name)
  if found ~= nil then
    return { name = name, first = found.first, count = found.next, size = found.bytes }
  end
  local problem = store:problem()
  return problem and error(problem, 0)
end

--- As `find`, after waiting up to some seconds for the stream to have a location.
---@param store luastream.EmbeddedStore
---@param name string
---@param location number
---@param seconds number
---@return luastream.StreamSummary?
function streams.await(store, name, location, seconds)
  if seconds == 0 then return streams.find(store, name) end
  local grown, due = scheduler.condition(), C.ls_clock() + seconds
  local port = scheduler.listen(function() grown:notify() end)
  C.ls_store_follow(store.handle, port, name)
  local ok, found = pcall(streams.find, store, name)
  while ok and (not found or found.count <= location) and C.ls_clock() < due do
    grown:wait(due - C.ls_clock())
    ok, found = pcall(streams.find, store, name)
  end
  C.ls_store_ignore(store.handle, port)
  scheduler.close(port)
  return not ok and error(found, 0) or found
end

-- Reading -----------------------------------------------------------------------------------------

--- A record as one line of JSON. What is no JSON becomes a string.
---@param record luastream.Record
---@return string
function streams.json_of(record)
  local bytes = ffi.string(record.data, record.length)
  if record.kind == C.LS_JSON or record.kind == C.LS_TOMBSTONE then return bytes end
  local value, problem = bytes, nil
  if record.kind == C.LS_RAW then
    value, problem = codec.decode(bytes)
    if not problem and not bytes:find "[\r\n]" then return bytes end
  end
  return (assert(codec.encode(problem and bytes or value)))
end

--- Calls `visit` with the records of about one block. Returns the location after them.
---@param store luastream.EmbeddedStore
---@param name string
---@param from number
---@param stop number
---@param visit fun(record: luastream.Record)
---@return number
function streams.visit(store, name, from, stop, visit)
  local batch = C.ls_batch_new(nil, 0)
  local after = C.ls_view_read(store.view, name, from, stop, batch)
  for i = 0, batch.count - 1 do
    visit(batch.records + i)
  end
  local is_empty = batch.count == 0
  C.ls_batch_settle(batch)
  local problem = store:problem()
  return problem and error(problem, 0) or is_empty and stop or after
end

--- One page of the records from `from` up to, but without, `stop`. Returns the location after it too.
---@param store luastream.EmbeddedStore
---@param name string
---@param from number
---@param stop number
---@param text_of fun(record: luastream.Record): string
---@return string[], number
function streams.page(store, name, from, stop, text_of)
  local texts, bytes = {}, 0
  stop = math.min(stop, from + PAGE_RECORDS)
  while from < stop and bytes < PAGE_BYTES do
    from = streams.visit(store, name, from, stop, function(record)
      texts[#texts + 1], bytes = text_of(record), bytes + record.length
    end)
  end
  return texts, from
end

-- Posting -----------------------------------------------------------------------------------------

local function refuse_count() replies.refuse(413, "a POST may have %d documents", MOST_IN_A_POST) end

local broken = ffi.new "char *[1]"

--- Adds the documents of a body to a batch: one, or an array or lines of them. Refuses all if one is
--- broken, or if there is none.
---@param batch luastream.Batch
---@param body any an `ls_slice`
---@return boolean is_list
function streams.add_documents(batch, body)
  local contents = C.ls_body_split(body, batch, MOST_IN_A_POST, settings.max_message, broken)
  if contents == C.LS_BROKEN_DOCUMENT then replies.refuse(400, "%s", core.take_text(broken[0])) end
  if contents == C.LS_TOO_MANY_DOCUMENTS then refuse_count() end
  if contents == C.LS_NO_DOCUMENT then
    replies.refuse(400, "the body is empty; send a JSON document, or an array or lines of them")
  end
  return contents == C.LS_DOCUMENT_LIST
end

--- As `add_documents`, for lines of whole messages.
---@param batch luastream.Batch
---@param body any
---@return boolean is_list
function streams.add_messages(batch, body)
  local before = batch.count
  for line in ffi.string(body.data, body.length):gmatch "[^\r\n]+" do
    local number, _, problem = batch.count - before + 1, envelopes.add(batch, line)
    if problem or number > MOST_IN_A_POST then batch.count = before end
    if problem then replies.refuse(400, "message %d is wrong: %s", number, problem) end
    if number > MOST_IN_A_POST then refuse_count() end
  end
  return true
end

return streams
