local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local failures = require "luastream.engine.failures"
local letters = require "luastream.handlers.letters"
local runtime = require "luastream.fusion.runtime"
local script = require "luastream.script"

local restore = {}

--- Takes over a batch of decoded dead letters, and returns their messages, not yet decoded.
---@param batch luastream.Batch
---@return luastream.Batch
function restore.batch(batch)
  return batches.rewrite(batch, function(cursor)
    local letter = runtime.load(cursor, cursor.slots[0])
    local ok, problem = xpcall(letters.restore, script.trap, cursor.out, cursor.record, letter)
    if not ok then
      C.ls_cursor_fail(cursor, failures.draft(C.LS_DECODE, 0, (script.untrap(problem))))
    end
  end)
end

--- Follows a source with `format = "dead_letter"`. A retry starts from what it restored.
---@type luastream.Step
restore.step = {
  name = "restore",
  doc = "Restores messages from their dead letters.",
  undecoded = true,
  emits_raw = true,
  once = true,
  build = function()
    return function(emit)
      return function(batch) emit(batch.mark == C.LS_DATA and restore.batch(batch) or batch) end
    end
  end,
}

return restore
