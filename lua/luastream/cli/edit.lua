local connectors = require "luastream.connectors"
local file_source = require "luastream.connectors.file_source"
local plan = require "luastream.plan"
local stream = require "luastream.plan.stream"

--- Declares the pipeline of `-e`: the addresses through `edit` to stdout. Files are read one after
--- another, and any other source beside them.
---@param addresses string[]
---@param edit function
return function(addresses, edit)
  local heads, files = {}, nil
  for _, address in ipairs(addresses[1] and addresses or { "-" }) do
    local endpoint = connectors.source("-e", address)
    local is_file = endpoint.connector == file_source
    if is_file and files then
      table.insert(files.addresses, address)
    else
      files, endpoint.addresses = is_file and endpoint or files, { address }
      heads[#heads + 1] = stream.from(endpoint)
    end
  end
  local source = heads[2] and require("luastream").merge(unpack(heads)) or heads[1]
  local mapped = source:map(edit)
  mapped:to "-"
  for _, node in ipairs(plan.nodes) do
    node.where = node == mapped.node and "-e:1" or nil
  end
end
