--- Keeps previews from changing caches. What a preview writes, only that preview reads.
local Cache = require "luastream.library.cache"

local caches = {}

--- While a preview runs, by store: JSON, or false for a deleted key.
---@type table<luastream.Store, table<string, string|false>>?
local drafts

--- A store or a view, under the writes of the running preview.
---@param store luastream.Store
---@param source luastream.Store|luastream.View
---@param key string
local function read(store, source, key)
  local written = drafts and (drafts[store] or {})[key]
  if written == nil then return source:get(key) end
  return written or nil
end

---@param store luastream.Store
---@return luastream.Store
local function guarded(store)
  -- `changes` tells a script that it needs what has filled a memory cache.
  local guard = { is_remote = store.is_remote, changes = 0 }
  local function write(method, key, json)
    if drafts then
      drafts[store] = drafts[store] or {}
      drafts[store][key] = json or false
      return nil
    end
    if not store.is_remote then guard.changes = guard.changes + 1 end
    return store[method](store, key, json)
  end

  function guard.get(_, key) return read(store, store, key) end
  function guard.set(_, key, json) return write("set", key, json) end
  function guard.delete(_, key) return write("delete", key) end
  function guard.add(_, key, json)
    if not drafts then return write("add", key, json) end
    local is_new = not read(store, store, key)
    if is_new then write("add", key, json) end
    return is_new
  end
  function guard.view(_, keys, count)
    local view = store:view(keys, count)
    return {
      get = function(_, key) return read(store, view, key) end,
      close = function() view:close() end,
    }
  end
  return guard
end

--- Guards every cache that is made from now on.
function caches.guard()
  local open_store = Cache.open_store
  function Cache.open_store(address, options)
    local store, ttl = open_store(address, options)
    return guarded(store), ttl
  end
end

--- Begins or ends a preview.
---@param is_previewing boolean
function caches.set_previewing(is_previewing) drafts = is_previewing and {} or nil end

return caches
