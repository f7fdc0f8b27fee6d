--- Times every job in survey.lua on ten events and on all, and ranks them. It looks for slow
--- spots, so there is no rival, and an output is only checked to be there.
local events = require "events"
local measure = require "measure"
local process = require "process"
local report = require "report"
local settings = require "settings"

local FEW = 10
local COMMAND = ("'%s/build/luastream' '%s/tools/benchmark/survey.lua'"):format(
  settings.root,
  settings.root
)

local function time_each(jobs, count)
  process.run(("head -n %d %s >survey.ndjson"):format(count, events.file()))
  process.run "jq . survey.ndjson >pretty.json"
  local times = {}
  for _, job in ipairs(jobs) do
    local command = ("%s '%s'"):format(COMMAND, job)
    times[job] = measure.commands({ command }, function() os.remove "out.ndjson" end)[1]
    if not job:find "^to " then process.run "test -s out.ndjson" end
  end
  return times
end

local function survey(name)
  local listing, jobs = assert(io.popen(COMMAND)), {}
  for job in listing:lines() do
    jobs[#jobs + 1] = job
  end
  listing:close()
  local few, all = time_each(jobs, FEW), time_each(jobs, settings.count)
  table.sort(jobs, function(a, b) return all[a].cpu > all[b].cpu end)
  for _, job in ipairs(jobs) do
    local words = "%-12s %6.2f us an event by CPU, %6.2f by wall; %d events take %.0f ms"
    local scale = 1e6 / settings.count
    report.note(
      name,
      words:format(job, all[job].cpu * scale, all[job].wall * scale, FEW, few[job].wall * 1000)
    )
  end
  process.run "rm -f survey.* pretty.json"
end

return { { "survey", survey } }
