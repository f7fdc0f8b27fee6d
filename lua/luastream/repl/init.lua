--- The loop of `luastream repl`.
local C = require("luastream.core").C
local Prompt = require "luastream.repl.prompt"
local caches = require "luastream.repl.caches"
local chain = require "luastream.repl.chain"
local commands = require "luastream.repl.commands"
local complete = require "luastream.repl.complete"
local environment = require "luastream.engine.environment"
local interrupt = require "luastream.repl.interrupt"
local log = require "luastream.library.log"
local open_input = require "luastream.repl.input"
local scheduler = require "luastream.engine.scheduler"
local screen = require "luastream.repl.screen"
local script = require "luastream.script"
local settings = require "luastream.settings"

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
  settings.begin()
  ls.from, ls.merge = chain.from, chain.merge
  caches.guard()
  screen.guard_log()
end

--- Runs `body`, and reports what it raises.
---@param body function
---@return boolean ok
local function attempt(body, ...)
  interrupt.clear()
  local _, problem = script.try(body, ...)
  if problem then
    log.report(interrupt.is_pending() and interrupt.REASON or problem:sub(1, LONGEST_ERROR))
  end
  return not problem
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
  repeat
    interrupt.clear()
    local text = read_entry(input, prompt)
    if text and text ~= "" then
      input.remember(text)
      if not attempt(obey, prompt, text) then status = 1 end
    end
    if interrupt.is_pending() and not input.is_terminal then return 1 end
  until not text or prompt.is_over
  return input.is_terminal and 0 or status
end

---@param address string?
---@return integer status
return function(address)
  prepare_state()
  interrupt.catch()
  local status = scheduler.run(function() return converse(address) end)
  interrupt.release()
  return status
end
