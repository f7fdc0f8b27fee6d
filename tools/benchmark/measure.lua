--- Takes samples, and their medians. A sample is a table of amounts, such as `{ cpu, wall }`.
local clock = require "clock"
local process = require "process"
local settings = require "settings"

local measure = {}

--- The `cpu` and `wall` seconds of one run.
function measure.command(command)
  local started = clock.now()
  local cpu = process.run(command)
  return { cpu = cpu, wall = clock.now() - started }
end

local function medians_of(samples)
  local medians = {}
  for key in pairs(samples[1]) do
    table.sort(samples, function(a, b) return a[key] < b[key] end)
    medians[key] = samples[math.ceil(#samples / 2)][key]
  end
  return medians
end

--- The medians of `sample(rival)` for each named rival. They take turns, so that a busy moment
--- slows all alike.
function measure.in_turns(rivals, sample, runs)
  local samples, medians = {}, {}
  for run = 1, runs or settings.runs do
    for name, rival in pairs(rivals) do
      samples[name] = samples[name] or {}
      samples[name][run] = sample(rival)
    end
  end
  for name, list in pairs(samples) do
    medians[name] = medians_of(list)
  end
  return medians
end

--- The median `cpu` and `wall` seconds of each named shell command, from its start to its end.
function measure.commands(commands, before_each, runs)
  return measure.in_turns(commands, function(command)
    before_each()
    return measure.command(command)
  end, runs)
end

--- The peak resident megabytes of the command that `%s` stands before.
function measure.megabytes(template)
  process.run(template:format "env time -f %M -o peak.txt")
  local file = assert(io.open "peak.txt")
  local kibibytes = file:read "*n"
  file:close()
  return kibibytes * 1024 / 1e6
end

return measure
