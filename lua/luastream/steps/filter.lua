return require("luastream.steps.common").calling(
  "filter",
  "filter",
  "Keeps the message, unchanged, unless the result is nil, false, `ls.null` or `ls.drop`."
)
