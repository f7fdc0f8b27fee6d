--- A cache's entries in C, where all of a job's threads share them. It is its own view.
local core = require "luastream.core"
local ffi = require "ffi"

local C = core.C

---@class luastream.MemoryStore: luastream.Store, luastream.View
---@field private handle any
---@field private ttl number
local Store = {}
Store.__index = Store

---@param name string
---@param ttl number?
---@return luastream.MemoryStore
function Store.new(name, ttl)
  return setmetatable(
    { handle = C.ls_job_cache(core.context.job, name), ttl = ttl or math.huge },
    Store
  )
end

local room = 4096
local space = ffi.new("char[?]", room)

function Store:get(key)
  local length = C.ls_cache_get(self.handle, key, #key, C.ls_clock(), space, room)
  if length < 0 then return nil end
  if length <= room then return (ffi.string(space, length)) end
  room, space = length, ffi.new("char[?]", length)
  return self:get(key)
end

---@private
function Store:put(key, json, replace)
  local now = C.ls_clock()
  return C.ls_cache_put(self.handle, key, #key, json, #json, now, now + self.ttl, replace)
end

function Store:set(key, json) self:put(key, json, true) end

function Store:add(key, json) return self:put(key, json, false) end

function Store:delete(key) C.ls_cache_delete(self.handle, key, #key) end

function Store:view() return self end

function Store.close() end

return Store
