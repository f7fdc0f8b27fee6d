--- What scripts chain their steps on. Each call adds a node to the plan.
local plan = require "luastream.plan"
local schema = require "luastream.schema"
local script = require "luastream.script"
local steps = require "luastream.steps"

---@class luastream.Stream
---@field node luastream.Node
---@field [string] fun(self: luastream.Stream, ...): luastream.Stream
local Stream = {}

local stream = {}

---@param step luastream.Step
---@param args table
---@param inputs luastream.Node[]
---@return luastream.Stream
function stream.add(step, args, inputs)
  return setmetatable({ node = plan.add(step, args, inputs) }, Stream)
end

--- The stream of a source's messages.
---@param endpoint luastream.Endpoint
---@return luastream.Stream
function stream.from(endpoint)
  local head = stream.add(require "luastream.steps.from", { endpoint = endpoint }, {})
  if endpoint.options.format ~= "dead_letter" then return head end
  return stream.add(require("luastream.steps.restore").step, {}, { head.node })
end

---@param value any
---@return boolean
function stream.is(value) return getmetatable(value) == Stream end

function Stream.__index(_, name)
  local step = steps.find(name)
    or script.fail(
      'a stream has no step "%s"; %s',
      tostring(name),
      schema.suggest(name, steps.names)
    )
  return function(self, ...)
    if not stream.is(self) then script.fail("write :%s with a colon, not a dot", name) end
    local args = step.parse and step.parse(...)
      or schema.call(name, step.arguments or {}, step.options or {}, ...)
    local helper = step.before and not self.node.ending and step.before(args)
    return stream.add(step, args, { helper and plan.add(helper, args, { self.node }) or self.node })
  end
end

return stream
