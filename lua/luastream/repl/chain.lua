--- A stream at the prompt. It only notes its calls, so that each preview can declare them afresh,
--- whatever else has been made of the same stream.
local ls = require "luastream"
local plan = require "luastream.plan"
local script = require "luastream.script"

---@class luastream.Call
---@field name string a step's, "from" or "merge"
---@field inputs luastream.Call[]
---@field args any[]
---@field count integer of the arguments
---@field where string?

---@alias luastream.Declare fun(call: luastream.Call, inputs: luastream.Stream[]): luastream.Stream

local chain = {}

local from, merge = ls.from, ls.merge

---@type table<any, luastream.Call> the last call of each value that stands for a stream
local calls = setmetatable({}, { __mode = "k" })

--- The last call of a stream; nil for any other value.
---@param value any
---@return luastream.Call?
function chain.call_of(value) return calls[value] end

--- Makes a call as a script would.
---@type luastream.Declare
function chain.declare_as_typed(call, inputs)
  if call.name == "from" then return from(unpack(call.args, 1, call.count)) end
  if call.name == "merge" then return merge(unpack(inputs)) end
  return inputs[1][call.name](inputs[1], unpack(call.args, 1, call.count))
end

--- Starts a new plan with the calls that lead to `last`.
---@param last luastream.Call
---@param declare luastream.Declare
---@return luastream.Stream
function chain.declare(last, declare)
  local streams = {}
  local function visit(call)
    if streams[call] then return streams[call] end
    local inputs = {}
    for i, input in ipairs(call.inputs) do
      inputs[i] = visit(input)
    end
    local stream = declare(call, inputs)
    if stream ~= inputs[1] then stream.node.where = call.where end
    streams[call] = stream
    return stream
  end
  plan.reset()
  return visit(last)
end

--- A chain is no table, so that it cannot pass for an empty doc.
local prototype = newproxy(true)
local Chain = getmetatable(prototype)

function Chain.__tostring() return "<stream>" end

--- Raises what the call would raise in a script.
---@param name string
---@param inputs luastream.Call[]
---@return any stream
local function add(name, inputs, ...)
  plan.require_loading(name)
  local call = {
    name = name,
    inputs = inputs,
    args = { ... },
    count = select("#", ...),
    where = script.where(),
  }
  chain.declare(call, chain.declare_as_typed)
  local stream = newproxy(prototype)
  calls[stream] = call
  return stream
end

function Chain.__index(_, name)
  if type(name) ~= "string" then return nil end
  return function(self, ...)
    if not calls[self] then script.fail("write :%s with a colon, not a dot", name) end
    return add(name, { calls[self] }, ...)
  end
end

--- Whether a stream is a list too.
---@param stream any
---@return boolean
function chain.is_list(stream) return getmetatable(stream) ~= Chain end

--- `ls.from` at the prompt.
---@param address any
---@param options? table
function chain.from(address, options)
  if getmetatable(address) == Chain then script.fail "ls.from: this is a stream already" end
  return add("from", {}, address, options)
end

--- `ls.merge` at the prompt.
function chain.merge(...)
  local inputs = {}
  for i = 1, select("#", ...) do
    inputs[i] = calls[select(i, ...)] or script.fail("ls.merge: argument %d must be a stream", i)
  end
  return add("merge", inputs)
end

--- Lets a list stand for the stream of an address too.
---@param list any[]
---@param address string
---@return any[] list
function chain.adopt(list, address)
  calls[list] = calls[chain.from(address)]
  return setmetatable(list, { __index = Chain.__index })
end

return chain
