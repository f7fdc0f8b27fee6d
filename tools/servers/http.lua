-- An HTTP/1.1 server on loopback, for specs and benchmarks. It prints its port.
-- usage: luajit http.lua HANDLER.lua [PORT]
-- The handler's file returns function(request). That gets { method, target, path, headers, body,
-- connection, in_flight } and returns { status, headers, body, delay }, where a table is sent as
-- JSON, and `cut_after` ends the connection after so many bytes of the body; or
-- { fault = "reset" | "silence" | "endless" }.
local cjson = require "cjson"
local ffi = require "ffi"

ffi.cdef [[
  typedef struct { uint16_t family; uint8_t port[2], host[4], zero[8]; } address;
  typedef struct { int descriptor; short events, happened; } watched;
  int socket(int domain, int type, int protocol);
  int setsockopt(int descriptor, int level, int name, const void *value, uint32_t size);
  int bind(int descriptor, const address *where, uint32_t size);
  int getsockname(int descriptor, address *where, uint32_t *size);
  int listen(int descriptor, int backlog);
  int accept(int descriptor, void *where, void *size);
  int poll(watched *list, unsigned long count, int milliseconds);
  ptrdiff_t recv(int descriptor, void *into, size_t room, int flags);
  ptrdiff_t send(int descriptor, const void *data, size_t length, int flags);
  int close(int descriptor);
  int clock_gettime(int clock, long time[2]);
]]

local C = ffi.C
local INET, STREAM, SOCKET_LEVEL, REUSE, LINGER, READABLE, NO_SIGNAL = 2, 1, 1, 2, 13, 1, 0x4000
local MOST_CONNECTIONS, ROOM = 4096, 2 ^ 16
local REASONS = {
  [200] = "OK",
  [400] = "Bad Request",
  [401] = "Unauthorized",
  [404] = "Not Found",
  [500] = "Internal Server Error",
}

local handle = dofile(arg[1])
local list, count = ffi.new("watched[?]", MOST_CONNECTIONS), 1
local connections, accepted, replies, space = {}, 0, {}, ffi.new("char[?]", ROOM)

local function now()
  local time = ffi.new "long[2]"
  C.clock_gettime(1, time)
  return tonumber(time[0]) + tonumber(time[1]) / 1e9
end

local function send(connection, text)
  return not connection.closed and C.send(connection.descriptor, text, #text, NO_SIGNAL) == #text
end

local function answer(connection, reply)
  if reply.fault == "reset" then
    C.setsockopt(connection.descriptor, SOCKET_LEVEL, LINGER, ffi.new("int[2]", 1, 0), 8)
    connection.closed = true
  elseif reply.fault == "endless" then
    send(connection, "HTTP/1.1 200 OK\r\n\r\n")
    repeat
    until not send(connection, ("x"):rep(ROOM))
  elseif not reply.fault then
    local status, body =
      reply.status or 200,
      type(reply.body) == "table" and cjson.encode(reply.body) or reply.body or ""
    local head = ("HTTP/1.1 %d %s\r\nContent-Length: %d\r\n"):format(
      status,
      REASONS[status] or "",
      #body
    )
    send(
      connection,
      head
        .. (reply.headers and table.concat(reply.headers, "\r\n") .. "\r\n" or "")
        .. "\r\n"
        .. body:sub(1, reply.cut_after or -1)
    )
    connection.closed = connection.closed or reply.cut_after
  end
end

local function take_request(connection)
  local text = connection.text
  local head_end = text:find("\r\n\r\n", 1, true)
  if not head_end then return end
  local request = { headers = {}, connection = connection.number, in_flight = #replies + 1 }
  request.method, request.target, request.path = text:match "^(%S+) (([^ ?]*)%S*)"
  for name, value in text:sub(1, head_end + 1):gmatch "\n([^:]+): ?([^\r]*)" do
    name = name:lower()
    request.headers[name] = request.headers[name] and request.headers[name] .. ", " .. value
      or value
  end
  local body_end = head_end + 3 + (tonumber(request.headers["content-length"]) or 0)
  if #text < body_end then return end
  request.body, connection.text = text:sub(head_end + 4, body_end), text:sub(body_end + 1)
  local reply = handle(request) or {}
  local due, place = now() + (reply.delay or 0), #replies + 1
  while place > 1 and replies[place - 1].due > due do
    place = place - 1
  end
  table.insert(replies, place, { due = due, connection = connection, reply = reply })
end

local function serve(place)
  local connection = connections[place]
  if list[place].happened ~= 0 and not connection.closed then
    local length = C.recv(connection.descriptor, space, ROOM, 0)
    connection.closed, connection.text =
      length <= 0, connection.text .. ffi.string(space, math.max(tonumber(length), 0))
    if not connection.closed then take_request(connection) end
  end
  if not connection.closed then return end
  C.close(connection.descriptor)
  count = count - 1
  list[place], connections[place] = list[count], connections[count]
end

local port, listener = tonumber(arg[2]) or 0, C.socket(INET, STREAM, 0)
local where = ffi.new("address", INET, { math.floor(port / 256), port % 256 }, { 127, 0, 0, 1 })
C.setsockopt(listener, SOCKET_LEVEL, REUSE, ffi.new("int[1]", 1), 4)
assert(
  C.bind(listener, where, ffi.sizeof(where)) == 0 and C.listen(listener, MOST_CONNECTIONS) == 0
)
C.getsockname(listener, where, ffi.new("uint32_t[1]", ffi.sizeof(where)))
io.stdout:write(where.port[0] * 256 + where.port[1], "\n")
io.stdout:flush()
list[0] = { listener, READABLE }

while true do
  C.poll(list, count, replies[1] and math.max(math.ceil((replies[1].due - now()) * 1000), 0) or -1)
  while replies[1] and replies[1].due <= now() do
    local first = table.remove(replies, 1)
    answer(first.connection, first.reply)
  end
  for place = count - 1, 1, -1 do
    serve(place)
  end
  while count < MOST_CONNECTIONS and C.poll(list, 1, 0) == 1 do
    accepted = accepted + 1
    connections[count] = { descriptor = C.accept(listener, nil, nil), number = accepted, text = "" }
    list[count], count = { connections[count].descriptor, READABLE }, count + 1
  end
end
