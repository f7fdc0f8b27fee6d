--- Chooses the connector for an address, and checks a plan's connectors together.
local C = require("luastream.core").C
local address_of = require "luastream.address"
local schema = require "luastream.schema"
local script = require "luastream.script"
local set = require "luastream.set"

--- A source or sink as a script declared it.
---@class luastream.Endpoint
---@field connector table the module that serves it
---@field address any
---@field addresses string[]? several to read one after another, instead
---@field options table
---@field label string how messages name it; it holds no secret
---@field is_stream boolean? an embedded one
--- A source:
---@field replayable boolean? what it has not acknowledged can be read again
---@field remembers boolean? the next run goes on where this one ended
---@field endless boolean? it waits for more
---@field is_raw boolean? its records need not be parsed until a step reads them
---@field on_commit fun(count: integer)? told how many of a list's or function's messages are done
---@field is_queue boolean? a retry's
---@field peeks boolean? it must commit, delete and hold back nothing
---@field has_places boolean? the store can keep its positions, for the `folds` in its options
---@field starts_afresh boolean? it feeds state that a restart empties, so it reads all again then
---@field mark string? another node's, for that position
---@field done number? a stream's position when it was last closed
--- A sink:
---@field takes_raw boolean? it does not need its records to be JSON
---@field has_headers boolean?
---@field routing table[]? operations that choose each message's key and destination
---@field outlasts_run boolean? what it is given is not given again, so it must not wait for the end
--- The connectors' own:
---@field files string[]?
---@field size number?
---@field destination luastream.Destination?
---@field topics string[]
---@field properties table<string, string>
---@field arrays any[]?

--- A source that has started.
---@class luastream.Reading
---@field stop fun() asks for its end; safe to repeat
---@field free fun()? after its end, once all its batches have their verdicts
---@field on_close fun()?
---@field catch_up fun()? asks for LS_CAUGHT_UP
---@field health luastream.Health? it has a server, and sends LS_CLOSED after its end

--- Every connector. Its modules are `NAME_source` and `NAME_sink` in this folder, unless it has `only`
--- one side. The reference shows its `title`, and the `form` of a source's address.
local KINDS = {
  { name = "file", title = "File", form = '`"-"` for stdin, a path, a glob' },
  { name = "kafka", title = "Kafka", schemes = set "kafka", form = "`kafka://HOST:PORT/TOPIC`" },
  { name = "stream", title = "Stream", schemes = set "stream", form = "`stream:NAME`" },
  { name = "s3", title = "S3", schemes = set "s3", form = "`s3://BUCKET/PREFIX`" },
  { name = "http", title = "HTTP", schemes = set "http https", form = "another node's stream" },
  {
    name = "lua",
    title = "Lua",
    only = "source",
    form = "a Lua list, or a function that is called until it returns nil",
  },
}

local connectors = {}

---@param name string
---@param side "source"|"sink"
---@return table
local function load(name, side) return require(("luastream.connectors.%s_%s"):format(name, side)) end

