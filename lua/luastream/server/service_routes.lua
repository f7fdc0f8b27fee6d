--- The routes of scripts, services and aggregates.
local Service = require "luastream.server.service"
local State = require "luastream.folds.state"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local definition = require "luastream.server.definition"
local http = require "luastream.clients.http"
local replies = require "luastream.server.replies"
local scripts = require "luastream.server.scripts"
local streams = require "luastream.server.streams"

local C = core.C

local PAGE_KEYS, PAGE_BYTES, LONGEST_LINKED, TRIED_DOCUMENTS = 1000, 2 ^ 22, 500, 10
--- As tables, JSON can take fifty times its size.
local LARGEST_DEFINITION = 2 ^ 20

local routes = {}

---@param request luastream.ServerRequest
---@return string
local function text_of(request) return ((core.text(request.body) or ""):gsub("^\239\187\191", "")) end

-- Scripts -----------------------------------------------------------------------------------------

function routes.list_scripts(server) return replies.list(scripts.list(server.store)) end

function routes.get_script(server, _, path)
  return {
    status = 200,
    type = "text/plain; charset=utf-8",
    body = scripts.find(server.store, path),
  }
end

function routes.put_script(server, request, path)
  local source = text_of(request)
  scripts.put(server.store, path, source)
  return replies.json { path = path, size = #source }
end

function routes.delete_script(server, _, path)
  scripts.find(server.store, path)
  local user =
    server.services:list(function(service) return service.record.definition.script == path end)[1]
  if user then
    replies.refuse(409, 'the service "%s" runs that script', user.record.definition.id)
  end
  scripts.put(server.store, path, nil)
  return replies.json { path = path }
end

--- Runs a script's `map` or `reduce` on the last documents of a stream, and stores nothing.
function routes.try(server, request, name)
  streams.check_name(name)
  local source, found = text_of(request), streams.find(server.store, name)
  scripts.check("script", source)
  if not found or found.count == found.first then
    return replies.refuse(404, 'there are no documents in "%s"', name)
  end
  local first = math.max(found.count - TRIED_DOCUMENTS, found.first)
  local documents, results =
    streams.page(server.store, name, first, found.count, streams.json_of), {}
  local run = Service.launch(server, "run", {
    definition = {
      id = "try",
      service = "filter",
      type = "lua",
      script = "script",
      partition = request.values.partition,
    },
    group = "try",
    trial = { source = source, documents = documents },
  })
  local problem = run:await_end()
  if problem then replies.refuse(400, "%s", problem) end
  for number, json in ipairs(documents) do
    results[number] = { location = first + number - 1, input = json }
  end
  for _, result in ipairs(run.results) do
    results[result.number].output, results[result.number].error = result.output, result.error
  end
  return replies.list(results)
end

-- Services ----------------------------------------------------------------------------------------

---@param request luastream.ServerRequest
---@param id string? that of the path
---@return luastream.Definition
local function definition_of(request, id)
  if request.body.length > LARGEST_DEFINITION then
    replies.refuse(413, "a service's definition may have %d bytes", LARGEST_DEFINITION)
  end
  local given, problem = codec.decode(text_of(request))
  if problem then replies.refuse(400, "the body is not JSON: %s", problem) end
  if id and type(given) == "table" then
    if (given.id or id) ~= id then
      replies.refuse(400, 'the body has another id than the path, "%s"', id)
    end
    given.id = id
  end
  return replies.checking(definition.check, given)
end

---@param server luastream.Server
---@param service luastream.Service
local function describe(server, service)
  return replies.json(service:describe(server.services:positions()))
end

function routes.list_services(server)
  local list, positions = server.services:list(), server.services:positions()
  for i, service in ipairs(list) do
    list[i] = service:describe(positions)
  end
  return replies.list(list)
end

function routes.get_service(server, _, id) return describe(server, server.services:find(id)) end

function routes.create_service(server, request)
  return describe(server, server.services:create(definition_of(request)))
end

function routes.replace_service(server, request, id, resets)
  local service = server.services:find(id)
  server.services:replace(service, definition_of(request, id), resets ~= nil)
  return describe(server, service)
end

function routes.delete_service(server, _, id)
  server.services:delete(server.services:find(id))
  return replies.json { id = id }
end

function routes.command(server, _, id, command)
  local services, service = server.services, server.services:find(id)
  if command == "reset" then
    services:replace(service, service.record.definition, true)
  elseif command == "restart" then
    services:restart(service)
  elseif command == "stop" or command == "start" or command == "disable" or command == "enable" then
    services:switch(service, command)
  else
    replies.refuse(404, "the commands are stop, start, restart, reset, disable and enable")
  end
  return describe(server, service)
end

-- Aggregates --------------------------------------------------------------------------------------

---@param frozen string
---@return string
local function json_of(frozen) return (assert(codec.encode(codec.thaw(frozen)))) end

--- One page of the aggregates, by key.
---@param server luastream.Server
---@param values table<string, string> the query's
---@param id string
---@param space string
---@return luastream.ServerReply
local function list_aggregates(server, values, id, space)
  local from, bytes, last, next_from =
    values.from and State.stored_key(values.from) or "", 0, "", nil
  local page = server.store:list(C.ls_view_entries, function(found, count)
    -- A page ends only where the start of a key, which fits in a link, tells it from the one before.
    local start = assert(core.text(found.name)):sub(1, LONGEST_LINKED)
    next_from = (count >= PAGE_KEYS or bytes >= PAGE_BYTES)
      and start ~= last
      and State.key_of(start)
    bytes, last = bytes + found.value.length, start
    return not next_from
  end, space, from, #from)
  local as_lines, texts = values.format == "lines", {}
  for _, found in ipairs(page) do
    local key = State.key_of(found.name)
    if as_lines or key then
      texts[#texts + 1] = (as_lines and "[%s,%s]" or "%s:%s"):format(
        codec.encode(key or codec.null),
        json_of(found.value)
      )
    end
  end
  local next_page = next_from
    and ("/aggregates/%s?from=%s&format=%s"):format(
      id,
      http.encode(next_from),
      as_lines and "lines" or "json"
    )
  return replies.page(texts, not as_lines and "{}" or nil, next_page or nil)
end

function routes.get_aggregate(server, request, id, key)
  local record = server.services:find(id).record
  if record.definition.service ~= "aggregate" then
    replies.refuse(404, 'the service "%s" is no aggregate', id)
  end
  local space = next(record.holdings.folds)
    or replies.refuse(
      409,
      "its input remembers no position, so its state is not stored; read its output"
    )
  if not key and (record.definition.partition or request.values.format == "lines") then
    return list_aggregates(server, request.values, id, space)
  end
  local frozen = server.store:get(space, State.stored_key(key or false))
  if not frozen then
    replies.refuse(404, key and "there is no aggregate for that key" or "there is no aggregate yet")
  end
  return replies.text(json_of(frozen))
end

return routes
