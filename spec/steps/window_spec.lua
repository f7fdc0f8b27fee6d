local random = require "random"
local testing = require "luastream.testing"

describe("window", function()
  local box = require "streams"()
  local ADD =
    "function(acc, doc) acc = acc or { count = 0, sum = 0 } acc.count, acc.sum = acc.count + 1, acc.sum + doc.v assert(doc.v ~= 13) return acc end"

  --- What SQLite makes of the events that are not late and do not fail.
  local WINDOWS = [[
    WITH starts AS (SELECT value AS start FROM generate_series(-100 * $slide, 2000, $slide))
    SELECT k, start, start + $size AS stop, count(*) AS count, sum(v) AS sum
    FROM events JOIN starts ON start <= t AND t < start + $size GROUP BY k, start]]
  local SESSIONS = [[
    WITH marked AS (SELECT *, coalesce(t - lag(t) OVER (PARTITION BY k ORDER BY t) >= $gap, 1) AS begins FROM events),
    numbered AS (SELECT *, sum(begins) OVER (PARTITION BY k ORDER BY t) AS session FROM marked)
    SELECT k, min(t) AS start, max(t) + $gap AS stop, count(*) AS count, sum(v) AS sum FROM numbered GROUP BY k, session]]
  local QUERY = [[
    CREATE TABLE events AS SELECT value ->> 'k' AS k, value ->> 't' AS t, value ->> 'v' AS v
      FROM json_each(CAST(readfile('counted.json') AS TEXT));
    SELECT json_object('key', k, 'start', start, 'stop', stop, 'value', json_object('count', count, 'sum', sum))
      FROM (%s) ORDER BY stop, k;]]

  it("agrees with SQL on shuffled events, also when it spills or runs in several parts", function()
    random.cases(40, function()
      local disorder, shape = random.pick { 0, 5, 60, 1000 }, { size = math.random(40) }
      shape.slide = random.chance(0.5) and shape.size or math.random(shape.size)
      shape = random.chance(0.4) and { gap = math.random(12) } or shape
      local lateness = not shape.gap and random.chance(0.5) and math.random(0, disorder) or disorder
      local events = {}
      for n = 1, 600 do
        local t = math.random(-50, 900)
        events[n] =
          { t = t, arrives = t + math.random() * disorder, v = math.random(40), k = random.key() }
      end
      table.sort(events, function(a, b) return a.arrives < b.arrives end)
      local lines, counted, late, newest = {}, {}, {}, -math.huge
      for n, event in ipairs(events) do
        lines[n] = ('{"k":"%s","t":%d,"v":%d,"pad":"%s"}'):format(
          event.k,
          event.t,
          event.v,
          ("x"):rep(900)
        )
        local first_stop = shape.size and event.t + (shape.size - event.t - 1) % shape.slide + 1
        if first_stop and first_stop <= newest - lateness then
          late[#late + 1] = lines[n]
        elseif event.v ~= 13 then
          counted[#counted + 1], newest = lines[n], math.max(newest, event.t)
        end
      end
      box:output "rm -rf streamdata late"
      box:write("counted.json", "[" .. table.concat(counted, ",") .. "]")
      box:write("query", (QUERY:format(shape.gap and SESSIONS or WINDOWS):gsub("%$(%l+)", shape)))

      local in_parts, found = random.chance(0.5), {}
      local script = ([[ls.configure { state_memory = %d }
        ls.from(%q):window(%s, { name = "w", key = "k", time = "t", lateness = %d, late_to = "late", size = %s, slide = %s, gap = %s })
        :catch(function() return ls.drop end):to "-"]]):format(
        random.pick { 2 ^ 16, 2 ^ 30 },
        in_parts and "stream:s?group=g" or "stream:s",
        ADD,
        lateness,
        shape.size,
        shape.slide,
        shape.gap
      )
      lines[#lines + 1] = in_parts and '{"k":"the end","t":9000,"v":1}' or nil
      for first = 1, #lines, in_parts and 201 or #lines do
        box:fill(
          "s",
          { unpack(lines, first, in_parts and math.min(first + 200, #lines) or #lines) }
        )
        local more = box:lines(script, "--until-end")
        table.move(more, 1, #more, #found + 1, found)
      end
      assert.same(box.split(box:output "sqlite3 <query"), found)
      assert.same(late, box.split(box:read "late"))
    end)
  end)

  local function counting(options, sources)
    return ("%s:window(function(n) return (n or 0) + 1 end, { %s })"):format(
      sources or "ls.from 'stream:a'",
      options
    )
  end

  it("reads times, and fails one that it cannot, that is late or that is absurd", function()
    local source =
      [[ls.from { { t = "1970-01-01T00:01:40.25Z" }, { t = "100.4" }, {}, { t = "noon" }, { t = 1.7e12 }, { t = 99 }, { t = 100.5 } }]]
    local lines =
      box:lines(counting("size = '500ms', time = 't'", source) .. ":dead_letter 'dead':to '-'")
    assert.same(
      { '{"start":100,"stop":100.5,"value":2}', '{"start":100.5,"stop":101,"value":1}' },
      lines
    )
    local letters = box:documents "dead"
    for i, words in ipairs {
      'the field "t" is missing',
      'the field "t" is "noon"',
      "more than a day ahead",
      "it is late",
    } do
      assert.matches(words, letters[i].error, 1, true)
    end
  end)

  it("closes more windows at once than fit a page in order, from memory or from disk", function()
    box:output "seq 9000 >in"
    local script =
      "ls.configure { state_memory = %d } %s:map(function(w) return w.stop .. ' ' .. w.key end):to '-'"
    for _, shape in ipairs { "size = 1", "gap = 0.5" } do
      local window = counting(
        "lateness = 9, key = function(n) return n % 3001 end, time = function(n) return n % 3 end, "
          .. shape,
        "ls.from 'in'"
      )
      for _, memory in ipairs { 2 ^ 16, 2 ^ 30 } do
        box:script(script:format(memory, window))
        assert.equal("9000\n", box:output "luastream p.lua >out; LC_ALL=C sort -cu out; wc -l <out")
      end
    end
  end)

  it("fails a message that is older than its key's open session", function()
    local source = "ls.from { { t = 10 }, { t = 14 }, { t = 12 }, { t = 9 } }"
    local lines = box:lines(counting("gap = 5, time = 't', late_to = 'late'", source) .. ":to '-'")
    assert.same({ { '{"start":10,"stop":19,"value":3}' }, '{"t":9}\n' }, { lines, box:read "late" })
  end)

  it("gives each of a message's windows a doc of its own", function()
    local lines =
      box:lines [[ls.from { { t = 1, n = 1 }, { t = 2, n = 1 } }:window(function(acc, doc)
      if acc then acc.n = acc.n + doc.n end
      return acc or doc
    end, { size = 4, slide = 2, time = "t" }):map(function(window) return window.value.n end):to "-"]]
    assert.same({ "1", "2", "1" }, lines)
  end)

  it("follows the slowest source, until that is idle", function()
    box:script(
      counting("size = 10, idle = '1m'", "ls.merge(ls.from 'stream:a', ls.from 'stream:b')")
        .. ":to 'stream:out'"
    )
    local run = testing.start(box:path "p.lua")
    run:send("a", 1, { time = 5 }):send("a", 1, { time = 45 }):advance "50s"
    assert.same({}, run:output "out")
    run:send("b", 1, { time = 7 }):send("b", 1, { time = 12 }):advance "50s"
    assert.same({ { start = 0, stop = 10, value = 2 } }, run:output "stream:out")
    run:send("a", 1, { time = 46 }):advance "11s"
    assert.same({ start = 10, stop = 20, value = 1 }, run:output("out")[2])
    -- Both are silent for long, and the first to speak does not leave the other behind.
    run:advance("1h"):send("a", 1, { time = 90 }):send("b", 1, { time = 47 })
    assert.equal(0, run:finish())
    assert.same({ 3, 1 }, { run:output("out")[3].value, run:output("out")[4].value })
  end)

  it("does not wait for a file that has ended, and feeds another window", function()
    local script = [[local n = 0
      local function clock() n = n + 1 ls.sleep(0.01) return { t = n } end
      %s:map(function(window) return window.value end)
        :window(function(sum, count) return (sum or 0) + count end, { size = 20 }):take(1):to "-"]]
    local lines = box:lines(
      script:format(
        counting("size = 10, time = 't'", "ls.merge(ls.from { { t = 1 } }, ls.from(clock))")
      )
    )
    assert.same({ '{"start":0,"stop":20,"value":20}' }, lines)
  end)

  it("closes nothing at a reload", function()
    box:output [[seq 0 499 | sed 's/.*/{"t":&}/' >in]]
    local script = counting("size = 250, time = 't'", "ls.from 'in':throttle(500)")
      .. ":map(function(w) return w.value end):to '-'"
    local process = box:start("print 'loaded' " .. script)
    process:await_log "loaded"
    box.sleep(0.1)
    process:reload(script)
    assert.same({ 0, "250\n250\n" }, { process:await(), process:output() })
  end)

  it("refuses stored state of another size, slide or gap", function()
    local function script(shape)
      return counting("name = 'w', time = 'n', " .. shape, "ls.from 'stream:s?group=g'")
        .. ":to '-'"
    end
    box:fill_numbered("s", 1, 5)
    box:lines(script "size = 4", "--until-end")
    box:fill_numbered("s", 6, 8)
    for _, shape in ipairs { "size = 5", "size = 4, slide = 2", "gap = 4" } do
      assert.equal("", box:refuses(script(shape), 1, "its state has windows of size 4s, not").out)
    end
    assert.same(
      { '{"start":4,"stop":8,"value":4}' },
      box:lines(script "size = 4, slide = 4", "--until-end")
    )
  end)

  it("refuses a reload that changes its size, and runs on", function()
    box:fill_numbered("s", 1, 5)
    local function script(options)
      return counting("time = 'n', " .. options, "ls.from 'stream:s'") .. ":to '-'"
    end
    local process = box:start(script "size = 4")
    box.eventually(function() return process:output() ~= "" end)
    process:reload(script "size = 5")
    assert.matches("its open windows have size 4s, not size 5s", process:log())
    box:fill_numbered("s", 6, 8)
    box.eventually(function() return process:output():find '{"start":4,"stop":8,"value":4}' end)
    process:reload(script "size = 5, name = 'other'")
    box:fill_numbered("s", 9, 10)
    box.eventually(function() return process:output():find '{"start":5,"stop":10,"value":1}' end)
    assert.equal(0, process:stop())
  end)

  it("is refused below a merge of branches of one source", function()
    for _, between in ipairs { "", ":reduce(function(_, n) return n end)" } do
      local script = "local s = ls.from { 1 } "
        .. counting("size = 1", "ls.merge(s:map(tostring), s:map(tonumber))" .. between)
      box:refuses(script .. ":to '-'", 2, "which overtake each other")
    end
  end)

  it("follows the slowest source through the reduces above it", function()
    box:numbered("a", 3000)
    box:output "cp a b"
    local SAME = ":reduce(function(_, doc) return doc end, { key = 'n' })"
    for _, between in ipairs { SAME, SAME .. ":throttle(1e5)" .. SAME } do
      local sources = "ls.merge(ls.from 'a', ls.from 'b':throttle(2e4))" .. between
      local script = counting("size = 1000, time = 'n'", sources)
      assert.same(
        { "1998", "2000", "2000", "2" },
        box:lines(script .. ":map(function(w) return w.value end):to '-'")
      )
    end
  end)

  it("closes windows below a reduce before the input ends", function()
    box:fill_numbered("s", 1, 9)
    local above =
      "ls.from 'stream:s?group=g':reduce(function(_, doc) return doc end, { name = 'r' })"
    assert.same(
      { '{"start":0,"stop":4,"value":3}', '{"start":4,"stop":8,"value":4}' },
      box:lines(counting("name = 'w', size = 4, time = 'n'", above) .. ":to '-'", "--until-end")
    )
  end)

  it("stays open for a message that a retry brings back", function()
    local source =
      [[ls.from { 1, 2, 30, 31 }:map(function(t, msg) return assert((t > 1 or msg.attempt > 2) and { t = t }) end)]]
    for _, shape in ipairs { "size = 10", "gap = 10" } do
      local script = counting("time = 't', " .. shape, source) .. ":retry { delay = 0.02 }"
      assert.same({ "2", "2" }, box:lines(script .. ":map(function(w) return w.value end):to '-'"))
    end
  end)

  it("stays open for a message that a retry brings back into a reduce above it", function()
    local source = [[ls.from { 1, 2, 30, 31 }
      :reduce(function(_, t, msg) return assert((t > 1 or msg.attempt > 2) and { t = t }) end)]]
    local RETRY = ":retry { delay = 0.02 }"
    for _, shape in ipairs { "size = 10", "gap = 10" } do
      for _, script in ipairs {
        counting("time = 't', " .. shape, source) .. RETRY,
        counting("time = 't', " .. shape, source .. RETRY),
        counting(
          "time = 't', " .. shape,
          source .. RETRY .. ":reduce(function(_, doc) return doc end)"
        ),
      } do
        assert.same(
          { "2", "2" },
          box:lines(script .. ":map(function(w) return w.value end):to '-'")
        )
      end
    end
  end)

  it("closes once a retry is over, or in the next run if a signal ends that", function()
    box:fill_numbered("s", 1, 5)
    local source = [[ls.from "stream:s?group=g":map(function(doc, msg)
      if doc.n == 1 and msg.attempt == 1 then io.stderr:write "failing\n" error "once" end
      return doc
    end)]]
    local script = counting("name = 'w', size = 4, time = 'n'", source)
      .. ":retry { delay = %s }:to '-'"
    local process = box:start(script:format(60))
    process:await_log "failing"
    assert.same({ 0, "" }, { process:stop(), process:output() })
    box:fill_numbered("s", 6, 6)
    process = box:start(script:format(0.1))
    box.eventually(function() return process:output() ~= "" end)
    assert.same({ 0, '{"start":0,"stop":4,"value":3}\n' }, { process:stop(), process:output() })
  end)

  it("folds a session's messages again with their meta and source", function()
    box:write("in", "0\n10\n5\n")
    local script = [[ls.from "in":map(function(t, msg) msg.meta.t = t return t end)
      :window(function(acc, _, msg) return ("%s%s:%d=%d "):format(acc or "", msg.source.path, msg.source.line, msg.meta.t) end,
        { gap = 6, lateness = 20, time = function(t) return t end }):to "-"]]
    assert.same({ '{"start":0,"stop":16,"value":"in:1=0 in:3=5 in:2=10 "}' }, box:lines(script))
  end)

  it("has a result that fails named by its key and start", function()
    local script = counting("size = 10, time = 't', key = 'k'", "ls.from { { t = 11, k = 'a' } }")
    box:refuses(
      script .. ":map(error):to '-'",
      1,
      'a message with the key "a" and the time 1970-01-01T00:00:10'
    )
  end)

  it("refuses options that do not go together", function()
    for options, words in pairs {
      [""] = "give it a size, or a gap",
      ["size = 1, gap = 1"] = "give it a size, or a gap",
      ["size = 1, slide = 2"] = "slide needs a size",
      ["size = '1d', slide = 1"] = "at most 10000 times",
      ["size = 0"] = "size must be a duration",
    } do
      box:refuses(counting(options) .. ":to '-'", 2, words)
    end
  end)
end)
