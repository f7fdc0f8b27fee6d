describe("an embedded stream", function()
  local box = require "streams"()
  local function read(address)
    return box:lines(("ls.from %q:to '-'"):format(address), "--until-end")
  end

  it("keeps keys, headers, times and tombstones apart", function()
    box:lines [[
      local keys = { "k", "", false, "k" }
      ls.from { { 1 }, "not json", 2.5, 4 }:map(function(doc, msg)
        msg.key, msg.time = keys[msg.source.line] or nil, 1000.25 + msg.source.line % 2
        msg.headers:add("h", "\0\255") msg.headers:add("h", ls.null)
        return doc == 4 and ls.tombstone or doc
      end):to "stream:s"]]
    local lines = box:lines(
      [[ls.from("stream:s", { format = "text" }):map(function(doc, msg)
        local headers = msg.headers:list()
        assert(#headers == 2 and headers[1].value == "\0\255" and headers[2].value == ls.null)
        return { tostring(doc), msg.key or ls.null, msg.time, msg.source.topic, msg.source.offset }
      end):to "-"]],
      "--until-end"
    )
    assert.same({
      '["[1]","k",1001.25,"s",0]',
      '["not json","",1000.25,"s",1]',
      '["2.5",null,1001.25,"s",2]',
      '["ls.tombstone","k",1000.25,"s",3]',
    }, lines)
  end)

  it("remembers a position for each group, and none without one", function()
    box:fill_numbered("s", 1, 2)
    assert.equal(2, #read "stream:s?group=a")
    assert.same({}, read "stream:s?group=late&start=latest")
    box:fill_numbered("s", 3, 3)
    assert.same({ '{"n":3}' }, read "stream:s?group=a")
    assert.same({ '{"n":3}' }, read "stream:s?group=late&start=latest")
    assert.same({ 3, 3, 3 }, { #read "stream:s?group=b", #read "stream:s", #read "stream:s" })
  end)

  it("starts at a time", function()
    box:lines "ls.from { 10, 20, 30 }:map(function(doc, msg) msg.time = doc return doc end):to 'stream:s'"
    assert.same({ { "20", "30" }, {} }, { read "stream:s?start=15", read "stream:s?start=31" })
  end)

  it("stops at a failure, and goes on there", function()
    box:fill("s", { "1", "2", "{", "4" })
    local script = "ls.from 'stream:s?group=g'%s:to '-'"
    assert.equal("1\n2\n", box:refuses(script:format "", 1, "topic s partition 0 offset 2").out)
    assert.same({ "4" }, box:lines(script:format ":dead_letter 'stream:dead'", "--until-end"))
    assert.matches('^{"record":"{",.*"offset":2', box:stream("dead")[1])
  end)

  it("is followed, from this process and from one that began before the store", function()
    local follower = box:start "ls.from 'stream:b':to '-'"
    follower:await_log "there is no such stream"
    box:output "mkfifo p"
    local pipe = assert(io.open(box:path "p", "r+"))
    finally(function() pipe:close() end)
    local writer = box:start "ls.from 'p':to 'stream:a' ls.from 'stream:a?group=g':to 'stream:b'"
    for n = 1, 3 do
      pipe:write(n, "\n")
      pipe:flush()
      box.eventually(function() return #box.split(follower:output()) == n end)
    end
    assert.same({ 0, 0 }, { writer:stop(), follower:stop() })
  end)

  it("is followed without polling #idle", function()
    box:fill("s", { "1" })
    local follower = box:start "ls.from 'stream:s':to '-'"
    box.eventually(function() return follower:output() == "1\n" end)
    --- Of all threads but the first, which keeps time.
    local function wakeups()
      return box:output(
        ("cat /proc/%d/task/*/status | grep ^voluntary | tail -n +2"):format(follower.pid)
      )
    end
    box.sleep(0.5)
    local before = wakeups()
    box.sleep(0.5)
    assert.equal(before, wakeups())
    assert.equal(0, follower:stop())
  end)

  it("reads on after a restart, with a group or without", function()
    box:fill("s", { "1", "2", "3" })
    for _, address in ipairs { "stream:s", "stream:s?group=g" } do
      local script = [[ls.configure { restart = 0.01 } local failed
        ls.from(%q):map(function(n)
          if n == 2 and not failed then failed = true error "once" end
          return n
        end):to "-"]]
      assert.same({ "1", "2", "3" }, box:lines(script:format(address), "--until-end"))
    end
  end)

  it("is a table for ls.read, and a retry's queue, which empties", function()
    box:fill("s", { "1", "2" })
    local script = [[local list = ls.read "stream:s"
      ls.from "stream:s?group=g":map(function(n, msg)
        assert(n == 2 or msg.attempt == 3)
        return { list[n], msg.attempt, msg.source.topic }
      end):retry { delay = "10ms", queue = "stream:q" }:to "-"]]
    assert.same({ '[2,1,"s"]', '[1,3,"s"]' }, box:lines(script, "--until-end"))
    assert.matches("\nq +0 +2 +2 +0 B\n", box:output "luastream streams")
  end)

  it("drops what is beyond its retention, and tells a reader that missed it", function()
    box:numbered("in", 10000)
    box:fill_numbered("s", 1, 1)
    read "stream:s?group=g"
    box:lines "ls.from 'in':to 'stream:s?retention=1MB'"
    local left = box:stream "s"
    assert.is_true(#left > 3000 and #left < 6000, #left)
    assert.matches('^{"n":10000,', left[#left])
    local result = box:refuses(
      "ls.from 'stream:s?group=g':to '-'",
      0,
      ("deleted %d messages"):format(10000 - #left)
    )
    assert.equal(#left, #box.split(result.out))

    local idle = box:start "ls.from 'stream:none':to 'stream:s?retention=1s'"
    box.eventually(function() return #box:stream "s" == 0 end)
    assert.equal(0, idle:stop())
  end)

  it("is sampled by the REPL, whose folds store nothing and move no position", function()
    box:fill_numbered("s", 1, 3)
    local before = box:output "luastream streams"
    local typed =
      ":reduce(function(sum, doc) return (sum or 0) + doc.n end, { name = 'n', emit = 'end' })"
    assert.matches("^6\n%-%- 3 in, 1 out", require "repl"(box, "stream:s?group=g", typed).out)
    assert.equal(before, box:output "luastream streams")
  end)

  it("refuses what is wrong", function()
    for body, words in pairs {
      ["ls.from 'stream:a/b':to '-'"] = "write stream:NAME",
      ["ls.from 'stream://a':to '-'"] = "write stream:NAME",
      ["ls.from 'stream:a?grop=1':to '-'"] = 'did you mean "group"',
      ["ls.from {}:to 'stream:a?retention=soon'"] = "retention must be a duration, or a size",
      ["ls.from 'stream:a?group=g':to '-' ls.from 'stream:a?group=g':to '-'"] = "read twice",
      ["ls.from 'stream:a':retry { queue = 'stream:a' }:to '-'"] = "give the retry one of its own",
      ["ls.from {}:retry { queue = 'stream:a' }:dead_letter 'stream:a':to '-'"] = "cannot be both",
      ["ls.cache 'store:'"] = '"store:name"',
    } do
      box:refuses(body, 2, words)
    end
    box:refuses("ls.from 'stream:a':to '-'", 1, "there is no such stream")
    assert.equal(1, box:shell("test -e streamdata").status)
  end)
end)
