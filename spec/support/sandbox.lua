--- A scratch folder in which specs run the real executable. `require "sandbox"()` at the top of a
--- describe block gives one that is emptied before each test.
local C = require("luastream.core").C
local busted = require "busted"

local Sandbox = {}
Sandbox.__index = Sandbox

local function output_of(command)
  local pipe = assert(io.popen(command))
  local text = pipe:read "*a"
  pipe:close()
  return text
end

Sandbox.root = output_of("pwd"):sub(1, -2)
Sandbox.executable = assert(os.getenv "LUASTREAM", "run the specs with tools/test")

function Sandbox:path(name) return name:find "^/" and name or self.folder .. "/" .. name end

function Sandbox:write(name, text)
  local file = assert(io.open(self:path(name), "wb"))
  assert(file:write(text))
  assert(file:close())
end

--- Nil if there is no such file.
function Sandbox:read(name)
  local file = io.open(self:path(name), "rb")
  if not file then return nil end
  local text = file:read "*a"
  file:close()
  return text
end

--- Runs bash with luastream on its PATH. Returns `status`, `out` and `err`.
function Sandbox:shell(commands, seconds)
  self:write("../commands", commands)
  local run =
    "cd '%s' && PATH='%s':$PATH timeout -k 1 %d bash ../commands >../out 2>../err </dev/null; echo $?"
  local status = output_of(run:format(self.folder, self.executable:match "^(.*)/", seconds or 60))
  return { status = tonumber(status), out = self:read "../out", err = self:read "../err" }
end

--- Runs commands that must succeed, and returns their output.
function Sandbox:output(commands, seconds)
  local result = self:shell("set -e -o pipefail\n" .. commands, seconds)
  assert(result.status == 0, ("exit status %d: %s"):format(result.status, result.err))
  return result.out
end

--- Saves a script as p.lua, with `ls` at hand.
function Sandbox:script(body) self:write("p.lua", 'local ls = require "luastream" ' .. body) end

function Sandbox:run(body, flags)
  self:script(body)
  return self:shell(("luastream %s p.lua"):format(flags or ""))
end

