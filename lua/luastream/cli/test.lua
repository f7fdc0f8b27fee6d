local log = require "luastream.library.log"

--- Runs busted in this state, where specs can require luastream. It exits by itself if one fails.
---@param words string[] busted's own command line
---@return integer status
return function(words)
  local found, runner = pcall(require, "busted.runner")
  if not found then
    log.report "luastream test needs busted (on Debian and Ubuntu: apt-get install lua-busted)"
    return 2
  end
  -- Loaded here once: busted reloads what a spec loads first, and the FFI's types cannot be.
  require "luastream"
  require "luastream.testing"
  rawset(_G, "arg", table.move(words, 1, #words, 1, { [0] = "luastream test" }))
  runner { standalone = false }
  return 0
end
