--- Lets a request in, finds its route, and makes a reply of whatever that raises.
local address_of = require "luastream.address"
local log = require "luastream.library.log"
local metrics = require "luastream.monitor.metrics"
local replies = require "luastream.server.replies"
local services = require "luastream.server.service_routes"
local streams = require "luastream.server.stream_routes"

--- A route gets the server, the request with its query's `values`, and what its pattern captures. It
--- returns as a `luastream.ServerHandler` does.
--- By a path's first part: the patterns for the rest.
local ROUTES = {
  stream = {
    { "^$", GET = streams.list },
    { "^([^/]+)$", GET = streams.describe, POST = streams.post, DELETE = streams.delete },
    { "^([^/]+)/([^/]+)$", GET = streams.get, DELETE = streams.delete },
  },
  script = {
    { "^$", GET = services.list_scripts },
    {
      "^(.+)$",
      GET = services.get_script,
      POST = services.put_script,
      PUT = services.put_script,
      DELETE = services.delete_script,
    },
  },
  try = { { "^([^/]+)$", POST = services.try } },
  service = {
    { "^$", GET = services.list_services, POST = services.create_service },
    {
      "^([^/]+)$",
      GET = services.get_service,
      PUT = services.replace_service,
      DELETE = services.delete_service,
    },
    { "^([^/]+)/(reset)$", PUT = services.replace_service, POST = services.command },
    { "^([^/]+)/([^/]+)$", POST = services.command },
  },
  aggregates = {
    { "^([^/]+)$", GET = services.get_aggregate },
    { "^([^/]+)/(.+)$", GET = services.get_aggregate },
  },
}

local NONE = {}

---@param query string
---@return table<string, string>
local function values_of(query)
  if query == "" then return NONE end
  local values = {}
  for name, value in query:gmatch "([^&=]+)=?([^&]*)" do
    values[name] = address_of.unescape((value:gsub("%+", " ")))
  end
  return values
end

---@param text string?
local function unescape(text)
  return text and text:find("%", 1, true) and address_of.unescape(text) or text
end

---@param route table
---@return luastream.ServerReply
local function wrong_method(route)
  local allowed = {}
  for _, method in ipairs { "GET", "POST", "PUT", "DELETE" } do
    allowed[#allowed + 1] = route[method] and method or nil
  end
  local reply = replies.json({ error = "this path takes " .. table.concat(allowed, ", ") }, 405)
  reply.headers = { "Allow", table.concat(allowed, ", ") }
  return reply
end

---@param server luastream.Server
---@param request luastream.ServerRequest
---@return luastream.ServerReply?
local function dispatch(server, request)
  local first, rest = request.path:match "^/([^/]*)/?(.*)"
  if rest and rest:sub(-1) == "/" then rest = rest:sub(1, -2) end
  for _, route in ipairs(ROUTES[first] or NONE) do
    local found, _, one, two = rest:find(route[1])
    local handle = found and route[request.method == "HEAD" and "GET" or request.method]
    if handle then
      request.values = values_of(request.query)
      return handle(server, request, unescape(one), unescape(two))
    end
    if found then return wrong_method(route) end
  end
  return replies.refuse(
    404,
    "the paths are /stream/, /script/, /service/, /aggregates/ID and /try/STREAM"
  )
end

---@param server luastream.Server
---@param status integer
---@return string
local function refusal_words(server, status)
  local api = server.config.api
  if status == 403 then return "pages of another origin may not use this server" end
  return status == 413 and ("a body may have %d bytes"):format(api.max_body)
    or ("the server takes %d connections, and 16 of the largest bodies, at once; try again"):format(
      api.max_connections
    )
end

--- The page holds nothing of the server's, so one who has no token gets it too, to sign in with.
---@param request luastream.ServerRequest
---@return luastream.ServerReply
local function console(request)
  local page = require "luastream.server.console"
  return {
    status = request.is_authorised and 200 or 401,
    type = "text/html; charset=utf-8",
    body = page.page,
    headers = {
      "Content-Security-Policy",
      page.policy,
      "Referrer-Policy",
      "no-referrer",
      "WWW-Authenticate",
      "Bearer",
    },
  }
end

local OPEN = { ["/healthz"] = true, ["/ready"] = true, ["/metrics"] = true }

---@param server luastream.Server
---@param request luastream.ServerRequest
---@return luastream.ServerReply?
local function admit(server, request)
  local reads = request.method == "GET" or request.method == "HEAD"
  if request.refusal then
    replies.refuse(request.refusal, "%s", refusal_words(server, request.refusal))
  end
  if reads and OPEN[request.path] then
    return assert(metrics.answer(request.path, server:monitors(), server:obstacle()))
  end
  if reads and request.path == "/" then return console(request) end
  if not request.is_authorised then
    replies.refuse(401, "send the server's token, as Authorization: Bearer TOKEN")
  end
  if server.is_draining and not reads then replies.refuse(503, "the server is shutting down") end
  return dispatch(server, request)
end

local REFUSAL_HEADERS = { [401] = { "WWW-Authenticate", "Bearer" }, [503] = { "Retry-After", "1" } }

local function trace(problem)
  return type(problem) == "table" and problem or debug.traceback(tostring(problem))
end

---@param server luastream.Server
---@param request luastream.ServerRequest
---@return luastream.ServerReply?
return function(server, request)
  local ok, result = xpcall(admit, trace, server, request)
  if ok then return result end
  local refusal = result --[[@as any]]
  if type(refusal) == "string" then
    collectgarbage() -- LuaJIT does not, even when memory has run out
    log.limited(server, "error", refusal)
    refusal = { status = 500, message = refusal:match "^[^\n]*" }
  end
  local reply = replies.json({ error = refusal.message }, refusal.status)
  reply.headers = REFUSAL_HEADERS[refusal.status]
  return reply
end
