--- What only some workloads need: servers, which tools/bench stops as it exits, and programs.
local process = require "process"
local settings = require "settings"

local services = {}

--- Starts a server, unless it is running, and returns one of the variables that it exports.
function services.start(server, variable)
  local pipe = assert(io.popen(("'%s/tools/services' start %s"):format(settings.root, server)))
  local exports = pipe:read "*a"
  pipe:close()
  return exports:match("export " .. variable .. "=(%S+)") or error("there is no " .. server, 0)
end

--- Starts an HTTP server with a handler's source. Returns it, to be stopped, and its URL.
function services.http(handler)
  process.write("service.lua", handler)
  os.remove "port.txt"
  local server = process.start(
    ("luajit '%s/tools/servers/http.lua' service.lua >port.txt"):format(settings.root)
  )
  process.run "timeout 10 sh -c 'until test -s port.txt; do sleep 0.01; done'"
  return server, "http://127.0.0.1:" .. process.read("port.txt"):match "%d+"
end

--- Installs a Debian package, unless its program is there.
function services.need(program, package)
  local command =
    [[command -v %s >/dev/null || bash -c 'source "$0"; need_packages %s' '%s/tools/lib/setup.sh']]
  process.run(command:format(program, package, settings.root))
end

return services
