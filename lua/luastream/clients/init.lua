--- This state's connections to servers that steps call.
local clients = {
  --- Told when a server will never serve, as with a wrong password, before its callers are.
  ---@type fun(report: string)
  on_hopeless = function() end,
}

---@type luastream.RedisConnection[]
local connections = {}

---@param connection luastream.RedisConnection
function clients.add(connection) connections[#connections + 1] = connection end

--- Connects ahead of the first message, so that a wrong address is known at once.
function clients.connect()
  for _, connection in ipairs(connections) do
    connection:open()
  end
end

--- Waits for writes that no message waits for.
function clients.await_writes()
  for _, connection in ipairs(connections) do
    connection:await_all()
  end
end

return clients
