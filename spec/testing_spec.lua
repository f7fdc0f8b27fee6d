local ls = require "luastream"
local testing = require "luastream.testing"

describe("luastream.testing", function()
  local box = require "sandbox"()

  local function start(body, options)
    box:script(body)
    return testing.start(box:path "p.lua", options)
  end

  it(
    "gives a script its own environment, modules, state and clock, and leaves the spec's alone",
    function()
      box:write("helper.lua", "return { calls = 0 }")
      local script =
        [[local helper, state, cache = require "helper", ls.state "s", ls.cache "memory:named"
      ls.from("data/in.csv"):map(function()
        helper.calls, state.calls = helper.calls + 1, (state.calls or 0) + 1
        ls.counter("seen"):add()
        print "called"
        return { helper.calls, state.calls, cache:add("k", 1), ls.now(), arg[1], ls.env "A", ls.env("PATH", "none") }
      end):to("-")]]
      for _ = 1, 2 do
        local run = start(script, { arg = { "x" }, env = { A = "a" }, time = 5 }):send("in.csv", {})
        assert.same({ { 1, 1, true, 5, "x", "a", "none" } }, run:output "stdout")
        assert.same({ 1, "called\n" }, { run:counter "seen", run.log })
        assert.is_true(os.getenv "PATH" ~= nil and ls.now() > 1e9)
      end
    end
  )

  it("moves periods, delays and times to live only when it is told to", function()
    local run = start [[local cache = ls.cache("redis://nowhere", { ttl = "2h" })
      ls.from("-"):dedupe(cache, "id"):batch({ period = "1h" }):to("out")]]
    run:send("stdin", { id = 1 }):advance "59m"
    assert.same({}, run:output "out")
    run:advance("1m"):send("stdin", { id = 1 }):advance "1h"
    assert.same({ 1, true }, { #run:output "out", run:cache():get(1) })
    run:advance("1h"):send("stdin", { id = 1 })
    assert.same({ 0, { { { id = 1 } }, { { id = 1 } } } }, { run:finish(), run:output "out" })
  end)

  it("carries keys, headers and tombstones to the topic that a sink chooses", function()
    local run =
      start 'ls.from("kafka://b/in"):to("kafka://b", { topic = function(_, msg) return msg.key end })'
    run
      :send("in", ls.tombstone, { key = "a", headers = { h = 1 }, time = 7 })
      :send_bytes("in", "not JSON", { key = "b" })
    local first = run:messages("a")[1]
    assert.same(
      { true, "a", "1", 7 },
      { first.doc == ls.tombstone, first.key, first.headers:get "h", first.time }
    )
    assert.same({ { "not JSON" }, {} }, { run:output "b", run:output "c" })
  end)

  it("stubs HTTP, Redis and look-up tables", function()
    local run = start(
      [[local rates, redis = ls.read "kafka://b/rates", ls.redis "redis://nowhere"
      ls.from("-"):map(function(doc)
        local reply = ls.http.post("http://service/", doc, { headers = { A = "b" }, timeout = 5 })
        return { reply:json(), reply.headers.c, redis:call("GET", "k"), rates[1] }
      end, { blocking = true }):catch(function(err) return err.message end):to("http://sink/in")]],
      {
        tables = { rates = { 3 } },
        redis = function(...) return table.concat({ ... }, " ") end,
        http = function(request)
          return { body = { request.headers.a }, headers = { C = "d" }, delay = request.json() }
        end,
      }
    )
    assert.equal(0, run:send("stdin", 1):send("stdin", 6):finish())
    assert.same(
      { { { "b" }, "d", "GET k", 3 }, "POST http://service/: the call timed out" },
      run:output "in"
    )
  end)

  it("reports a wrong script, a wrong name, and a failure that stops the run", function()
    assert.error_matches(
      function() start 'ls.from("in"):mapp(print)' end,
      'a stream has no step "mapp"'
    )
    local run = start 'ls.from("in"):to("out")'
    assert.error_matches(function() run:send("inn", 1) end, "addresses: in, out")
    assert.equal(1, run:send_bytes("in", "{").status)
    assert.matches("cannot decode in line 1", run.log)
    assert.error_matches(function() run:send("in", 1) end, "the run has ended")
  end)

  it("runs a script's own lists, and stops a run that was left waiting", function()
    start 'ls.from({ 1 }):consume(error):retry({ delay = "1h", attempts = 99 })'
    assert.same({ 1, 2 }, start('ls.from({ 1, 2 }):to("-")'):output "stdout")
  end)
end)

describe("the examples, in a test run", function()
  local ENV =
    { KAFKA_BROKERS = "b", REDIS_URL = "redis://r", SERVICE_URL = "http://s", RETRY_DELAY = "1h" }

  local box = require "sandbox"()

  local function comment(id, parent) return { comment = { id = id, parent_id = parent } } end

  for example, hours in pairs { hydrate = 31, hydrate_by_hand = 4 } do
    it(("%s.lua gives a comment up after %d hours"):format(example, hours), function()
      local run = testing.start(("pipelines/%s.lua"):format(example), { env = ENV, arg = { "b" } })
      run:send("comments", comment("c1", "a1")):send("comments", comment("c2", "never"))
      run:send("articles", { article = { id = "a1" } }):advance(hours * 3600 - 1)
      assert.same(
        { { comment = { id = "c1", parent_id = "a1" }, article = { id = "a1" } } },
        run:output "comments_hydrated"
      )
      assert.same({}, run:output "comments_failed")
      assert.matches("c2", run:advance(1):output("comments_failed")[1].record)
    end)
  end

  it("dead_letters.lua and replay.lua", function()
    local run = testing.run(
      "pipelines/dead_letters.lua",
      { numbers = { { field = 3 }, { field = "text" } } },
      { env = ENV }
    )
    assert.same({ { field = 6 } }, run:output "doubled")
    run = testing.run(
      "pipelines/replay.lua",
      { failed_record_topic = run:output "failed_record_topic" },
      { env = ENV }
    )
    assert.same({ { field = "text" } }, run:output "numbers")
  end)

  it("webhooks.lua spaces one tenant's calls", function()
    local times = {}
    local function service(request)
      times[#times + 1] = request.url:find "hooks" and ls.now() - 100 or nil
      return { body = ls.array() }
    end
    local events = { { tenant = "a" }, { tenant = "b" }, { tenant = "a" } }
    assert.equal(
      0,
      testing.run(
        "pipelines/webhooks.lua",
        { events = events },
        { env = ENV, http = service, time = 100 }
      ).status
    )
    assert.same({ 0, 0 }, { times[1], times[2] })
    assert.near(0.02, times[3], 1e-6)
  end)

  it(
    "enrich.lua prices, scores and signs, and dead-letters what a service cannot answer",
    function()
      local lookups = { steady = 0, flaky = 0, gone = 0 }
      local function service(request)
        local customer = request.url:match "^http://s/customers/(.*)"
        if not customer then
          local scores = {}
          for i, order in ipairs(request.json()) do
            scores[i] = order.id == 4 and ls.null or order.id * 10
          end
          return { body = scores }
        end
        lookups[customer] = lookups[customer] + 1
        if customer == "gone" or (customer == "flaky" and lookups.flaky == 1) then
          return { status = 503 }
        end
        return { body = { account = "account of " .. customer, discount = 0.25 } }
      end
      local run = testing.start("pipelines/enrich.lua", { env = ENV, http = service })
      for id, customer in ipairs { "steady", "flaky", "gone", "steady", "steady" } do
        run:send("orders", { id = id, customer = customer, amount = id == 5 and 0 or 100 })
      end
      assert.same({}, run:output "orders_enriched")
      assert.same({ 0, { steady = 2, flaky = 2, gone = 3 } }, { run:finish(), lookups })

      local enriched, failed = {}, {}
      for _, written in ipairs(run:messages "orders_enriched") do
        enriched[written.doc.id] =
          { written.key, written.doc.total, written.doc.score, written.doc.signature }
      end
      for _, letter in ipairs(run:output "orders_failed") do
        failed[ls.json.decode(letter.record).id] = letter.error
      end
      local function checksum(id)
        return tonumber(box:output(("echo %d | cksum"):format(id)):match "%d+")
      end
      assert.same({
        { "account of steady", 75, 10, checksum(1) },
        { "account of flaky", 75, 20, checksum(2) },
      }, enriched)
      assert.same(
        { [3] = "GET http://s/customers/gone: status 503", [4] = "the service has no score for it" },
        failed
      )
    end
  )

  it("orders.lua", function()
    local run = testing.run(
      "pipelines/orders.lua",
      { ["orders.csv"] = { { order = "1", item = "x", price = "2", quantity = "3" } } }
    )
    assert.same({ { order = "1", item = "x", total = 6 } }, run:output "stdout")
  end)
end)
