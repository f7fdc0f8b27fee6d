local bit = require "bit"

describe("signals", function()
  local box = require "sandbox"()
  local WINCH = 28

  it("are left to the REPL's own thread, where its editor's handler is safe", function()
    box:write("in", "1\n")
    box:write(
      "typed",
      [[_ = os.execute "cd /proc/$PPID/task; for t in *; do [ $t = $PPID ] || grep SigBlk $t/status; done"]]
    )
    local masks = box:output "luastream repl in <typed"
    assert.matches("SigBlk", masks)
    for mask in masks:gmatch "SigBlk:%s*%x-(%x%x%x%x%x%x%x%x)\n" do
      assert.equal(1, bit.band(bit.rshift(tonumber(mask, 16), WINCH - 1), 1))
    end
  end)

  it("are not blocked where steps run, since their programs would inherit that", function()
    local script = [[ls.from({ 1 }):map(function()
      return io.open("/proc/thread-self/status"):read("*a"):match "SigBlk:%s*(%x+)"
    end):to("-", { format = "text" })]]
    assert.same({ ("0"):rep(16) }, box:lines(script))
  end)
end)
