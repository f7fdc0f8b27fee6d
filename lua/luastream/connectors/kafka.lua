--- What the Kafka source and sink share: addresses, librdkafka's properties, and its messages.
local Health = require "luastream.health"
local address_of = require "luastream.address"
local core = require "luastream.core"
local key = require "luastream.key"
local schema = require "luastream.schema"
local script = require "luastream.script"

local C = core.C

local FIRST_VERSION_WITH_SCRAM = 0x020601ff

--- Delivery depends on these. The values say what to do instead.
local RESERVED = {
  ["bootstrap.servers"] = "put the brokers in the address",
  ["metadata.broker.list"] = "put the brokers in the address",
  ["group.id"] = "use the option group",
  ["enable.auto.commit"] = "offsets are committed after delivery, if there is a group",
  ["enable.auto.offset.store"] = "offsets are stored after delivery",
  ["enable.partition.eof"] = "use the option until_end",
  ["delivery.report.only.error"] = "every delivery must be confirmed",
  ["transactional.id"] = "transactions are not used",
}

--- Other names for properties that we set.
local ALIASES = {
  ["compression.codec"] = "compression.type",
  ["delivery.timeout.ms"] = "message.timeout.ms",
  ["queue.buffering.max.ms"] = "linger.ms",
}

local kafka = {}

kafka.options = {
  schema.duration("metadata_refresh", {
    default = "30s",
    min = 0.01,
    max = "1h",
    doc = "how often brokers and partitions are looked up again",
  }),
  schema.table(
    "rdkafka",
    { doc = "librdkafka's properties by name, such as those for TLS and SASL" }
  ),
}

---@param name any
---@return boolean
function kafka.is_topic(name)
  return type(name) == "string" and address_of.is_name(name) and name ~= "." and name ~= ".."
end

kafka.TOPIC_RULE = "a topic's name is up to 249 letters, digits, dots, dashes and underscores"

--- The topics of an address, each once.
---@param owner string
---@param address luastream.Address
---@return string[]
function kafka.topics(owner, address)
  local topics, seen = {}, {}
  for name in address.path:gmatch "[^,%s]+" do
    if not kafka.is_topic(name) then script.fail("%s: %s", owner, kafka.TOPIC_RULE) end
    topics[#topics + 1], seen[name] = not seen[name] and name or nil, true
  end
  return topics
end

---@param address luastream.Address
---@return string
function kafka.brokers(address)
  local brokers = {}
  for i, host in ipairs(address.hosts) do
    brokers[i] = ("%s:%s"):format(
      host.name:find ":" and "[" .. host.name .. "]" or host.name,
      host.port or 9092
    )
  end
  return table.concat(brokers, ",")
end

---@param text any a C string to free, or null
---@return string?
local function take_text(text) return text ~= nil and core.take_text(text) or nil end

---@param owner string
---@param name any
---@param value any
---@return string value
local function check_property(owner, name, value)
  local text = type(name) == "string"
    and type(value) ~= "table"
    and type(value) ~= "function"
    and key.text(value)
  if not text then
    script.fail('%s: rdkafka takes names and plain values, as in { ["client.id"] = "me" }', owner)
  end
  if RESERVED[name] then
    script.fail('%s: rdkafka cannot set "%s"; %s', owner, name, RESERVED[name])
  end
  local problem = take_text(C.ls_kafka_check_property(name, text))
  if problem and problem:find "^No such configuration property" then
    local names = {}
    for known in assert(take_text(C.ls_kafka_property_table())):gmatch "\n(%l[%w._]*) +|" do
      names[#names + 1] = known
    end
    script.fail(
      '%s: rdkafka has no property "%s"; did you mean "%s"?',
      owner,
      name,
      (schema.nearest(name, names))
    )
  end
  return problem and script.fail("%s: rdkafka: %s", owner, problem) or text
end

--- All of a connector's properties: the script's, and ours where it gave none.
---@param owner string
---@param address luastream.Address
---@param options table
---@param own table<string, any>
---@return table<string, string>
function kafka.properties(owner, address, options, own)
  if address.password then
    script.fail(
      '%s: give credentials as rdkafka = { ["sasl.username"] = ..., ["sasl.password"] = ... }',
      owner
    )
  end
  local properties = {
    ["bootstrap.servers"] = kafka.brokers(address),
    ["client.id"] = "luastream",
    ["socket.nagle.disable"] = "true",
    ["socket.keepalive.enable"] = "true",
    ["reconnect.backoff.max.ms"] = "1000",
    ["topic.metadata.refresh.interval.ms"] = key.text(math.ceil(options.metadata_refresh * 1000)),
  }
  for name, value in pairs(own) do
    properties[name] = key.text(value)
  end
  for name, value in pairs(options.rdkafka or {}) do
    properties[ALIASES[name] or name] = check_property(owner, name, value)
  end
  return properties
end

--- Properties as C takes them. The array borrows the table's strings.
---@param properties table<string, string>
---@return any
function kafka.to_c(properties)
  local list = {}
  for name, value in pairs(properties) do
    list[#list + 1], list[#list + 2] = name, value
  end
  return core.strings(list)
end

--- Librdkafka's words without its timings, and with what it cannot know.
---@param properties table<string, string>
---@param reason string
---@return string
local function explain(properties, reason)
  reason = reason
    :gsub(" %(after %d+ms in state.*$", "")
    :gsub("^%[thrd:.-%]: ", "")
    :gsub("^%S+/[%w-]+: ", "")
  local mechanism = properties["sasl.mechanism"] or properties["sasl.mechanisms"] or ""
  local version = C.rd_kafka_version()
  if reason:find "SASL" and mechanism:find "SCRAM" and version < FIRST_VERSION_WITH_SCRAM then
    local advice =
      "%s. SCRAM with Kafka 4 needs librdkafka 2.6.1, and this is %d.%d.%d: even the right password is refused. Use a newer librdkafka, or PLAIN over TLS"
    return advice:format(reason, version / 2 ^ 24, version / 2 ^ 16 % 256, version / 2 ^ 8 % 256)
  end
  return reason
end

---@param endpoint luastream.Endpoint
---@param on_hopeless fun(report: string)
---@return luastream.Health
function kafka.health(endpoint, on_hopeless)
  return Health.new(
    endpoint.label,
    on_hopeless,
    function(reason) return explain(endpoint.properties, reason) end
  )
end

return kafka
