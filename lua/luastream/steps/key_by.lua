local common = require "luastream.steps.common"
local key = require "luastream.key"
local schema = require "luastream.schema"

---@type luastream.Step
return {
  name = "key_by",
  doc = "Sets `msg.key`.",
  arguments = { schema.key("key", { doc = "the key" }) },
  options = common.call_options,
  operations = function(args) return { { role = "key", fn = key.getter(args.key) } } end,
}
