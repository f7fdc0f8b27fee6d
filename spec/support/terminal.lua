--- Runs a command on a pseudo-terminal, for one test. Each method waits for what it has caused.
local Terminal = {}
Terminal.__index = Terminal

--- All that the command has written, escapes included.
function Terminal:bytes() return (self.process:output() or ""):gsub("\r+\n", "\n") end

--- The same without colours, moves to a column, and the clearing of a line that comes before a log entry.
function Terminal:text() return (self:bytes():gsub("\r\27%[K", ""):gsub("\r?\27%[[%d;]*[mG]", "")) end

--- Waits for a pattern in what has come since the last keys, and returns all of that.
function Terminal:await(pattern)
  local function fresh() return self:text():sub(self.seen + 1) end
  if not pcall(self.box.eventually, function() return fresh():find(pattern) end) then
    error(("the terminal lacks %q:\n%s"):format(pattern, self:text()), 2)
  end
  return fresh()
end

--- A prompt is written before libedit takes the terminal, which until then would echo keys itself.
function Terminal:await_prompt()
  local text = self:await "%f[^\n%z]>>? $"
  self.box.eventually(
    function() return self.box:output 'stty -a -F "$(cat ../tty)"':find "%-icanon" end
  )
  return text
end

function Terminal:press(keys)
  self.seen = #self:text()
  local keyboard = assert(io.open(self.box:path "../keys", "w"))
  keyboard:write(keys)
  keyboard:close()
  return self
end

--- Types a line, and returns what is printed between it and the next prompt.
function Terminal:enter(keys) return (self:press(keys .. "\r"):await_prompt():match "\n(.-)>>? $") end

--- Waits for the first prompt. `environment` holds words such as "NO_COLOR=1".
return function(box, command, environment)
  box:output "rm -f ../keys; mkfifo ../keys"
  box:write("../terminal", ("tty >../tty; stty columns 500; exec %s"):format(command))
  local process = box:spawn(
    ("env -u NO_COLOR -u LUASTREAM_HISTORY HOME=%s TERM=xterm SHELL=/bin/sh %s script -qefc 'exec sh ../terminal' /dev/null <>../keys"):format(
      box.folder,
      environment or ""
    )
  )
  local terminal = setmetatable({ box = box, process = process, seen = 0 }, Terminal)
  terminal:await_prompt()
  return terminal
end
