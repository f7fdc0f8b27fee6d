-- The join of pipelines/hydrate.lua without an engine: one round trip to Redis for each command.
-- usage: luajit join_yardstick.lua PORT < COMMENTS > OUTPUT
local cjson = require "cjson"
local ffi = require "ffi"
local loopback = require "loopback"

ffi.cdef [[
  long write(int socket, const char *bytes, size_t size);
  long read(int socket, char *bytes, size_t size);
]]

local WEEK_IN_MILLISECONDS, LONGEST_REPLY = "604800000", 2 ^ 16

local socket, buffer = loopback.connect(tonumber(arg[1])), ffi.new("char[?]", LONGEST_REPLY)

--- Replies are small enough to arrive whole. One that does not, or a miss, is an error.
local function call(words, reply_pattern)
  local request = "*" .. #words .. "\r\n"
  for _, word in ipairs(words) do
    request = request .. "$" .. #word .. "\r\n" .. word .. "\r\n"
  end
  assert(ffi.C.write(socket, request, #request) == #request)
  local reply = ffi.string(buffer, math.max(tonumber(ffi.C.read(socket, buffer, LONGEST_REPLY)), 0))
  return reply:match(reply_pattern) or error("Redis answered: " .. reply)
end

local function get(key) return call({ "GET", key }, "^%$%d+\r\n(.*)\r\n$") end

local function set(key, value) call({ "SET", key, value, "PX", WEEK_IN_MILLISECONDS }, "^%+OK") end

io.stdout:setvbuf("full", 2 ^ 16)
for line in io.lines() do
  local doc = cjson.decode(line)
  local parent = get(doc.comment.parent_id)
  doc.article = cjson.decode(parent).article
  set(doc.comment.id, parent)
  io.write(cjson.encode(doc), "\n")
end
