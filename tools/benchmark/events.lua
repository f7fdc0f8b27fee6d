--- The events that most workloads read, and the jobs that are done to them.
local documents = require "documents"
local settings = require "settings"

local events = {}

--- Writes what `wrap(json, id)` returns for each event, and then `ending`, to a shell command.
function events.pipe_to(command, count, wrap, ending)
  local pipe = assert(io.popen(command, "w"))
  documents.events(count, settings.documents, function(json, id) pipe:write(wrap(json, id)) end)
  pipe:write(ending or "")
  assert(pipe:close())
end

local is_written = false

--- The name of a file with one event a line, which is written when it is first asked for.
function events.file()
  if not is_written then
    events.pipe_to("cat >events.ndjson", settings.count, function(json) return json, "\n" end)
    is_written = true
  end
  return "events.ndjson"
end

--- Writes a .tar.gz with one event an entry, two fifths as many as the file has. Returns its name.
function events.archive()
  local function as_entry(json, id) return documents.tar_entry(("events/%d.json"):format(id), json) end
  local count = math.floor(settings.count * 0.4)
  events.pipe_to("gzip >events.tar.gz", count, as_entry, documents.TAR_END)
  return "events.tar.gz"
end

--- The command with which luastream does one of the jobs in pipeline.lua.
function events.luastream(job, input, output, flags)
  local command = "'%s/build/luastream' %s '%s/tools/benchmark/pipeline.lua' %s '%s' '%s'"
  return command:format(settings.root, flags or "", settings.root, job, input, output)
end

--- The command with which jq does one of the jobs in jobs.jq, from stdin to stdout.
function events.jq(job)
  return ([[jq -nc -L '%s/tools/benchmark/peers/jq' 'include "jobs"; %s']]):format(
    settings.root,
    job
  )
end

--- The command with which a plain loop does one of the jobs in yardstick.lua.
function events.yardstick(job)
  local command = "luajit '%s/tools/benchmark/yardstick.lua' %s <%s >out.ndjson"
  return command:format(settings.root, job, events.file())
end

return events
