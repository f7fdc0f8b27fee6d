--- HTTP exchanges for this state. They share its connections, and wait without blocking the thread.
local buffer = require "string.buffer"
local clients = require "luastream.clients"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local ffi = require "ffi"
local key = require "luastream.key"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"

local C = core.C

local USER_AGENT = "User-Agent: luastream/" .. require "luastream.version" .. "\0"

---@class luastream.HttpRequest
---@field method string
---@field url string
---@field headers string as `http.header_lines` makes them
---@field body (string|string.buffer)?
---@field timeout number
---@field max_reply number
---@field ca_file string?
--- As in `ls_http_request`:
---@field is_verbatim boolean?
---@field skips_proxy boolean?
---@field inlet any
---@field inlet_status integer?

--- A request, and what came of it.
---@class luastream.Exchange: luastream.HttpRequest
---@field problem string? why there is no whole reply
---@field is_too_large boolean?
---@field is_untrusted boolean?
---@field status integer?
---@field head string as far as it came
---@field streamed number bytes that went into the inlet
---@field call any while it is under way, for `ls_http_resume` and `ls_http_cancel`
--- With a status:
---@field content string
---@field retry_after number
---@field package changed luastream.Condition

local http = {
  --- These statuses blame the message. Any other failure is an outage.
  REFUSALS = { [400] = true, [413] = true, [415] = true, [422] = true },
}

http.options = {
  schema.table("query", { doc = "names and values to add to the URL; a list repeats its name" }),
  schema.table("headers", { doc = "names and values; a list repeats its name" }),
  schema.duration(
    "timeout",
    { default = 30, min = 0.001, max = "24h", doc = "for the whole call" }
  ),
  schema.name("ca_file", { doc = "the certificates to trust, instead of the system's" }),
}

-- Text that stays text ----------------------------------------------------------------------------

local PERCENT = {}
for byte = 0, 255 do
  PERCENT[string.char(byte)] = ("%%%02X"):format(byte)
end

--- Any bytes, with all but the unreserved characters of a URL as %XX.
---@param text string
---@return string
function http.encode(text) return (text:gsub("[^%w._~-]", PERCENT)) end

--- Text as one part of a path. Raises if the path would name something else instead.
---@param value any
---@return string
function http.escape(value)
  local text = key.text(value)
    or error("ls.http.escape: expected text or a number, but it is nil or null", 0)
  if text:find "^%.?%.?$" then error(('"%s" cannot be a part of a path'):format(text), 0) end
  return http.encode(text)
end

