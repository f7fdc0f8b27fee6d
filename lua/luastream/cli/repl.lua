local core = require "luastream.core"
local scheduler = require "luastream.engine.scheduler"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"

--- Runs the REPL in this state, since its thread gets the terminal's signals. So the state becomes a
--- job's worker, before the engine is loaded.
---@param address string?
---@param folder string? the store's
---@return integer status
return function(address, folder)
  core.context.job, core.context.parent = core.C.ls_job_new(), scheduler.listen(function() end)
  tally.adopt(core.context.job)
  settings.data = folder
  local status = require "luastream.repl"(address)
  core.C.ls_job_free(core.context.job)
  return status
end
