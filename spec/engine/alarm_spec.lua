local alarm = require "luastream.engine.alarm"
local files = require "luastream.files"

describe("the checks that a service's script gets", function()
  it("change no string, comment or name", function()
    local source = [==[local t = { goto = 1, ["do"] = "do \" repeat" } -- do
      --[[ do ]] local function f(a --[[)]], ...) return [=[ do ]] ]=] end
      for i = 1, 2 do if i == 1 then goto continue end local x = t.goto ::continue:: end
      repeat until f() return t["do"] .. f(), debug.getinfo(1, "l").currentline]==]
    local checks = 0
    local globals = setmetatable(
      { [alarm.NAME] = function() checks = checks + 1 end },
      { __index = _G }
    )
    local results = { assert(load(alarm.instrument(source), "=", "t", globals))() }
    assert.same({ { 'do " repeat do ]] ', 4 }, 6 }, { results, checks })
  end)

  it("leave all of our own Lua valid", function()
    local paths = files.glob "{lua,spec,tools}/**/*.lua"
    assert.is_true(#paths > 100)
    for _, path in ipairs(paths) do
      assert(loadstring(alarm.instrument(assert(files.read(path))), path))
    end
  end)
end)
