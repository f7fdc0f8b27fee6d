--- This state's connections to servers that steps call.
local clients = {
  --- Told when a server will never serve, as with a wrong password, before its callers are.
  ---@type fun(report: string)
  on_hopeless = function() end,
}

---@alias luastream.Client { rest: function, await_all: function }

---@type luastream.Client[]
local connections = {}
---@type table<luastream.RedisConnection, true> since a script last began to load
local asked = {}

---@param connection luastream.Client
function clients.add(connection) connections[#connections + 1] = connection end

---@param connection luastream.RedisConnection
---@return luastream.RedisConnection connection
function clients.ask_for(connection)
  asked[connection] = true
  return connection
end

--- Returns the set that gets each connection that is asked for from now on.
---@return table<luastream.RedisConnection, true>
function clients.note_asked()
  asked = {}
  return asked
end

--- Connects ahead of the first message, so that a wrong address is known at once.
---@param wanted table<luastream.RedisConnection, true>
function clients.connect(wanted)
  for connection in pairs(wanted) do
    connection:open()
  end
end

--- Hangs up on all others, unless they are in use.
---@param wanted table<luastream.RedisConnection, true>
function clients.keep_only(wanted)
  for _, connection in ipairs(connections) do
    if not wanted[connection] then connection:rest() end
  end
end

---@type fun(reason: string)[]
local cancellers = { require("luastream.engine.scheduler").cancel_sleeps }

---@param cancel fun(reason: string) ends some kind of wait, which then raises the reason
function clients.on_cancel(cancel) cancellers[#cancellers + 1] = cancel end

--- Ends all that scripts wait for.
---@param reason string
function clients.cancel(reason)
  for _, cancel in ipairs(cancellers) do
    cancel(reason)
  end
end

--- Waits for writes that no message waits for.
function clients.await_writes()
  for _, connection in ipairs(connections) do
    connection:await_all()
  end
end

return clients
