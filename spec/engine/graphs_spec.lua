local random = require "random"

--- Steps over numbers. `model` gives what each makes of a list, so that chains can be checked.
local function each(transform)
  return function(list)
    local out = {}
    for _, n in ipairs(list) do
      transform(n, out)
    end
    return out
  end
end

local same = each(function(n, out) out[#out + 1] = n end)

local STEPS = {
  {
    code = ":map(function(n) return n + 1 end)",
    model = each(function(n, out) out[#out + 1] = n + 1 end),
  },
  {
    code = ":filter(function(n) return n % 5 ~= 0 end)",
    model = each(function(n, out) out[#out + 1] = n % 5 ~= 0 and n or nil end),
  },
  {
    code = ":flat_map(function(n) return n % 50 == 0 and { n, n } or { n } end)",
    model = each(function(n, out)
      out[#out + 1], out[#out + 2] = n, n % 50 == 0 and n or nil
    end),
  },
  { code = ":batch({ count = 7 }):flat_map(function(list) return list end)", model = same },
  {
    code = ":hold_until(function(n) return n % 4000 == 0 and ls.now() + 0.005 or nil end)",
    model = same,
  },
  {
    code = ":map(function(n) if n % 3001 == 0 then ls.sleep(0.001) end return n end)",
    model = same,
  },
  { code = ":throttle(1e9)", model = same },
  {
    code = ":catch('log'):map(function(n, msg) assert(msg.attempt > n % 3 or n % 100 > 5) return n end):retry({ delay = 0.002 })",
    model = same,
  },
  {
    code = ":catch('log'):map(function(n, msg) if n % 97 == 0 then msg:reject() end return n end):catch(function(_, n) return -n end)",
    model = each(function(n, out) out[#out + 1] = n % 97 == 0 and -n or n end),
  },
}

describe("random graphs", function()
  local box = require "sandbox"()

  it("give each branch every message once and in order, on any threads and budget", function()
    box:output "seq 12000 >in"
    local input = {}
    for n = 1, 12000 do
      input[n] = n
    end
    local function chain(list)
      local code = ""
      for _ = 1, math.random(0, 3) do
        local step = random.pick(STEPS)
        code, list = code .. step.code, step.model(list)
      end
      return code, list
    end
    random.cases(40, function()
      local trunk, shared = chain(input)
      local left, left_expected = chain(shared)
      local right, right_expected = chain(shared)
      local script =
        'ls.configure { memory = %d, threads = %d } local s = ls.from("in")%s s%s:to("left") s%s:to("right")'
      box:lines(
        script:format(random.pick { 1, 2 ^ 19, 2 ^ 25 }, math.random(3), trunk, left, right)
      )
      assert(box:read "left" == table.concat(left_expected, "\n") .. "\n", box:read "p.lua")
      assert(box:read "right" == table.concat(right_expected, "\n") .. "\n", box:read "p.lua")
    end)
  end)
end)

describe("threads", function()
  local box = require "sandbox"()

  it("share the work, and keep the order", function()
    box:numbered("in", 30000)
    local lines = box:lines(
      [[local own
      ls.from("in"):map(function(doc)
        if not own then ls.sleep(1) end -- so that the next batch finds this thread busy
        own = own or ls.uuid()
        return doc.n .. " " .. own
      end):to("-")]],
      "--threads 3"
    )
    local states, count = {}, 0
    for n, line in ipairs(lines) do
      local number, state = line:match "(%d+) (.*)"
      assert(tonumber(number) == n)
      count, states[state] = count + (states[state] and 0 or 1), true
    end
    assert.same({ 30000, 3 }, { #lines, count })
  end)

  it("leave steps that reach shared state on one thread, in order", function()
    box:numbered("in", 30000)
    box:write(
      "tally.lua",
      'local state = require("luastream").state("s") return { next = function() state.n = (state.n or 0) + 1 return state.n end }'
    )
    local lines = box:lines(
      [[local tally, cache, counter = require "tally", ls.cache("memory:"), ls.counter("c")
      ls.from("in"):map(function(doc) counter:add() return doc end)
        :filter(function(doc) return tally.next() == doc.n end):sample(1)
        :filter(function(doc) local last = cache:get("n") or 0 cache:set("n", doc.n) return last == doc.n - 1 end):sample(1)
        :filter(function(doc) ls.state("t").n = (ls.state("t").n or 0) + 1 return ls.state("t").n == doc.n end)
        :map(function() return counter:get() end):to("-")]],
      "--threads 3"
    )
    assert.same({ 30000, "30000" }, { #lines, lines[#lines] })
  end)

  it("must all come to the same plan", function()
    local result = box:run("ls.from({ 1 }):to(ls.uuid())", "--threads 2")
    assert.same(
      { 2, "p.lua: the script declared other pipelines on another thread\n" },
      { result.status, result.err }
    )
  end)
end)

describe("memory #memory", function()
  local box = require "sandbox"()

  it("stays flat while the sink is stalled", function()
    box:script 'ls.from("-"):map(function(doc) doc.b = 1 return doc end):to("-")'
    local megabytes, count =
      box:peak [[(yes "{\"a\":\"$(printf %0300d 0)\"}" || true) | head -n 1000000 | PEAK luastream p.lua | (sleep 1; wc -l)]]
    assert.equal("1000000\n", count)
    assert.is_true(megabytes < 64, megabytes)
  end)

  it("stays flat when a step multiplies its input", function()
    box:script 'ls.from("-"):flat_map(function(n) local l = {} for i = 1, 2000 do l[i] = n end return l end):to("-")'
    local megabytes, count = box:peak "seq 3000 | PEAK luastream p.lua | wc -l"
    assert.equal("6000000\n", count)
    assert.is_true(megabytes < 64, megabytes)
  end)

  it("stays flat on whole documents that are mostly text", function()
    local megabytes =
      box:peak [[(yes "{\"a\":\"$(printf %050000d 0)\"}" || true) | head -n 10000 | PEAK luastream -e 'tostring(doc)' >/dev/null]]
    assert.is_true(megabytes < 64, megabytes)
  end)
end)
