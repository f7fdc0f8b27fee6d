local C = require("luastream.core").C
local codec = require "luastream.json.codec"
local random = require "random"
local serve = require "http"

describe("reduce", function()
  local box = require "streams"()
  local SUM = "function(sum, doc) return (sum or 0) + doc.n end"
  local KEYED = ":map(function(doc, msg) return { msg.key or ls.null, doc } end):to '-'"
  local DOCS =
    "ls.from { { k = 'b', n = 1 }, { k = 7, n = 2 }, { n = 4 }, { k = 'b', n = 8 }, { k = '', n = 16 } }"

  for emit, expected in pairs {
    each = '["b",1] ["7",2] [null,4] ["b",9] ["",16]',
    latest = '["7",2] [null,4] ["b",9] ["",16]',
    ["end"] = '[null,4] ["",16] ["7",2] ["b",9]',
  } do
    it("emits " .. emit, function()
      local script = ("%s:reduce(%s, { key = 'k', emit = %q })%s"):format(DOCS, SUM, emit, KEYED)
      assert.equal(expected, table.concat(box:lines(script), " "))
    end)
  end

  it("has one accumulator without a key, which starts from initial()", function()
    local script =
      [[:key_by "k":reduce(function(list, doc, msg) list[#list + 1] = msg.key return list end,
      { initial = function() return { "first" } end, emit = "end" })]]
    assert.same({ '[null,["first","b","7","b",""]]' }, box:lines(DOCS .. script .. KEYED))
  end)

  it("gives no totals for an input that was not read to its end", function()
    local script = "ls.from { { n = 1 }, {}, { n = 2 } }%s:reduce(%s, { emit = 'end' }):to '-'"
    for _, above in ipairs { "", ":map(function(doc) return { n = doc.n + 0 } end)" } do
      assert.equal(
        "",
        box:refuses(script:format(above, SUM), 1, "failed on message 2", "--threads 2").out
      )
    end
    box:fill_numbered("s", 1, 3)
    script = ("ls.from 'stream:s?group=g':reduce(%s, { name = 'n', emit = 'end' }):to '-'"):format(
      SUM
    )
    local process = box:start(script)
    box.eventually(function() return box:output("luastream streams"):find " g +3 " end)
    assert.same({ 0, "" }, { process:stop(), process:output() })
    box:fill_numbered("s", 4, 4)
    assert.same({ "10" }, box:lines(script, "--until-end"))
  end)

  it("says what is wrong with an accumulator", function()
    for result, words in pairs {
      ["nil"] = "the function returned nothing",
      ["{ a = { b = print } }"] = 'the field "a.b" is a function',
      ["{ mean = 0 / 0 }"] = 'the field "mean" is NaN',
      ["{ [1] = 1, ['1'] = 2 }"] = 'the field "1" is there twice',
      ["(function(t) t.me = t return t end) {}"] = "holds a cycle",
    } do
      for _, emit in ipairs { "each", "end" } do
        local script = "ls.from { 1 }:reduce(function() return %s end, { emit = %q }):to '-'"
        assert.matches(
          "failed on message 1",
          box:refuses(script:format(result, emit), 1, words).err
        )
      end
    end
  end)

  -- A call changes its accumulator before it fails. Long texts make some accumulators large.
  local SPOILING = [[
    ls.configure { state_memory = %d }
    ls.from(%q):reduce(function(acc, doc, msg)
      acc = acc or { list = {}, by_n = {} }
      acc.list[#acc.list + 1], acc.by_n[doc.n * 10] = doc.text, true
      if doc.fault == "raise" then error "no" end
      if doc.fault == "reject" then msg:reject "no" end
      if doc.fault == "nan" then acc.list[#acc.list + 1] = 0 / 0 end
      return acc
    end, { name = "n", key = "key", emit = %q })
    :map(function(acc, msg) return ("%%s %%s"):format(msg.key, ls.hash.sha256(ls.json.encode(acc))) end)
    :dead_letter "dead":to "-"]]

  it("leaves no trace of a call that fails, whatever it emits, spills or stores", function()
    random.cases(12, function()
      local all, healthy, keys = {}, {}, random.pick { 2, 40, 400 }
      for n = 1, 1500 do
        local fault = random.chance(0.03) and random.pick { "raise", "reject", "nan" }
        local text = ("x"):rep(random.pick { 1, 30, 700 })
        all[n] = codec.encode { n = n, key = math.random(keys), fault = fault, text = text }
        healthy[#healthy + 1] = not fault and all[n] or nil
      end
      box:output "rm -rf streamdata dead"
      box:write("healthy", table.concat(healthy, "\n"))
      local expected = box:lines(SPOILING:format(2 ^ 30, "healthy", "end"))
      box:fill("all", all)
      local address, emit =
        random.pick { "stream:all", "stream:all?group=g" }, random.pick { "each", "latest", "end" }
      local last, found = {}, {}
      for _, line in
        ipairs(
          box:lines(SPOILING:format(random.pick { 2 ^ 16, 2 ^ 30 }, address, emit), "--until-end")
        )
      do
        last[line:match "%S+"] = line
      end
      for _, line in pairs(last) do
        found[#found + 1] = line
      end
      table.sort(found)
      assert.same(expected, found)
      local letters = box:documents "dead"
      assert.equal(#all - #healthy, #letters)
      for _, letter in ipairs(letters) do
        assert.is_string(codec.decode(letter.record).fault)
      end
    end)
  end)

  it("takes no longer for each message as its accumulator grows", function()
    local function seconds(count)
      box:output(("rm -rf streamdata; seq %d >in"):format(count))
      box:lines "ls.from 'in':to 'stream:s'"
      local started = C.ls_clock()
      local script =
        [[ls.from "stream:s?group=g":reduce(function(set, n) set["n" .. n] = true return set end,
        { name = "n", emit = "end", initial = function() return {} end }):catch "log"
        :map(function(set) local count = 0 for _ in pairs(set) do count = count + 1 end return count end):to "-"]]
      assert.same({ tostring(count) }, box:lines(script, "--until-end"))
      return C.ls_clock() - started
    end
    assert.is_true(seconds(400000) < seconds(25000) * 16 * 4)
  end)

  it("holds more keys than fit its memory #memory", function()
    box:output "seq 300000 >in; seq 0 1000 300000 >>in"
    box:script [[ls.configure { memory = "8MB" }
      ls.from "in":reduce(function(acc) return { n = (acc and acc.n or 0) + 1 } end,
        { key = function(n) return n end, emit = "end" }):to "-"]]
    local megabytes, counts = box:peak "PEAK luastream p.lua | sort | uniq -c"
    assert.matches('^ *299701 {"n":1}\n *300 {"n":2}\n$', counts)
    assert.is_true(megabytes < 50, megabytes)
    assert.equal(1, box:shell("test -e streamdata").status)
  end)

  it("forgets an accumulator after its ttl, also a stored one", function()
    local script = ("ls.from 'stream:s?group=g':reduce(%s, { name = 'n', ttl = 1 }):to '-'"):format(
      SUM
    )
    local function add(n)
      box:fill_numbered("s", n, n)
      return box:lines(script, "--until-end")[1]
    end
    assert.same({ "1", "3" }, { add(1), add(2) })
    box.sleep(1)
    assert.equal("4", add(4))
  end)

  it(
    "is not run again by a retry of its results, and is for a message that it has failed",
    function()
      local script = [[local folds = 0
      ls.from { { 1, 2 }, { 4, 8 } }:flat_map(function(list) return list end)
        :reduce(function(sum, n, msg)
          folds = folds + 1
          return assert((n ~= 2 or msg.attempt == 3) and (sum or 0) + n)
        end, { emit = %q })
        :map(function(sum, msg) return assert(msg.attempt == 2 and { sum, folds }) end)
        :retry { delay = 0.02 }:to "-"]]
      assert.same({ "[15,6]" }, box:lines(script:format "end"))
      local lines = box:lines(script:format "each")
      assert.equal("[1 [5 [13 [15", table.concat(lines, " "):gsub(",%d+]", ""))
    end
  )

  it(
    "gives a handler below it the message that failed in it, or the result that failed after it",
    function()
      box:lines(
        ("ls.from { { n = 1 }, { n = 'x' }, { n = 2 } }:reduce(%s):filter(function(sum) return assert(sum < 3) end):dead_letter 'dead':to '-'"):format(
          SUM
        )
      )
      local letters = box:documents "dead"
      assert.same({ '{"n":"x"}', "3", 2 }, { letters[1].record, letters[2].record, #letters })
    end
  )

  it("keeps for the next run the stored results that a take has left", function()
    box:fill_numbered("s", 1, 10)
    local script =
      [[ls.from "stream:s?group=g":reduce(function(n) return (n or 0) + 1 end, { name = "n" }):take(3):to "stream:out"]]
    for _ = 1, 4 do
      box:lines(script, "--until-end")
    end
    assert.equal(
      "1 2 3 4 5 6 7 8 9 10",
      table.concat(box:lines("ls.from 'stream:out':to '-'", "--until-end"), " ")
    )
  end)

  it("gives each key a copy of what initial() returns", function()
    local script =
      [[local zero = { least = math.huge, inner = { n = 0 }, none = ls.null, list = ls.json.decode "[]" }
      ls.from { 1, 2, 1 }:reduce(function(acc, n)
        acc.least, acc.inner.n = math.min(acc.least, n), acc.inner.n + 1
        return acc
      end, { key = tostring, initial = function() return zero end, emit = "end" }):to "-"]]
    assert.same({
      '{"inner":{"n":2},"least":1,"list":[],"none":null}',
      '{"inner":{"n":1},"least":2,"list":[],"none":null}',
    }, box:lines(script))
  end)

  describe("whose function returns one table for several keys", function()
    local SCRIPT = [[local zero = { n = 0 }
      ls.from { "a", "b", "a", "reset", "c", "c" }:reduce(function(acc, name) %s end,
        { key = function(name) return name == "reset" and "b" or name end, emit = "end" }):to "-"]]

    it("gives each a copy, if the call leaves it as it is", function()
      local body = "if not acc or name == 'reset' then return zero end acc.n = acc.n + 1 return acc"
      assert.same({ '{"n":1}', '{"n":0}', '{"n":1}' }, box:lines(SCRIPT:format(body)))
    end)

    it("gives each a copy, also if only later calls return it", function()
      local body = "if not acc then return { n = 5 } end if acc.n == 5 then return zero end"
        .. " acc.n = acc.n + 1 return acc"
      local script = SCRIPT:format(body):gsub('"c", "c"', '"c", "c", "c"')
      assert.same({ '{"n":0}', '{"n":0}', '{"n":1}' }, box:lines(script))
    end)

    it("fails, rather than give wrong totals, if the call changes it", function()
      for _, body in ipairs {
        "acc = acc or zero acc.n = acc.n + 1 return acc",
        "acc = acc or { inner = zero } acc.inner.n = acc.inner.n + 1 return acc",
      } do
        assert.equal("", box:refuses(SCRIPT:format(body), 1, "several accumulators share").out)
      end
    end)
  end)

  it("gives all of its totals, or fails, if a signal comes while they leave", function()
    local script = [[ls.configure { drain_timeout = %d }
      ls.from { 1, 2, 3, 4, 5 }:reduce(function(_, n) return n end, { key = tostring, emit = "end" })
        :throttle(%d):map(function(n) io.stderr:write "leaving\n" return n end):to "out"]]
    local process = box:start(script:format(20, 10))
    process:await_log "leaving"
    assert.same({ 0, "1\n2\n3\n4\n5\n" }, { process:stop(), box:read "out" })
    process = box:start(script:format(1, 1))
    process:await_log "leaving"
    assert.same({ 1, "1\n2\n3\n4\n5\n" }, { process:stop(), box:read "out" })
  end)

  it("stops if its position has moved without it", function()
    local script = "ls.from 'stream:s?group=%s':reduce(%s, { name = %q }):to '-'"
    box:fill_numbered("s", 1, 2)
    box:lines(script:format("g", SUM, "n"), "--until-end")
    box:refuses(script:format("other", SUM, "n"), 1, 'was made by the group "g"')
    box:fill_numbered("s", 3, 3)
    box:output "luastream --until-end -e '' 'stream:s?group=g'"
    box:refuses(script:format("g", SUM, "n"), 1, 'up to offset 2 of s, but the group "g" is at 3')
    assert.same({ "1", "3", "6" }, box:lines(script:format("other", SUM, "afresh"), "--until-end"))
  end)

  it("stops if retention has deleted what it has not read", function()
    local script = ("ls.from 'stream:s?group=g':reduce(%s, { name = 'n' }):to '-'"):format(SUM)
    box:fill_numbered("s", 1, 1)
    box:lines(script, "--until-end")
    box:lines "ls.from { 2 }:to 'stream:s?retention=1us'"
    box:refuses(
      script,
      1,
      "has deleted 1 messages before they were read, so the totals would be wrong"
    )
  end)

  it("is exact among any steps, threads and budgets", function()
    local ANYWHERE = {
      "",
      ":map(flaky):retry { attempts = 30, delay = 0 }",
      ":map(function(doc) ls.sleep(doc.n % 400 == 0 and 0.001 or 0) return doc end, { concurrency = 3, ordered = false })",
      ":map(same):catch 'log'",
      ":throttle(1e6)",
      ":dedupe(ls.cache 'memory:', 'n')",
      ":flat_map(function(doc) return { doc, { n = 0 } } end):filter(function(doc) return doc.n > 0 end)",
    }
    local SCRIPT = [[
      ls.configure { memory = %d }
      local function same(doc) return doc end
      local function flaky(doc) return assert(math.random() > 0.02 and doc) end
      ls.from(%q)%s%s:reduce(function(acc, doc)
        acc = acc or { sum = 0, count = 0 }
        acc.n, acc.sum, acc.count = doc.n, acc.sum + doc.n, acc.count + 1
        return %s(acc)
      end, { name = "n", key = function(doc) return doc.n %% 3 end, emit = %q })%s%s%s]]
    box:numbered("in", 3000)
    box:lines "ls.from 'in':to 'stream:s'"
    local runs = 0
    random.cases(tonumber(os.getenv "LUASTREAM_FOLD_CASES") or 40, function()
      runs = runs + 1
      local is_flaky = random.chance(0.4)
      local below = is_flaky and "" or random.pick(ANYWHERE)
      local script = SCRIPT:format(
        random.pick { 1, 2 ^ 18, 2 ^ 25 },
        random.pick { "in", "stream:s", "stream:s?group=g" .. runs },
        random.pick(ANYWHERE),
        random.pick(ANYWHERE),
        is_flaky and "flaky" or "same",
        random.pick { "each", "latest", "end" },
        below,
        random.pick {
          ":to '-'",
          ":consume(function(acc) io.write(ls.json.encode(acc), '\\n') end)",
        },
        is_flaky and ":retry { attempts = 30, delay = 0.0001 }" or ""
      ):gsub('name = "n"', ('name = "n%d"'):format(runs))
      local sum = 0
      for _, line in ipairs(box:lines(script, "--until-end --threads " .. math.random(2))) do
        sum = sum + (line:match '^{"count":1000,.*"sum":(%d+)' or 0)
        assert.is_true(tonumber(line:match '"count":(%d+)') <= 1000, script)
      end
      assert.equal(3000 * 3001 / 2, sum, script)
    end)
  end)

  it("counts each message once through a restart", function()
    box:fill_numbered("s", 1, 4)
    local script = [[ls.configure { restart = 0.01 } local failed
      ls.from(%q):reduce(%s, { name = "n" }):map(function(sum)
        if sum == 6 and not failed then failed = true error "once" end
        return sum
      end):to "-"]]
    local function run(address)
      return table.concat(box:lines(script:format(address, SUM), "--until-end"), " ")
    end
    assert.same({ "1 3 6 10", "1 3 1 3 6 10" }, { run "stream:s?group=g", run "stream:s" })
  end)

  for _, address in ipairs { "in", "stream:s?group=g" } do
    describe("from " .. address, function()
      local COUNT = 1000

      before_each(function()
        box:fill_numbered("s", 1, COUNT)
        box:output "cp fill in"
      end)

      local function assert_running_sums(process)
        assert.equal(0, process:await(), process:log())
        local lines = box.split(process:output())
        assert.equal(COUNT, #lines, process:log())
        for n, line in ipairs(lines) do
          assert.equal(n * (n + 1) / 2, tonumber(line))
        end
      end

      it("keeps its state and its order through reloads", function()
        local script =
          "ls.from(%q):throttle(1000):reduce(%s, { name = 'n' }):map(function(sum) ls.sleep(0) return sum end)%s:to '-'"
        local process = box:start(script:format(address, SUM, ""), "--until-end --threads 2")
        box.eventually(function() return process:output() ~= "" end)
        for reload = 1, 4 do
          process:reload(script:format(address, SUM, reload % 2 == 1 and ":catch 'log'" or ""))
        end
        assert_running_sums(process)
      end)

      it(
        "gives the results that a sink which is down has held to the one that replaces it",
        function()
          local server = serve(box)
          server:crash()
          local script = "ls.from(%q):reduce(%s, { name = 'n' }):to(%q)"
          local process = box:start(script:format(address, SUM, server.url), "--until-end")
          process:await_log "waiting for"
          process:reload(script:format(address, SUM, "-"))
          assert_running_sums(process)
        end
      )

      for place, steps in pairs {
        above = ":map(check):reduce(add, { name = 'n' })",
        ["in"] = ":reduce(function(acc, doc) acc = add(acc, doc) check(doc) return acc end, { name = 'n' })",
        below = ":reduce(add, { name = 'n' }):map(check)",
        beside = ":map(function(doc) return doc end) local main = t t:consume(check) t = main:reduce(add, { name = 'n' })",
      } do
        it(("counts nothing twice under --watch, after a failure %s it"):format(place), function()
          local script = [[local function check(doc) return assert(doc.n ~= %d and doc) end
            local function add(acc, doc) acc = acc or { sum = 0 } acc.n, acc.sum = doc.n, acc.sum + doc.n return acc end
            local t = ls.from(%q)%s t:map(function(acc) return acc.sum end):to "-"]]
          local process = box:start(script:format(400, address, steps), "--until-end --watch")
          process:await_log "It waits for the next edit"
          process:edit(script:format(700, address, steps))
          process:await_log "next edit.*next edit"
          process:edit(script:format(0, address, steps))
          assert_running_sums(process)
        end)
      end
    end)
  end
end)

describe("a frozen value", function()
  --- The same change to any value, in whatever order `pairs` goes.
  local function change(value)
    if type(value) ~= "table" then return end
    for _, inner in pairs(value) do
      change(inner)
    end
    local text = assert(codec.encode(value))
    if text:find "^%[" or text == "{}" then
      value[#value + 1] = {}
    else
      value.bb, value.d, value[#text * 10] = #text, nil, true
    end
  end

  it("is written as the value is, also after the same changes to both", function()
    random.cases(500, function()
      local value = {
        doc = codec.decode("[" .. random.document() .. "]"),
        new = {},
        list = codec.mark_list {},
        [404] = -0.0,
      }
      for _ = 1, 2 do
        local thawed = codec.thaw((codec.freeze(value, 1e6)))
        change(value)
        change(thawed)
        assert.same({ codec.encode(value) }, { codec.encode(thawed) })
      end
    end)
  end)
end)
