return require("luastream.steps.common").calling(
  "flat_map",
  "expand",
  "The result is a list, and each of its elements becomes a message."
)
