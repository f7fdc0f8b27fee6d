--- Its inputs share one instance, which `luastream.engine.graph` tells when the last has ended.
---@type luastream.Step
return {
  name = "merge",
  doc = "Joins streams. Each keeps its own order.",
  only_waits = true,
  build = function()
    return function(emit) return emit end
  end,
}
