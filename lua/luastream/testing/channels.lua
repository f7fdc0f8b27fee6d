--- Stand-ins for a script's sources and sinks. Each address is a list of messages with a name, and what
--- is written to a topic reaches the sources that read it.
local Writer = require "luastream.engine.writer"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local packed_pairs = require "luastream.engine.pairs"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"

local C = core.C

---@class luastream.TestMessage
---@field bytes string? nil for a tombstone
---@field is_text boolean? a step made it as a string
---@field key string?
---@field headers luastream.Pair[]
---@field time number
---@field object string? its key, in a bucket
---@field entry string? in an archive

---@class luastream.Channel
---@field name string
---@field is_topic boolean
---@field messages luastream.TestMessage[]
---@field readers fun(sent: luastream.TestMessage, position: integer)[]

---@class luastream.Channels
---@field by_name table<string, luastream.Channel>
---@field takes_any_topic boolean? a sink chooses its topics
local Channels = {}
Channels.__index = Channels

---@return luastream.Channels
function Channels.new() return setmetatable({ by_name = {} }, Channels) end

---@param name string
---@param is_topic boolean
---@return luastream.Channel
function Channels:open(name, is_topic)
  self.by_name[name] = self.by_name[name]
    or { name = name, is_topic = is_topic, messages = {}, readers = {} }
  return self.by_name[name]
end

--- The channel of a topic, an address, or the end of only one address.
---@param name string
---@return luastream.Channel
function Channels:find(name)
  name = name:match "^stream:(.*)" or name
  if self.by_name[name] then return self.by_name[name] end
  local names, found = {}, {}
  for known, channel in pairs(self.by_name) do
    names[#names + 1] = known
    found[#found + 1] = known:sub(-#name - 1) == "/" .. name and channel or nil
  end
  if #found == 1 then return found[1] end
  if #found == 0 and self.takes_any_topic then return self:open(name, true) end
  table.sort(names)
  error(
    ('"%s" is not just one of the script\'s addresses: %s'):format(name, table.concat(names, ", ")),
    0
  )
end

---@param channel luastream.Channel
---@param sent luastream.TestMessage
function Channels.append(channel, sent)
  channel.messages[#channel.messages + 1] = sent
  for _, read in ipairs(channel.readers) do
    read(sent, #channel.messages)
  end
end

---@param endpoint luastream.Endpoint
---@return luastream.Channel[]
function Channels:of(endpoint)
  local channels = { not endpoint.topics and self:open(endpoint.label, false) or nil }
  for i, topic in ipairs(endpoint.topics or {}) do
    channels[i] = self:open(topic, true)
  end
  return channels
end

--- One message as a batch, as the endpoint's own connector would give it.
---@param endpoint luastream.Endpoint
---@param channel luastream.Channel
---@param sent luastream.TestMessage
---@param position integer
---@return luastream.Batch
local function batch_of(endpoint, channel, sent, position)
  local batch, format = C.ls_batch_new(core.context.job, 0), endpoint.options.format
  local envelope = C.ls_batch_envelope(batch, nil)
  local bucket = sent.object and channel.name:match "^s3://[^/]*"
  local place = bucket and bucket .. "/" .. sent.object or channel.name
  message.store(batch, channel.is_topic and envelope.topic or envelope.path, place)
  message.store(batch, envelope.entry, sent.entry)
  message.store(batch, envelope.key, sent.key)
  message.store(batch, envelope.headers, packed_pairs.pack(sent.headers))
  envelope.time, envelope.offset = sent.time, position - 1
  local kind = not sent.bytes and C.LS_TOMBSTONE
    or (format == "text" or format == "bytes") and C.LS_TEXT
    or endpoint.is_raw and C.LS_RAW
    or C.LS_JSON
  local model =
    ffi.new("ls_record", { envelope = envelope, line = channel.is_topic and 0 or position })
  C.ls_batch_add_value(batch, model, kind, sent.bytes or "null", #(sent.bytes or "null"))
  return batch
end

--- Has a source read channels instead.
---@param endpoint luastream.Endpoint
function Channels:replace_source(endpoint)
  local channels = self:of(endpoint)
  local function start(_, lane, port)
    local source, has_ended =
      C.ls_fed_source(core.context.job, port, lane, scheduler.listen(function() end)), false
    for _, channel in ipairs(channels) do
      table.insert(channel.readers, function(sent, position)
        if not has_ended then
          C.ls_source_deliver(source, batch_of(endpoint, channel, sent, position), position)
        end
      end)
    end
    return {
      catch_up = function() C.ls_port_send(port, C.LS_CAUGHT_UP, 0, nil) end,
      stop = function()
        if not has_ended then C.ls_source_end(source, C.LS_EXHAUSTED) end
        has_ended = true
      end,
    }
  end
  endpoint.connector, endpoint.replayable, endpoint.endless = { start = start }, true, true
end

---@param record luastream.Record
---@return luastream.TestMessage
local function message_of(record)
  return {
    bytes = message.bytes_of(record),
    is_text = record.kind == C.LS_TEXT,
    key = core.text(record.envelope.key),
    headers = packed_pairs.unpack(record.envelope.headers),
    time = record.envelope.time,
  }
end

--- Has a sink write to channels instead. What it would refuse without asking a server, it still does.
---@param endpoint luastream.Endpoint
function Channels:replace_sink(endpoint)
  local channel, real = self:of(endpoint)[1], endpoint.connector
  self.takes_any_topic = self.takes_any_topic or type(endpoint.options.topic) == "function"
  local function open()
    local writer = Writer.new(real.formatter and real.formatter(endpoint) or {}) --[[@as table]]
    function writer.write(_, batch, counted_as)
      for i = 0, batch.count - 1 do
        local topic = core.text(batch.records[i].envelope.destination)
        Channels.append(topic and self:open(topic, true) or channel, message_of(batch.records + i))
      end
      tally.add(counted_as, batch.count)
      C.ls_batch_settle(batch)
    end
    function writer.flush() end
    function writer.close() end
    return writer
  end
  endpoint.connector = { open = open }
end

--- The doc of a message.
---@param sent luastream.TestMessage
---@return any
function Channels.doc_of(sent)
  if not sent.bytes then return codec.tombstone end
  local value, problem = codec.decode(sent.bytes)
  if sent.is_text or problem then return sent.bytes end
  return value
end

return Channels
