--- The workloads that run file to file. A time is that of the whole process.
local events = require "events"
local measure = require "measure"
local process = require "process"
local report = require "report"
local settings = require "settings"

local BUDGET_MEGABYTES = 64

local function ours(job, flags) return events.luastream(job, events.file(), "out.ndjson", flags) end

local function jq(job) return ("%s <%s >out.ndjson"):format(events.jq(job), events.file()) end

local function remove_outputs()
  os.remove "out.ndjson"
  os.remove "dead.ndjson"
end

local jq_results, jq_outputs = {}, 0

--- Times jq, once for each command. Returns its medians, and the file with its output.
local function run_jq(command)
  if not jq_results[command] then
    jq_outputs = jq_outputs + 1
    jq_results[command] = {
      times = measure.commands({ jq = command }, remove_outputs).jq,
      output = ("expected-%d.ndjson"):format(jq_outputs),
    }
    assert(os.rename("out.ndjson", jq_results[command].output))
  end
  return jq_results[command].times, jq_results[command].output
end

--- Fails unless our output is what jq makes of the input, key order included.
local function verify(command, expected)
  process.run(
    ("%s && test -s %s && jq -c . out.ndjson | cmp - %s"):format(command, expected, expected)
  )
end

local function race(name, spec)
  local jq_times, expected = run_jq(spec.jq)
  verify(spec.ours, expected)
  local times = measure.commands({ ours = spec.ours, other = spec.other }, remove_outputs)
  report.race(name, {
    ours = times.ours,
    other = times.other,
    against = spec.against,
    clock = spec.clock or "cpu",
    target = spec.target,
    peer = jq_times,
    peer_name = "jq",
  })
end

local function against_yardstick(job, target)
  return function(name)
    race(name, {
      ours = ours(name),
      other = events.yardstick(job),
      jq = jq(job),
      against = "lua-cjson " .. job,
      target = target,
    })
  end
end

local function rejects(name)
  race(
    name,
    { ours = ours(name), other = ours "edit", jq = jq(name), against = "our edit", target = 0.5 }
  )
end

local function threads(name)
  race(name, {
    ours = ours("whole", "--threads 2"),
    other = ours "whole",
    jq = jq "edit",
    against = "one thread",
    clock = "wall",
    target = 1.6,
  })
end

local function archive(name)
  race(name, {
    ours = events.luastream("edit", events.archive(), "out.ndjson"),
    other = "tar -xzOf events.tar.gz >/dev/null",
    jq = ("tar -xzOf events.tar.gz | %s >out.ndjson"):format(events.jq "edit"),
    against = "tar -xzOf alone",
    target = 2,
  })
end

local function start(name)
  local own = events.luastream("edit", "/dev/null", "-")
  local empty = ("'%s/build/empty'"):format(settings.root)
  local times = measure.commands({ own = own, empty = empty }, remove_outputs, settings.runs * 5)
  report.at_most(
    name,
    times.own.wall * 1000,
    "empty program, wall",
    times.empty.wall * 1000,
    10,
    "ms"
  )
  local own_peak, empty_peak = measure.megabytes("%s " .. own), measure.megabytes("%s " .. empty)
  report.at_most(name, own_peak, "empty program, peak", empty_peak, 5, "MB")
end

local function memory(name)
  local function report_peak(label, template)
    report.at_most(name, measure.megabytes(template), label, nil, BUDGET_MEGABYTES, "MB")
  end
  local once = events.file() .. " "
  for _, job in ipairs { "edit", "opaque" } do
    local piped = "| %s " .. events.luastream(job, "-", "/dev/null")
    report_peak(job, "cat " .. once .. piped)
    report_peak(job .. ", ten times the input", "cat " .. once:rep(10) .. piped)
  end
  local to_stdout = events.luastream("edit", events.file(), "-")
  report_peak("edit, sink stalled 2 s", "%s " .. to_stdout .. " | (sleep 2; cat >/dev/null)")
end

return {
  { "filter", against_yardstick("filter", 6) },
  { "edit", against_yardstick("edit", 8) },
  { "reshape", against_yardstick("reshape", 5) },
  { "helper", against_yardstick("edit", 8) },
  { "whole", against_yardstick("edit", 2) },
  { "opaque", against_yardstick("edit", 2) },
  { "rejects", rejects },
  { "threads", threads },
  { "archive", archive },
  { "start", start },
  { "memory", memory },
}
