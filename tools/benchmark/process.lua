--- Runs shell commands, to their end or in the background.
local ffi = require "ffi"

ffi.cdef [[
  typedef struct { long seconds, microseconds; } process_time;
  typedef struct { process_time user, system; long peak_kibibytes, others[13]; } process_usage;
  int posix_spawnp(int *pid, const char *file, void *actions, void *attributes, const char **argv, char **envp);
  int wait4(int pid, int *status, int options, process_usage *usage);
  int kill(int pid, int signal);
  extern char **environ;
]]

local SIGKILL, WNOHANG = 9, 1

local process = {}

local function spawn(command)
  local pid, words = ffi.new "int[1]", ffi.new("const char *[4]", "sh", "-c", command, nil)
  assert(ffi.C.posix_spawnp(pid, "sh", nil, nil, words, ffi.C.environ) == 0)
  return pid[0]
end

--- Runs a command, which must succeed, and returns its CPU seconds and the peak megabytes of its largest process.
function process.run(command)
  local status, usage = ffi.new "int[1]", ffi.new "process_usage"
  local waited = ffi.C.wait4(spawn(command), status, 0, usage) > 0
  if not waited or status[0] ~= 0 then error("this failed: " .. command, 0) end
  return tonumber(usage.user.seconds + usage.system.seconds) + tonumber(
    usage.user.microseconds + usage.system.microseconds
  ) / 1e6,
    tonumber(usage.peak_kibibytes) * 1024 / 1e6
end

function process.read(path)
  local file = assert(io.open(path))
  local text = file:read "*a"
  file:close()
  return text
end

function process.write(path, text)
  local file = assert(io.open(path, "w"))
  assert(file:write(text))
  file:close()
end

local Background = {}
Background.__index = Background

local running = {}

--- Starts one program, which is to run until it is stopped. Its `pid` is not that of a shell.
function process.start(command)
  local started = setmetatable({ pid = spawn("exec " .. command), command = command }, Background)
  running[started] = true
  return started
end

function Background:assert_running()
  if ffi.C.wait4(self.pid, nil, WNOHANG, nil) == 0 then return end
  running[self] = nil
  error("this ended early: " .. self.command, 0)
end

function Background:peak_megabytes()
  self:assert_running()
  local file = assert(io.open(("/proc/%d/status"):format(self.pid)))
  local kibibytes = file:read("*a"):match "VmHWM:%s*(%d+)"
  file:close()
  return kibibytes * 1024 / 1e6
end

function Background:stop()
  running[self] = nil
  ffi.C.kill(self.pid, SIGKILL)
  ffi.C.wait4(self.pid, nil, 0, nil)
end

function process.stop_all()
  for started in pairs(running) do
    started:stop()
  end
end

return process
