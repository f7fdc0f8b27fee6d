--- A cache's entries in the embedded store. The writes of one turn go in one change, and are read from
--- here until that is committed. It is its own view.
local Store = require "luastream.store"
local clients = require "luastream.clients"
local core = require "luastream.core"
local scheduler = require "luastream.engine.scheduler"
local settings = require "luastream.settings"

local C = core.C

--- The writes of one change.
---@class luastream.CacheWrite: luastream.Write
---@field cache luastream.EmbeddedCache
---@field entries table<string, { json: string?, expires: number }>
---@field commit luastream.Write?
local Write = { may_fail = false }
Write.__index = Write

--- What the caches of one name share in this state.
---@class luastream.CacheSpace
---@field open luastream.CacheWrite? not submitted yet
---@field unconfirmed table<string, luastream.CacheWrite> the latest of each key

---@class luastream.EmbeddedCache: luastream.Store, luastream.View
---@field package store luastream.EmbeddedStore
---@field package name string that of its space
---@field package space luastream.CacheSpace
---@field package ttl number
local Cache = {}
Cache.__index = Cache

---@type table<string, luastream.CacheSpace>
local spaces = {}

---@param name string
---@param ttl number?
---@return luastream.EmbeddedCache
function Cache.new(name, ttl)
  local self = setmetatable({
    store = Store.open(),
    name = "cache:" .. name,
    space = spaces[name] or { unconfirmed = {} },
    ttl = ttl or math.huge,
  }, Cache)
  if not spaces[name] then clients.add(self) end
  spaces[name] = self.space
  return self
end

--- Returns the commit, or what stands for one that failed.
---@package
---@param fill fun(change: luastream.Change)
---@return luastream.Write|luastream.Commit
function Cache:submit(fill)
  local problem = self.store:claim()
  if problem then
    clients.on_hopeless(problem)
    return { await = function() return problem end, may_fail = false }
  end
  local change = self.store:change()
  fill(change)
  return self.store:submit(change)
end

function Write:submit()
  if self.commit then return end
  local cache = self.cache
  cache.space.open = nil
  self.commit = cache:submit(function(change)
    for key, entry in pairs(self.entries) do
      local json = entry.json
      C.ls_change_put(change, cache.name, key, #key, json, #(json or ""), entry.expires, math.huge)
    end
  end)
end

function Write:await()
  if settings.is_checking then return nil end
  self:submit()
  local problem, unconfirmed = self.commit:await(), self.cache.space.unconfirmed
  for key in pairs(self.entries) do
    if unconfirmed[key] == self then unconfirmed[key] = nil end
  end
  self.entries = {}
  return problem
end

function Cache:get(key)
  local write = self.space.unconfirmed[key]
  if not write then return (self.store:get(self.name, key)) end
  local entry = write.entries[key]
  return entry.expires > C.ls_now() and entry.json or nil, write
end

---@param json string? nil deletes
function Cache:set(key, json)
  local space = self.space
  local write = space.open
  if not write then
    write = setmetatable({ cache = self, entries = {} }, Write)
    space.open = write
    scheduler.spawn(function() write:await() end)
  end
  write.entries[key], space.unconfirmed[key] =
    { json = json, expires = C.ls_now() + self.ttl }, write
  return write
end

function Cache:delete(key) return self:set(key, nil) end

--- The store decides, since other threads may try too.
function Cache:add(key, json)
  if self:get(key) then return false end
  if settings.is_checking then return self:set(key, json) and true end
  if self.space.open then self.space.open:submit() end
  local commit = self:submit(function(change)
    C.ls_change_put(change, self.name, key, #key, json, #json, C.ls_now() + self.ttl, math.huge)
    C.ls_change_unless_there(change)
  end)
  local problem, deletion = commit:await(), self.space.unconfirmed[key]
  if deletion then deletion:await() end
  return problem and error(problem, 0) or commit.result == 1
end

function Cache:view() return self end

function Cache.close() end

-- As a client -------------------------------------------------------------------------------------

function Cache.rest() end

function Cache.cancel() end

function Cache:await_all()
  if self.space.open then self.space.open:await() end
  self.store:await_all()
end

return Cache
