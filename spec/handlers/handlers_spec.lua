describe("a failure", function()
  local box = require "sandbox"()

  it(
    "with no handler stops the run after all before it, and says where, why and what next",
    function()
      box:numbered("in", 9000)
      local script =
        'ls.from("in")\n:map(function(doc)\nreturn doc.n + (doc.n == 5000 and doc.none or 0) + (doc.n == 5001 and {} or 0)\nend, { name = "sum" }):to("-")'
      for _, flags in ipairs { "", "--threads 3" } do
        local result = box:run(script, flags)
        assert.same({ 1, 5000 }, { result.status, #box.split(result.out) })
        assert.equal(
          'p.lua:3: step "sum" failed on in line 5001:\n  attempt to perform arithmetic on a table value\n'
            .. "5000 messages were delivered. To go on past failures, add :dead_letter(...), :retry{...} or :catch(...).\n",
          result.err
        )
      end
    end
  )

  it("with no handler leaves later messages without effects", function()
    local result =
      box:run "ls.from({ 1, 2, 3 }):consume(function(n) assert(n ~= 2) io.write(n) end)"
    assert.same({ 1, "1" }, { result.status, result.out })
  end)

  it("in a masking step keeps the unmasked record from the output", function()
    local masking = [[ls.from({ { card = "1234", cvv = 1 }, { card = 5678 } })
      :map(function(doc) doc.card = doc.card:gsub(".", "*") return doc end)]]
    assert.equal('{"card":"****","cvv":1}\n', box:run(masking .. ':to("-")').out)
    assert.equal('{"card":"****","cvv":1}\n', box:run(masking .. ':catch("log"):to("-")').out)
  end)

  it("follows msg:reject whatever is returned", function()
    local lines =
      box:lines [[ls.from({ 1 }):filter(function(_, msg) msg:reject("no") return true end)
      :catch(function(err) return err end):to("-")]]
    assert.same({ '{"kind":"rejected","message":"no","step":"filter","where":"p.lua:1"}' }, lines)
  end)

  it("may be a raised table, or a stack overflow", function()
    local lines = box:lines [[local function deep() return 1 + deep() end
      ls.from({ 1, 2, 3 }):map(function(n) if n == 1 then error({ code = 7 }) end return n == 2 and deep() or n end)
        :catch(function(err) return err.message:match("stack overflow") or err.message end):to("-")]]
    assert.same({ '{"code":7}', "stack overflow", "3" }, lines)
  end)
end)

describe("catch", function()
  local box = require "sandbox"()

  it("gets the message as it entered after the previous handlers, and keeps its place", function()
    local lines = box:lines [[ls.from({ 1, 2, 3 })
      :map(function(n) return n * 10 end):catch("log")
      :map(function(n, msg) msg.key = "changed" return n + 1 end)
      :map(function(n) assert(n ~= 21) return n end)
      :catch(function(_, doc, msg) return { doc, msg.key or "no key" } end):to("-")]]
    assert.same({ "11", '[20,"no key"]', "31" }, lines)
  end)

  it("gets the bytes of what could not be decoded", function()
    box:write("in", "1\n{oops\n")
    local lines =
      box:lines 'ls.from("in"):catch(function(err, doc, msg) return { err.kind, doc == nil, msg:bytes() } end):to("-")'
    assert.same({ "1", '["decode",true,"{oops"]' }, lines)
  end)

  it("passes on what it declines or fails on", function()
    local lines = box:lines [[ls.from({ 1, 2, 3 }):map(function(n) error(n, 0) end)
      :catch(function(_, n) assert(n == 1, "again") return "first" end, { when = function(err) return err.message ~= "3" end })
      :map(function(doc) return doc end)
      :catch(function(err, n) return n .. " " .. err.message end):to("-")]]
    assert.same({ "first", "2 again", "3 3" }, lines)
  end)

  it('"log" logs and drops', function()
    local result =
      box:run 'ls.from({ 1, 2 }):map(function(n) assert(n == 2, "odd\\27") return n end):catch("log"):to("-")'
    assert.same({ 0, "2\n" }, { result.status, result.out })
    assert.matches('WARN p.lua:1: step "map" failed on message 1: odd\\x1B\n$', result.err)
  end)

  it("after the sink takes what the sink refuses, and its result is written", function()
    local lines =
      box:lines 'ls.from({ { a = 1 }, 2, { a = 3 } }):to("-", { format = "csv" }):catch(function(err) return { a = err.kind } end)'
    assert.same({ "a", "1", "sink", "3" }, lines)
  end)
end)

describe("retry", function()
  local box = require "sandbox"()

  it("counts the first attempt, backs off, and then gives up", function()
    local result =
      box:run 'ls.from({ 1 }):map(function() print(("%.6f"):format(ls.now())) error("no") end):retry({ attempts = 3, delay = 0.05, backoff = 3 }):to("-")'
    local lines = box.split(result.err)
    assert.equal(1, result.status)
    assert.is_true(lines[2] - lines[1] >= 0.05 and lines[3] - lines[2] >= 0.15)
    assert.matches("after 3 attempts:$", lines[4])
  end)

  it("leaves decode failures to the next handler", function()
    box:write("in", "{oops\n")
    box:lines 'ls.from("in"):retry({ delay = "1h" }):dead_letter("dead"):to("-")'
    assert.equal(1, box:documents("dead")[1].attempts)
  end)

  it("does not run a sibling branch again", function()
    local lines = box:lines [[local s = ls.from({ 1, 2 }):map(function(n) return n * 10 end)
      s:to("sibling")
      s:map(function(n, msg) assert(msg.attempt == 3) return n end):retry({ delay = 0 }):to("-")]]
    assert.same({ "10", "20" }, lines)
    assert.equal("10\n20\n", box:read "sibling")
  end)

  it("runs the steps of the way that the message came through a merge", function()
    local lines = box:lines [[local s = ls.from({ 1 })
      local function tag(name) return s:map(function(n) return name .. n end) end
      ls.merge(ls.merge(tag "a", tag "b"), tag "c")
        :map(function(text, msg) assert(msg.attempt == 2) return text end):retry({ delay = 0 }):to("-")]]
    assert.same({ "a1", "b1", "c1" }, lines)
  end)

  it("does not repeat the healthy results of a flat_map", function()
    local lines =
      box:lines [[ls.from({ 10, 20 }):flat_map(function(n) return { n + 1, n + 2, n + 3 } end)
      :map(function(n, msg) assert(n ~= 12 or msg.attempt == 2) assert(n ~= 21 and n ~= 22) return n end)
      :retry({ delay = 0 }):catch(function(_, n) return -n end):to("-")]]
    assert.same({ "11", "12", "13", "-20", "23" }, lines)
  end)

  it("and the other handlers take a message once, however many batches its results fill", function()
    box:numbered("in", 12000)
    local steps = [[ls.from({ io.open("in"):read("*a") }):unarchive()
      :map(function(doc, msg) assert(doc.n % 500 ~= 1 or msg.attempt == 2) return doc.n end)]]
    assert.equal(
      box:output "seq 12000",
      table.concat(box:lines(steps .. ':retry({ delay = 0 }):to("-")'), "\n") .. "\n"
    )
    assert.equal(
      12000 - 24 + 1,
      #box:lines(steps .. ':catch(function() return "caught" end):to("-")')
    )
  end)

  it("lets no more through take than it should", function()
    local lines =
      box:lines [[ls.from({ 1, 2 }):flat_map(function(n, msg) assert(n > 1 or msg.attempt == 2) return { n, n, n } end)
      :take(2):retry({ delay = 0 }):to("-")]]
    assert.same({ "1", "2" }, lines)
  end)

  it(
    "does not count a message twice in take",
    function()
      assert.same(
        { "1", "2" },
        box:lines 'ls.from({ 1, 2, 3 }):take(2):map(function(n, msg) assert(msg.attempt == 2) return n end):retry({ delay = 0 }):to("-")'
      )
    end
  )

  it("lets nothing overtake in consume", function()
    local result =
      box:run "ls.from({ 1, 2, 3 }):consume(function(n, msg) assert(n ~= 2 or msg.attempt == 3) io.write(n) end):retry({ delay = 0.01 })"
    assert.same({ 0, "123" }, { result.status, result.out })
  end)

  it("goes through the handlers before it on each attempt", function()
    local lines =
      box:lines [[ls.from({ 1 }):map(function(_, msg) error(msg.attempt == 1 and "busy" or "gone", 0) end)
      :catch(function(_, _, msg) return msg.attempt end, { when = function(err) return err.message == "gone" end })
      :retry({ attempts = 9, delay = 0 }):to("-")]]
    assert.same({ "2" }, lines)
  end)
end)

describe("dead_letter", function()
  local box = require "sandbox"()

  it("appends the message as it entered, with its cause", function()
    box:write("in", '{"n": 1}\n')
    box:write("dead", '{"earlier":1}')
    box:lines 'ls.from("in"):map(function(doc) doc.n = 2 return doc end):map(function() error("why") end, { name = "s" }):retry({ delay = 0 }):dead_letter("dead"):to("-")'
    local letter = box:documents("dead")[2]
    assert.matches("^20%d%d%-%d%d%-%d%dT.*Z$", letter.failed_at)
    letter.failed_at = nil
    assert.same({
      record = '{"n": 1}',
      key = require("cjson").null,
      headers = {},
      error = "why",
      kind = "error",
      step = "s",
      source = { path = "in", line = 1 },
      attempts = 3,
    }, letter)
  end)

  it("can be replayed with its bytes, key, headers and source", function()
    box:write("in", "\ncaf\xE9\n")
    box:lines [[ls.from("in", { format = "text" })
      :map(function(line, msg) msg.key = "\xff" msg.headers:add("b", "\0\xff") msg.headers:add("n", ls.null) return line end)
      :catch("log"):map(error):dead_letter("dead.gz"):to("-")]]
    assert.matches('"record_base64":"Y2Fm6Q=="', box:output "gzip -dc dead.gz", 1, true)
    local lines = box:lines [[ls.from("dead.gz", { format = "dead_letter" }):map(function(line, msg)
      return { line == "caf\xE9", msg.key == "\xff", msg.headers:get("b") == "\0\xff", msg.headers:get("n"), msg.source, #ls.read("dead.gz", { format = "dead_letter" })[1] }
    end):to("-")]]
    assert.same({ '[true,true,true,null,{"line":2,"path":"in"},4]' }, lines)
  end)

  it("can be replayed under a retry, and fails again if it was no JSON", function()
    box:write("in", '{"n":1}\n{oops\n')
    box:lines 'ls.from("in"):map(error):dead_letter("dead"):to("-")'
    local lines = box:lines [[ls.from("dead", { format = "dead_letter" })
      :map(function(doc, msg) assert(msg.attempt == 2) return doc end):retry({ delay = 0 }):dead_letter("again"):to("-")]]
    assert.same({ '{"n":1}' }, lines)
    assert.same(
      { "{oops", 2 },
      { box:documents("again")[1].record, box:documents("again")[1].source.line }
    )
  end)

  it("without its envelope writes just the bytes", function()
    box:write("in", "{oops\n1\n")
    assert.same(
      { "1" },
      box:lines 'ls.from("in"):dead_letter("dead", { envelope = false }):to("-")'
    )
    assert.equal("{oops\n", box:read "dead")
  end)

  it("stops the run if it cannot be written", function()
    local result = box:run 'ls.from({ 1 }):map(error):dead_letter("/dev/full"):to("out")'
    assert.equal(1, result.status)
    assert.matches("cannot write to /dev/full: No space left", result.err)
    assert.is_nil(box:read "out")
    box:numbered("in", 20000)
    box:script 'ls.from("in"):map(error):dead_letter("-"):to("out")'
    assert.equal(1, box:shell("set -o pipefail; luastream p.lua | head -n 1").status)
    assert.is_nil(box:read "out")
  end)
end)
