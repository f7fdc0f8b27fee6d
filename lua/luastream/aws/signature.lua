--- AWS Signature Version 4. It is made here because no way of asking libcurl for it is right in all
--- of its versions.
local C = require("luastream.core").C
local ffi = require "ffi"
local hash = require "luastream.library.hash"
local http = require "luastream.clients.http"
local time = require "luastream.library.time"

--- A request, as far as it is signed.
---@class luastream.Signable
---@field method string
---@field path string encoded, as it is sent
---@field query string as `signature.query` makes it
---@field headers table<string, string> by name in lower case, with `host`
---@field body (string|string.buffer)?

local signature = {}

local digest = ffi.new "uint8_t[32]"

---@param values table<string, string>
---@return string[]
local function sorted_names(values)
  local names = {}
  for name in pairs(values) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

--- A query or a form, in the one spelling that is signed as it is sent.
---@param values table<string, string>?
---@return string
function signature.query(values)
  values = values or {}
  local fields = {}
  for i, name in ipairs(sorted_names(values)) do
    fields[i] = name .. "=" .. http.encode(values[name])
  end
  return table.concat(fields, "&")
end

---@type table<luastream.AwsKeys, table<string, string>> the latest, by its scope
local signing_keys = setmetatable({}, { __mode = "k" })

---@param keys luastream.AwsKeys
---@param scope string
---@return string
local function signing_key(keys, scope)
  local known = signing_keys[keys] and signing_keys[keys][scope]
  if known then return known end
  local key = "AWS4" .. keys.secret
  for part in scope:gmatch "[^/]+" do
    C.ls_hmac_sha256(key, #key, part, #part, digest)
    key = ffi.string(digest, 32)
  end
  signing_keys[keys] = { [scope] = key }
  return key
end

--- Adds the headers that authenticate a request.
---@param request luastream.Signable
---@param keys luastream.AwsKeys
---@param service string
---@param region string
---@param now number epoch seconds
function signature.sign(request, keys, service, region, now)
  local headers, stamp = request.headers, time.format(now, "%Y%m%dT%H%M%SZ")
  local body_hash = hash.sha256(request.body or "")
  headers["x-amz-date"], headers["x-amz-security-token"] = stamp, keys.token
  headers["x-amz-content-sha256"] = service == "s3" and body_hash or nil

  local names, lines = sorted_names(headers), {}
  for i, name in ipairs(names) do
    lines[i] = ("%s:%s\n"):format(name, headers[name])
  end
  local signed = table.concat(names, ";")
  local canonical = table.concat(
    { request.method, request.path, request.query, table.concat(lines), signed, body_hash },
    "\n"
  )
  local scope = ("%s/%s/%s/aws4_request"):format(stamp:sub(1, 8), region, service)
  local text = ("AWS4-HMAC-SHA256\n%s\n%s\n%s"):format(stamp, scope, hash.sha256(canonical))
  headers.authorization = ("AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s"):format(
    keys.id,
    scope,
    signed,
    hash.hmac_sha256(signing_key(keys, scope), text)
  )
end

return signature