local function split(text)
  local lines = {}
  for line in text:gmatch "([^\n]*)\n" do
    lines[#lines + 1] = line
  end
  return lines
end

Sandbox.split = split

--- The lines that a script prints. It must succeed.
function Sandbox:lines(body, flags)
  self:script(body)
  return split(self:output(("luastream %s p.lua"):format(flags or "")))
end

--- The decoded lines of a file; none if it is missing.
function Sandbox:documents(name)
  local documents = {}
  for i, line in ipairs(split(self:read(name) or "")) do
    documents[i] = require("cjson").decode(line)
  end
  return documents
end

--- Writes {"n":1} to {"n":COUNT}, padded so that a few thousand fill several batches.
function Sandbox:numbered(name, count)
  local lines = {}
  for n = 1, count do
    lines[n] = ('{"n":%d,"pad":"%s"}\n'):format(n, ("x"):rep(300))
  end
  self:write(name, table.concat(lines))
end

--- Reads a source. Returns its messages as JSON, and the dead letters of what failed.
function Sandbox:messages(address, options, before)
  os.remove(self:path "dead")
  local script = '%s ls.from(%q, %s):dead_letter("dead"):to("-", { format = "json" })'
  return self:lines(script:format(before or "", address, options or "{}")), self:documents "dead"
end

--- The peak resident megabytes of the command that `PEAK` stands before, and the output.
function Sandbox:peak(commands)
  local out = self:output((commands:gsub("PEAK", "env time -q -f %%M -o peak")), 120)
  return tonumber(self:read "peak") / 1000, out
end

--- Starts `luastream p.lua` in the background, waits for the shell test `ready`, and runs `act`,
--- which finds the process in $pid. Its stdin is a pipe that gets the output of the command `feed`,
--- and stays open.
function Sandbox:interrupt(options)
  return self:shell(
    ([[
    mkfifo pipe; exec 3<>pipe
    luastream %s p.lua <pipe 3>&- & pid=$!
    { %s; } >&3
    until %s; do kill -0 $pid || exit 97; sleep 0.01; done
    %s
    wait $pid]]):format(
      options.flags or "",
      options.feed or "true",
      options.ready,
      options.act or "kill $pid"
    ),
    20
  )
end

--- Waits until `test` returns something, and returns that.
function Sandbox.eventually(test, seconds)
  local deadline = C.ls_clock() + (seconds or 30)
  while C.ls_clock() < deadline do
    local result = test()
    if result then return result end
    C.ls_block(0.05)
  end
  error("it did not happen in time", 2)
end

Sandbox.sleep = C.ls_block

local Process = {}
Process.__index = Process

function Process:log() return self.box:read(self.name .. ".log") or "" end

function Process:output() return self.box:read(self.name .. ".out") or "" end

--- Nil while it runs.
function Process:status() return tonumber(self.box:read(self.name .. ".status") or "") end

function Process:await(seconds)
  local ok, status = pcall(Sandbox.eventually, function() return self:status() end, seconds)
  return ok and status or error("it did not end:\n" .. self:log(), 2)
end

function Process:await_log(pattern, seconds)
  if pcall(Sandbox.eventually, function() return self:log():find(pattern) end, seconds) then
    return
  end
  error(("the log lacks %q:\n%s"):format(pattern, self:log()), 2)
end

function Process:signal(name)
  if not self:status() then os.execute(("kill -%s %d 2>/dev/null"):format(name, self.pid)) end
end

--- Returns the exit status.
function Process:stop(signal, seconds)
  self:signal(signal or "TERM")
  return self:await(seconds)
end

--- The most resident megabytes so far.
function Process:peak()
  return tonumber(self.box:read(("/proc/%d/status"):format(self.pid)):match "VmHWM:%s*(%d+)") / 1000
end

--- Replaces the script of `start`, as an editor does.
function Process:edit(body)
  self.box:write("edited", 'local ls = require "luastream" ' .. body)
  assert(os.rename(self.box:path "edited", self.box:path(self.script)))
end

--- How many reloads have been done or refused.
function Process:reloads() return select(2, self:log():gsub("reloaded", "")) end

--- Reloads a script that has loaded, and waits for the outcome.
function Process:reload(body)
  local before = self:reloads()
  if body then self:edit(body) end
  self:signal "HUP"
  Sandbox.eventually(function() return self:reloads() > before or self:status() end)
end

--- Runs one command in the background, until the test's end at the latest.
function Sandbox:spawn(command)
  local name = "../process" .. #self.processes + 1
  self:write(name, command)
  self:output(
    (
      (
        '(bash -c "exec $(cat NAME)" >NAME.out 2>NAME.log & echo $! >NAME.pid; wait $! || echo $? >NAME.status;'
        .. " [ -f NAME.status ] || echo 0 >NAME.status) &>/dev/null & until [ -s NAME.pid ]; do sleep 0.005; done"
      ):gsub("NAME", name)
    )
  )
  local process =
    setmetatable({ box = self, name = name, pid = tonumber(self:read(name .. ".pid")) }, Process)
  self.processes[#self.processes + 1] = process
  return process
end

--- Starts a script in the background.
function Sandbox:start(body, flags, environment)
  local path = ("p%d.lua"):format(#self.processes + 1)
  self:write(path, 'local ls = require "luastream" ' .. body)
  local process =
    self:spawn(("env %s luastream %s %s"):format(environment or "", flags or "", path))
  process.script = path
  return process
end

local function new_sandbox()
  local sandbox = setmetatable({}, Sandbox)
  busted.before_each(function()
    sandbox.folder = output_of("mktemp -d"):sub(1, -2) .. "/work"
    sandbox.processes = {}
    os.execute(("mkdir '%s'"):format(sandbox.folder))
  end)
  busted.after_each(function()
    for _, process in ipairs(sandbox.processes) do
      process:stop "KILL"
    end
    os.execute(("rm -rf '%s'"):format(sandbox.folder:match "^(.*)/work$"))
  end)
  return sandbox
end

return setmetatable({ split = split }, { __call = new_sandbox })