--- Calls `visit` with each name and value, in the order of the names. Null values are left out.
---@param what string
---@param values table
---@param visit fun(name: string, value: string)
local function each_pair(what, values, visit)
  local names = {}
  for name in pairs(values) do
    names[#names + 1] = type(name) == "string" and name
      or error(("the names in %s must be text"):format(what), 0)
  end
  table.sort(names)
  for _, name in ipairs(names) do
    local list = type(values[name]) == "table" and values[name] or { values[name] }
    if next(list) ~= nil and (list[1] == nil or type(list[1]) == "table") then
      error(("%s: %q must be text, a number or a list of those"):format(what, name:sub(1, 64)), 0)
    end
    for i = 1, #list do
      local is_plain, text = pcall(key.text, list[i])
      if not is_plain then
        error(("%s: %q must be text or a number"):format(what, name:sub(1, 64)), 0)
      end
      if text then visit(name, text) end
    end
  end
end

--- Raises unless the URL is one for HTTP.
---@param url any
---@param query table?
---@return string
function http.url(url, query)
  if type(url) ~= "string" or not url:find "^[Hh][Tt][Tt][Pp][Ss]?://[^/?#]" then
    error("the URL must begin with http:// or https://", 0)
  elseif url:find "[%z\1-\32\127]" then
    error(
      ("%s holds a space or a control character; use query, or ls.http.escape"):format(
        http.label(url)
      ),
      0
    )
  end
  if not query then return url end
  local pairs = {}
  each_pair(
    "query",
    query,
    function(name, value) pairs[#pairs + 1] = http.encode(name) .. "=" .. http.encode(value) end
  )
  url = url:match "^[^#]*"
  return pairs[1] and url .. (url:find("?", 1, true) and "&" or "?") .. table.concat(pairs, "&")
    or url
end

--- A URL as messages show it: without its user, password and query.
---@param url string
---@return string
function http.label(url)
  local scheme, rest = url:match "^(.-://)(.*)"
  local authority = rest:match "^[^/?#]*"
  -- A password with a slash or a question mark in it looks like a port and more.
  local is_misread = not authority:find "[@%]]" and authority:find "^[^:]*:%d*%D"
  rest = is_misread and rest:match "^.*@(.*)" or rest:sub(#(authority:match "^.*@" or "") + 1)
  return scheme .. rest:match "^[^?#]*":sub(1, 200)
end

---@param name string
---@return boolean
function http.is_header_name(name) return name:find "^[%w!#$%%&'*+.^_`|~-]+$" ~= nil end

local lines = buffer.new()

--- Headers as C takes them. Raises if one could pass for more than one.
---@param headers table?
---@param content_type string? unless they have one
---@return string
function http.header_lines(headers, content_type)
  if not headers and not content_type then return USER_AGENT end
  local given = {}
  lines:reset()
  each_pair("headers", headers or {}, function(name, value)
    if not http.is_header_name(name) then -- the rest may be a value, and secret
      error(
        ('the header that begins "%s" has a name that HTTP cannot carry'):format(
          name:match "^[%w-]*"
        ),
        0
      )
    end
    if value:find "[%z\1-\8\10-\31\127]" then
      error(
        ("the value of the header %q holds a line break or a control character"):format(name),
        0
      )
    end
    given[name:lower()] = true
    lines:put(name, value:find "%S" and ": " .. value or ";", "\0")
  end)
  if content_type and not given["content-type"] then
    lines:put("Content-Type: ", content_type, "\0")
  end
  if content_type then lines:put "Expect:\0" end
  return lines:put(given["user-agent"] and "" or USER_AGENT):get()
end

--- A body and its type: a string as it is, and anything else as JSON.
---@param value any
---@return string body
---@return string content_type
function http.body(value)
  if type(value) == "string" then return value, "text/plain; charset=utf-8" end
  local json, problem = codec.encode(value)
  return json or error("the body cannot be sent: " .. problem, 0), "application/json"
end

-- Exchanges ---------------------------------------------------------------------------------------

---@type table<integer, luastream.Exchange> anchors what C borrows
local in_flight = {}
local client, last_id = nil, 0
local request = ffi.new "ls_http_request" --[[@as any]]

local function take_reply(event)
  local reply = ffi.cast("ls_http_reply *", event.pointer) --[[@as any]]
  local exchange = in_flight[reply.id]
  exchange.call, exchange.streamed, exchange.is_too_large = nil, reply.streamed, reply.is_too_large
  exchange.head = ffi.string(reply.headers.data, reply.headers.length)
  if reply.is_too_large then
    exchange.problem = exchange.head:find "\n\r?\n$"
        and ("the reply is larger than %d bytes"):format(exchange.max_reply)
      or "the reply's headers are too large"
  elseif reply.problem ~= nil then
    exchange.problem, exchange.is_untrusted = ffi.string(reply.problem), reply.is_untrusted
  else
    exchange.status, exchange.retry_after = reply.status, reply.retry_after
    exchange.content = ffi.string(reply.body.data, reply.body.length)
  end
  in_flight[reply.id] = nil
  C.ls_http_release(reply)
  exchange.changed:notify()
end

--- Waits for the reply, and fills it in.
---@param asked luastream.HttpRequest
---@return luastream.Exchange
function http.perform(asked)
  local exchange = asked --[[@as luastream.Exchange]]
  client, last_id = client or C.ls_http_new(scheduler.listen(take_reply)), last_id % 2 ^ 31 + 1
  request.method, request.url, request.ca_file = exchange.method, exchange.url, exchange.ca_file
  request.headers.data, request.headers.length = exchange.headers, #exchange.headers
  request.body.data, request.body.length = exchange.body, exchange.body and #exchange.body or 0
  request.timeout, request.most_bytes = exchange.timeout, exchange.max_reply
  request.is_verbatim, request.skips_proxy =
    exchange.is_verbatim or false, exchange.skips_proxy or false
  request.inlet, request.inlet_status = exchange.inlet, exchange.inlet_status or 0
  in_flight[last_id], exchange.changed = exchange, scheduler.condition()
  exchange.call = C.ls_http_start(client, request, last_id)
  while not (exchange.status or exchange.problem) do
    scheduler.await(exchange.changed)
  end
  return exchange
end

clients.on_cancel(function(reason)
  for _, exchange in pairs(in_flight) do
    exchange.problem = reason
    exchange.changed:notify()
  end
end)

--- A reply's headers, by name in lower case. Repeats are joined by commas.
---@param exchange luastream.Exchange
---@return table<string, string>
function http.headers(exchange)
  local headers = {}
  for field, value in exchange.head:gmatch "\n([^:\r\n]+):[ \t]*([^\r\n]*)" do
    field, value = field:lower(), value:match "^.*[^ \t]" or ""
    headers[field] = headers[field] and headers[field] .. ", " .. value or value
  end
  return headers
end

--- The status that a reply began with, even if it was too large to take.
---@param exchange luastream.Exchange
---@return integer?
function http.verdict(exchange)
  return exchange.status
    or exchange.is_too_large and tonumber(exchange.head:match "^%S+ (%d+)")
    or nil
end

--- Such as "404 Not Found".
---@param exchange luastream.Exchange
---@return string
function http.status_line(exchange)
  local reason = exchange.head:match "^%S+ %d+ ([^\r\n]+)"
  return http.verdict(exchange) .. (reason and " " .. reason:sub(1, 64) or "")
end

--- What went wrong, in the same words each time: why there is no reply, or else its status.
---@param exchange luastream.Exchange
---@return string
function http.complaint(exchange)
  if not exchange.problem then return "status " .. http.status_line(exchange) end
  return (exchange.problem:gsub(" after %d+ m%a+", ""))
end

return http
