--- A cache's entries in Redis.
local Connection = require "luastream.clients.redis"
local codec = require "luastream.json.codec"

--- Values fetched in one round trip. Later writes from this thread are laid over them, so it reads as
--- the store itself would.
---@class luastream.RedisView: luastream.View
---@field package store luastream.RedisStore
---@field package values table<string, any> JSON, or `ls.null` for a miss
---@field package writes table<string, luastream.Write>
---@field package problem string?
local View = {}
View.__index = View

function View:get(key)
  local write, value = self.writes[key], self.values[key]
  if self.problem and not write then error(self.problem, 0) end
  return type(value) == "string" and value or nil, write
end

function View:close()
  local views = self.store.views
  for i = #views, 1, -1 do
    if views[i] == self then table.remove(views, i) end
  end
end

---@class luastream.RedisStore: luastream.Store
---@field package connection luastream.RedisConnection
---@field package expiry string? milliseconds
---@field package views luastream.RedisView[] the connection's
local Store = { is_remote = true }
Store.__index = Store

---@param connection luastream.RedisConnection
---@param ttl number?
---@return luastream.RedisStore
function Store.new(connection, ttl)
  local expiry = ttl and ("%d"):format(math.min(math.max(math.ceil(ttl * 1000), 1), 2 ^ 52))
  return setmetatable({ connection = connection, expiry = expiry, views = connection.views }, Store)
end

---@package
---@param key string
---@param value any
---@param write luastream.Write
---@return luastream.Write
function Store:overlay(key, value, write)
  for i = 1, #self.views do
    local view = self.views[i]
    if view.values[key] then
      view.values[key], view.writes[key] = value, write
    end
  end
  return write
end

function Store:get(key)
  local reply = self.connection:call { "GET", key }
  return type(reply) == "string" and reply or nil
end

function Store:set(key, json)
  local command = Connection.encode { "SET", key, json, self.expiry and "PX", self.expiry }
  return self:overlay(key, json, self.connection:send(command, true))
end

function Store:delete(key)
  return self:overlay(key, codec.null, self.connection:send(Connection.encode { "DEL", key }, true))
end

local CONFIRMED = { await = function() end, may_fail = false }

--- If the reply to a first try was lost, the entry that a second finds may be our own.
function Store:add(key, json)
  local reply, is_repeated =
    self.connection:call { "SET", key, json, "NX", self.expiry and "PX", self.expiry }
  local is_added = reply == "OK" or (is_repeated and self:get(key) == json) or false
  if is_added then self:overlay(key, json, CONFIRMED) end
  return is_added
end

function Store:view(keys, count)
  local view, words = setmetatable({ store = self, values = {}, writes = {} }, View), { "MGET" }
  for i = 0, count - 1 do
    local key = keys[i]
    if key and not view.values[key] then
      view.values[key], words[#words + 1] = codec.null, key
    end
  end
  if not words[2] then return view end
  self.views[#self.views + 1] = view
  local request = self.connection:send(Connection.encode(words))
  view.problem = request:await()
  for i = 2, view.problem and 0 or #words do
    if not view.writes[words[i]] then view.values[words[i]] = request.reply[i - 1] end
  end
  return view
end

return Store
