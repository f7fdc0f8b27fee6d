--- Blocking TCP sockets on 127.0.0.1. They stay open until the process ends.
local ffi = require "ffi"

ffi.cdef [[
  typedef struct { uint16_t family, port; uint8_t host[4], padding[8]; } loopback_address;
  int socket(int family, int type, int protocol);
  int connect(int socket, const loopback_address *address, unsigned size);
  int bind(int socket, const loopback_address *address, unsigned size);
  int close(int socket);
  int listen(int socket, int backlog);
  int getsockname(int socket, loopback_address *address, unsigned *size);
  uint16_t htons(uint16_t number);
  uint16_t ntohs(uint16_t number);
]]

local C = ffi.C
local AF_INET, SOCK_STREAM, BACKLOG = 2, 1, 64

local loopback = {}

local function open(port)
  local address = ffi.new("loopback_address", AF_INET, C.htons(port), { 127, 0, 0, 1 })
  return C.socket(AF_INET, SOCK_STREAM, 0), address, ffi.sizeof(address)
end

--- Returns a file descriptor.
function loopback.connect(port)
  local socket, address, size = open(port)
  assert(C.connect(socket, address, size) == 0, "cannot connect")
  return socket
end

--- Returns a port where connections succeed and are never answered, and its socket.
function loopback.mute_port()
  local socket, address, size = open(0)
  assert(C.bind(socket, address, size) == 0 and C.listen(socket, BACKLOG) == 0, "cannot listen")
  assert(C.getsockname(socket, address, ffi.new("unsigned[1]", size)) == 0)
  return C.ntohs(address.port), socket
end

function loopback.free_port()
  local port, socket = loopback.mute_port()
  C.close(socket)
  return port
end

return loopback
