--- Addresses of servers: `scheme://user:password@hosts/path?name=value`. No error here repeats one,
--- since it may hold a secret.
local schema = require "luastream.schema"
local script = require "luastream.script"

---@class luastream.Address
---@field scheme string in lower case
---@field user string?
---@field password string?
---@field hosts { name: string, port: string? }[]
---@field path string without its first and last slash
---@field is_folder boolean the path ended with one
---@field query table<string, string>
---@field label string how messages name it: without the user, the password and the query

local address = {}

---@param text any
---@return string? scheme
function address.scheme(text)
  local scheme = type(text) == "string"
    and (text:match "^%s*(%a[%w+]*)://" or text:match "^(stream):")
  return scheme and scheme:lower() or nil
end

--- Turns each %XX into its byte.
---@param text string
---@return string
local function unescape(text)
  return (
    text:gsub("%%(%x%x)", function(hex)
      return string.char(tonumber(hex, 16) --[[@as integer]])
    end)
  )
end

address.unescape = unescape

---@param owner string
---@param authority string
local function parse_hosts(owner, authority)
  local hosts = {}
  for host in (authority .. ","):gmatch "%s*(.-)%s*," do
    local name, port = host:match "^%[([%x:.]+)%](.*)$"
    if not name then
      name, port = host:match "^([%w._-]+)(.*)$"
    end
    local number = name and tonumber(port:match "^:(%d+)$" or "")
    if not name or (port ~= "" and not (number and number > 0 and number < 65536)) then
      script.fail(
        "%s: the address needs a host or host:port after its //; in a password, write / as %%2F and ? as %%3F",
        owner
      )
    end
    hosts[#hosts + 1] = { name = name, port = number and tostring(number) }
  end
  return hosts
end

---@param owner string
---@param query string
---@return table<string, string>
local function parse_query(owner, query)
  local values = {}
  for pair in query:gmatch "[^&]+" do
    local name, value = pair:match "^([%w._]+)=(.*)$"
    name = name
      or pair:match "^[%a_]+$"
      or script.fail("%s: the address's query must be name=value&name=value", owner)
    values[name] = value and unescape(value) or "true"
  end
  return values
end

--- Whether text may name a topic, a stream, or a cache in the store.
---@param name string
---@return boolean
function address.is_name(name) return #name <= 249 and name:find "^[%w._-]+$" ~= nil end

---@param owner string
---@param text string
---@return luastream.Address
local function parse_stream(owner, text)
  local name, query = text:match "^stream:([^?]*)%??(.-)%s*$"
  if not address.is_name(name or "") then
    script.fail(
      "%s: write stream:NAME, with up to 249 letters, digits, dots, dashes and underscores",
      owner
    )
  end
  return {
    scheme = "stream",
    hosts = {},
    path = name,
    query = parse_query(owner, query),
    label = "stream:" .. name,
  }
end

---@param owner string
---@param text string
---@return luastream.Address
function address.parse(owner, text)
  if address.scheme(text) == "stream" then return parse_stream(owner, text) end
  local scheme, authority, path, slash, query =
    text:match "^%s*([%w+]+)://([^/?]*)/?([^?]-)(/?)%s*%f[?%z]%??(.-)%s*$"
  -- A key may hold an @. In any other path it ends a password that has a slash in it.
  local is_key = scheme and scheme:lower() == "s3" and not authority:find ":"
  if not scheme or (path:find "@" and not is_key) then
    script.fail("%s: the address cannot be read; in a password, write / as %%2F", owner)
  end
  local credentials, hosts = authority:match "^(.*)@(.*)$"
  local parsed = { scheme = scheme:lower(), path = unescape(path), is_folder = slash == "/" }
  parsed.hosts, parsed.query = parse_hosts(owner, hosts or authority), parse_query(owner, query)
  parsed.label = ("%s://%s%s"):format(
    parsed.scheme,
    hosts or authority,
    path ~= "" and "/" .. path or ""
  )
  if credentials then
    local user, password = credentials:match "^(.-):(.*)$"
    parsed.user, parsed.password =
      user and user ~= "" and unescape(user) or nil, unescape(password or credentials)
  end
  return parsed
end

--- Empty for what is no table.
---@param value any
---@return table
local function copy_of(value)
  local copy = {}
  for name, field in pairs(type(value) == "table" and value or {}) do
    copy[name] = field
  end
  return copy
end

--- Checks options together with those in the query, which win: they come from the environment. There,
--- `batch.count=9` stands for `batch = { count = 9 }`.
---@param owner string
---@param parsed luastream.Address
---@param fields luastream.Field[]
---@param given any
---@return table
function address.options(owner, parsed, fields, given)
  if given ~= nil and type(given) ~= "table" then return schema.options(owner, fields, given) end
  local merged = copy_of(given)
  for name, value in pairs(parsed.query) do
    local outer, inner = name:match "^(.-)%.(.*)$"
    if outer then merged[outer] = copy_of(merged[outer]) end
    local holder = outer and merged[outer] or merged
    holder[inner or name] = value
  end
  return schema.options(owner, fields, merged)
end

return address
