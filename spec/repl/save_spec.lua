local repl = require "repl"

describe("the REPL's .save", function()
  local box = require "sandbox"()

  before_each(function() box:write("in", '{"n":1}\n{"n":2}\n') end)

  --- The script, and what it prints.
  local function saved(lines)
    local result = repl(box, "in", lines .. "\n.save! p.lua")
    assert.same({ 0, "" }, { result.status, result.err })
    return box:read "p.lua", box:output "luastream p.lua"
  end

  it("writes the chain with just the definitions that it needs, for the whole source", function()
    box:output "seq 1000 >in"
    local script, out = saved [[
rates = { a = 1 }
unused = os.time()
rates.a = 3
rates.a
function scale(n) return n * rates.a end
local limit = 1
local limit = 999
limit = 1000
docs:filter(function(n) return n > 999 end)
:map(scale)
:take(limit)]]
    assert.equal(
      [[
local ls = require "luastream"

local docs = ls.from("in")
local rates = { a = 1 }
rates.a = 3
local function scale(n) return n * rates.a end
local limit = 1000
docs:filter(function(n) return n > 999 end)
  :map(scale)
  :take(limit)
  :to("-")
]],
      script
    )
    assert.equal("3000\n", out)
  end)

  for what, lines in pairs {
    ["a function that was defined after its caller"] = [[
      local function outer(doc) return inner(doc.n) end
      local function inner(n) return n * 10 end
      docs:map(outer)]],
    ["a local that was declared again"] = [[
      local factor = 1
      local function scale(doc) return doc.n * factor end
      local factor = 10
      docs:map(scale)]],
    ["a table that a function has filled"] = [[
      tens = {}
      function add(n) tens[n] = n * 10 return true end
      add(1) and add(2)
      docs:map(function(doc) return tens[doc.n] end)]],
    ["a change to a large table"] = [[
      do large = {} for n = 1, 1e5 do large[n] = { n } end end
      large[1][1], large[2][1] = 10, 20
      docs:map(function(doc) return large[doc.n][1] end)]],
    ["a memory cache that was filled"] = [[
      local cache = ls.cache "memory:"
      for n = 1, 2 do cache:set(n, n * 10) end
      docs:lookup(cache, "n", function(_, found) return found end)]],
    ["a stream in a variable, without its earlier tries"] = [[
      s = docs:take(0)
      s = docs:map(function(doc) return doc.n end)
      :take(1)
      .undo
      :map(function(n) return n * 10 end)]],
    ["a variable that a branch has left alone"] = [[
      factor = 10
      if not factor then factor = 1 end
      docs:map(function(doc) return doc.n * factor end)]],
    ["a function that adds steps, and another name for the source"] = [[
      function scaled(stream) return stream:map(function(doc) return doc.n * 10 end) end
      s = docs
      scaled(s)]],
    ["a pasted script, with its own sink"] = [[
      local ls = require "luastream"
      ls.from({ 10, 20 })
        :to("-")
        :catch "log"]],
  } do
    it("brings along " .. what, function() assert.equal("10\n20\n", (select(2, saved(lines)))) end)
  end

  it("keeps the source that a stream was made of, and the settings", function()
    box:write("other", "5\n")
    local script, out = saved "ls.configure { threads = 2 }\ns = docs:take(1)\n.sample other\ns"
    assert.matches("ls.configure { threads = 2 }", script, 1, true)
    assert.equal('{"n":1}\n', out)
  end)

  for lines, complaint in pairs {
    ["docs:take(1)\n.save in"] = "in exists; .save! in replaces it",
    ["docs:take(1)\n.save"] = ".save needs the name of a file",
    ["docs:take(1)\n.save none/p.lua"] = "cannot write the script: none/p.lua: No such file",
    [".save p.lua"] = "there is no chain yet",
    ["docs:map(function(row) return doc.n end)\n.save p.lua"] = "a script has no sample, but this looks into `doc`",
    ["docs:take(docs[1].n)\n.save p.lua"] = "looks into `docs`:\n  docs:take",
    ["n = #docs\ndocs:take(n)\n.save p.lua"] = "looks into `docs`:\n  n = #docs",
  } do
    it(("refuses with %q"):format(complaint), function()
      local result = repl(box, "in", lines)
      assert.matches(complaint, result.err, 1, true)
      assert.same({ 1, 'in\n{"n":1}\n{"n":2}\n' }, { result.status, box:output "ls; cat in" })
    end)
  end
end)
