--- Caches of JSON values, over a store of their text.
local MemoryStore = require "luastream.clients.memory_store"
local Redis = require "luastream.clients.redis"
local RedisStore = require "luastream.clients.redis_store"
local address_of = require "luastream.address"
local codec = require "luastream.json.codec"
local environment = require "luastream.engine.environment"
local key = require "luastream.key"
local plan = require "luastream.plan"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"
local shared = require "luastream.library.shared"
local writes = require "luastream.engine.writes"

--- A write that is returned is not confirmed yet.
---@class luastream.Store
---@field is_remote boolean? reading it waits
---@field get fun(self, key: string): string?
---@field set fun(self, key: string, json: string): luastream.Write?
---@field add fun(self, key: string, json: string): boolean
---@field delete fun(self, key: string): luastream.Write?
---@field view fun(self, keys: table<integer, string?>, count: integer): luastream.View the keys count from 0

--- Some keys of a store, which can be read without waiting.
---@class luastream.View
---@field get fun(self, key: string): string?, luastream.Write? raises if they could not be fetched
---@field close fun(self)

---@class luastream.Cache
---@field store luastream.Store
local Cache = {}
Cache.__index = Cache

function Cache.__tostring() return "<cache>" end

Cache.options = schema.join({
  schema.duration(
    "ttl",
    { doc = "how long an entry lasts after it is written; by default for ever" }
  ),
}, Redis.OPTIONS)

Cache.argument = schema.predicate(
  "a cache from ls.cache",
  function(value) return getmetatable(value) == Cache end
)

--- `memory:` is a cache of its own, known to the next version by its variable; `memory:NAME` is the one
--- of that name. They take Redis's options too, so that the address alone can change.
---@param address any
---@param given any
---@return luastream.Store
---@return number? ttl
function Cache.open_store(address, given)
  if Redis.serves(address) then
    local connection, options = Redis.new("ls.cache", address, Cache.options, given)
    return RedisStore.new(connection, options.ttl), options.ttl
  end
  local stored = type(address) == "string" and address:match "^store:(.*)"
  if stored and address_of.is_name(stored) then
    local ttl = schema.options("ls.cache", Cache.options, given).ttl
    return require("luastream.store.cache").new(stored, ttl), ttl
  end
  local name = type(address) == "string" and address:match "^memory:(.*)"
  if not name then
    script.fail 'ls.cache: the address must be "memory:", or like "store:name" or "redis://host:6379/0"'
  elseif name == "" then
    plan.require_loading 'ls.cache("memory:")'
  end
  local ttl = schema.options("ls.cache", Cache.options, given).ttl
  return MemoryStore.new(name == "" and "#" .. environment.cache_name() or ":" .. name, ttl), ttl
end

---@param address string
---@param options? table
---@return luastream.Cache
function Cache.new(address, options)
  local cache = setmetatable({ store = (Cache.open_store(address, options)) }, Cache)
  shared.objects[cache] = true
  return cache
end

--- The value of a key in a store or a view of one. A message that reads a write waits for it too.
---@param source luastream.Store|luastream.View
---@param name string?
---@return any
function Cache.read(source, name)
  if not name then return nil end
  local json, write = source:get(name)
  if write then writes.depend_on(write) end
  if not json then return nil end
  local value, problem = codec.decode(json)
  if problem then
    error(("the cache's value for %q is not JSON: %s"):format(name:sub(1, 64), problem), 0)
  end
  return value
end

---@return luastream.Store
local function store_of(cache)
  if getmetatable(cache) ~= Cache then error("call it with a colon, as in cache:get(key)", 0) end
  return cache.store
end

---@return string key
---@return string json
local function entry(name, value)
  name = key.text(name) or error("a cache entry needs a key, but it is nil or null", 0)
  if value == nil then error("a cache cannot hold nil; use delete, or ls.null", 0) end
  local json, problem = codec.encode(value, settings.max_message)
  return name, json or error("the value cannot be cached: " .. problem, 0)
end

--- A new copy of the value; nil on a miss, or without a key.
---@param name any
---@return any
function Cache:get(name) return Cache.read(store_of(self), key.text(name)) end

--- Returns at once. The message moves on when the write is confirmed.
---@param name any
---@param value any
function Cache:set(name, value)
  local write = store_of(self):set(entry(name, value))
  if write then writes.depend_on(write) end
end

--- Sets the key only if it has no value, and returns whether it did.
---@param name any
---@param value any
---@return boolean
function Cache:add(name, value) return store_of(self):add(entry(name, value)) end

---@param name any
function Cache:delete(name)
  local store, text = store_of(self), key.text(name)
  local write = text and store:delete(text)
  if write then writes.depend_on(write) end
end

return Cache
