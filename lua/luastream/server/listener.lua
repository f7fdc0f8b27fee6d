--- Serves HTTP on this state's loop.
local core = require "luastream.core"
local ffi = require "ffi"
local scheduler = require "luastream.engine.scheduler"

local C, REQUEST = core.C, ffi.typeof "ls_request *"

---@class luastream.ServerRequest
---@field package handle any an `ls_request *`
---@field method string
---@field path string as it was sent
---@field query string without its question mark
---@field values table<string, string> the query's, once a router has read it
---@field body any an `ls_slice`, valid until the answer
---@field is_authorised boolean
---@field refusal integer? 403 if a page of another origin has sent it, or the status for a limit that it is past

---@class luastream.ServerReply
---@field status integer
---@field type string
---@field body string
---@field headers string[]? more names and values, by turns

--- It may wait. If it returns nothing, it has seen to it that `listener.answer` is called later.
---@alias luastream.ServerHandler fun(request: luastream.ServerRequest): luastream.ServerReply?

---@class luastream.ListenerOptions
---@field host string
---@field port string|integer 0 for any
---@field token string?
---@field certificate string? PEM text
---@field key string?
---@field max_connections integer?
---@field max_body integer?
---@field request_timeout number?

local listener = { MAX_CONNECTIONS = 1000, REQUEST_TIMEOUT = 30 }

--- Connections get half of the process's descriptors at most, so that they cannot starve its jobs.
---@param wanted integer?
---@return integer connections
---@return integer descriptors those that are left
function listener.share_descriptors(wanted)
  local descriptors = C.ls_allow_descriptors()
  local connections = math.min(wanted or listener.MAX_CONNECTIONS, math.floor(descriptors / 2))
  return connections, descriptors - connections
end

--- The host and port of `PORT`, `:PORT` or `HOST:PORT`. Without a host it is loopback.
---@param text string
---@return string? host
---@return string? port
function listener.parse_address(text)
  local host, port = text:gsub("^http://", ""):gsub("/$", ""):match "^(.-):?(%d+)$"
  local is_parted = host == "" or host and text:find(":" .. port .. "/?$")
  if not is_parted or tonumber(port) > 65535 then return nil end
  return host == "" and "127.0.0.1" or host:match "^%[(.*)%]$" or host, port
end

---@param host string
---@param port string|integer
---@param is_secure? any
---@return string
function listener.url(host, port, is_secure)
  return ("%s://%s:%s"):format(
    is_secure and "https" or "http",
    host:find ":" and "[" .. host .. "]" or host,
    port
  )
end

---@param asked any an `ls_request *`
---@return luastream.ServerRequest
local function request_of(asked)
  local target = ffi.string(asked.target)
  local mark = target:find("?", 1, true) or #target + 1
  return {
    handle = asked,
    method = ffi.string(asked.method),
    path = target:sub(1, mark - 1),
    query = target:sub(mark + 1),
    body = asked.body,
    is_authorised = asked.is_authorised,
    refusal = asked.refusal > 0 and asked.refusal or nil,
  }
end

local headers = ffi.new "const char *[32]"

---@param request luastream.ServerRequest
---@param reply luastream.ServerReply
function listener.answer(request, reply)
  local count = reply.headers and #reply.headers or 0
  for i = 1, count do
    headers[3 + i] = reply.headers[i]
  end
  headers[0], headers[1] = "Content-Type", reply.type
  headers[2], headers[3], headers[4 + count] = "X-Content-Type-Options", "nosniff", nil
  C.ls_request_answer(request.handle, reply.status, headers, reply.body, #reply.body)
end

--- Makes the port for a server's requests. One task takes them in turn, since a new one costs more than
--- most answers. Another stands behind it, in case it waits.
---@param handle luastream.ServerHandler
---@return luastream.Port
local function take_requests(handle)
  local waiting, has_relief = scheduler.queue(), false
  local work ---@type function
  local function call_relief()
    if not has_relief then scheduler.spawn(work) end
    has_relief = true
  end
  function work()
    has_relief = false
    while waiting:length() > 0 do
      local request = waiting:pop()
      if waiting:length() > 0 then call_relief() end
      local reply = handle(request)
      if reply then listener.answer(request, reply) end
    end
  end
  return scheduler.listen(function(event)
    waiting:push(request_of(ffi.cast(REQUEST, event.pointer)))
    call_relief()
  end)
end

--- Returns the server's URL, or nil and why it cannot listen.
---@param options luastream.ListenerOptions
---@param handle luastream.ServerHandler
---@return string? url
---@return string? problem
function listener.start(options, handle)
  local problem, port = ffi.new "const char *[1]", tostring(options.port)
  listener.anchored = options
  local server = C.ls_server_new(
    take_requests(handle),
    ffi.new("ls_server_options", {
      host = options.host,
      port = port,
      certificate = options.certificate,
      key = options.key,
      token = options.token,
      most_connections = listener.share_descriptors(options.max_connections),
      most_body_bytes = options.max_body or 0,
      seconds = math.ceil(options.request_timeout or listener.REQUEST_TIMEOUT),
    }),
    problem
  )
  if server == nil then
    return nil,
      ("cannot listen at %s: %s"):format(
        listener.url(options.host, port, options.key),
        ffi.string(problem[0])
      )
  end
  return listener.url(options.host, C.ls_server_port(server), options.key)
end

return listener
