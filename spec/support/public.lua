--- Other people's test files, which are not part of the project.
local folder = os.getenv "LUASTREAM_PUBLIC"

--- Declares a test that gets the paths matching `pattern`, or is pending without the folder.
return function(name, pattern, test)
  local busted = require "busted"
  if not folder then return busted.pending(name) end
  busted.it(name, function()
    local paths = require("luastream.files").glob(folder .. "/" .. pattern)
    assert(paths[1], "no file matches " .. pattern)
    test(paths)
  end)
end
