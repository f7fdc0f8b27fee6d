--- What scripts `require`. The manual's library page describes each function.
local C = require("luastream.core").C
local codec = require "luastream.json.codec"
local connectors = require "luastream.connectors"
local log = require "luastream.library.log"
local plan = require "luastream.plan"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"
local stream = require "luastream.plan.stream"

local ls = {
  version = require "luastream.version",
  null = codec.null,
  drop = codec.drop,
  tombstone = codec.tombstone,
  json = {},
  log = { debug = log.debug, info = log.info, warn = log.warn, error = log.error },
  base64 = require "luastream.library.base64",
  hash = require "luastream.library.hash",
  time = require "luastream.library.time",
  uuid = require "luastream.library.uuid",
  cache = require("luastream.library.cache").new,
  counter = require "luastream.library.counter",
  read = require("luastream.library.read").all,
  state = require("luastream.library.shared").state,
}

---@param address string|table|function
---@param options? table
---@return luastream.Stream
function ls.from(address, options)
  if stream.is(address) then script.fail "ls.from: this is a stream already" end
  return stream.from(connectors.source("ls.from", address, options))
end

---@param ... luastream.Stream
---@return luastream.Stream
function ls.merge(...)
  local inputs = {}
  for i = 1, math.max(select("#", ...), 1) do
    local input = select(i, ...)
    if not stream.is(input) then script.fail("ls.merge: argument %d must be a stream", i) end
    inputs[i] = input.node
  end
  return stream.add(require "luastream.steps.merge", {}, inputs)
end

---@param address string
---@param options? table
---@return luastream.Redis
function ls.redis(address, options) return require("luastream.library.redis").new(address, options) end

---@param options table
function ls.configure(options)
  plan.require_loading "ls.configure"
  settings.configure(options)
end

--- Raises if the variable is not set and there is no default.
---@param name string
---@param default? any
---@return any
function ls.env(name, default)
  local value = os.getenv(name) or default
  if value == nil then script.fail("the environment variable %s is not set", name) end
  return value
end

---@param value any
---@return boolean
function ls.is_null(value) return rawequal(value, nil) or rawequal(value, codec.null) end

---@param list? table
---@return table
function ls.array(list)
  if list ~= nil and type(list) ~= "table" then
    script.fail("ls.array: expected a table, not %s", type(list))
  end
  return codec.mark_list(list or {})
end

---@return number seconds since the epoch
function ls.now() return C.ls_now() end

---@param duration number|string
function ls.sleep(duration)
  local seconds = type(duration) == "number" and duration < 0 and 0 or schema.seconds(duration)
  scheduler.sleep(
    seconds or script.fail 'ls.sleep: expected seconds, or text such as "500ms"',
    true
  )
end

---@param text string
---@return any
function ls.json.decode(text)
  if type(text) ~= "string" then
    error(("ls.json.decode: expected text, not %s"):format(type(text)), 0)
  end
  local value, problem = codec.decode(text)
  if problem then error(problem, 0) end
  return value
end

---@param value any
---@return string
function ls.json.encode(value)
  local text, problem = codec.encode(value)
  return text or error(problem, 0)
end

return setmetatable(ls, {
  __index = function(_, name)
    if name == "http" then
      ls.http = require("luastream.library.http").functions
      return ls.http
    end
    local names = { "http" }
    for known in pairs(ls) do
      names[#names + 1] = known
    end
    table.sort(names)
    script.fail('luastream has no "%s"; %s', tostring(name), schema.suggest(name, names))
  end,
})