--- Loads all the connectors of a side, to describe them.
---@param side "source"|"sink"
---@return { kind: { name: string, title: string, form: string }, module: table }[]
function connectors.all(side)
  local all = {}
  for _, kind in ipairs(KINDS) do
    if (kind.only or side) == side then
      all[#all + 1] = { kind = kind, module = load(kind.name, side) }
    end
  end
  return all
end

---@param owner string
---@param scheme string
---@param side "source"|"sink"
---@return string
local function name_for(owner, scheme, side)
  for _, kind in ipairs(KINDS) do
    if kind.schemes and kind.schemes[scheme] and (kind.only or side) == side then
      return kind.name
    end
  end
  return script.fail('%s: there is no %s for "%s:" addresses', owner, side, scheme)
end

--- The module for one side of an address, the address as that takes it, and its checked options.
---@param owner string
---@param side "source"|"sink"
---@param address any
---@param given any
---@param fields? fun(connector: table): luastream.Field[] by default its `options`
---@return table connector, any address, table options
local function choose(owner, side, address, given, fields)
  local scheme, kind = address_of.scheme(address), type(address)
  local is_lua = side == "source" and (kind == "table" or kind == "function")
  if kind ~= "string" and not is_lua then
    local expected = side == "source" and "text, a list or a function" or "text"
    script.fail("%s: the address must be %s, not %s", owner, expected, kind)
  elseif address == "" or (not is_lua and address:find "%z") then
    script.fail("%s: the address is no path", owner)
  end
  local connector =
    load(scheme and name_for(owner, scheme, side) or is_lua and "lua" or "file", side)
  local known = fields and fields(connector) or connector.options
  if not scheme or connector.takes_urls then
    return connector, address, schema.options(owner, known, given)
  end
  local parsed = address_of.parse(owner, address)
  return connector, parsed, address_of.options(owner, parsed, known, given)
end

---@param owner string
---@param address any
---@param given any
---@return luastream.Endpoint
function connectors.source(owner, address, given)
  local connector, place, options = choose(owner, "source", address, given)
  return connector.declare(owner, place, options)
end

--- A source to look at what is there now or, from its end, at what comes. It joins no group, which
--- would rebalance that.
---@param owner string
---@param address string
---@param given any
---@return luastream.Endpoint
function connectors.peeking_source(owner, address, given)
  local connector, place, options = choose(owner, "source", address, given)
  local starts_at_end = options.start == "latest" or options.start == C.LS_LATEST
  options.group, options.until_end = nil, not starts_at_end
  local endpoint = connector.declare(owner, place, options)
  endpoint.peeks = true
  return endpoint
end

---@param owner string
---@param address any
---@param given any
---@return luastream.Endpoint
function connectors.sink(owner, address, given)
  local connector, place, options = choose(owner, "sink", address, given)
  return connector.declare(owner, place, options)
end

--- A sink for dead letters.
---@param owner string
---@param address any
---@param given any
---@param own luastream.Field[] the handler's options, which are among those given
---@return luastream.Endpoint
function connectors.letter_sink(owner, address, given, own)
  local connector, place, options = choose(
    owner,
    "sink",
    address,
    given,
    function(connector) return schema.join(own, connector.letter_options or {}) end
  )
  options.takes_letters = true
  return connector.declare(owner, place, options)
end

--- Finds the inputs, and raises if the plan must not run. It writes nothing.
---@param version luastream.Version
---@param open? table<luastream.Endpoint, true> those that run already, and are not checked again
---@param gone? table<string, true> what the `leave` of connectors has noted, as they closed
function connectors.check(version, open, gone)
  local stages, claims = version.stages, { inputs = {}, outputs = {}, open = {}, gone = gone or {} }
  open = open or {}
  for endpoint in pairs(open) do
    if endpoint.connector.claim then endpoint.connector.claim(endpoint, claims) end
  end
  for _, stage in ipairs(stages) do
    local node = stage.node or stage.reads
    if node and node.source and not open[node.source] then
      node.source.connector.check(node.source, node.where, claims)
    end
    if node and node.source and version.settings.restart and not node.source.replayable then
      script.fail_at(
        node.where,
        "restart needs sources that can be read again, and %s cannot",
        node.source.label
      )
    end
  end
  for _, stage in ipairs(stages) do
    local sink = stage.node and stage.node.sink
    for node in pairs(sink and stage.sources or {}) do
      if sink and (node.source.endless or node.source.remembers) then sink.outlasts_run = true end
    end
    if sink then sink.connector.check(sink, stage.node.where, claims) end
  end
end

--- Equal for equal data. Functions are not a connector's own: the steps around it call them.
---@param value any
---@return string
local function spelling(value)
  if type(value) == "function" then return "function" end
  if type(value) ~= "table" then return ("%q"):format(tostring(value)) end
  local fields = {}
  for name, field in pairs(value) do
    fields[#fields + 1] = spelling(name) .. "=" .. spelling(field)
  end
  table.sort(fields)
  return "{" .. table.concat(fields, ",") .. "}"
end

--- Gives each node with a source, or each with a sink, a name that it has in another version of the
--- script only if that connector is unchanged.
---@param nodes luastream.Node[]
---@param side "source"|"sink"
---@return table<string, luastream.Node>
function connectors.by_identity(nodes, side)
  local found = {}
  for _, node in ipairs(nodes) do
    local endpoint = node[side]
    local identity = endpoint
      and (endpoint.connector.identity or spelling)(endpoint.address)
        .. spelling(endpoint.options)
    while found[identity] do
      identity = identity .. "+"
    end
    if identity then found[identity] = node end
  end
  return found
end

return connectors
