local kafka = require "kafka"
local servers = require "servers"

describe("reloads with Kafka #integration", function()
  local box = require "sandbox"()

  lazy_setup(function() servers.start "kafka redis" end)

  local function stamping(version, input, group, output, steps)
    return ([[local state = ls.state "calls"
      ls.from("%s?group=%s", { rdkafka = { debug = "cgrp" } }):map(function(doc)
        state.count = (state.count or 0) + 1
        return { n = doc.n, first = %d, count = state.count }
      end)%s:map(function(doc) doc.last = %d return doc end):to "%s"]]):format(
      input,
      group,
      version,
      steps or "",
      version,
      output
    )
  end

  --- Checks that each partition has its numbers once and in order, from whole versions in order.
  --- Returns how many versions there were.
  local function check_output(output, total)
    local last, versions, count, most_calls = {}, {}, 0, 0
    for partition, json in output:kcat("-f '%p %s\\n'"):gmatch "(%d+) ([^\n]*)" do
      local doc = require("cjson").decode(json)
      local lane = partition .. " " .. doc.n % 4
      local before = last[lane] or { n = (doc.n - 1) % 4 - 3, last = 0 }
      assert(doc.n == before.n + 4 and doc.first == doc.last and doc.last >= before.last, json)
      last[lane], versions[doc.last], count, most_calls =
        doc, true, count + 1, math.max(most_calls, doc.count)
    end
    assert.same({ total, total }, { count, most_calls })
    local distinct = 0
    for _ in pairs(versions) do
      distinct = distinct + 1
    end
    return distinct
  end

  --- A leak grows at every sample, while librdkafka's queues fill in a few jumps, whenever load has it.
  local function typical_growth(samples)
    local steps = {}
    for i = 2, #samples do
      steps[i - 1] = samples[i] - samples[i - 1]
    end
    table.sort(steps)
    return steps[math.ceil(#steps / 2)]
  end

  it(
    "lose and repeat nothing under full load, cause no rebalance, and leave memory flat #memory",
    function()
      local input, output, group = kafka.topic(4), kafka.topic(4), servers.unique "g"
      -- The flood is as fast as the broker takes it, and stops when the file appears.
      local flood = box:start(([[local n = 0
      ls.from(function()
        n = n + 1
        if n %% 4096 == 1 and io.open "enough" then return nil end
        return { n = n }
      end):to("%s", { key = function(doc) return doc.n %% 4 end })]]):format(input))
      local process = box:start(stamping(0, input, group, output), "", "LUASTREAM_LOG=debug")
      box.eventually(function() return (output:size() or 0) > 0 end)
      local function joins() return select(2, process:log():gsub("Joining group", "")) end
      local joins_before, peaks = joins(), {}
      for version = 1, 200 do
        local broken = version % 2 == 0 and "error 'broken'" or "ls.from("
        process:reload(
          stamping(version, input, group, output) .. (version % 3 == 0 and broken or "")
        )
        peaks[#peaks + 1] = version % 10 == 0 and process:peak() or nil
      end
      box:write("enough", "")
      assert.equal(0, flood:await())
      local total = input:size()
      box.eventually(function() return input:committed(group) == total end, 120)
      assert(typical_growth(peaks) < 1 and process:peak() < 192, table.concat(peaks, " "))
      assert.is_true(joins_before > 0)
      assert.equal(joins_before, joins())
      assert.equal(0, process:stop())
      assert.equal(66, select(2, process:log():gsub("was not reloaded", "")))
      assert.is_true(check_output(output, total) > 60)
    end
  )

  it("hand a group over when its source's options change, and repeat nothing", function()
    local input, output, group =
      kafka.topic(4):send_numbered(1, 4000), kafka.topic(4), servers.unique "g"
    local function script(version, query)
      return (
        stamping(version, input, group .. query, output):gsub(":map", ":throttle(1000):map", 1)
      )
    end
    local process = box:start(script(1, ""))
    box.eventually(function() return (output:size() or 0) > 0 end)
    process:reload(script(2, "&metadata_refresh=20s"))
    box.eventually(function() return input:committed(group) == 4000 end)
    assert.equal(0, process:stop())
    assert.equal(2, check_output(output, 4000))
  end)

  it("move messages from a broker that is not there to the sink that replaces it", function()
    local input, output, group =
      kafka.topic(4):send_numbered(1, 4000), kafka.topic(4), servers.unique "g"
    local nobody = require "http"(box)
    nobody:crash()
    local script = ("ls.from '%s?group=%s':to '%%s'"):format(input, group)
    local process = box:start(script:format(("kafka://127.0.0.1:%s/t"):format(nobody.port)))
    process:await_log "waiting for"
    process:reload(script:format(output))
    box.eventually(function() return input:committed(group) == 4000 end)
    assert.equal(0, process:stop())
    assert.equal(4000, output:size())
  end)

  it("move messages from a Redis that is not there to the one that replaces it", function()
    local nobody = require "http"(box)
    nobody:crash()
    local script = [[ls.from { 1, 2, 3 }:lookup(ls.cache %q, tostring, function(n) return n end)
      :dead_letter "dead":to "-"]]
    local process = box:start(script:format("redis://127.0.0.1:" .. nobody.port))
    process:await_log "waiting for"
    process:reload(script:format(os.getenv "REDIS_URL"))
    assert.same({ 0, "1\n2\n3\n", "" }, { process:await(), process:output(), box:read "dead" })
  end)

  it("give the new code a message that waits in a retry queue, when it is due", function()
    local input, queue, output = kafka.topic():send { "1", "2" }, kafka.topic(), kafka.topic()
    local script = ([[ls.from "%s?group=%s":map(function(n, msg) assert(n ~= %%d) return { n, msg.attempt } end)
      :retry { attempts = 9, delay = 6, queue = "%s" }:to "%s"]]):format(
      input,
      servers.unique "g",
      queue,
      output
    )
    local process = box:start(script:format(1))
    box.eventually(function() return queue:size() == 1 and output:size() == 1 end)
    for _ = 1, 5 do
      process:reload(script:format(0))
    end
    box.eventually(function() return output:size() == 2 end)
    assert.equal(0, process:stop())
    assert.same({ "[2,1]", "[1,2]" }, output:values())
  end)

  it("commit nothing past a stuck step, whose lag the metrics show", function()
    local input, group = kafka.topic():send_numbered(1, 100), servers.unique "g"
    local process = box:start(
      ("ls.from '%s?group=%s':consume(function(doc) while doc.n == 50 do end end)"):format(
        input,
        group
      ),
      "--http 0"
    )
    process:await_log 'step "consume" has not returned'
    input:send_numbered(101, 300)
    local url, committed = process:log():match "metrics are at (%S+)", input:committed(group)
    local lag = ('kafka_lag_messages{group="%s",topic="%s",partition="0"} %d\n'):format(
      group,
      input.name,
      300 - committed
    )
    box.eventually(function() return box:output("curl -s " .. url):find(lag, 1, true) end)
    process:signal "INT"
    box.sleep(0.3)
    assert.equal(1, process:stop "INT")
    assert.is_true(input:committed(group) < 50)
  end)
end)
