describe("the REPL with 300 MB of memory #memory", function()
  local box = require "sandbox"()
  local FAN_OUT =
    "docs:flat_map(function() local l = {} for i = 1, 3e3 do l[i] = { ('x'):rep(999) .. i } end return l end)"

  for _, case in ipairs {
    { "many messages", "seq 1000000", "docs:take(1000)", "100 in, 100 out" },
    {
      "large messages",
      [[for _ in {1..50}; do printf '"%5000000s"\n'; done]],
      "docs:take(9)",
      "4 in, 4 out",
    },
    {
      "many results",
      "seq 100",
      FAN_OUT .. ":map(function(doc) return doc end)",
      "100 in, 300000 out",
    },
    {
      "many failures",
      "seq 100",
      FAN_OUT .. ":catch 'log':filter(function(_, msg) msg:reject 'no' end)",
      "100 in, 0 out, 300000 failed",
    },
  } do
    local what, input, typed, counts = unpack(case)
    it("keeps only the first of " .. what, function()
      box:write("typed", typed)
      local out =
        box:output(input .. " >in; ulimit -d 300000; luastream repl in <typed | tail -n 1")
      assert.matches("-- " .. counts, out, 1, true)
    end)
  end
end)
