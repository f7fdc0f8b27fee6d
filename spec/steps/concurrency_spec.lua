describe("concurrency", function()
  local box = require "sandbox"()

  --- On a clock that jumps, so `ls.now() - began` is exact enough and takes no time.
  local SIMULATED = [[require("luastream.engine.scheduler").skip_time()
    local began = ls.now()
    local function elapsed() return math.floor((ls.now() - began) / 100 + 0.5) end
    local function upto(count) local list = {} for n = 1, count do list[n] = n end return list end ]]

  local function simulate(body) return table.concat(box:lines(SIMULATED .. body), " ") end

  it("lets nothing pass a message whose retry a drain has cut off", function()
    local lines = box:lines [[ls.from({ 1, 2, 3 }):map(function(n, msg)
        if msg.attempt > 1 and os.execute "kill $PPID" then ls.sleep(0.3) end
        return n
      end):map(function(n, msg) return assert((n ~= 2 or msg.attempt > 1) and n) end, { concurrency = 2 })
      :retry({ delay = 0.05 }):to "-"]]
    assert.same({ "1" }, lines)
  end)

  it("overlaps so many calls and no more, across batches, and keeps their order", function()
    local lines = box:lines(
      SIMULATED
        .. [[local running, most = 0, 0
      ls.from(upto(10000)):map(function(n)
        running = running + 1 most = math.max(most, running)
        ls.sleep(math.random(100))
        running = running - 1
        return n
      end, { concurrency = 3000 }):map(function(n) return n == 10000 and most or n end):to("-")]]
    )
    for n = 1, 9999 do
      assert(lines[n] == tostring(n))
    end
    assert.equal("3000", lines[10000])
  end)

  it(
    "lets results leave as they end with ordered = false",
    function()
      assert.equal(
        "1 2 3",
        simulate 'ls.from({ 3, 1, 2 }):filter(function(n) ls.sleep(n * 100) return true end, { concurrency = 3, ordered = false }):to("-")'
      )
    end
  )

  it("runs a key's messages in turn, and idles no other key for a slow one", function()
    local lines = box:lines(
      SIMULATED
        .. [[ls.from(upto(9000)):key_by(function(n) return n % 1000 == 1 and "slow" or n end)
      :map(function(n, msg) if msg.key == "slow" then ls.sleep(100000) end return n .. " " .. math.floor(elapsed() / 1000) end, { concurrency = 2 }):to("-")]]
    )
    assert.same({ "1 1", "1001 2", "8001 9" }, { lines[1], lines[1001], lines[8001] })
    assert.is_true(tonumber(lines[9000]:match " (.*)") < 9)
  end)

  for _, ending in ipairs {
    ':map(call, { concurrency = 4 }):retry({ delay = 100 }):to("/dev/null")',
    ":consume(call, { concurrency = 4 }):retry({ delay = 100 })",
  } do
    it("keeps a key's order through a retry: " .. ending, function()
      local result = box:run(
        SIMULATED
          .. [[local function call(name, msg)
          print(name .. "@" .. elapsed())
          assert(name ~= "a1" or msg.attempt == 3)
          return name
        end
        ls.from({ "a1", "b1", "a2", "b2" }):key_by(function(name) return name:sub(1, 1) end)]]
          .. ending
      )
      assert.equal("a1@0\nb1@0\nb2@0\na1@1\na1@2\na2@2\n", result.err)
    end)
  end

  for _, steps in ipairs {
    ":filter(function() ls.sleep(1) return true end, { concurrency = 2, ordered = false })",
    ":batch({ count = 9, rails = 2 }):flat_map(function(list) return list end)",
    ":throttle(1, { key = function() return 1 end, ordered = false })",
  } do
    it("keeps the order of a key whose message fails above " .. steps, function()
      local failing =
        'ls.from(upto(4)):key_by(function() return "a" end):filter(function(n, msg) return assert(n ~= 3 or msg.attempt > 1) end)'
      assert.equal("1 2 3 4", simulate(failing .. steps .. ':retry({}):to("-")'))
    end)
  end

  it(
    "lets other keys pass a retry with ordered = false",
    function()
      assert.equal(
        "2 4 1 3",
        simulate [[ls.from(upto(4)):key_by(function(n) return n % 2 end)
      :filter(function(n, msg) return assert(n > 1 or msg.attempt > 1) end, { concurrency = 2, ordered = false })
      :retry({ delay = 100 }):to("-")]]
      )
    end
  )

  it(
    "delivers what came before a failure that no handler takes, with ordered = false too",
    function()
      local result = box:run(
        SIMULATED
          .. 'ls.from(upto(3)):map(function(n) assert(n < 3) ls.sleep(n) return n end, { concurrency = 3, ordered = false }):to("-")'
      )
      assert.same({ 1, "1\n2\n" }, { result.status, result.out })
    end
  )

  it(
    "does not hold earlier messages back for a retry",
    function()
      assert.equal(
        "0 36",
        simulate 'ls.from({ 1, 2 }):filter(function(n, msg) return assert(n <= msg.attempt) end):retry({ delay = "1h" }):map(elapsed):to("-")'
      )
    end
  )

  it("delivers all before a failure that no handler takes, and starts nothing after it", function()
    local result = box:run(SIMULATED .. [[ls.from(upto(100)):map(function(n)
      assert(n <= 4 or not print "too far") ls.sleep(n == 3 and 1 or 100) assert(n ~= 3) return n
    end, { concurrency = 4 }):to("-")]])
    assert.same({ 1, "1\n2\n" }, { result.status, result.out, result.err:match "too far" })
  end)

  for _, how in ipairs { "concurrency = 3", "concurrency = 2, blocking = true" } do
    it("is an option of every step with a function: " .. how, function()
      box:script((([[local cache, how = ls.cache "memory:", { HOW }
        local function slowly(value) ls.sleep(math.random() / 100) return value end
        ls.from({ 1, 2, 2, 3, 4, 5 })
          :dedupe(ls.cache "memory:", slowly, how)
          :key_by(function(n) return slowly(n % 2) end, how)
          :hold_until(function() return slowly(ls.now() + 0.001) end, how)
          :lookup(cache, function(_, msg) return msg.key end, function(n, sum, msg)
            cache:set(msg.key, slowly((sum or 0) + n)) return { n = n, sum = sum }
          end, how)
          :filter(function(doc) return slowly(assert(doc.n < 4)) end, how)
          :catch(function(_, n) return slowly(n == 4 and { n = -n } or ls.drop) end, how)
          :flat_map(function(doc) return slowly { doc.n, doc.sum } end, how)
          :to("-")]]):gsub("HOW", how)))
      assert.equal("1\n2\n3\n1\n-4\n", box:output "luastream p.lua")
    end)
  end

  it("gives blocking code threads and variables of its own, while the rest runs on", function()
    local lines = box:lines [[local own = ls.uuid()
      ls.from({ 1, 2, 3 }):map(function(n)
        io.popen(("touch %d; until [ -f 1 -a -f 2 -a -f 3 -a -f go ]; do sleep 0.01; done"):format(n)):close()
        return own
      end, { blocking = true, concurrency = 3 }):to("-")
      ls.from({ 1 }):map(function() ls.sleep(0.2) io.open("go", "w"):close() return own end):to("-")]]
    local distinct = {}
    for _, line in ipairs(lines) do
      assert.is_nil(distinct[line])
      distinct[line] = true
    end
    assert.equal(4, #lines)
  end)

  describe("on one blocking thread", function()
    it("keeps the order of calls, whether they are quick, slow or of one key", function()
      box:output "seq 3000 >in"
      local lines = box:lines [[local last = 0
        ls.from("in"):key_by(function(n) return n % 7 == 0 and "same" or n end):map(function(n)
          if n % 100 == 0 then ls.sleep(0.001) end
          last = assert(n == last + 1 and n)
          return n
        end, { blocking = true }):to("-")]]
      assert.same(box.split(box:read "in"), lines)
    end)

    it("starts nothing after a failure that no handler takes", function()
      box:output "seq 2000 >in"
      local result = box:run [[ls.from("in"):map(function(n)
        if n > 1000 then print "too far" end
        return n == 1000 and 0 / 0 or n
      end, { blocking = true }):to("-")]]
      assert.same({ 1, 999 }, { result.status, #box.split(result.out), result.err:match "too far" })
    end)

    it("delivers what came before a slow call, and starts no other after a signal", function()
      box:output "seq 2000 >in"
      local process = box:start [[ls.from("in"):map(function(n)
        if n >= 1000 then print("slow", n) io.popen("until [ -f go ]; do sleep 0.01; done"):close() end
        return n
      end, { blocking = true }):to("-")]]
      process:await_log "slow"
      box.eventually(function() return #box.split(process:output()) == 999 end)
      process:signal "TERM"
      box.sleep(0.3)
      box:write("go", "")
      process:await()
      assert.same(
        { 1000, "1000" },
        { #box.split(process:output()), process:log():match ".*slow%s(%d+)" }
      )
    end)
  end)

  it("stops calling while large results pile up behind a slow one #memory", function()
    box:script [[ls.from("-"):map(function(n) ls.sleep(n == 1 and 1 or 0) return ("x"):rep(100000) .. n end, { concurrency = 8 }):to("-")]]
    local megabytes, count = box:peak "seq 5000 | PEAK luastream p.lua | wc -l"
    assert.same({ "5000\n", true }, { count, megabytes < 64 })
  end)

  describe("with rails", function()
    it("keeps a key on one rail, and a rail's lists in turn", function()
      local lines = box:lines(SIMULATED .. [[local busy = {}
        ls.from(upto(600)):key_by(function(n) return n % 12 end):batch({ count = 10, rails = 3 }):flat_map(function(list, msg)
          assert(not busy[msg.rail] and #list <= 10) busy[msg.rail] = true
          ls.sleep(math.random(100)) busy[msg.rail] = false
          for i, n in ipairs(list) do list[i] = ("%s %d %d"):format(msg.parts[i].key, msg.rail, n) end
          return list
        end, { concurrency = 8 }):to("-")]])
      local rail_of, last, rails = {}, {}, {}
      for _, line in ipairs(lines) do
        local key, rail, n = line:match "(%d+) (%d) (%d+)"
        assert.same({ rail_of[key] or rail, (last[key] or n - 12) + 12 }, { rail, tonumber(n) })
        rail_of[key], last[key], rails[tonumber(rail)] = rail, tonumber(n), true
      end
      assert.same({ 600, { true, true, true } }, { #lines, rails })
    end)

    it("delivers every rail before a failure that stops the run", function()
      box:write("in", "1\n2\n3\n4\n5\noops\n7\n")
      box:script 'ls.from("in"):key_by(function(n) return n end):batch({ count = 9, rails = 4 }):flat_map(function(l) return l end):to("-")'
      assert.equal("1\n2\n3\n4\n5\n", box:shell("luastream p.lua | sort").out)
    end)
  end)

  describe("a part of a list", function()
    local LIST = 'ls.from({ { n = 1 }, { n = 2 }, { n = 3 } }):key_by("n"):batch({ count = 3 })'

    for step, expected in pairs {
      ["flat_map(function(list, msg) REJECT return { 10, 20, 30 } end)"] = "10 30",
      ["flat_map(function(list, msg) REJECT return { list[3], list[2] } end)"] = '{"n":3}',
      ["map(function(list, msg) REJECT list[1].n = 0 return list end)"] = '[{"n":0},{"n":3}]',
      ["map(function(list, msg) REJECT return { docs = list } end)"] = '{"docs":[{"n":1},{"n":3}]}',
      ["map(function(l) return { l[3], l[1], l[2] } end):flat_map(function(l, msg) msg.parts[3]:reject 'no' return l end)"] = '{"n":3} {"n":1}',
      ["filter(function(list, msg) REJECT return true end):flat_map(function(l, msg) return { #l, #msg.parts } end)"] = "2 2",
    } do
      it("is rejected alone in " .. step, function()
        assert.equal(
          expected,
          simulate(
            LIST
              .. ":"
              .. step:gsub("REJECT", 'msg.parts[2]:reject "no"')
              .. ':dead_letter("dead"):to("-")'
          )
        )
        local letters = box:documents "dead"
        assert.same({ 1, '{"n":2}', "no" }, { #letters, letters[1].record, letters[1].error })
      end)
    end

    it(
      "is retried alone, and keeps its place",
      function()
        assert.equal(
          "1/3 2/1 3/3",
          simulate(LIST .. [[:flat_map(function(list, msg)
        local results = {}
        for i, part in ipairs(msg.parts) do
          if part.key == "2" and part.attempt == 1 then part:reject() end
          results[i] = part.key .. "/" .. #list
        end
        return results
      end):retry({}):to("-")]])
        )
      end
    )

    it(
      "counts its attempts when its whole list is retried, below a handler",
      function()
        assert.equal(
          "1 3 2",
          simulate(
            LIST
              .. [[:catch("log"):flat_map(function(list) return list end)
        :map(function(doc, msg) assert(doc.n ~= 2) return msg.attempt == 3 and doc.n or error() end)
        :retry({}):catch(function() return 2 end):batch({ count = 9 }):flat_map(function(l) return { l[1], l[3], l[2] } end):to("-")]]
          )
        )
      end
    )

    it("comes back as the string, text or tombstone that it was", function()
      box:write("in", '"123"\n')
      assert.equal(
        '"123" text true',
        simulate [[ls.from("in"):flat_map(function(doc) return { doc, "text", ls.tombstone } end)
        :batch({ count = 3 }):flat_map(function(list) return list end)
        :map(function(doc) return doc == ls.tombstone or doc end):to("-")]]
      )
    end)
  end)

  describe("a keyed throttle", function()
    local THROTTLED =
      [[ls.from({ "a1", "a2", "b1", "a3", "b2" }):throttle(0.01, { key = function(s) return s:sub(1, 1) end, ordered = %s })
      :map(function(s) return s .. "@" .. elapsed() end):to("-")]]

    it(
      "gives each key its rate, in order",
      function() assert.equal("a1@0 a2@1 b1@1 a3@2 b2@2", simulate(THROTTLED:format(true))) end
    )

    it(
      "lets other keys pass with ordered = false",
      function() assert.matches("^a1@0 b1@0 %w2@1 %w2@1 a3@2$", simulate(THROTTLED:format(false))) end
    )
  end)
end)
