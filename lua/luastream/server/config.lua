--- The server's configuration: from a file, from a URL, or by default.
local codec = require "luastream.json.codec"
local files = require "luastream.files"
local listener = require "luastream.server.listener"
local schema = require "luastream.schema"

local config = {}

config.fields = {
  schema.group("streams", {
    schema.name(
      "path",
      { default = "./streamdata/", doc = "the data folder; `--data` overrides it" }
    ),
    schema.count("commit_batch_size", {
      default = 32,
      min = 1,
      doc = "the most POSTs that gather while a commit is under way, before they go to the store",
    }),
    schema.number(
      "commit_batch_timeout",
      { default = 50, min = 0, doc = "the most milliseconds for which they do" }
    ),
  }),
  schema.group("api", {
    schema.name(
      "host",
      { default = "127.0.0.1", doc = "where to listen; `--http` overrides it and the port" }
    ),
    schema.count("port", { default = 8080, min = 0, max = 65535, doc = "0 takes any" }),
    schema.name("certificate", { doc = "a PEM file, for TLS" }),
    schema.name("key", { doc = "that of its private key" }),
    schema.size(
      "max_body",
      { default = "16MiB", min = 1, max = "1GiB", doc = "a larger request gets 413" }
    ),
    schema.count("max_connections", {
      default = listener.MAX_CONNECTIONS,
      min = 1,
      max = 20000,
      doc = "a request on one more gets 503",
    }),
    schema.duration("request_timeout", {
      default = listener.REQUEST_TIMEOUT,
      min = 1,
      max = "1h",
      doc = "a request that takes longer to arrive gets 408, and a connection that is idle for so long is closed",
    }),
  }),
  schema.group("services", {
    schema.size("memory", {
      default = "512MiB",
      min = "8MiB",
      doc = "what one service's Lua and `memory:` caches may hold",
    }),
    schema.duration("call_timeout", {
      default = 10,
      min = 0.5,
      doc = "the longest that a script may load, or compute for one message; also how long a stop waits",
    }),
  }),
}

--- Takes out the fields that are null, which count as missing.
---@param value any
---@return any
function config.without_nulls(value)
  for name, field in pairs(type(value) == "table" and value or {}) do
    if rawequal(config.without_nulls(field), codec.null) then value[name] = nil end
  end
  return value
end

---@param url string
---@return string text
---@return string label
local function fetch(url)
  local node = require("luastream.connectors.node").at(url)
  local reply = node:get(node.url, 30)
  if reply.status ~= 200 then
    error(("cannot get %s: %s"):format(node.label, node.complaint(reply)), 0)
  end
  return reply.content, node.label
end

---@param path string
---@param what string
---@return string
local function read(path, what)
  local text, problem = files.read(path)
  return text or error(("cannot read the %s %s"):format(what, problem), 0)
end

--- Raises if it is wrong.
---@param place string? a path or a URL
---@return table
function config.load(place)
  local text, label = "{}", "the configuration"
  if place and place:lower():find "^https?://" then
    text, label = fetch(place)
  elseif place then
    text, label = read(place, "configuration"), place
  end
  local given, problem = codec.decode((text:gsub("^\239\187\191", ""):gsub("^%s*$", "{}")))
  if problem then error(("%s is not JSON: %s"):format(label, problem), 0) end
  local checked = schema.options(label, config.fields, config.without_nulls(given))
  local api = checked.api
  if (api.key == nil) ~= (api.certificate == nil) then
    error(label .. ": api: TLS needs both certificate and key", 0)
  end
  api.key, api.certificate =
    api.key and read(api.key, "key"), api.key and read(api.certificate, "certificate")
  return checked
end

return config
