--- Chooses the connector for an address, and opens a job's sinks.
local schema = require "luastream.schema"
local script = require "luastream.script"

--- A source or sink as a script declared it.
---@class luastream.Endpoint
---@field connector table the module that serves it
---@field address any
---@field addresses string[]? several to read one after another, instead
---@field options table
---@field label string how messages name it; it holds no secret
---@field replayable boolean? a source that can be read again from its start
---@field files string[]? a file source's paths
---@field size number? and their bytes
---@field destination luastream.Destination? a file sink's file

local connectors = {}

---@param owner string
---@param address string
local function refuse_schemes(owner, address)
  local scheme = address:match "^(%a[%w+]*://)" or address:match "^(stream:)"
  if scheme then script.fail('%s: there is no connector for "%s" addresses', owner, scheme) end
  if address == "" or address:find "%z" then script.fail("%s: the address is no path", owner) end
end

---@param owner string
---@param address any
---@param options any
---@return luastream.Endpoint
function connectors.source(owner, address, options)
  local kind = type(address)
  if kind == "string" then
    refuse_schemes(owner, address)
  elseif kind ~= "table" and kind ~= "function" then
    script.fail("%s: the address must be text, a list or a function, not %s", owner, kind)
  end
  local connector = require(
    kind == "string" and "luastream.connectors.file_source" or "luastream.connectors.lua_source"
  )
  return connector.declare(owner, address, schema.options(owner, connector.options, options))
end

---@param owner string
---@param address string
---@param options table already checked
---@return luastream.Endpoint
function connectors.sink(owner, address, options)
  refuse_schemes(owner, address)
  return require("luastream.connectors.file_sink").declare(owner, address, options)
end

--- Finds the inputs, and raises if the plan must not run. It writes nothing.
---@param nodes luastream.Node[]
function connectors.check(nodes)
  local claims = { inputs = {}, outputs = {} }
  for _, side in ipairs { "source", "sink" } do
    for _, node in ipairs(nodes) do
      if node[side] then node[side].connector.check(node[side], node.where, claims) end
    end
  end
end

--- Fills `job.writers`. Returns false, having failed the job, if a sink cannot be opened.
---@param nodes luastream.Node[]
---@param job luastream.Job
---@return boolean
function connectors.open_sinks(nodes, job)
  for _, node in ipairs(nodes) do
    if node.sink then
      local writer, problem = node.sink.connector.open(node.sink, job)
      if not writer then
        job:fail(("%s%s"):format(node.where and node.where .. ": " or "", problem))
        return false
      end
      job.writers[node] = writer
    end
  end
  return true
end

return connectors
