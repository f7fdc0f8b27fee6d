describe("steps", function()
  local box = require "sandbox"()

  it("map replaces, drops on ls.drop, and fails on a forgotten return", function()
    local result = box:run [[ls.from({ 1, 2, 3, 4 }):map(function(n)
      if n == 1 then return { n } elseif n == 2 then return ls.drop end
    end):to("-")]]
    assert.same({ 1, "[1]\n" }, { result.status, result.out })
    assert.matches("returned nothing; return the doc, or ls.drop", result.err)
  end)

  it("filter keeps the bytes of what it keeps, and takes null for false", function()
    box:write("in", '{"a": 1.0}\n{"a": null}\n{"a": false}\n{}\n{\n "a": 0\n}\n')
    local script = 'ls.from("in"):filter(function(doc) doc.x = 1 return doc.a end):to("-")'
    assert.same({ '{"a": 1.0}', '{"a":0}' }, box:lines(script))
  end)

  it("flat_map gives a message for each element, or none of them", function()
    box:write(
      "in",
      '{"l":[2.0,"s",{"z":1,"a":2}]}\n{"l":[]}\n{"l":[1],"bad":true}\n{"l":{"x":1}}\n{}'
    )
    local lines = box:lines [[ls.from("in")
      :flat_map(function(doc) if doc.bad then doc.l[2] = print end return doc.l end)
      :catch(function(err) return err.message end):to("-")]]
    assert.same({
      "2.0",
      "s",
      '{"z":1,"a":2}',
      'the field "2" is a function, which JSON cannot hold',
      "the result must be a list, but it has named fields",
      "the function returned nothing; return a list, or {} for no messages",
    }, lines)
  end)

  it("a later step cannot change a table that an earlier one shares", function()
    local lines = box:lines [[local shared = { hits = 0 }
      ls.from({ {}, {} })
        :map(function(doc) doc.a, doc.b = shared, shared return doc end)
        :map(function(doc) doc.a.hits = doc.a.hits + 1 return doc end):to("-")]]
    assert.same({ '{"a":{"hits":1},"b":{"hits":0}}', '{"a":{"hits":1},"b":{"hits":0}}' }, lines)
  end)

  it(
    "any number of steps in a row all run",
    function()
      assert.same(
        { '{"n":40}' },
        box:lines [[local s = ls.from({ { n = 0 } })
      for _ = 1, 40 do s = s:map(function(doc) doc.n = doc.n + 1 return doc end) end s:to("-")]]
      )
    end
  )

  it("consume ends a pipeline, in order", function()
    local result = box:run "ls.from({ 1, 2, 3 }):consume(function(n) print(n) end)"
    assert.same({ status = 0, out = "", err = "1\n2\n3\n" }, result)
  end)

  it("key_by takes a path or a function; a number is its digits, and null is no key", function()
    box:write(
      "in",
      '{"u":{"id":123456789012345}} {"u":{"id":18446744073709551615}} {"u":{"id":null}} {"u":1}'
    )
    local show = ':map(function(_, msg) return msg.key or "none" end):to("-")'
    assert.same(
      { "123456789012345", "18446744073709551615", "none", "none" },
      box:lines('ls.from("in"):key_by("u.id")' .. show)
    )
    assert.same({ "b" }, box:lines('ls.from({ { l = { "a", "b" } } }):key_by("l.2")' .. show))
    assert.same({ "1.5" }, box:lines("ls.from({ 3 }):key_by(function(n) return n / 2 end)" .. show))
  end)

  it("msg carries key, time, headers and meta from stage to stage", function()
    box:write("in", '\n{"z":{"b":1.0,"a":2}}')
    local lines = box:lines [[ls.from("in")
      :map(function(doc, msg)
        msg.key, msg.time, msg.meta.raw, msg.meta.z = "k", 5, "\xff", doc.z
        for _, value in ipairs { 1, 2, ls.null } do msg.headers:add("h", value) end
        msg.headers:add("gone", "x") msg.headers:remove("gone") msg.headers:set("s", "a") msg.headers:set("s", "b")
        return { n = 1 }
      end)
      :sample(1)
      :map(function(doc) doc.n = 2 return doc end)
      :map(function(_, msg)
        return { msg.key, msg.time, msg.meta.raw == "\xff", msg.meta.z, msg.headers:get("s"), msg.headers:list(), msg.source, msg.attempt, msg:bytes() }
      end):to("-")]]
    local headers =
      '[{"name":"h","value":"1"},{"name":"h","value":"2"},{"name":"h","value":null},{"name":"s","value":"b"}]'
    assert.same({
      '["k",5,true,{"b":1.0,"a":2},"b",' .. headers .. ',{"line":2,"path":"in"},1,"{\\"n\\":2}"]',
    }, lines)
  end)

  it(
    "msg:bytes() is the result of the map above, also in a helper of a step that rejects",
    function()
      local lines = box:lines [[local function bytes_of(msg) return msg:bytes() end
      ls.from({ { n = 1 } }):map(function(doc) doc.n = 2 return doc end)
        :map(function(doc, msg) if not doc.n then msg:reject() end return bytes_of(msg) end):to("-")]]
      assert.same({ '{"n":2}' }, lines)
    end
  )

  it("a msg that is kept says so instead of showing another message", function()
    local result =
      box:run 'local kept ls.from({ 1, 2 }):map(function(_, msg) kept = kept or msg return kept.attempt end):to("-")'
    assert.matches("valid only until its step returns", result.err)
  end)

  it(
    "lookup sees what the message before has set, and nil without a key",
    function()
      assert.same(
        { "none", "1", "none" },
        box:lines [[local cache = ls.cache("memory:")
      ls.from({ { k = "a" }, { k = "a" }, {} }):lookup(cache, "k", function(doc, value, msg)
        if doc.k then cache:set(doc.k, msg.source.line) end
        return value or "none"
      end):to("-")]]
      )
    end
  )

  it("sample keeps about its share", function()
    box:numbered("in", 10000)
    assert.near(1000, #box:lines 'ls.from("in"):sample(0.1):to("-")', 200)
    assert.equal(0, #box:lines 'ls.from("in"):sample(0):to("-")')
  end)

  it("throttle spaces messages", function()
    local times =
      box:lines 'ls.from({ 1, 2, 3, 4, 5 }):throttle(20):map(function() return ls.now() end):to("-")'
    assert.equal(5, #times)
    assert.is_true(times[5] - times[1] >= 0.18)
  end)

  it(
    "take ends an endless source, a throttle and a slow step above it, and is a clean end",
    function()
      box:lines 'local n = 0 ls.from(function() n = n + 1 return n end):throttle(50):take(3):to("out")'
      assert.equal("1\n2\n3\n", box:read "out")
      box:numbered("in", 10000)
      assert.same(
        { "1", "2" },
        box:lines 'ls.from("in"):map(function(doc) ls.sleep(0.1) return doc.n end):take(2):to("-")'
      )
      assert.same({}, box:lines 'ls.from("in"):take(0):to("-")')
    end
  )

  it("take does not fail on what comes after its last, nor stop another branch", function()
    box:write("in", "1\n2\nbroken\n")
    assert.same({ "1", "2" }, box:lines 'ls.from("in"):take(2):to("-")')
    box:numbered("many", 10000)
    assert.equal(10000, #box:lines 'local s = ls.from("many") s:take(1):to("first") s:to("-")')
    assert.equal(1, #box:documents "first")
  end)

  it("hold_until holds only its own source", function()
    local lines = box:lines [[local due = ls.now() + 0.4
      local n = 0
      local function later() n = n + 1 ls.sleep(0.01) return n <= 2 and "free" or nil end
      ls.merge(ls.from({ "held", "behind" }), ls.from(later))
        :hold_until(function(doc) return doc == "held" and due or nil end)
        :map(function(doc) return doc .. (ls.now() >= due and " late" or "") end):to("-")]]
    assert.same({ "held late", "behind late" }, { lines[3], lines[4] })
  end)

  it("fan-out gives each branch its own copy, and merge keeps each one's order", function()
    local lines =
      box:lines [[local s = ls.from({ { n = 1 }, { n = 2 } }):map(function(doc) return doc end)
      ls.merge(s:map(function(doc) doc.n = -doc.n return doc end), s):to("-")]]
    assert.same({ '{"n":-1}', '{"n":-2}', '{"n":1}', '{"n":2}' }, lines)
  end)

  it("unarchive unpacks a message's bytes, and names the entry", function()
    box:output [[printf '{"a":1}\n{"a":2}' >a.ndjson; printf 'x,y\n1,2\n' >b.csv; tar -czf t.tgz a.ndjson b.csv]]
    local lines = box:lines [[local bytes = io.open("t.tgz"):read("*a")
      ls.from({ bytes, bytes:sub(1, 30), "7" }):unarchive()
        :map(function(doc, msg) return { msg.source.entry or false, doc } end)
        :catch(function(err) return err.message end):to("-")]]
    assert.same({
      '["a.ndjson",{"a":1}]',
      '["a.ndjson",{"a":2}]',
      '["b.csv",{"x":"1","y":"2"}]',
      "the gzip data is cut short",
      "[false,7]",
    }, lines)
  end)
end)
