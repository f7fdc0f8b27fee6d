--- Real servers from tools/services, started on first use. What they export is set in this process's
--- environment, so scripts and shell commands see it too.
local ffi = require "ffi"

ffi.cdef "int setenv(const char *name, const char *value, int overwrite);"

local servers = {}

--- Starts those that are not running. After a crash they keep their ports and data.
function servers.start(names)
  local pipe = assert(io.popen("tools/services start " .. names))
  local exports = pipe:read "*a"
  pipe:close()
  assert(exports:find "SERVICES_PASSWORD", "the servers did not start")
  for name, value in exports:gmatch "([%u%d_]+)=(%S+)" do
    ffi.C.setenv(name, value, 1)
  end
end

--- MinIO is installed through micromamba. Without either, its specs are pending.
function servers.can_start(name)
  return name ~= "minio"
    or os.execute "{ command -v minio || command -v micromamba || test -x build/minio/bin/minio; } >/dev/null"
      == 0
end

function servers.crash(names) assert(os.execute("tools/services crash " .. names) == 0) end

local function signal(name, server)
  local command = 'read -r pid _ <"$LUASTREAM_SERVICES/%s/process" && kill -%s "$pid"'
  assert(os.execute(command:format(server, name)) == 0)
end

--- A frozen server keeps its connections, and answers nothing.
function servers.freeze(server) signal("STOP", server) end

function servers.thaw(server) signal("CONT", server) end

--- A name that no other test has used on these servers.
function servers.unique(prefix)
  return ("%s-%s"):format(prefix, require "luastream.library.uuid"():sub(1, 8))
end

return servers
