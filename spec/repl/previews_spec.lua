local repl = require "repl"

describe("the REPL's previews", function()
  local box = require "sandbox"()

  before_each(function() box:write("in", '{"n":1,"u":{"a":1,"b":[1]}}\n{"n":2}\n') end)

  --- The output of the last of several previews.
  local function previewed(lines, address)
    local result = repl(box, address or "in", lines)
    assert.same({ 0, "" }, { result.status, result.err })
    return result.out:match ".*%-%- %d+ in[^\n]*\n(.+)" or result.out
  end

  it(
    "show what a map changes, and its failures with their messages",
    function()
      assert.equal(
        [[
-- "key": "k"
{"n": 1, "u": {"b": [1, 2]}, "new key": true}
  - u.a: 1
  + u.b[2]: 2
  + ["new key"]: true
  + msg.key: "k"
! prompt:2: step "map" failed on in line 2:
  attempt to index field 'u' (a nil value)
  {"n": 2}
-- 2 in, 1 out, 1 failed
]],
        previewed [[docs:map(function(doc, msg)
        doc.u.a, doc.u.b[2], doc["new key"], msg.key = nil, 2, true, "k"
        return doc
      end)]]
      )
    end
  )

  it(
    "compare each result with its own doc, also where some are dropped",
    function()
      assert.equal(
        "20\n  - doc: 2\n  + doc: 20\n-- 1 in, 1 out\n",
        previewed [[ls.from({ { 1, 2 } }):flat_map(function(list) return list end)
        :map(function(n) return n == 1 and ls.drop or n * 10 end)]]
      )
    end
  )

  it(
    "let a step reject one part of a batch",
    function()
      assert.matches(
        '^%[{"n": 2}]\n.*rejected in line 1:\n  odd\n.*2 in, 1 out, 1 failed',
        previewed 'docs:batch({ count = 2 }):map(function(list, msg) msg.parts[1]:reject "odd" return { list[2] } end)'
      )
    end
  )

  it("go on from a line that begins with a colon, and back with .undo", function()
    local first = ":filter(function(doc) return doc.n == 2 end)\n"
    assert.equal(
      '[{"n": 2}]\n-- 2 in, 1 out\n',
      previewed(first .. ":take(0)\n.undo\n:batch { count = 5 }")
    )
    assert.equal(
      '{"n": 2}\n-- 2 in, 1 out\n',
      previewed("s = docs" .. first .. ":take(0)\n.undo\ns")
    )
  end)

  it(
    "keep the branches of one stream apart, and merge them",
    function()
      assert.equal(
        "1\n2\n-- 2 in, 2 out\n",
        previewed [[s = docs:map(function(doc) return doc.n end)
        s:map(function() error "never again" end)
        ls.merge(s:take(1), s:filter(function(n) return n == 2 end))]]
      )
    end
  )

  it("say at once what is wrong with a step, and keep the chain", function()
    local result = repl(box, "in", "docs:take(0)\n:mpa()\n:batch { cuont = 1 }\n.show")
    assert.matches('no step "mpa"; did you mean "map".*unknown option "cuont"', result.err)
    assert.matches('\ndocs:take%(0%)\n  :to%("%-"%)\n$', result.out)
  end)

  it("write to no sink, call no consumer, and wait for no retry", function()
    assert.matches(
      '"error": "no".*"attempts": 2.*\n%-%- 2 in, 1 out, 1 for dead; nothing was written to out\n$',
      previewed [[docs:map(function(doc) return doc.u or error "no" end):to "out"
        :retry { attempts = 2, delay = "1h", queue = "kafka://localhost:1/retries" }:dead_letter "dead"]]
    )
    assert.matches(
      "2 out; the function of :consume was not called",
      previewed 'docs:consume(function() io.open("out", "w") end)'
    )
    assert.equal("in\n", box:output "ls")
  end)

  it("read caches, and write to them only for themselves", function()
    local lines = [[cache = ls.cache "memory:"
      cache:set("n", 5)
      s = docs:dedupe(cache, "n"):lookup(cache, function() return "n" end, function(_, n) cache:set("n", n + 1) return n end)
      s
      s:take(9)]]
    assert.equal("5\n6\n-- 2 in, 2 out\n", previewed(lines))
  end)

  it("show the first results, and the rest with .all", function()
    local endless = "n = 0\nfunction count() n = n + 1 return n end\nls.from(count)\n"
    assert.equal("1\n2\n3\n-- 100 in, 100 out; .all shows the rest\n", previewed(endless))
    assert.matches("^1\n.*\n100\n%-%- 100 in, 100 out\n$", previewed(endless .. ":take(200)\n.all"))
  end)

  describe("sample", function()
    it("CSV, text and dead letters", function()
      box:write("in.csv", "a,b\n1,x\n")
      box:write("letters", '{"record":"{\\"n\\":7}","key":"k","headers":[]}\n')
      assert.equal('{"a": "1", "b": "x"}\n2\n', previewed("doc, msg.source.line", "in.csv"))
      assert.equal(
        '"a,b"\n"1,x"\n-- 2 in, 2 out\n',
        previewed 'ls.from("in.csv", { format = "text" })'
      )
      assert.equal(
        '-- "key": "k"\n{"n": 7}\n-- 1 in, 1 out\n',
        previewed 'ls.from("letters", { format = "dead_letter" })'
      )
    end)

    it("broken records too, for handlers to take", function()
      box:write("in", '{"n":\n{"n":1}\n{oops}\n{"n":2}\n')
      local result = repl(box, "in", "#docs\ndocs:catch(function(err) return err.kind end)")
      assert.equal("-- docs: 2 messages from in, beside 2 that cannot be decoded", result.sampled)
      assert.matches(
        'cannot decode in line 3:\n[^\n]*\n  "{oops}"\n2\n"decode"\n{"n": 1}\n"decode"\n%-%- 4 in, 4 out',
        result.out
      )
    end)

    it(
      "the start of an endless source",
      function()
        assert.matches(
          "^%-%- docs: 100 messages from /dev/fd/%d+\n%[7%]\n$",
          box:output "echo doc | luastream repl <(yes '[7]')"
        )
      end
    )

    it("an empty source, and again once it has messages", function()
      box:write("in", "")
      assert.equal(
        "-- in holds no messages\nnil\n8\n",
        previewed 'doc\n_ = os.execute "echo 8 >in"\n.sample\ndoc'
      )
    end)

    for address, complaint in pairs {
      missing = "cannot read missing: No such file",
      ["-"] = "stdin is the REPL's own input",
      ["--flag"] = "usage: luastream repl",
      ["kafka://localhost/t?gruop=g"] = 'unknown option "gruop"',
    } do
      it(("nothing from %s"):format(address), function()
        local result = repl(box, address, "1")
        assert.same({ 2, "" }, { result.status, result.out })
        assert.matches(complaint, result.err, 1, true)
      end)
    end
  end)
end)
