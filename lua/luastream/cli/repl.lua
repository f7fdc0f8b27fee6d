local core = require "luastream.core"
local log = require "luastream.library.log"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"

--- Runs the REPL in this state, since its thread gets the terminal's signals. So the state becomes a
--- job's worker, before the engine is loaded.
---@param words string[]
---@return integer status
return function(words)
  if words[2] or (words[1] or ""):find "^%-." then
    log.report "usage: luastream repl [ADDRESS]"
    return 2
  end
  core.context.job, core.context.parent = core.C.ls_job_new(), scheduler.listen(function() end)
  tally.adopt(core.context.job)
  local status = require "luastream.repl"(words[1])
  core.C.ls_job_free(core.context.job)
  return status
end
