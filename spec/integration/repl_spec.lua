local kafka = require "kafka"
local open_terminal = require "terminal"
local repl = require "repl"
local servers = require "servers"

describe("the REPL with real servers", function()
  local box = require "sandbox"()

  lazy_setup(function() servers.start "kafka redis" end)

  it("shows a topic's keys, headers, tombstones and broken records", function()
    local topic = kafka.topic():send {
      { value = '{"n":1}', key = "a", headers = { { "h", "1" } } },
      { key = "gone" },
      "oops",
    }
    local result = repl(
      box,
      topic.address,
      'msg.key, msg.source.offset\n:map(function(doc, msg) msg.headers:remove "h" return doc end)'
    )
    assert.matches(("2 messages from %s, beside 1 that"):format(topic), result.sampled, 1, true)
    assert.matches(
      '"a"\n0\n-- "key": "a"\n{"n": 1}\n  - msg.headers: {"h": "1"}\n-- "key": "gone"\nls.tombstone\n! prompt:1: cannot decode topic',
      result.out:gsub("! cannot", "! prompt:1: cannot"),
      1,
      true
    )
  end)

  it("neither joins nor commits for a group, which the saved script then uses", function()
    local topic, out, group =
      kafka.topic(2):send_numbered(1, 300), kafka.topic(), servers.unique "g"
    local address = ("%s?group=%s&rdkafka.debug=cgrp"):format(topic, group)
    box:write(
      "typed",
      (":map(function(doc) return doc.n end):to %q\n.save p.lua\n"):format(out.address)
    )
    local result = box:shell(("LUASTREAM_LOG=debug luastream repl '%s' <typed"):format(address))
    assert.matches("100 in, 100 out; nothing was written", result.out)
    assert.matches('Group "luastream"', result.err)
    assert.not_matches(group, result.err, 1, true)
    assert.same({ 0, 0 }, { topic:committed(group), out:size() })
    box:output "luastream --until-end p.lua"
    assert.same({ 300, 300 }, { topic:committed(group), out:size() })
  end)

  it("keeps an address with a secret out of the script", function()
    local address = kafka.topic():send({ "1" }).address .. "?rdkafka.sasl.password=hunter2"
    local result = repl(box, address, ":take(1)\n.save p.lua")
    assert.matches("run it with: SOURCE=ADDRESS luastream p.lua", result.out)
    assert.not_matches("hunter2", result.sampled .. result.out .. result.err .. box:read "p.lua")
    assert.equal("1\n", box:output(("SOURCE='%s' luastream p.lua"):format(address)))
  end)

  it("says that a topic is empty, or that its broker does not answer", function()
    local topic = kafka.topic()
    assert.equal(
      ("-- %s holds no messages\n0\n"):format(topic),
      repl(box, topic.address, "#docs").out
    )
    servers.freeze "kafka"
    local result = repl(box, topic.address, "#docs")
    servers.thaw "kafka"
    assert.equal(("-- %s gave no messages within 5 s\n0\n"):format(topic), result.out)
  end)

  it("changes Redis at the prompt, but not in a preview", function()
    local key = servers.unique "k"
    local result = repl(
      box,
      nil,
      ([[
      key, cache, redis = %q, ls.cache(ls.env "REDIS_URL"), ls.redis(ls.env "REDIS_URL")
      cache:set(key, 1)
      ls.from({ key, key .. 2, key .. 2 }):lookup(cache, tostring, function(k, found) cache:delete(k) return { k, found } end):dedupe(cache, "1"):take(9)
      redis, redis:call("MGET", key, key .. 2)]]):format(key)
    )
    assert.equal(
      ('["%s", 1]\n["%s2"]\n-- 3 in, 2 out\n<redis>\n["1", null]\n'):format(key, key),
      result.out
    )
  end)

  it("stops waiting for Redis at Ctrl-C, and uses it again once it is back", function()
    local terminal = open_terminal(box, "luastream")
    terminal:enter 'cache = ls.cache(ls.env "REDIS_URL")'
    terminal:enter 'function key() print("be" .. "gun") return ls.uuid() end'
    servers.freeze "redis"
    finally(function() servers.thaw "redis" end)
    for _, line in ipairs { "cache:get(key())", "ls.from({ 1 }):dedupe(cache, key)" } do
      terminal:press(line .. "\r"):await "begun"
      assert.matches("interrupted\n> $", terminal:press("\3"):await_prompt())
    end
    servers.thaw "redis"
    assert.equal("true\n", terminal:enter "cache:add(ls.uuid(), 1)")
  end)
end)
