local step = require("luastream.steps.common").calling(
  "consume",
  "consume",
  "Ends the pipeline. A message is done when `fn` has returned."
)
step.stateful, step.ends = true, true
return step
