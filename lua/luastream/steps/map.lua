return require("luastream.steps.common").calling(
  "map",
  "map",
  "The result replaces the doc. `ls.drop` drops the message; nil is a failure."
)
