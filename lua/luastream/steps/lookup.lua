local Cache = require "luastream.library.cache"
local common = require "luastream.steps.common"
local key = require "luastream.key"
local schema = require "luastream.schema"

---@type luastream.Step
return {
  name = "lookup",
  doc = "A `map` that is also given the cache's value for the message's key. What one message sets in the cache, the next one sees.",
  arguments = {
    Cache.argument("cache", { doc = "where to look" }),
    schema.key("key", { doc = "what to look for" }),
    schema.callback(
      "fn",
      { doc = "called as `fn(doc, value, msg)`; `value` is nil on a miss or without a key" }
    ),
  },
  options = { common.name_option },
  stateful = true,
  operations = function(args)
    return {
      {
        role = "fetch",
        fn = key.getter(args.key),
        after = function(found) return args.cache:get(found) end,
      },
      { role = "map", fn = args.fn, takes_fetched = true },
    }
  end,
}
