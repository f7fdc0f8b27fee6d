describe("--log-format json", function()
  local box = require "sandbox"()

  it("makes each entry on stderr one object, whatever it holds", function()
    box:script 'ls.from({ 1 }):map(function() print("a\\nb", "\\255") ls.log.warn("c", { 1 }) error "d" end):to("-")'
    assert.equal(1, box:shell("luastream --log-format json p.lua 2>log").status)
    local entries = box:documents "log"
    assert.same(
      { "info", "a\nb\t\239\191\189", "warn", "c [1]" },
      { entries[1].level, entries[1].message, entries[2].level, entries[2].message }
    )
    assert.same({ "error", "\n  d" }, { entries[3].level, entries[3].message:match "\n.*" })
    assert.matches("^%d+%-%d+%-%d+T[%d:.]+Z$", entries[1].time)
    assert.equal(2, box:shell("luastream --log-format=xml p.lua").status)
  end)
end)
