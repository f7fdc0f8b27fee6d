describe("a pipeline with 200 MB of memory #memory", function()
  local box = require "sandbox"()
  local HELPERS = [[
    local function upto(count) local n = 0 return ls.from(function() n = n + 1 return n <= count and n or nil end) end
    local function same(doc) return doc end
    local function count(n) return (n or 0) + 1 end
    local function total(stream) return stream:reduce(count, { emit = "end" }):to "-" end
    local function nested(depth) local t = {} for _ = 2, depth do t = { t } end return t end
    local function merged(streams) local all = {} for i = 1, streams do all[i] = ls.from { i } end return ls.merge(unpack(all)) end
    local function chain(steps) local stream = ls.from { 1 } for _ = 1, steps do stream = stream:sample(1) end return stream end ]]

  local function run(script, size)
    box:script(HELPERS .. script:gsub("SIZE", size))
    return box:shell "ulimit -d 200000; luastream p.lua"
  end

  for _, limit in ipairs {
    {
      "an accumulator's size",
      [[ls.configure { max_message = 1e6 } total(ls.from { 1 }:reduce(function() return ("x"):rep(SIZE) end, { emit = "end" }))]],
      at = { 1e6 - 2, "1" },
      past = { 2e7, "larger than" },
    },
    {
      "an accumulator's nesting",
      [[total(ls.from { 1 }:reduce(function() return nested(SIZE) end, { emit = "end" }))]],
      at = { 512, "1" },
      past = { 1e6, "nested" },
    },
    {
      "a message's windows",
      [[total(ls.from { 1, 2 }:window(count, { size = SIZE, slide = 1, time = same }))]],
      at = { 10000, "10001" },
      past = { 1e9, "at most 10000 times" },
    },
    {
      "a time ahead",
      [[total(ls.from { 1 }:window(count, { size = 1, time = function() return ls.now() + SIZE end }))]],
      at = { 86390, "1" },
      past = { 1e300, "more than a day ahead" },
    },
    {
      "concurrency",
      [[total(upto(SIZE):map(function(n) ls.sleep(0.2) return n end, { concurrency = SIZE }))]],
      at = { 10000, "10000" },
      past = { 1e9, "from 1 to 10000" },
    },
    {
      "rails",
      [[total(upto(9000):key_by(same):batch { count = 9, rails = SIZE }:flat_map(same))]],
      at = { 1024, "9000" },
      past = { 1e9, "from 1 to 1024" },
    },
    {
      "streams under a retry",
      [[total(merged(SIZE):filter(function(_, msg) return assert(msg.attempt > 1) end):retry { delay = 0 })]],
      at = { 512, "512" },
      past = { 5000, "at most 512" },
    },
    {
      "steps in a row",
      [[total(chain(SIZE):retry {})]],
      at = { 990, "1" },
      past = { 1e5, "at most 1000 steps" },
    },
  } do
    local what, script = unpack(limit)
    it(("can reach the limit on %s, and is refused past it"):format(what), function()
      local reached, passed = run(script, limit.at[1]), run(script, limit.past[1])
      assert.same({ 0, limit.at[2] .. "\n" }, { reached.status, reached.out }, reached.err)
      assert.same({ true, "" }, { passed.status == 1 or passed.status == 2, passed.out })
      assert.matches(limit.past[2], passed.err)
    end)
  end

  for _, case in ipairs {
    {
      "accumulators that one batch makes",
      [[total(ls.from "in":reduce(function(_, n) return ("x"):rep(7e4) .. n end, { key = same, emit = "end" }))]],
      "3000",
    },
    {
      "windows that one batch opens",
      [[ls.from "in":window(count, { key = function(n) return ("x"):rep(900) .. n end, size = 80, slide = 1, time = function() return 0 end })
        :take(1):map(function(window) return window.value end):to "-"]],
      "1",
    },
    {
      "keys of a throttle",
      [[local began = ls.now()
      total(ls.from "in":map(function(n) return ("x"):rep(7e4) .. n % 2999 end)
        :throttle(1 / 3600, { key = same }):filter(function() return ls.now() > began + 3599 end))
      require("luastream.engine.scheduler").skip_time()]],
      "1",
    },
  } do
    local what, script, expected = unpack(case)
    it(("holds more %s than fit"):format(what), function()
      box:output "seq 3000 >in"
      local result = run('ls.configure { state_memory = "16MB" } ' .. script, 0)
      assert.same({ 0, expected .. "\n" }, { result.status, result.out }, result.err)
    end)
  end
end)
