--- Replaces what a script can reach outside itself: the environment, caches, HTTP and Redis. The
--- replacements stand only while the script runs, so a spec's own code sees the real ones.
local Cache = require "luastream.library.cache"
local MemoryStore = require "luastream.clients.memory_store"
local Store = require "luastream.store"
local address_of = require "luastream.address"
local codec = require "luastream.json.codec"
local environment = require "luastream.engine.environment"
local http = require "luastream.clients.http"
local log = require "luastream.library.log"
local ls = require "luastream"
local script = require "luastream.script"
local uuid = require "luastream.library.uuid"

local outside = {}

--- Answers an exchange from a spec's function.
---@param stub fun(request: table): table?
---@param exchange table
local function answer(stub, exchange)
  local headers = {}
  for name, value in exchange.headers:gmatch "([^%z:;]+)[:;] ?(%Z*)" do
    headers[name:lower()] = value
  end
  local request =
    { method = exchange.method, url = exchange.url, headers = headers, body = exchange.body }
  function request.json() return ls.json.decode(exchange.body) end
  local reply = stub(request) or {}
  ls.sleep(math.min(reply.delay or 0, exchange.timeout))
  exchange.problem = reply.error
    or (reply.delay or 0) > exchange.timeout and "the call timed out"
    or nil
  if exchange.problem then return exchange end
  local head = { "HTTP/1.1" }
  for name, value in pairs(reply.headers or {}) do
    head[#head + 1] = name .. ": " .. value
  end
  exchange.status, exchange.head = reply.status or 200, table.concat(head, "\r\n") .. "\r\n"
  exchange.content = reply.body == nil and "" or http.body(reply.body)
  return exchange
end

---@param option string
local function missing(option)
  return function(_)
    error(("the script called out, but the test has no %s function"):format(option), 0)
  end
end

--- The replacements for one run, as `{ holder, name, value }`.
---@param path string the script's
---@param options luastream.TestOptions
---@param run luastream.TestRun gets the log and the caches
---@return table[]
function outside.replacements(path, options, run)
  local prefix, open_store, read = uuid(), Cache.open_store, ls.read
  local redis = { call = function(_, ...) return (options.redis or missing "redis")(...) end }
  local list = {
    { os, "getenv", function(name) return (options.env or {})[name] end },
    { log, "write", function(text) table.insert(run.logged, text) end },
    {
      http,
      "perform",
      function(exchange) return answer(options.http or missing "http", exchange) end,
    },
    { Store, "open", Store.scratch },
    { ls, "redis", function() return redis end },
    {
      Cache,
      "open_store",
      function(address, given)
        local is_stored = type(address) == "string" and address:find "^store:[%w._-]+$"
        local _, ttl = open_store(is_stored and "memory:" .. address or address, given)
        local store =
          MemoryStore.new(prefix .. (address == "memory:" and #run.stores or address), ttl)
        run.stores[#run.stores + 1] = store
        return store
      end,
    },
    {
      ls,
      "read",
      function(address, given)
        for name, docs in pairs(type(address) == "string" and options.tables or {}) do
          local bare = address:match "^[^?]*"
          if bare == name or bare:sub(-#name - 1) == "/" .. name or bare == "stream:" .. name then
            return (codec.decode(ls.json.encode(ls.array(docs))))
          end
        end
        if address_of.scheme(address) then
          script.fail "ls.read: the test has no table for this address"
        end
        return read(address, given)
      end,
    },
  }
  for name, value in pairs(environment.paths(path)) do
    list[#list + 1] = { package, name, value }
  end
  return list
end

--- Exchanges each replacement with what is there. A second call undoes the first.
---@param replacements table[]
function outside.swap(replacements)
  for _, each in ipairs(replacements) do
    local holder, name, value = each[1], each[2], each[3]
    each[3] = rawget(holder, name)
    rawset(holder, name, value)
  end
end

return outside
