local connectors = require "luastream.connectors"
local stream = require "luastream.plan.stream"

--- Declares the pipeline of `-e`: the addresses, one after another, through `edit` to stdout.
---@param addresses string[]
---@param edit function
return function(addresses, edit)
  local endpoint = connectors.source("-e", "-")
  for _, address in ipairs(addresses) do
    endpoint.label, endpoint.addresses = connectors.source("-e", address).label, addresses
  end
  local ending = stream
    .add(require "luastream.steps.from", { endpoint = endpoint }, {})
    :map(edit)
    :to "-"
  local step = ending.node.inputs[1]
  step.where, step.inputs[1].where, ending.node.where = "-e:1", nil, nil
end
