--- Evaluates a script in this state, and compiles what it declares.
local big_integer = require "luastream.json.big_integer"
local compile = require "luastream.plan.compile"
local log = require "luastream.library.log"
local plan = require "luastream.plan"

local loader = {}

--- The globals and module paths that a script sees, beside Lua's own.
---@param name string its path
---@param arguments string[]
---@return table globals
---@return { path: string, cpath: string } package
function loader.surroundings(name, arguments)
  local folder = name:match "^(.*)/" or "."
  return {
    arg = table.move(arguments, 1, #arguments, 1, { [0] = name }),
    print = log.print,
    tonumber = big_integer.tonumber,
  }, {
    path = ("%s/?.lua;%s/?/init.lua;%s"):format(folder, folder, package.path),
    cpath = ("%s/?.so;%s"):format(folder, package.cpath),
  }
end

--- Raises if the script is wrong.
---@param name string
---@param source string
---@param arguments string[]
---@return luastream.Stage[]
function loader.load(name, source, arguments)
  local chunk, problem = loadstring(source, "@" .. name)
  if not chunk then error(problem, 0) end
  chunk(unpack(arguments))
  plan.seal(name)
  jit.off() -- compiling the plan is not worth compiling
  local ok, stages = pcall(compile, plan.nodes)
  jit.on()
  return ok and stages or error(stages, 0)
end

return loader
