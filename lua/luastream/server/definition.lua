--- What a service is defined as, and the addresses that come of it.
local address_of = require "luastream.address"
local config = require "luastream.server.config"
local http = require "luastream.clients.http"
local schema = require "luastream.schema"
local script = require "luastream.script"
local set = require "luastream.set"
local uuid = require "luastream.library.uuid"

---@class luastream.Definition
---@field id string
---@field service "filter"|"aggregate"|"pipeline"
---@field type "sample"|"http"|"lua"|nil
---@field input_stream string?
---@field output_stream string?
---@field state_stream string?
---@field dead_letter string?
---@field sample_rate number?
---@field url string?
---@field headers table?
---@field concurrency integer?
---@field script string?
---@field partition string?

local definition = {}

--- Whether text may name a stream, a service or a part of a script's path.
---@param text any
---@return boolean
function definition.is_name(text)
  return type(text) == "string" and address_of.is_name(text) and not text:find "^%.%.?$"
end

definition.NAME_RULE = "up to 249 letters, digits, dots, dashes and underscores"

local name = schema.predicate(definition.NAME_RULE, definition.is_name)
local path = schema.predicate(
  'a dotted path such as "user.id"',
  function(value) return schema.key("", { doc = "" }).convert(value) end
)

definition.fields = {
  name("id", { doc = "by default a random one" }),
  schema.choice(
    "service",
    { values = { "filter", "aggregate", "pipeline" }, doc = "what it does" }
  ),
  schema.choice("type", { values = { "sample", "http", "lua" }, doc = "how" }),
  schema.name(
    "input_stream",
    { doc = "a stream's name, `local://direct/stream/NAME`, or any address" }
  ),
  schema.name("output_stream", { doc = "the same" }),
  schema.name(
    "state_stream",
    { doc = "where its positions are shown; by default the output's name and `.state`" }
  ),
  schema.name(
    "dead_letter",
    { doc = "a stream for the messages that fail; without one the service stops at the first" }
  ),
  schema.number("sample_rate", { min = 0, max = 1, doc = "for `sample`: the share to keep" }),
  schema.name("url", { doc = "for `http`" }),
  schema.table("headers", { doc = "for `http`" }),
  schema.count(
    "concurrency",
    { min = 1, max = 10000, doc = "for an `http` filter: calls at once" }
  ),
  schema.name("script", { doc = "for `lua` and `pipeline`: the path of a stored script" }),
  path("partition", { doc = "for an aggregate: there is one for each value of this field" }),
}

local STREAMS = "type input_stream output_stream "

--- By kind, the fields that it needs, and those that it may have too.
local KINDS = {
  ["filter sample"] = { STREAMS .. "sample_rate", "dead_letter" },
  ["filter http"] = { STREAMS .. "url", "dead_letter headers concurrency" },
  ["filter lua"] = { STREAMS .. "script", "dead_letter" },
  ["aggregate http"] = { STREAMS .. "url", "dead_letter headers partition" },
  ["aggregate lua"] = { STREAMS .. "script", "dead_letter partition" },
  ["pipeline lua"] = { "script", STREAMS },
}

--- A description has these too, so that one can be sent back.
local REPORTED = set "state error obstacle disabled read lag"

--- The name of a stream of this server's, if a field's value is one.
---@param text string?
---@return string?
function definition.local_name(text)
  local found = text
    and (text:match "^local://direct/stream/([^?]-)/?$" or text:match "^stream:([^?]*)" or text)
  return definition.is_name(found) and found or nil
end

---@param checked table
local function check_kind(checked)
  local kind = ("%s %s"):format(checked.service, checked.type or "lua")
  if not checked.service then
    script.fail 'service: it needs "service": "filter", "aggregate" or "pipeline"'
  end
  if not KINDS[kind] then
    script.fail('service: there is no %s of the type "%s"', checked.service, checked.type)
  end
  local allowed = set(("id service state_stream %s %s"):format(unpack(KINDS[kind])))
  for field in KINDS[kind][1]:gmatch "%S+" do
    if checked[field] == nil then
      script.fail('service: this %s needs "%s"', checked.service, field)
    end
  end
  for field in pairs(checked) do
    if not allowed[field] then
      script.fail('service: "%s" does not go with this %s', field, checked.service)
    end
  end
end

--- Raises if it is wrong.
---@param given any decoded JSON
---@return luastream.Definition
function definition.check(given)
  if type(given) ~= "table" or given[1] ~= nil then
    script.fail "service: it must be a JSON object"
  end
  if given.type == "javascript" then
    script.fail 'service: JavaScript is not run here; use "type": "lua", with a script that defines map or reduce'
  end
  for field in pairs(REPORTED) do
    given[field] = nil
  end
  local checked = schema.options("service", definition.fields, config.without_nulls(given))
  check_kind(checked)
  if checked.url then http.url(checked.url) end
  http.header_lines(checked.headers)
  for _, field in ipairs { "input_stream", "output_stream", "dead_letter" } do
    local text = checked[field]
    if
      text
      and not definition.local_name(text)
      and (text:find "^local:" or not text:find "[/:]")
    then
      script.fail(
        "service: %s must be an address, or a stream's name: %s",
        field,
        definition.NAME_RULE
      )
    end
  end
  local output = definition.local_name(checked.output_stream)
  checked.id, checked.state_stream =
    checked.id or uuid():sub(1, 8), checked.state_stream or output and output .. ".state"
  checked.state_stream = checked.state_stream
    and (
      definition.local_name(checked.state_stream)
      or script.fail "service: state_stream must name a stream of this server"
    )
  return checked
end

---@param address string
---@param option string
---@param value string
---@return string address with the option, unless it has one
local function with_default(address, option, value)
  if address:find("[?&]" .. option .. "=") then return address end
  return ("%s%s%s=%s"):format(address, address:find "?" and "&" or "?", option, value)
end

--- The address for a field's value.
---@param text string?
---@param group string? for an input, if it can remember its position
---@return string?
function definition.address(text, group)
  local stream = definition.local_name(text)
  local address = stream and not (text or ""):find "^stream:" and "stream:" .. stream or text
  local scheme = address_of.scheme(address) or ""
  local remembers = scheme == "stream" or scheme == "kafka" or scheme:find "^http"
  return address and group and remembers and with_default(address, "group", group) or address
end

return definition
