--- A URL of another `luastream serve`, and the token that goes with it.
local address_of = require "luastream.address"
local client = require "luastream.clients.http"
local codec = require "luastream.json.codec"

local LARGEST_REPLY = 2 ^ 30

---@class luastream.RemoteNode
---@field url string without the token
---@field label string
---@field token string?
---@field ca_file string?
local Node = {}
Node.__index = Node

---@param url string
---@return boolean
function Node.is_stream(url)
  return url:find "^[Hh][Tt][Tt][Pp][Ss]?://[^/?]+/stream/[^/?]+/?%f[?%z]" ~= nil
end

--- This process's own token goes, unasked, to no other machine.
---@param url string
---@return string?
function Node.default_token(url)
  local host = url:match "^%a+://([^/?@]-):?%d*/stream/"
  local is_loopback = host == "localhost"
    or host == "[::1]"
    or host and url:find "^%a+://127%.%d+%.%d+%.%d+[:/]"
  return is_loopback and os.getenv "LUASTREAM_TOKEN" or nil
end

--- Takes `token` and `ca_file` out of a URL's query.
---@param url string
---@param given? { token: string?, ca_file: string? }
---@return luastream.RemoteNode
function Node.at(url, given)
  local found = { token = given and given.token, ca_file = given and given.ca_file }
  local bare, query = client.url(url):match "^([^?]*)%??(.*)$"
  local kept = {}
  for pair in query:gmatch "[^&]+" do
    local name, value = pair:match "^(.-)=(.*)$"
    if name == "token" or name == "ca_file" then
      found[name] = address_of.unescape(value)
    else
      kept[#kept + 1] = pair
    end
  end
  found.url, found.label =
    bare .. (kept[1] and "?" .. table.concat(kept, "&") or ""), client.label(url)
  found.token = found.token or Node.default_token(url)
  return setmetatable(found, Node)
end

---@param url string
---@param timeout number
---@return luastream.Exchange
function Node:get(url, timeout)
  return client.perform {
    method = "GET",
    url = url,
    headers = client.header_lines(self.token and { Authorization = "Bearer " .. self.token }),
    timeout = timeout,
    max_reply = LARGEST_REPLY,
    ca_file = self.ca_file,
  }
end

--- What is wrong with an answer, with the node's own words for it.
---@param reply luastream.Exchange
---@return string
function Node.complaint(reply)
  local body = codec.decode(reply.content or "")
  local reason = type(body) == "table"
      and type(body.error) == "string"
      and ": " .. body.error:sub(1, 200)
    or ""
  return client.complaint(reply) .. reason
end

return Node
