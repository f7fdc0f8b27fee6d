local ls = require "luastream"
local random = require "random"
local schema = require "luastream.schema"

describe("the library", function()
  local box = require "sandbox"()

  it("reads durations and sizes", function()
    assert.same(
      { 0.5, 5400, 2, 2 },
      { schema.seconds "500ms", schema.seconds "1h30m", schema.seconds "2", schema.seconds(2) }
    )
    for _, wrong in ipairs { "", "-1", "5 parsecs", "1h30", "inf" } do
      assert.is_nil(schema.seconds(wrong), wrong)
    end
    assert.equal(64 * 2 ^ 20, schema.size("x", {}).convert "64MiB")
  end)

  it("parses RFC 3339 and patterns, and refuses what is no time", function()
    for _, text in ipairs {
      "2024-02-29T12:00:00Z",
      "2024-02-29 13:30:00+01:30",
      "2024-02-29t07:00:00.000-0500",
      "2024-02-29T12:00",
    } do
      assert.equal(1709208000, ls.time.parse(text))
    end
    assert.equal(1709208000, ls.time.parse("29/Feb/2024:13:00:00 +0100", "%d/%b/%Y:%H:%M:%S %z"))
    for _, text in ipairs {
      "2023-02-29T00:00:00Z",
      "01/02/2024",
      "2024-01-01T24:00:00Z",
      "2024-01-01T00:00:00X",
      "2024-01-01" .. (" "):rep(1e6) .. "x",
    } do
      assert.error_matches(function() ls.time.parse(text) end, "is no time like")
    end
    assert.has_error(function() ls.time.parse("31.04.2024", "%d.%m.%Y") end)
  end)

  it("takes no other zone's name for UTC", function()
    assert.equal(3600, ls.time.parse("01:00 GMT", "%H:%M %Z"))
    assert.equal(0, ls.time.parse("01:00 +0100 CET", "%H:%M %z %Z"))
    assert.error_matches(function() ls.time.parse("01:00 EST", "%H:%M %Z") end, "is no time like")
  end)

  it("formats times whatever the machine's zone", function()
    box:script 'ls.from({ ls.time.format(100000, "%s %%s %H") }):to("-")'
    assert.equal("100000 %s 03\n", box:output "TZ=JST-9 luastream p.lua")
  end)

  it("formats times that read back", function()
    assert.equal("1969-12-31T23:59:59.500Z", ls.time.format(-0.5))
    assert.equal("29.02.2024", ls.time.format(1709208000, "%d.%m.%Y"))
    assert.error_matches(function() ls.time.format(0, ("%Y"):rep(300)) end, "too long")
    random.cases(2000, function()
      local seconds = math.random(-6e10, 25e10) + math.random(0, 3) / 4
      assert(ls.time.parse(ls.time.format(seconds)) == seconds)
    end)
  end)

  it("hashes as the standards' examples say", function()
    assert.equal(
      "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
      ls.hash.sha256 "abc"
    )
    assert.equal(
      "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
      ls.hash.hmac_sha256("Jefe", "what do ya want for nothing?")
    )
    assert.equal(ls.hash.sha256 "123456789012345", ls.hash.sha256(123456789012345))
    assert.has_error(function() ls.hash.sha256(nil) end)
  end)

  it("encodes and decodes base64", function()
    for _, bytes in ipairs { "", "\0", "\0\0", "\251\255\0", ("x"):rep(1000) } do
      assert.equal(bytes, ls.base64.decode(ls.base64.encode(bytes)))
    end
    assert.same({ "+/8=", "\251\255" }, { ls.base64.encode "\251\255", ls.base64.decode "-_\n8" })
    assert.has_error(function() ls.base64.decode "a*b=" end)
  end)

  it("makes different version 4 UUIDs", function()
    local seen = {}
    for _ = 1, 1000 do
      local id = ls.uuid()
      assert(
        not seen[id] and #id == 36 and id:find "^%x+%-%x%x%x%x%-4%x%x%x%-[89ab]%x%x%x%-%x+$",
        id
      )
      seen[id] = true
    end
  end)

  it("has caches that get, set, add, delete, grow and expire", function()
    local cache, brief = ls.cache "memory:lasting", ls.cache("memory:brief", { ttl = "20ms" })
    assert.same({ true, false, false }, { cache:add(1, false), cache:add("1", 2), cache:get "1" })
    cache:delete(1)
    for n = 1, 5000 do
      cache:set("k" .. n, { ("x"):rep(n) })
    end
    assert.same({ nil, 77, 5000 }, { cache:get(1), #cache:get("k77")[1], #cache:get("k5000")[1] })
    brief:set("k1", 1)
    ls.sleep "30ms"
    assert.same({ nil, true }, { brief:get "k1", brief:add("k1", 2) })
    ls.cache("memory:named"):set("k", ls.json.decode '{"z":1.0,"a":[]}')
    assert.equal('{"z":1.0,"a":[]}', ls.json.encode(ls.cache("memory:named"):get "k"))
  end)

  it("reads a source as a list, or says what is wrong with it", function()
    box:write("good.json", '[{"z":1.0,"a":2},null]')
    box:write("bad", "1\n{oops\n")
    assert.equal('[{"z":1.0,"a":2},null]', ls.json.encode(ls.read(box:path "good.json")))
    assert.error_matches(
      function() ls.read(box:path "bad") end,
      "cannot decode .*/bad line 2: invalid JSON"
    )
  end)

  it("lets other pipelines run between the batches of a source that it reads", function()
    box:numbered("in", 60000)
    box:lines 'ls.from("in"):to("stream:s")'
    local lines = box:lines [[local sizes, distinct, is_read = {}, 0, false
      ls.from({ 1 }):map(function()
        local count = #ls.read "stream:s"
        is_read = true
        return count .. " " .. tostring(distinct >= 10)
      end):to("-")
      ls.from(function()
        local megabytes = math.floor(collectgarbage "count" / 2048)
        distinct, sizes[megabytes] = distinct + (sizes[megabytes] and 0 or 1), true
        ls.sleep(0)
        return not is_read and ls.drop or nil
      end):to("-")]]
    assert.same({ "60000 true" }, lines)
  end)

  it("logs to stderr, one line each, from the chosen level", function()
    box:script 'ls.log.debug("d") ls.log.info("a\\nb", { n = 1 }) print("p", 1) ls.from({}):to("-")'
    local result = box:shell "luastream p.lua"
    assert.matches('^%S+Z INFO a\\nb {"n":1}\np\t1\n$', result.err)
    assert.matches("DEBUG d", box:shell("LUASTREAM_LOG=debug luastream p.lua").err)
  end)

  it("lets other pipelines run during a sleep, and sleeps in a script's own coroutine", function()
    local lines = box:lines [[ls.from({ 1 }):map(function() ls.sleep(0.3) return "slow" end):to("-")
      ls.from(coroutine.wrap(function() ls.sleep(0.01) coroutine.yield("quick") end)):to("-")]]
    assert.same({ "quick", "slow" }, lines)
  end)
end)
