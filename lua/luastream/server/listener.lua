--- Serves HTTP on this state's loop.
local core = require "luastream.core"
local ffi = require "ffi"
local scheduler = require "luastream.engine.scheduler"

local C = core.C

local MOST_CONNECTIONS, IDLE_SECONDS = 1000, 30

---@class luastream.ServerRequest
---@field method string
---@field path string as it was sent

---@class luastream.ServerReply
---@field status integer
---@field type string
---@field body string

local listener = {}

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
---@return string
function listener.url(host, port)
  return ("http://%s:%s"):format(host:find ":" and "[" .. host .. "]" or host, port)
end

--- Returns the server's URL, or nil and why it cannot listen.
---@param host string
---@param port string 0 for any
---@param handle fun(request: luastream.ServerRequest): luastream.ServerReply
---@return string? url
---@return string? problem
function listener.start(host, port, handle)
  local requests = scheduler.listen(function(event)
    local request = ffi.cast("ls_request *", event.pointer) --[[@as any]]
    local reply = handle {
      method = ffi.string(request.method),
      path = ffi.string(request.target):match "^[^?]*",
    }
    local headers = { "Content-Type", reply.type, "X-Content-Type-Options", "nosniff" }
    C.ls_request_answer(request, reply.status, core.strings(headers), reply.body, #reply.body)
  end)
  local problem = ffi.new "const char *[1]"
  local options = ffi.new("ls_server_options", host, port, MOST_CONNECTIONS, IDLE_SECONDS)
  local server = C.ls_server_new(requests, options, problem)
  if server == nil then
    return nil, ("cannot listen at %s: %s"):format(listener.url(host, port), ffi.string(problem[0]))
  end
  return listener.url(host, C.ls_server_port(server))
end

return listener
