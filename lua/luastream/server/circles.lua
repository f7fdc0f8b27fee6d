--- Finds out whether a service's output would come back as its input.
local definition = require "luastream.server.definition"

--- The same for two ways of writing one stream.
---@param label string
---@param own_url string
---@return string
local function identity(label, own_url)
  local host, port, name =
    label:gsub("//[^/]*@", "//"):match "^https?://([^/]*):(%d+)/stream/([^/?]*)"
  local is_own = port
    and own_url:find(":" .. port .. "$")
    and (
      host == own_url:match "//(.*):"
      or host == "localhost"
      or host:find "^127%."
      or host == "[::1]"
    )
  return is_own and name or definition.local_name(label) or label:match "^[^?]*"
end

---@alias luastream.Flows table<string, { id: string, output: string }[]> by input

--- The services through which what one stream holds comes to another, if it does.
---@param flows luastream.Flows
---@param from string
---@param to string
---@param seen table<string, true>
---@return string? ids
local function way(flows, from, to, seen)
  if seen[from] then return nil end
  seen[from] = true
  for _, flow in ipairs(flows[from] or {}) do
    local rest = flow.output == to and "" or way(flows, flow.output, to, seen)
    if rest then return (' "%s"%s'):format(flow.id, rest) end
  end
end

--- The services of a circle through an input of the first, if there is one.
---@param records luastream.ServiceRecord[]
---@param own_url string the server's
---@return string? ids each quoted, after a space
return function(records, own_url)
  local flows = {}
  for _, record in ipairs(records) do
    for _, flow in ipairs(record.holdings.flows) do
      local input = identity(flow[1], own_url)
      flows[input] = flows[input] or {}
      table.insert(flows[input], { id = record.definition.id, output = identity(flow[2], own_url) })
    end
  end
  for label in pairs(records[1].holdings.inputs) do
    local input = identity(label, own_url)
    local circle = way(flows, input, input, {})
    if circle then return circle end
  end
end
