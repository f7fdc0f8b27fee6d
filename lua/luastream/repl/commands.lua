--- The lines that begin with a dot.
local C = require("luastream.core").C
local files = require "luastream.files"
local save = require "luastream.repl.save"
local schema = require "luastream.schema"
local screen = require "luastream.repl.screen"
local secrets = require "luastream.repl.secrets"

local INTRODUCTION = [[
Type Lua. A stream, such as docs:map(...), is previewed, and :take(1) on its own line goes on from it.
doc and msg are the sample's first message, and docs and msgs all of them. Tab completes names.
]]

---@param prompt luastream.Prompt
---@return string
local function script_of(prompt)
  local current = prompt.current
    or error("there is no chain yet; try docs:map(function(doc) return doc end)", 0)
  return save(prompt.workspace.entries, current)
end

---@param prompt luastream.Prompt
---@param path string
---@param may_replace? boolean
local function write_script(prompt, path, may_replace)
  if path == "" then error(".save needs the name of a file", 0) end
  path = path:gsub("^~%f[/]", { ["~"] = os.getenv "HOME" })
  local text = script_of(prompt)
  if not may_replace and files.status(path).type ~= C.LS_MISSING then
    error(("%s exists; .save! %s replaces it"):format(path, path), 0)
  end
  local file, problem = io.open(path, may_replace and "w" or "wx" --[[@as any]])
  if file then
    file:write(text)
    problem = select(2, file:close())
  end
  if problem then error("cannot write the script: " .. problem, 0) end
  if secrets.are_in(text) then
    screen.note "it may hold a secret that you typed; ls.env keeps one out"
  end
  local environment = text:find 'ls.env "SOURCE"' and "SOURCE=ADDRESS " or ""
  screen.note("saved; run it with: %sluastream %s", environment, path)
end

---@type { usage: string, doc: string, run: fun(prompt: luastream.Prompt, argument: string) }[]
local COMMANDS
COMMANDS = {
  {
    usage = "sample [ADDRESS]",
    doc = "sample a source, or the same one again",
    run = function(prompt, address)
      prompt:sample(
        address ~= "" and address or prompt.address or error(".sample needs an address", 0)
      )
    end,
  },
  {
    usage = "all",
    doc = "show the latest value or preview uncut",
    run = function(prompt) (prompt.show_all or error("nothing has been shown yet", 0))() end,
  },
  {
    usage = "undo",
    doc = "go back to the chain before this one",
    run = function(prompt) prompt:undo() end,
  },
  {
    usage = "show",
    doc = "print the chain as a script",
    run = function(prompt) screen.write(screen.printable(script_of(prompt):sub(1, -2))) end,
  },
  { usage = "save FILE", doc = "write that script to a new file", run = write_script },
  {
    usage = "save! FILE",
    doc = "the same, over a file that exists",
    run = function(prompt, path) write_script(prompt, path, true) end,
  },
  {
    usage = "help",
    doc = "list the commands",
    run = function()
      screen.write(INTRODUCTION)
      for _, command in ipairs(COMMANDS) do
        screen.write((".%-18s%s"):format(command.usage, command.doc))
      end
    end,
  },
  {
    usage = "quit",
    doc = "leave, as Ctrl-D does",
    run = function(prompt) prompt.is_over = true end,
  },
}

local commands = {
  ---@type string[]
  names = {},
}

local by_name = {}
for i, command in ipairs(COMMANDS) do
  commands.names[i] = command.usage:match "%S+"
  by_name[commands.names[i]] = command
end

---@param line string
---@return boolean
function commands.is_one(line) return line:find "^%.%a" ~= nil end

--- Raises if the command is unknown, or fails.
---@param prompt luastream.Prompt
---@param line string
function commands.run(prompt, line)
  local name, argument = line:match "^%.([%a!]+)%s*(.-)%s*$"
  local command = by_name[name]
    or error(("there is no command .%s; %s"):format(name, schema.suggest(name, commands.names)), 0)
  command.run(prompt, select(2, argument:match "^([\"'])(.*)%1$") or argument)
end

return commands
