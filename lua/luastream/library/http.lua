--- `ls.http`: calls that read as ordinary ones. A failure is raised, and names the URL and the cause.
local client = require "luastream.clients.http"
local codec = require "luastream.json.codec"
local schema = require "luastream.schema"

local statuses = schema.type("a status, or a list of them", function(value)
  local accepted = {}
  for _, status in pairs(type(value) == "table" and value or { value }) do
    if type(status) ~= "number" then return nil end
    accepted[status] = true
  end
  return accepted
end)

local OPTIONS = schema.join(client.options, {
  statuses("accept", { doc = "those outside 2xx that are returned, and not raised" }),
  schema.size(
    "max_reply",
    { default = "16MiB", min = 1, max = "1GiB", doc = "a larger reply is an error" }
  ),
})
local REQUEST_OPTIONS = schema.join(OPTIONS, {
  schema.text("url", { doc = "" }),
  schema.text("method", { doc = "" }),
  schema.predicate("", function() return true end)("body", { doc = "" }),
})
local DEFAULTS = schema.options("ls.http", OPTIONS)

---@class luastream.Reply
---@field status integer
---@field body string
---@field headers table<string, string> by name in any case; repeats are joined by commas
---@field package exchange luastream.Exchange
local Reply = {}

local ANY_CASE =
  { __index = function(headers, name) return rawget(headers, tostring(name):lower()) end }

function Reply:__index(name)
  if name ~= "headers" then return rawget(Reply, name) end
  local headers = client.headers(self.exchange)
  self.headers = setmetatable(headers, ANY_CASE)
  return headers
end

---@param exchange luastream.Exchange
---@param cause string
local function fail(exchange, cause)
  error(("%s %s: %s"):format(exchange.method, client.label(exchange.url), cause), 0)
end

--- The body's value. Raises if it is not JSON.
---@return any
function Reply:json()
  if getmetatable(self) ~= Reply then error("call it with a colon, as in reply:json()", 0) end
  local value, problem = codec.decode(self.body)
  if problem then fail(self.exchange, "the reply is not JSON: " .. problem) end
  return value
end

---@param method string
---@param url any
---@param value any the body
---@param options table checked
---@return luastream.Reply
local function call(method, url, value, options)
  local body, content_type
  if value ~= nil then
    body, content_type = client.body(value)
  end
  local exchange = client.perform {
    method = method,
    url = client.url(url, options.query),
    headers = client.header_lines(options.headers, content_type),
    body = body,
    timeout = options.timeout,
    max_reply = options.max_reply,
    ca_file = options.ca_file,
  }
  local status = exchange.status or fail(exchange, exchange.problem)
  if (status < 200 or status > 299) and not (options.accept and options.accept[status]) then
    fail(exchange, "status " .. client.status_line(exchange))
  end
  return setmetatable({ status = status, body = exchange.content, exchange = exchange }, Reply)
end

local http = { escape = client.escape }

---@param url string
---@param options? table
---@return luastream.Reply
function http.get(url, options)
  if rawequal(url, http) then error("call it with a dot, as in ls.http.get(url)", 0) end
  return call(
    "GET",
    url,
    nil,
    options == nil and DEFAULTS or schema.options("ls.http.get", OPTIONS, options)
  )
end

---@param url string
---@param body any a string as it is; anything else as JSON
---@param options? table
---@return luastream.Reply
function http.post(url, body, options)
  options = options == nil and DEFAULTS or schema.options("ls.http.post", OPTIONS, options)
  return call("POST", url, body == nil and "" or body, options)
end

---@param given table the options, and `url`, `method` and `body`
---@return luastream.Reply
function http.request(given)
  local options = schema.options("ls.http.request", REQUEST_OPTIONS, given)
  local method = (options.method or options.body == nil and "GET" or "POST"):upper()
  if not method:find "^%u+$" then
    error("ls.http.request: the method must be a word, such as PUT", 0)
  end
  local needs_body = method == "POST" or method == "PUT" or method == "PATCH"
  return call(
    method,
    options.url,
    options.body == nil and needs_body and "" or options.body,
    options
  )
end

return { functions = http, options = OPTIONS, Reply = Reply }
