--- Times whole processes.
local ffi = require "ffi"

ffi.cdef [[
  typedef struct { long seconds, fraction; } measured_time;
  typedef struct { measured_time user, system; long others[14]; } measured_usage;
  int posix_spawnp(int *pid, const char *file, void *actions, void *attributes, const char **argv, char **envp);
  int wait4(int pid, int *status, int options, measured_usage *usage);
  int clock_gettime(int clock, measured_time *time);
  extern char **environ;
]]

local MONOTONIC = 1

local measure = {}

local function now()
  local time = ffi.new "measured_time"
  ffi.C.clock_gettime(MONOTONIC, time)
  return tonumber(time.seconds) + tonumber(time.fraction) / 1e9
end

--- Runs a shell command, which must succeed, and returns its CPU and wall seconds.
function measure.once(command)
  local pid, status, usage = ffi.new "int[1]", ffi.new "int[1]", ffi.new "measured_usage"
  local words, started = ffi.new("const char *[4]", "sh", "-c", command, nil), now()
  assert(ffi.C.posix_spawnp(pid, "sh", nil, nil, words, ffi.C.environ) == 0)
  ffi.C.wait4(pid[0], status, 0, usage)
  if status[0] ~= 0 then error("this failed: " .. command, 0) end
  local cpu = tonumber(usage.user.seconds + usage.system.seconds)
    + tonumber(usage.user.fraction + usage.system.fraction) / 1e6
  return { cpu = cpu, wall = now() - started }
end

local function median(samples, key)
  table.sort(samples, function(a, b) return a[key] < b[key] end)
  return samples[math.ceil(#samples / 2)][key]
end

--- Medians for each named command. They take turns, so that a busy moment slows all alike.
function measure.in_turns(commands, runs, before_each)
  local samples, medians = {}, {}
  for run = 1, runs do
    for name, command in pairs(commands) do
      before_each()
      samples[name] = samples[name] or {}
      samples[name][run] = measure.once(command)
    end
  end
  for name, list in pairs(samples) do
    medians[name] = { cpu = median(list, "cpu"), wall = median(list, "wall") }
  end
  return medians
end

--- The peak resident megabytes of the command that `%s` stands before.
function measure.megabytes(template)
  measure.once(template:format "env time -f %M -o peak.txt")
  local file = assert(io.open "peak.txt")
  local kibibytes = file:read "*n"
  file:close()
  return kibibytes * 1024 / 1e6
end

return measure
