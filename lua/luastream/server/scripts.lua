--- The scripts that the server stores.
local C = require("luastream.core").C
local definition = require "luastream.server.definition"
local replies = require "luastream.server.replies"

local SPACE, LARGEST = "server:scripts", 2 ^ 20

local scripts = {}

---@param store luastream.EmbeddedStore
---@param path string
---@return string?
function scripts.get(store, path) return (store:get(SPACE, path)) end

---@param path string
local function check_path(path)
  for part in (path .. "/"):gmatch "(.-)/" do
    if not definition.is_name(part) or #path > 1000 then
      replies.refuse(400, "each part of a script's path is %s", definition.NAME_RULE)
    end
  end
end

--- Refuses the request if there is none.
---@param store luastream.EmbeddedStore
---@param path string
---@return string
function scripts.find(store, path)
  check_path(path)
  return scripts.get(store, path) or replies.refuse(404, 'there is no script "%s"', path)
end

---@param store luastream.EmbeddedStore
---@return { path: string, size: integer }[]
function scripts.list(store)
  local list = {}
  for i, found in ipairs(store:list(C.ls_view_entries, nil, SPACE, "", 0)) do
    list[i] = { path = found.name, size = #found.value }
  end
  return list
end

--- Refuses text that is no Lua. It runs none of it.
---@param path string
---@param source string
function scripts.check(path, source)
  check_path(path)
  if #source > LARGEST then replies.refuse(413, "a script may have %d bytes", LARGEST) end
  local chunk, problem = load(source, "@" .. path, "t")
  if not chunk then replies.refuse(400, "the script is not Lua: %s", problem) end
end

---@param store luastream.EmbeddedStore
---@param path string
---@param source string? nil deletes it
function scripts.put(store, path, source)
  if source then scripts.check(path, source) end
  local change = store:change()
  store.put(change, SPACE, path, source)
  store:commit(change)
end

return scripts
