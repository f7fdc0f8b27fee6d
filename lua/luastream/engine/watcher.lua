--- Notices when the files that a script was loaded from change. It looks at their paths, so renames
--- and swapped links count as changes, on any file system.
local environment = require "luastream.engine.environment"
local scheduler = require "luastream.engine.scheduler"

local LOOK_SECONDS = 0.1

local watcher = {}

--- Has the files that scripts open while they load count too.
function watcher.follow_io()
  for _, name in ipairs { "open", "lines" } do
    local original = io[name]
    rawset(io, name, function(...)
      local path, mode = ...
      local is_read = type(path) == "string" and not tostring(mode):find "^[wa]"
      if is_read then environment.depend_on(path) end
      return original(...)
    end)
  end
end

--- The present versions of the files that have changed, as one text; empty if none has.
---@param known table<string, string|false>
---@return string
local function changes(known)
  local versions = {}
  for path, version in pairs(known) do
    local now = environment.version_of(path)
    if now ~= version then versions[#versions + 1] = path .. (now or "") end
  end
  return table.concat(versions)
end

--- Calls `on_change` whenever files have changed and then stood still, as after an editor's save.
---@param known fun(): table<string, string|false> by path, the versions that were last read
---@param on_change fun()
function watcher.start(known, on_change)
  scheduler.spawn(function()
    local seen, told = "", ""
    while true do
      scheduler.sleep(LOOK_SECONDS)
      local now = changes(known())
      if now ~= "" and now == seen and now ~= told then
        told = now
        on_change()
      end
      seen = now
    end
  end)
end

return watcher
