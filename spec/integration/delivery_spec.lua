local kafka = require "kafka"
local servers = require "servers"

describe("delivery from Kafka #integration", function()
  local box = require "sandbox"()
  before_each(function() servers.start "kafka redis" end)

  --- Nothing listens on this port of the loopback address.
  local DOWN = "kafka://127.0.0.1:1/down"
  local QUICK =
    "?group=g&rdkafka.session.timeout.ms=2000&rdkafka.heartbeat.interval.ms=200&rdkafka.auto.commit.interval.ms=50"

  local function start(body, ...) return box:start(body:format(...)) end
  local function lines(body, ...) return box:lines(body:format(...), "--until-end") end
  local function count(name) return #box.split(box:read(name) or "") end

  it("reads a message again if one of the three made from it was not delivered", function()
    local from, to = kafka.topic():send { '{"parts":[1,2,3]}' }, kafka.topic()
    local script = [[ls.from("%s%s"):flat_map(function(doc) return doc.parts end)
      :hold_until(function(part) return part == 3 and %s or nil end):to("%s")]]
    local process = start(script, from, QUICK, "ls.now() + 3600", to)
    box.eventually(function() return #to:values() == 2 end)
    box.sleep(0.3)
    process:stop "KILL"
    lines(script, from, QUICK, "nil", to)
    assert.same({ "1", "2", "1", "2", "3" }, to:values())
  end)

  it(
    "never moves an offset back, and repeats nothing, when a member joins behind a slow step",
    function()
      local from = kafka.topic(4):send_numbered(1, 2000)
      local script = 'ls.from("%s%s"):throttle(400):to("out%d")'
      local first = start(script, from, QUICK, 1)
      box.eventually(function() return count "out1" > 100 end)
      local second, highest = start(script, from, QUICK, 2), 0
      box.eventually(function()
        local committed = from:committed "g"
        assert.is_true(committed >= highest)
        highest = committed
        return committed == 2000
      end)
      assert.same({ 0, 0, true }, { first:stop(), second:stop(), count "out2" > 0 })
      assert.equal("2000\n2000\n", box:output "cat out? | wc -l; sort -u out? | wc -l")
    end
  )

  for place, steps in pairs {
    ["a batch step"] = ':batch({ period = "60s" }):flat_map(function(list) return list end):to("%s")',
    ["the sink's batch"] = ':to("%s", { batch = { period = "60s" } })',
    ["the batch of dead letters"] = ':consume(error):dead_letter("%s", { batch = { period = "60s" } })',
  } do
    it("flushes and commits on SIGTERM what waits in " .. place, function()
      local from, to = kafka.topic():send_numbered(1, 3), kafka.topic()
      local process = start(
        'ls.from("%s%s"):filter(function(doc) print(doc.n) return true end)' .. steps,
        from,
        QUICK,
        to
      )
      process:await_log "3\n"
      assert.same({ 0, 0 }, { #to:values(), from:committed "g" })
      assert.same({ 0, 3, 3 }, { process:stop("TERM", 15), #to:values(), from:committed "g" })
    end)
  end

  it("exits 1 on SIGTERM, and commits nothing, if the sink is down", function()
    local from = kafka.topic():send_numbered(1, 3)
    local process =
      start('ls.configure { drain_timeout = 0.5 } ls.from("%s%s"):to("%s")', from, QUICK, DOWN)
    process:await_log "waiting for kafka://127.0.0.1:1/down: Connect to [^\n]*Connection refused"
    assert.same({ 1, 0 }, { process:stop(), from:committed "g" })
  end)

  it("exits 0 on SIGTERM while its broker is down, having said so once", function()
    local process = start('ls.from("%s?group=g"):to("-")', DOWN)
    process:await_log "waiting for"
    box.sleep(2)
    assert.same({ 0, 1 }, { process:stop(), #box.split(process:log()) })
  end)

  it("flushes a batch that the budget cannot hold", function()
    local from = kafka.topic():send_numbered(1, 300, 20000)
    local process = start(
      'ls.configure { memory = "256KiB" } ls.from("%s%s"):batch({ count = 100, period = "1h" }):to("out")',
      from,
      QUICK
    )
    box.eventually(function() return from:committed "g" > 250 end)
    assert.equal(0, process:stop())
  end)

  for stall, steps in pairs {
    ["the sink is down"] = (':to("%s")'):format(DOWN),
    ["a message is held for an hour"] = ':hold_until(function() return ls.now() + 3600 end):to("-")',
  } do
    it(
      ("stays in its group past max.poll.interval.ms, in flat memory, while %s #memory"):format(
        stall
      ),
      function()
        local from = kafka.topic(4):send_numbered(1, 60000, 5000)
        local process = box:start(
          ('ls.from("%s%s&rdkafka.max.poll.interval.ms=2000&rdkafka.debug=cgrp")%s'):format(
            from,
            QUICK,
            steps
          ),
          nil,
          "LUASTREAM_LOG=debug"
        )
        local function joins()
          return select(2, process:log():gsub("JoinGroup response: GenerationId %d", ""))
        end
        box.eventually(function() return joins() > 0 end)
        box.sleep(5)
        assert.same({ 1, 0 }, { joins(), from:committed "g" })
        assert.is_true(process:peak() < 192, process:peak())
      end
    )
  end

  it("holds both of two sinks while one is down, and names that one", function()
    local from = kafka.topic():send_numbered(1, 20000, 2000)
    local process = start('local s = ls.from("%s%s") s:to("out") s:to("%s")', from, QUICK, DOWN)
    process:await_log("waiting for " .. DOWN)
    assert.same(
      { true, 0, 1 },
      { count "out" < 10000, from:committed "g", #box.split(process:log()) }
    )
  end)

  it(
    "delivers through dedupe after a kill -9 with the sink down, and then drops the twin",
    function()
      local from, to =
        kafka.topic():send { ('{"id":"%s"}'):format(servers.unique "id") }, kafka.topic()
      local script = 'ls.from("%s%s"):dedupe(ls.cache(ls.env "REDIS_URL"), "id"):to("%s")'
      local process = start(script, from, QUICK, DOWN)
      process:await_log "waiting for"
      process:stop "KILL"
      lines(script, from, QUICK, to)
      lines(script, from:send(from:values()), QUICK, to)
      assert.same({ 1, 2 }, { #to:values(), from:committed "g" })
    end
  )

  it("lets other partitions pass one that is held", function()
    local from = kafka.topic(2):send_numbered(1, 20000)
    local process = start(
      'ls.from("%s%s"):hold_until(function(doc) return doc.n == 11 and ls.now() + 3600 end):to("out")',
      from,
      QUICK
    )
    box.eventually(function() return count "out" == 10005 end)
    assert.same({ 0, 10005 }, { process:stop(), from:committed "g" })
  end)

  for shape, steps in pairs {
    ["lists"] = ":batch({ count = 10 }):throttle(50):flat_map(function(list) return list end)",
    ["keys of different speeds"] = ":key_by(function(doc) return doc.n % 7 end):filter(function(doc) ls.sleep(doc.n % 7 == 0 and 0.01 or 0.002) return true end, { concurrency = 4, ordered = false })",
    ["two branches"] = ':to("other") s:throttle(500)',
    ["a retry queue"] = ":filter(function(doc, msg) return assert(doc.n % 2 < msg.attempt) end):retry({ queue = QUEUE }):throttle(500)",
  } do
    it("repeats nothing after SIGTERM behind " .. shape, function()
      local from = kafka.topic():send_numbered(1, 1500)
      local script = ('local QUEUE, s = "%s", ls.from("%s%s") s%s:to("out")'):format(
        kafka.topic(),
        from,
        QUICK,
        steps
      )
      local process = box:start(script)
      box.eventually(function() return count "out" > 200 end)
      assert.equal(0, process:stop())
      box:lines(script, "--until-end")
      assert.equal("1500\n1500\n", box:output "wc -l <out; sort -u out | wc -l")
      assert.equal(shape == "two branches" and 1500 or 0, count "other")
    end)
  end

  it("commits often behind a slow step", function()
    local from = kafka.topic():send_numbered(1, 3000)
    start('ls.from("%s%s"):throttle(50):to("out")', from, QUICK)
    box.eventually(function() return count "out" > 150 end)
    assert.is_true(from:committed "g" > 75)
  end)

  it("commits the lists that take has let through", function()
    local from = kafka.topic():send { "1", "2", "3", "4", "5", "6" }
    for _, expected in ipairs { "[1,2]", "[3,4]" } do
      assert.same(
        { expected },
        lines('ls.from("%s?group=g"):batch({ count = 2 }):take(1):to("-")', from)
      )
    end
  end)

  it("commits none of the parts that a step has folded into one that fails", function()
    for _, step in ipairs { "map", "flat_map" } do
      local from = kafka.topic():send_numbered(1, 6)
      local script =
        'ls.from("%s?group=g"):batch({ count = 6 }):%s(function(list) return { list[6] } end):sample(1):consume(error)'
      assert.same(
        { 1, 0 },
        { box:run(script:format(from, step), "--until-end").status, from:committed "g" }
      )
    end
  end)

  it("delivers no part of a list whose write to a cache has failed", function()
    servers.crash "redis"
    local delivered = box:lines [[local cache = ls.cache(ls.env "REDIS_URL", { retries = 0 })
      ls.from({ { n = 1 }, { n = 2 }, { n = 3 } }):batch({ count = 3 })
        :flat_map(function(list) cache:set("k", 1) return list end):dead_letter("dead"):to("-")]]
    assert.same({ {}, 3 }, { delivered, #box:documents "dead" })
  end)

  it("commits nothing that take has left of one source, while a branch reads another", function()
    local a = kafka.topic():send { "1", "2", "3", "4", "5", "6" }
    local script =
      [[local b = ls.from(function() ls.sleep(0.1) return not io.open "done" and ls.drop or nil end)
      ls.merge(ls.from("%s?group=g"), b):batch({ count = 2 }):take(1):consume(function() io.open("done", "w") end)
      b:to("-")]]
    lines(script, a)
    assert.equal(2, a:committed "g")
  end)

  it("fails no message whose chosen topic cannot be made during an outage", function()
    local topic = kafka.named(servers.unique "new")
    servers.crash "kafka"
    local process = start(
      'ls.from({ 1 }):to("kafka://%s?rdkafka.topic.metadata.propagation.max.ms=100", { topic = function() return "%s" end }):dead_letter("dead")',
      os.getenv "KAFKA_BROKERS",
      topic.name
    )
    process:await_log "waiting for"
    servers.start "kafka"
    assert.same({ 0, "", { "1" } }, { process:await(), box:read "dead", topic:values() })
  end)

  describe("through a retry queue", function()
    local FAILING = [[:map(function(doc, msg)
      if msg.attempt < doc.n then return msg:reject "not yet" end
      return { doc.n, msg.attempt, msg.key, msg.meta.m, msg.time, msg.source.offset, msg.headers:list() }
    end)]]

    it(
      "brings a message back as it was, lets healthy ones pass, and gives up after its attempts",
      function()
        local from, queue = kafka.topic(), kafka.topic(2)
        for _, n in ipairs { 4, 3, 1 } do
          from:send {
            {
              value = ('{"n":%d}'):format(n),
              key = "k",
              time = 1700000000500,
              headers = { { "h" } },
            },
          }
        end
        local rest = '"k",7,1700000000.5,%d,[{"name":"h","value":null}]]'
        assert.same(
          { "[1,1," .. rest:format(2), "[3,3," .. rest:format(1) },
          lines(
            [[ls.from("%s?group=g"):filter(function(_, msg) msg.meta.m = 7 return true end):catch("log")%s
            :retry({ attempts = 3, delay = "50ms", backoff = 2, queue = "%s" }):dead_letter("dead"):to("-")]],
            from,
            FAILING,
            queue
          )
        )
        local letter = box:documents("dead")[1]
        assert.same(
          { 3, from.name, 0, 1 },
          { letter.attempts, letter.source.topic, letter.source.offset, #letter.headers }
        )
        assert.same({ 3, 4 }, { from:committed "g", queue:committed("g." .. queue.name) })
        assert.equal(2, select(2, queue:kcat("-f '%p'"):gsub("1", "")))
      end
    )

    it(
      "keeps a message that is not due for the next run, which waits out the rest of its delay",
      function()
        local from, queue = kafka.topic():send { '{"n":2}' }, kafka.topic()
        local script = 'ls.from("%s?group=g")%s:retry({ delay = "%s", queue = "%s" }):to("-")'
        local result = box:run(script:format(from, FAILING, "1h", queue), "--until-end")
        assert.matches("not due yet stay in", result.err)
        assert.same(
          { 0, "", 1, 0 },
          { result.status, result.out, from:committed "g", queue:committed("g." .. queue.name) }
        )
        assert.same({}, lines(script, from, FAILING, "0s", queue))
      end
    )

    it("reads the stamps of the first release", function()
      local queue = kafka.topic()
      local stamp =
        '{"attempt":2,"due":1,"from":"t","meta":"AQAAAG0BAAAANw==","owner":"%s","passed":0,"route":0,"source":{"offset":9,"partition":0,"topic":"t"},"time":5,"tries":2}'
      for _, owner in ipairs { "another", "luastream." .. queue.name } do
        queue:send {
          {
            value = '{"n":3}',
            key = "k",
            headers = { { "luastream-retry", stamp:format(owner) } },
          },
        }
      end
      assert.same(
        { '[3,3,"k",7,5,9,[]]' },
        lines('ls.from({})%s:retry({ queue = "%s" }):to("-")', FAILING, queue)
      )
    end)

    it("finds a message's own steps after the script's merge was reordered", function()
      local a, b, queue = kafka.topic():send { "1" }, kafka.topic():send { "2" }, kafka.topic()
      local script = [[local function via(address, name)
          return ls.from(address .. "?group=g"):map(function(n) return assert(%s) and name .. n end)
        end
        local a, b = via("%s", "a"), via("%s", "b")
        ls.merge(%s):retry({ attempts = 9, delay = 2, queue = "%s" }):to("-")]]
      local process = start(script, false, a, b, "a, b", queue)
      box.eventually(function() return #queue:values() >= 2 end)
      assert.equal(0, process:stop())
      local results = lines(script, true, a, b, "b, a", queue)
      table.sort(results)
      assert.same({ "a1", "b2" }, results)
    end)

    it("keeps dedupe's twin out while the first is queued", function()
      local script = [[ls.from({ 1, 2 }):dedupe(ls.cache "memory:", function() return "k" end)%s
        :filter(function(n, msg) return assert(n == 2 or msg.attempt > 1) end):retry({ queue = "%s" }):to("-")]]
      for _, between in ipairs { "", ':catch("log")' } do
        assert.equal(1, #lines(script, between, kafka.topic()))
      end
    end)

    it(
      "counts its own attempts after a retry in place, and takes what only the broker refuses",
      function()
        local to = kafka.topic(1, { ["cleanup.policy"] = "compact" })
        lines(
          'ls.from({ 1 }):to("%s"):retry({ attempts = 2, delay = 0 }):retry({ attempts = 3, delay = 0, queue = "%s" }):dead_letter("dead")',
          to,
          kafka.topic()
        )
        assert.same({ 1, 4 }, { #box:documents "dead", box:documents("dead")[1].attempts })
      end
    )

    it("passes on a message that is too large for the queue", function()
      local queue = kafka.topic(1, { ["max.message.bytes"] = "1000" })
      lines(
        'ls.from({ ("x"):rep(5000) }):consume(error):retry({ queue = "%s" }):dead_letter("dead")',
        queue
      )
      local letter = box:documents("dead")[1]
      assert.same({ 5000, "sink", {} }, { #letter.record, letter.kind, letter.headers })
    end)
  end)
end)
