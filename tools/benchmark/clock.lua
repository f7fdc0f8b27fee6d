--- Seconds, by the wall or by a process's use of the CPU.
local ffi = require "ffi"

ffi.cdef [[
  typedef struct { long seconds, nanoseconds; } clock_time;
  int clock_gettime(int clock, clock_time *time);
  int clock_getcpuclockid(int pid, int *clock);
  int usleep(unsigned microseconds);
]]

local MONOTONIC = 1

local clock = {}

local time = ffi.new "clock_time"

local function read(id)
  assert(ffi.C.clock_gettime(id, time) == 0)
  return tonumber(time.seconds) + tonumber(time.nanoseconds) / 1e9
end

function clock.now() return read(MONOTONIC) end

--- What all the threads of a running process have used so far.
function clock.cpu_of(pid)
  local id = ffi.new "int[1]"
  assert(ffi.C.clock_getcpuclockid(pid, id) == 0)
  return read(id[0])
end

function clock.sleep(seconds) ffi.C.usleep(seconds * 1e6) end

return clock
