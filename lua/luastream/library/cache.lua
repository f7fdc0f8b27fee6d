--- Caches of JSON values. `memory:` ones live in C, where all of a job's threads share them.
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local ffi = require "ffi"
local key = require "luastream.key"
local plan = require "luastream.plan"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"
local shared = require "luastream.library.shared"

local C = core.C

---@class luastream.Cache
---@field private handle any
---@field private ttl number
local Cache = {}
Cache.__index = Cache

Cache.options = {
  schema.duration(
    "ttl",
    { doc = "how long an entry lasts after it is written; by default for ever" }
  ),
  schema.count(
    "retries",
    { min = 0, doc = "for a cache that can be down; a `memory:` cache never is" }
  ),
  schema.duration("retry_period", { doc = "the wait between those retries" }),
}

Cache.argument = schema.predicate(
  "a cache from ls.cache",
  function(value) return getmetatable(value) == Cache end
)

local address_field = schema.text("address", { doc = "" })
local unnamed = 0

--- `memory:` is a cache of its own; `memory:NAME` is the one of that name.
---@param address string
---@param options? table
---@return luastream.Cache
function Cache.new(address, options)
  local args = schema.call("ls.cache", { address_field }, Cache.options, address, options)
  local name = address:match "^memory:(.*)"
  if not name then
    script.fail(
      'ls.cache: there is no cache for "%s" addresses; use "memory:"',
      address:match "^%a*:?"
    )
  elseif name == "" then
    plan.require_loading 'ls.cache("memory:")'
    unnamed = unnamed + 1
  end
  local handle = C.ls_job_cache(core.context.job, name == "" and "#" .. unnamed or ":" .. name)
  local cache = setmetatable({ handle = handle, ttl = args.ttl or math.huge }, Cache)
  shared.objects[cache] = true
  return cache
end

local function require_cache(value)
  if getmetatable(value) ~= Cache then error("call it with a colon, as in cache:get(key)", 0) end
end

local room = 4096
local space = ffi.new("char[?]", room)

--- A new copy of the value; nil on a miss, or without a key.
---@param name any
---@return any
function Cache:get(name)
  require_cache(self)
  name = key.text(name)
  if not name then return nil end
  local length = C.ls_cache_get(self.handle, name, #name, C.ls_clock(), space, room)
  if length < 0 then return nil end
  if length <= room then return (codec.decode(ffi.string(space, length))) end
  room = length * 2
  space = ffi.new("char[?]", room)
  return self:get(name)
end

---@return boolean stored
local function put(self, name, value, replace)
  require_cache(self)
  name = key.text(name) or error("a cache entry needs a key, but it is nil or null", 0)
  if value == nil then error("a cache cannot hold nil; use delete, or ls.null", 0) end
  local json, problem = codec.encode(value, settings.max_message)
  if not json then error("the value cannot be cached: " .. problem, 0) end
  local now = C.ls_clock()
  return C.ls_cache_put(self.handle, name, #name, json, #json, now, now + self.ttl, replace)
end

---@param name any
---@param value any
function Cache:set(name, value) put(self, name, value, true) end

--- Sets the key only if it has no value, and returns whether it did.
---@param name any
---@param value any
---@return boolean
function Cache:add(name, value) return put(self, name, value, false) end

---@param name any
function Cache:delete(name)
  require_cache(self)
  name = key.text(name)
  if name then C.ls_cache_delete(self.handle, name, #name) end
end

return Cache
