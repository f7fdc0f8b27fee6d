--- Evaluates a script in this state, and compiles what it declares.
local clients = require "luastream.clients"
local compile = require "luastream.plan.compile"
local environment = require "luastream.engine.environment"
local plan = require "luastream.plan"
local settings = require "luastream.settings"

--- A script as it was loaded once. A job may run several, while the older finish what they have begun.
---@class luastream.Version
---@field source string
---@field nodes luastream.Node[]
---@field stages luastream.Stage[]
---@field settings luastream.Settings
---@field connections table<luastream.RedisConnection, true>
---@field pools table<integer|"shared", luastream.Pool> that of all stages, and those of blocking ones
--- What a job adds:
---@field open_ends integer? pipelines that have not ended
---@field folds integer?
---@field retired number? since when it gets no more messages
---@field is_given_up boolean? all its messages go back: it needs a server that is down
---@field halted boolean? it has failed a message, which waits for the next version

local loader = {}

--- Raises if the script is wrong.
---@param name string
---@param source string
---@param arguments string[]
---@param how? { first_id: integer?, aside: boolean? } aside, its settings are not yet applied
---@return luastream.Version
function loader.load(name, source, arguments, how)
  how = how or {}
  plan.reset(how.first_id)
  local version = {
    source = source,
    nodes = plan.nodes,
    settings = settings.begin(how.aside),
    connections = clients.note_asked(),
    pools = {},
  }
  local chunk, problem = environment.compile(environment.new(name, arguments), name, source)
  if not chunk then error(problem, 0) end
  chunk(unpack(arguments))
  plan.seal(name)
  jit.off() -- compiling the plan is not worth compiling
  local ok, stages = pcall(compile, plan.nodes)
  jit.on()
  version.stages = ok and stages or error(stages, 0)
  return version
end

return loader
