--- The routes of `/stream/`.
local core = require "luastream.core"
local definition = require "luastream.server.definition"
local envelopes = require "luastream.formats.envelopes"
local history = require "luastream.server.history"
local replies = require "luastream.server.replies"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local streams = require "luastream.server.streams"

local LONGEST_WAIT, MOST_LOCATED_KEYS = 60, 100000

local routes = {}

-- State streams -----------------------------------------------------------------------------------

--- The latest location of each key in a stream. It goes on from where the last request left off.
---@param store luastream.EmbeddedStore
---@param service luastream.Service
---@param output luastream.StreamSummary
---@return table<string, number>
local function locations_in(store, service, output)
  local known = service.locations or { of = {}, count = 0, scanned = 0 }
  service.locations = known
  while known.scanned < output.count do
    known.scanned = streams.visit(store, output.name, known.scanned, output.count, function(record)
      local key = core.text(record.envelope.key) or ""
      if not known.of[key] and known.count == MOST_LOCATED_KEYS then return end
      known.count, known.of[key] = known.count + (known.of[key] and 0 or 1), record.envelope.offset
    end)
    scheduler.pause()
  end
  return known.of
end

--- The one document of a state stream, made when it is asked for.
---@param server luastream.Server
---@param service luastream.Service
---@return table
local function state_of(server, service)
  local defined, positions, stored = service.record.definition, {}, server.services:positions()
  for label, group in pairs(service.record.holdings.inputs) do
    local name = label:match "^stream:(.*)" or label
    positions[name] = stored[("%s %s"):format(name, group)]
  end
  local output = streams.find(server.store, definition.local_name(defined.output_stream) or "")
  return {
    service = defined.id,
    input_positions = positions,
    output_position = output and output.count,
    locations = output
        and defined.service == "aggregate"
        and locations_in(server.store, service, output)
      or nil,
  }
end

---@param server luastream.Server
---@param name string
local function check_writable(server, name)
  streams.check_name(name)
  if server.services:shown_by(name) then
    replies.refuse(409, 'the stream "%s" shows the state of a service', name)
  end
end

-- Reading -----------------------------------------------------------------------------------------

---@param name string
local function refuse_missing(name) return replies.refuse(404, 'there is no stream "%s"', name) end

function routes.list(server) return replies.list(streams.list(server.store)) end

function routes.describe(server, _, name)
  streams.check_name(name)
  local state = server.services:shown_by(name) and { name = name, first = 0, count = 1, size = 0 }
  return replies.json(streams.find(server.store, name) or state or refuse_missing(name))
end

---@param text string
---@return number
local function location_of(text)
  return text:find "^%d+$" and #text <= 15 and tonumber(text)
    or replies.refuse(
      400,
      "after a stream's name comes a location such as 7, a range such as 7-9 or 7-, or _"
    )
end

---@param query table<string, string>
---@return number seconds
local function wait_of(query)
  local seconds = schema.seconds(query.wait or 0)
    or replies.refuse(400, 'wait is seconds, or text such as "500ms"')
  return math.min(seconds, LONGEST_WAIT)
end

local FORMATS = { json = streams.json_of, lines = streams.json_of, messages = envelopes.json_of }

---@param server luastream.Server
---@param query table<string, string>
---@param name string
---@param from number
---@param last string empty for none
---@return luastream.ServerReply
local function get_range(server, query, name, from, last)
  local format, stop = query.format or "json", last ~= "" and location_of(last) + 1 or math.huge
  local text_of = FORMATS[format] or replies.refuse(400, 'format is "json", "lines" or "messages"')
  if stop <= from then replies.refuse(400, "the range ends before it begins") end
  local found = streams.await(server.store, name, from, wait_of(query)) or refuse_missing(name)
  local mark, changed_from = history.since(server.store, name, query.mark)
  if changed_from < from then
    replies.refuse(
      409,
      "the stream has been cut at %d, and so has lost documents that were read",
      changed_from
    )
  end
  from, stop = math.max(from, found.first), math.min(stop, found.count)
  local texts, after = streams.page(server.store, name, from, stop, text_of)
  local next_page = after < stop
      and ("/stream/%s/%d-%s?format=%s"):format(name, after, last, format)
    or nil
  local reply = replies.page(texts, format == "json" and "[]" or nil, next_page)
  reply.headers = {
    "Stream-Mark",
    mark,
    "Stream-From",
    ("%d"):format(from),
    "Stream-Count",
    ("%d"):format(found.count),
    unpack(reply.headers or {}),
  }
  return reply
end

function routes.get(server, request, name, which)
  streams.check_name(name)
  local from, last = which:match "^(%d+)%-(.*)$"
  local service = not streams.find(server.store, name) and server.services:shown_by(name)
  if service and (which == "_" or tonumber(from or which) == 0) then
    return from and replies.list { state_of(server, service) }
      or replies.json(state_of(server, service))
  end
  if from then return get_range(server, request.values, name, location_of(from), last) end
  local location = which ~= "_" and location_of(which)
  local found = streams.await(server.store, name, location or 0, wait_of(request.values))
    or refuse_missing(name)
  location = location or found.count - 1
  if location < 0 or location >= found.count then
    replies.refuse(
      404,
      'the stream "%s" has %d documents, so there is no such one',
      name,
      found.count
    )
  elseif location < found.first then
    replies.refuse(410, 'retention has deleted the documents of "%s" before %d', name, found.first)
  end
  return replies.text(streams.page(server.store, name, location, location + 1, streams.json_of)[1])
end

-- Writing -----------------------------------------------------------------------------------------

function routes.post(server, request, name)
  check_writable(server, name)
  local add = request.values.format == "messages" and streams.add_messages or streams.add_documents
  server.appender:post(request, name, add)
end

function routes.delete(server, _, name, from)
  check_writable(server, name)
  local location, services = from and location_of(from), server.services
  if not streams.find(server.store, name) then refuse_missing(name) end
  services:exclusively(function()
    services:without_readers({ name }, nil, function()
      local change = server.store:change()
      history.cut(server.store, change, name, location)
      server.store:commit(change)
    end)
  end)
  for _, service in pairs(services.by_id) do
    service.locations = nil
  end
  return replies.json(
    streams.find(server.store, name) or { name = name, first = 0, count = 0, size = 0 }
  )
end

return routes
