--- One attempt at a call to AWS, and what its reply means.
local C = require("luastream.core").C
local codec = require "luastream.json.codec"
local http = require "luastream.clients.http"
local set = require "luastream.set"
local signature = require "luastream.aws.signature"
local xml = require "luastream.aws.xml"

--- With every byte escaped: a page of a thousand of the longest keys, and ten messages of a mebibyte.
local LARGEST_REPLY = { s3 = 2 ^ 23, sqs = 2 ^ 26, sts = 2 ^ 20 }
local LONGEST_MESSAGE = 300

--- Whatever their status, these ask for another try.
local PASSING =
  set "RequestTimeout RequestTimeoutException SlowDown InternalError Throttling ThrottlingException RequestThrottled OverLimit KmsThrottled IDPCommunicationError"

---@class luastream.AwsRequest
---@field action string as a policy names it
---@field resource string what that is done to
---@field method string
---@field path string? encoded, below its place
---@field query table<string, string>?
---@field headers table<string, string>? by name in lower case
---@field body (string|string.buffer)?
---@field timeout number
---@field inlet any
---@field inlet_status integer?
--- For a session:
---@field place (fun(): luastream.AwsPlace)?
---@field bucket string? S3 may say that it is in another region
---@field accepts table<string|integer, true>? error codes and statuses that are answers too

---@class luastream.AwsReply
---@field exchange luastream.Exchange
---@field document luastream.Element? if it looks like XML
---@field code string? of an error
---@field problem string? why the call has failed. It holds no secret
---@field is_passing boolean? another try may do better

local request = {}

--- Some services repeat the request, with its token, after the first line of a message.
---@param message string
---@param secrets luastream.AwsKeys
---@return string
local function without_secrets(message, secrets)
  message = message:match "[^\r\n]*":gsub(("%x"):rep(64), "(hidden)")
  for _, secret in pairs { secrets.id, secrets.secret, secrets.token } do
    local start = message:find(secret, 1, true)
    if start then message = message:sub(1, start - 1) .. "(hidden)" end
  end
  return message:sub(1, LONGEST_MESSAGE)
end

--- Those of a reply that is a JSON object.
---@param reply luastream.AwsReply
---@return table?
function request.fields(reply)
  local content = reply.exchange.content
  return content:find "^%s*{" and codec.decode(content) or nil
end

---@param reply luastream.AwsReply
---@return string? code
---@return string? message
local function error_in(reply)
  if reply.document then
    return xml.text(reply.document, "Code"), xml.text(reply.document, "Message")
  end
  local fields = request.fields(reply) or {}
  local message = fields.message or fields.Message
  return type(fields.__type) == "string" and fields.__type:match "[^#]*$" or nil,
    type(message) == "string" and message or nil
end

--- What an exchange came to.
---@param exchange luastream.Exchange
---@param secrets luastream.AwsKeys
---@return luastream.AwsReply
function request.interpret(exchange, secrets)
  local reply, status = { exchange = exchange }, exchange.status
  if not status then
    reply.problem = http.complaint(exchange)
    reply.is_passing = not (exchange.is_untrusted or exchange.is_too_large)
    return reply
  end
  reply.document = exchange.content:find "^%s*<" and xml.parse(exchange.content) or nil
  -- S3 may have sent 200 before it failed.
  local has_failed_late = status == 200 and reply.document and reply.document.name == "Error"
  if status >= 200 and status <= 299 and not has_failed_late then return reply end

  local code, message = error_in(reply)
  reply.code = code and without_secrets(code, secrets)
  reply.problem = (reply.code or http.complaint(exchange))
    .. (message and ": " .. without_secrets(message, secrets) or "")
  reply.is_passing = has_failed_late
    or PASSING[code]
    or status == 408
    or status == 429
    or (status >= 500 and status ~= 501)
  return reply
end

--- The exchange that makes a request. Without keys it is not signed.
---@param asked luastream.AwsRequest
---@param place luastream.AwsPlace
---@param keys luastream.AwsKeys
---@return luastream.HttpRequest
function request.prepare(asked, place, keys)
  local origin, host, base = place.url:match "^(.-//([^/]*))(.*)$"
  local path = base .. (asked.path or "")
  local signable = {
    method = asked.method,
    path = path == "" and "/" or path,
    query = signature.query(asked.query),
    headers = { host = host },
    body = asked.body,
  }
  for name, value in pairs(asked.headers or {}) do
    signable.headers[name] = value
  end
  if keys.id then signature.sign(signable, keys, place.service, place.region, C.ls_now()) end
  return {
    method = asked.method,
    url = origin .. signable.path .. (asked.query and "?" .. signable.query or ""),
    headers = http.header_lines(signable.headers, signable.headers["content-type"]),
    body = asked.body,
    timeout = asked.timeout,
    max_reply = asked.inlet and 2 ^ 16 or LARGEST_REPLY[place.service],
    ca_file = place.ca_file,
    is_verbatim = true,
    inlet = asked.inlet,
    inlet_status = asked.inlet_status,
  }
end

return request
