local random = require "random"

--- A second pipeline asks for reloads, on a simulated clock. Each step stamps the doc with its version.
local PRELUDE = [[
require("luastream.engine.scheduler").skip_time()
local core, state = require "luastream.core", ls.state "calls"
state.loads = (state.loads or 0) + 1
local version, asked = state.loads, 0
ls.from(function()
  ls.sleep(math.random() * 40)
  core.C.ls_port_send(require("ffi").new("ls_port", core.context.loop, 0), core.C.LS_RELOAD, 0, nil)
  asked = asked + 1
  return asked < 12 and ls.drop or nil
end):consume(function() end)

local function stamp(doc)
  assert((doc.version or version) == version, "half of each version")
  doc.version = version
  return doc
end
local function once(step)
  return function(doc)
    assert(not state[step .. doc.n], "called twice")
    state[step .. doc.n] = true
    if math.random() < 0.5 then ls.sleep(1) end
    return stamp(doc)
  end
end
]]

local STEPS = {
  ":map(stamp)",
  ":map(once 'STEP')",
  ":map(once 'STEP', { concurrency = 3 })",
  ":key_by(function(doc) return doc.n % 4 end)",
  ":throttle(1)",
  ":throttle(1, { key = function(doc) return doc.n % 2 end })",
  ":hold_until(function(doc) return doc.n % 50 == 0 and ls.now() + 5 end)",
  ":lookup(ls.cache 'memory:', 'n', function(doc) return stamp(doc) end)",
  ":dedupe(ls.cache 'memory:', 'n')",
  ":batch { count = 7 }:flat_map(function(list) return list end)",
  ":catch(function(err) error(err.message) end)",
  ":take(10000)",
}

local SOURCES = {
  ["in.ndjson"] = function(lines) return table.concat(lines, "\n") end,
  ["in.json"] = function(lines) return "[\n" .. table.concat(lines, ",\n") .. "]" end,
  ["in.csv"] = function(lines) return "n\n" .. table.concat(lines, "\n"):gsub('{"n":(%d+)}', "%1") end,
}

describe("reloads in the middle of a batch", function()
  local box = require "sandbox"()
  local COUNT = 300

  it("lose, repeat, reorder and split nothing", function()
    local lines, switches = {}, 0
    for n = 1, COUNT do
      lines[n] = ('{"n":%d}'):format(n)
    end
    for name, text in pairs(SOURCES) do
      box:write(name, text(lines))
    end
    random.cases(tonumber(os.getenv "LUASTREAM_CASES") or 150, function()
      local code = ("ls.from %q"):format(random.pick { "in.ndjson", "in.json", "in.csv" })
      for step = 1, math.random(4) do
        code = code .. "\n" .. random.pick(STEPS):gsub("STEP", step .. ":")
      end
      box:script(PRELUDE .. code .. ":map(stamp):to 'out'")
      local result = box:shell(("luastream %s p.lua"):format(random.pick { "", "--watch" }), 20)
      assert(result.status == 0, code .. "\n" .. result.err)
      local docs = box:documents "out"
      assert(#docs == COUNT, #docs .. " messages from " .. code)
      for n, doc in ipairs(docs) do
        assert(tonumber(doc.n) == n and doc.version >= docs[math.max(n - 1, 1)].version, code)
      end
      switches = switches + (docs[COUNT].version > docs[1].version and 1 or 0)
    end)
    assert.is_true(switches > 0)
  end)
end)
