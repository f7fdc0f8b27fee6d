local kafka = require "kafka"
local random = require "random"
local servers = require "servers"

describe("a fold from Kafka #integration", function()
  local box = require "streams"()
  local COUNTING =
    ":reduce(function(acc, doc) return { count = (acc and acc.count or 0) + 1, sum = (acc and acc.sum or 0) + doc.n } end, { name = 'n', key = function(doc) return doc.n % 10 end })"

  lazy_setup(function() servers.start "kafka" end)

  local function from(topic, group)
    return ("ls.from '%s?group=%s&rdkafka.session.timeout.ms=1500&rdkafka.heartbeat.interval.ms=200'"):format(
      topic,
      group
    )
  end

  it("has exact totals and misses no result, through kills", function()
    random.cases(1, function()
      local count, kills = 20000, tonumber(os.getenv "LUASTREAM_STORE_KILLS") or 6
      local topic, out = kafka.topic(3):send_numbered(1, count), kafka.topic(2)
      local script = ("local totals = %s:throttle(ls.env 'RATE')%s totals:to %q totals:to 'stream:out'"):format(
        from(topic, servers.unique "g"),
        COUNTING,
        out.address
      )
      for _ = 1, kills do
        local function stored()
          return tonumber(box:shell("luastream streams").out:match "\nout +(%d+)") or 0
        end
        local before, process = stored(), box:start(script, "", "RATE=" .. count / kills)
        box.eventually(
          function() return stored() > before or assert(not process:status(), process:log()) and nil end
        )
        box.sleep(math.random() * 0.4)
        process:stop "KILL"
      end
      local last = box:start(script, "--until-end", "RATE=1e9")
      assert.equal(0, last:await(60), last:log())
      local results, sent = box:stream "out", {}
      for _, value in ipairs(out:values()) do
        sent[value] = true
      end
      local sum = 0
      for _, result in ipairs(results) do
        assert.is_true(sent[result], result)
        sum = sum + (result:match '^{"count":2000,"sum":(%d+)' or 0)
      end
      assert.same({ count, count * (count + 1) / 2 }, { #results, sum })
    end)
  end)

  it("stops if the offsets have moved without it, or its store is gone", function()
    local topic, group = kafka.topic(1):send_numbered(1, 5), servers.unique "g"
    local script = from(topic, group) .. COUNTING .. ":to '-'"
    assert.equal(5, #box:lines(script, "--until-end"))
    assert.equal(5, topic:committed(group))
    box:refuses(script, 1, "is at 5, and its state has none", "--until-end --data other")
    topic:send_numbered(6, 7)
    box:lines(from(topic, group) .. ":to '-'", "--until-end")
    topic:send_numbered(8, 8)
    assert.equal("", box:refuses(script, 1, "is at 7, and its state is at 5").out)
    box:refuses(from(topic, group .. "2") .. COUNTING .. ":to '-'", 1, "was made by the group")
  end)

  it("stops if its group gets another member", function()
    local topic, group = kafka.topic(2):send_numbered(1, 4), servers.unique "g"
    local process = box:start(from(topic, group) .. COUNTING .. ":to '-'")
    box.eventually(function() return #box.split(process:output()) == 4 end)
    box:start(from(topic, group) .. ":to '-'")
    assert.equal(1, process:await())
    assert.matches("has another member", process:log())
  end)

  it("does not take a dead member for a rival because the broker was down", function()
    local topic, group = kafka.topic(2):send_numbered(1, 4), servers.unique "g"
    local process = box:start(from(topic, group) .. COUNTING .. ":to '-'")
    box.eventually(function() return #box.split(process:output()) == 4 end)
    local other = box:start(from(topic, group) .. ":to '-'")
    box.eventually(function()
      topic:send_numbered(1, 20)
      return other:output() ~= ""
    end)
    other:stop "KILL"
    servers.crash "kafka"
    box.sleep(4)
    assert(not process:status(), process:log())
    servers.start "kafka"
  end)

  it("closes a window only when every partition has passed it", function()
    local topic, records = kafka.topic(3), {}
    for n = 0, 29999 do
      -- One partition has few records, which come all at once, and one has none.
      records[n + 1] =
        { value = "1", time = 1000 * (3000 + n), partition = n % 1000 == 0 and 1 or 0 }
    end
    topic:send(records)
    local process = box:start(
      from(topic, servers.unique "g")
        .. [[:window(function(n) return (n or 0) + 1 end,
      { name = "w", size = 3000, idle = 2 }):map(function(window) return window.value end):to "-"]]
    )
    box.eventually(
      function()
        return #box.split(process:output()) == 9
          or assert(not process:status(), process:log()) and nil
      end
    )
    assert.same({ 0, ("3000\n"):rep(9) }, { process:stop(), process:output() })
  end)
end)
