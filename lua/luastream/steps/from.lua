--- The head of a pipeline. The job feeds its stage, which decodes.
---@type luastream.Step
return {
  name = "from",
  doc = "Starts a pipeline.",
  undecoded = true,
  declare = function(node) node.source = node.args.endpoint end,
}
