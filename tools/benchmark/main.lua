-- Run by tools/bench, in its scratch folder.
local process = require "process"
local report = require "report"
local settings = require "settings"

--- Each is a list of `{ name, run }`, where `run(name)` reports one or more rows.
local FAMILIES = {
  require "workloads.files",
  require "workloads.reload",
  require "workloads.state",
  require "workloads.peers",
  require "workloads.kafka",
  require "workloads.join",
  require "workloads.http",
  require "workloads.serve",
  require "workloads.s3",
  require "workloads.survey",
}

local workloads, all = {}, {}
for _, family in ipairs(FAMILIES) do
  for _, workload in ipairs(family) do
    local name, run = unpack(workload)
    workloads[name], all[#all + 1] = run, name
  end
end

local function run_chosen()
  local chosen = settings.workloads[1] and settings.workloads or all
  for _, name in ipairs(chosen) do
    if not workloads[name] then
      error(("there is no workload %q; choose from: %s"):format(name, table.concat(all, " ")), 0)
    end
  end
  report.heading()
  for _, name in ipairs(chosen) do
    workloads[name](name)
  end
end

local succeeded, problem = pcall(run_chosen)
process.stop_all()
if not succeeded then
  io.stderr:write(problem, "\n")
  os.exit(1)
end
process.run "rm -f out.ndjson dead.ndjson expected*.ndjson"
os.exit(0) -- closing the state would unload librdkafka under its running threads
