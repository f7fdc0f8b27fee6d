--- `ls.redis`: any command, as an ordinary call.
local Connection = require "luastream.clients.redis"
local codec = require "luastream.json.codec"
local key = require "luastream.key"
local script = require "luastream.script"
local set = require "luastream.set"

--- These change the connection, which all messages share.
local EXCLUSIVE =
  set "AUTH HELLO SELECT RESET QUIT MULTI WATCH MONITOR SYNC PSYNC SUBSCRIBE PSUBSCRIBE SSUBSCRIBE UNSUBSCRIBE PUNSUBSCRIBE SUNSUBSCRIBE"

--- These only read, and do not block, so they are sent again if their reply is lost.
local READS = set [[
  PING EXISTS TYPE TTL PTTL SCAN GET MGET GETRANGE GETBIT STRLEN BITCOUNT PFCOUNT
  HGET HMGET HGETALL HEXISTS HKEYS HVALS HLEN HSCAN LINDEX LRANGE LLEN
  SISMEMBER SMISMEMBER SMEMBERS SCARD SSCAN XRANGE XREVRANGE XLEN GEOPOS GEODIST GEOSEARCH JSON.GET
  ZSCORE ZMSCORE ZRANK ZREVRANK ZRANGE ZREVRANGE ZRANGEBYSCORE ZREVRANGEBYSCORE ZCOUNT ZCARD ZSCAN]]

---@class luastream.Redis
---@field private connection luastream.RedisConnection
local Redis = {}
Redis.__index = Redis

function Redis.__tostring() return "<redis>" end

---@param address string
---@param options? table
---@return luastream.Redis
function Redis.new(address, options)
  if not Connection.serves(address) then
    script.fail "ls.redis: the address must be like redis://host:6379/0"
  end
  return setmetatable(
    { connection = Connection.new("ls.redis", address, Connection.OPTIONS, options) },
    Redis
  )
end

--- Returns the reply: text, a number, nil, or a list in which nil is `ls.null`. An error is raised.
---@param ... string|number
---@return any
function Redis:call(...)
  if getmetatable(self) ~= Redis then
    error('call it with a colon, as in redis:call("GET", key)', 0)
  end
  local words = { ... }
  for i = 1, math.max(select("#", ...), 1) do
    words[i] = type(words[i]) ~= "table" and key.text(words[i])
      or error(("redis:call: argument %d must be text or a number"):format(i), 0)
  end
  local name = words[1]:upper()
  if EXCLUSIVE[name] or (name == "CLIENT" and (words[2] or ""):upper() == "REPLY") then
    error(
      ("redis:call: %s would change the connection, which all messages share; for a transaction, use EVAL"):format(
        name
      ),
      0
    )
  end
  local reply = self.connection:call(words, not READS[name])
  if rawequal(reply, codec.null) then return nil end
  return reply
end

return Redis
