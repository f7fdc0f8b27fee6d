--- `luastream repl`. It runs on the process's first thread, which gets the terminal's signals, with a
--- job of its own.
local Prompt = require "luastream.repl.prompt"
local caches = require "luastream.repl.caches"
local chain = require "luastream.repl.chain"
local commands = require "luastream.repl.commands"
local complete = require "luastream.repl.complete"
local core = require "luastream.core"
local interrupt = require "luastream.repl.interrupt"
local environment = require "luastream.engine.environment"
local log = require "luastream.library.log"
local open_input = require "luastream.repl.input"
local scheduler = require "luastream.engine.scheduler"
local screen = require "luastream.repl.screen"
local script = require "luastream.script"

local C = core.C

local LONGEST_ERROR = 4000

--- Gives the prompt what a script has, but for streams and caches that previews cannot harm.
local function prepare_state()
  local paths = environment.paths "repl"
  package.path, package.cpath = paths.path, paths.cpath
  for name, value in pairs(environment.REPLACED) do
    rawset(_G, name, value)
  end
  local ls = require "luastream"
  ls.http = ls.http -- it loads on first use, and completion should know it
  math.randomseed(C.ls_now())
  chain.take_over()
  caches.guard()
  screen.guard_log()
end

--- Runs `body`, and reports what it raises.
---@param body function
---@return boolean ok
local function attempt(body, ...)
  interrupt.clear()
  local ok, trapped = xpcall(body, script.trap, ...)
  if not ok then
    local text, where = script.untrap(trapped)
    if where and not text:find "^[^\n]-:%d+: " then text = where .. ": " .. text end
    log.report(interrupt.is_pending() and interrupt.REASON or text:sub(1, LONGEST_ERROR))
  end
  return ok
end

--- Reads lines until they make a command or whole Lua.
---@param input luastream.Input
---@param prompt luastream.Prompt
---@return string? text empty after Ctrl-C, and nil at the end
local function read_entry(input, prompt)
  local text
  repeat
    local line = input.read(text and ">> " or "> ")
    if line == false then return "" end
    if line == nil then return text end
    text = text and text .. "\n" .. line or line:match "^%s*(.*)"
  until commands.is_one(text) or not select(3, prompt:compile(text))
  return (text:gsub("%s+$", ""))
end

---@param prompt luastream.Prompt
---@param text string
local function obey(prompt, text)
  if commands.is_one(text) then return commands.run(prompt, text) end
  local entry, problem = prompt:compile(text)
  prompt:evaluate(entry or error(problem, 0), text:find "^:" ~= nil)
end

---@param address string?
---@return integer status
local function converse(address)
  local prompt, status = Prompt.new(), 0
  local input = open_input(
    function(line) return complete(line, prompt.workspace.variables, commands.names) end
  )
  if address and not attempt(prompt.sample, prompt, address) then return 2 end
  if input.is_terminal then screen.note ".help lists the commands" end
  while not prompt.is_over do
    if interrupt.is_pending() and not input.is_terminal then return 1 end
    interrupt.clear()
    local text = read_entry(input, prompt)
    if not text then break end
    if text ~= "" then
      input.remember(text)
      if not attempt(obey, prompt, text) and not input.is_terminal then status = 1 end
    end
  end
  return status
end

---@param words string[]
---@return integer status
return function(words)
  if words[2] or (words[1] or ""):find "^%-." then
    log.report "usage: luastream repl [ADDRESS]"
    return 2
  end
  core.context.job, core.context.parent = C.ls_job_new(), scheduler.listen(function() end)
  prepare_state()
  interrupt.catch()
  local status = scheduler.run(function() return converse(words[1]) end)
  interrupt.release()
  C.ls_job_free(core.context.job)
  return status
end
