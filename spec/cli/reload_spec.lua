local serve = require "http"

describe("a reload", function()
  local box = require "sandbox"()

  --- A file through `steps`, stamped with a version, to stdout or `sink`.
  local function stamping(version, steps, sink)
    local script = "ls.from 'in' %s:map(function(doc) return { n = doc.n, v = %s } end):to(%s)"
    return script:format(steps or ":throttle(500)", version, sink or "'-'")
  end

  local function docs_of(process) return box:documents(process.name .. ".out") end

  local function await_version(process, version)
    box.eventually(function() return (process:output() or ""):find(('"v":%s}'):format(version)) end)
  end

  --- The versions in their order, if the docs are numbered from 1 to `count`.
  local function versions_of(docs, count)
    local versions = {}
    assert.equal(count, #docs)
    for n, doc in ipairs(docs) do
      assert.equal(n, doc.n)
      versions[#versions + 1] = versions[#versions] ~= doc.v and doc.v or nil
    end
    return versions
  end

  --- A script that reads the pipe `p`, and a function that writes a doc to it.
  local function piped(steps, flags)
    box:output "mkfifo p"
    local pipe = assert(io.open(box:path "p", "r+"))
    finally(function() pipe:close() end)
    return box:start(steps, flags),
      function(json)
        pipe:write(json, "\n")
        pipe:flush()
      end
  end

  local function await_lines(process, count)
    return box.eventually(function()
      local lines = box.split(process:output() or "")
      return #lines >= count and lines
    end)
  end

  for name, steps in pairs {
    ["a throttle"] = ":throttle(500)",
    ["a step that waits"] = ":map(function(doc) ls.sleep(0.002) return doc end)",
    ["calls that overlap"] = ":map(function(doc) ls.sleep(0.01) return doc end, { concurrency = 4 })",
    ["a step without effects"] = ":map(function(doc) doc.n = math.abs(doc.n) return doc end):throttle(500)",
  } do
    for _, flags in ipairs { "", "--threads 2" } do
      it(("takes over in the middle of a batch, at %s %s"):format(name, flags), function()
        box:output [[seq 1000 | sed 's/.*/{"n":&}/' >in]]
        local process = box:start(stamping(1, steps), flags)
        await_version(process, 1)
        process:reload(stamping(2, steps))
        assert.equal(0, process:await())
        assert.same({ 1, 2 }, versions_of(docs_of(process), 1000))
      end)
    end
  end

  it("leaves the old code running, and its settings, if the new does not load", function()
    local script = "ls.from 'p':map(function(doc) return doc.n * %d end):to '-'"
    local process, send = piped(script:format(2))
    send '{"n":1}'
    await_lines(process, 1)
    for broken, complaint in pairs {
      ["ls.from("] = "p1.lua:1: unexpected symbol",
      ["ls.configure { max_message = 1 } error 'no'"] = "p1.lua:1: no",
      ["ls.from 'missing':to '-'"] = "cannot read missing",
      ["ls.from 'p':to 'no/such/file'"] = "cannot write to no/such/file",
      [""] = "declares no pipeline",
    } do
      process:reload(broken)
      assert.matches(
        "was not reloaded, so the old code runs on:\n[^\n]*" .. complaint,
        process:log()
      )
    end
    send '{"n":2}'
    assert.same({ "2", "4" }, await_lines(process, 2))
  end)

  it("keeps data flowing while the new script loops, until the next edit", function()
    local script = "ls.from 'p':map(function(doc) return doc.n * %d end):to '-'"
    local process, send = piped(script:format(2))
    send '{"n":1}'
    await_lines(process, 1)
    process:edit "print 'looping' while true do pcall(math.abs, 1) end"
    process:signal "HUP"
    process:await_log "looping"
    send '{"n":2}'
    await_lines(process, 2)
    process:reload(script:format(10))
    send '{"n":3}'
    assert.same({ "2", "4", "30" }, await_lines(process, 3))
    assert.equal(0, process:stop())
  end)

  it("keeps state, caches, counters and take's count, but no globals or modules", function()
    local script = [[%s
      local seen, state, ffi = ls.cache "memory:", ls.state "s", require "ffi"
      ffi.cdef "struct point { int x; };"
      loads = (loads or 0) + 1
      ls.from "p":take(3):map(function(doc)
        state.count = (state.count or 0) + 1
        return { state.count, seen:add("k", 1), ls.counter "c":add(), loads, require "module" }
      end):to "-"]]
    box:write("module.lua", "return 'old'")
    local process, send = piped(script:format "")
    send "1"
    await_lines(process, 1)
    box:write("module.lua", "return 'new'")
    process:reload(script:format 'local other = ls.cache "memory:"')
    send "1 1 1"
    assert.equal(0, process:await())
    assert.equal('[1,true,1,1,"old"]\n[2,false,2,1,"new"]\n[3,false,3,1,"new"]\n', process:output())
  end)

  it("tells caches apart that have no variable, and takes a `take` that is used up", function()
    local script =
      [[ls.from { "first" }:take(1):to "-" ls.from "p"%s:dedupe(ls.cache "memory:", "id"):to "-"]]
    local process, send = piped(script:format "")
    send '{"id":1,"user":2}'
    await_lines(process, 2)
    process:reload(script:format ':dedupe(ls.cache("memory:"), "user")')
    send '{"id":1,"user":3} {"id":9,"user":1}'
    assert.equal('{"id":9,"user":1}', await_lines(process, 3)[3])
  end)

  it("loads modules that call module()", function()
    box:write("old.lua", "module(..., package.seeall) function f() return tostring(shared) end")
    assert.same({ "7" }, box:lines "shared = 7 require 'old' ls.from { old.f() }:to '-'")
  end)

  it("lets the old code finish what waits in it, while other sources go to the new", function()
    local script = [[local calls = ls.counter "calls"
      ls.from { 1 }:map(function() return { calls = calls:add(), due = ls.now() + 2 } end)
        :hold_until(function(doc) return doc.due end):map(function(doc) return doc.calls .. " V" end):to "-"
      ls.from "p":map(function(doc) return doc .. " V" end):batch { count = 2 }:to "-"]]
    local process, send = piped((script:gsub("V", "old")))
    send "1 2 3"
    await_lines(process, 1)
    process:reload((script:gsub("V", "new")))
    send "4 5"
    assert.same(
      { '["1 old","2 old"]', '["3 old"]', '["4 new","5 new"]', "1 old" },
      await_lines(process, 4)
    )
  end)

  it("gives the new code a message that the old is retrying", function()
    local script = [[ls.from "p":map(function(doc) print "tried" assert(doc ~= %d) return doc end)
      :retry { attempts = 100, delay = "1h" }:to "-"]]
    local process, send = piped(script:format(2))
    send "1 2 3"
    await_lines(process, 1)
    process:reload(script:format(0))
    assert.same({ "1", "2", "3" }, await_lines(process, 3))
    assert.equal(0, process:stop())
    assert.equal("1\n2\n3\n", process:output())
  end)

  it("replaces a changed sink, and never overwrites what the run has written", function()
    box:numbered("in", 1500)
    local script = "print 'loaded' " .. stamping("%d", nil, "%q")
    local process = box:start(script:format(1, "a"))
    for version, path in ipairs { "b", "./a" } do
      box.eventually(function() return process:log():find "loaded" end)
      box.sleep(0.3)
      process:reload(script:format(version + 1, path))
    end
    assert.equal(0, process:await())
    local docs = box:documents "a"
    table.move(box:documents "b", 1, 1500, #docs + 1, docs)
    table.sort(docs, function(x, y) return x.n < y.n end)
    assert.same({ 1, 2, 3 }, versions_of(docs, 1500))
  end)

  it("replaces a changed source, and starts and ends whole pipelines", function()
    local process, send = piped "ls.from 'p':to '-'"
    send "1"
    await_lines(process, 1)
    process:reload "ls.from 'p':to '-' ls.from { 2 }:to '-'"
    await_lines(process, 2)
    process:reload "ls.from { 2 }:to '-' ls.from({ { a = 3 } }):to '-'"
    assert.equal(0, process:await())
    assert.equal('1\n2\n{"a":3}\n', process:output())
  end)

  it("changes how stdout is written, but not a file that is open", function()
    local process, send = piped "local s = ls.from 'p' s:to '-' s:to 'out'"
    send '{"a":1}'
    await_lines(process, 1)
    process:reload "local s = ls.from 'p' s:to '-' s:to('out', { format = 'csv' })"
    assert.matches("out is open, and cannot be written in another way", process:log())
    process:reload "local s = ls.from 'p' s:to('-', { format = 'csv' }) s:to 'out'"
    send '{"a":2}'
    assert.same({ '{"a":1}', "a", "2" }, await_lines(process, 3))
  end)

  describe("while the sink is down", function()
    local function posting(version, server) return stamping(version, "", ("%q"):format(server.url)) end

    local function received(server)
      local docs = {}
      for i, body in ipairs(server:each "body") do
        docs[i] = require("cjson").decode(body)
      end
      return docs
    end

    it("loses nothing, and the last edit runs", function()
      local server = serve(box)
      server:crash()
      box:numbered("in", 3000)
      local process = box:start(posting(1, server))
      process:await_log "waiting for"
      process:reload(posting(2, server))
      process:reload(posting(3, server))
      server:start()
      assert.equal(0, process:await())
      assert.same({ 1, 3 }, versions_of(received(server), 3000))
    end)

    it("sends its messages to the sink that replaces it", function()
      local dead, alive = serve(box), serve(box)
      dead:crash()
      box:numbered("in", 3000)
      local process = box:start(posting(1, dead))
      process:await_log "waiting for"
      process:reload(posting(2, alive))
      assert.equal(0, process:await())
      assert.same({ 2 }, versions_of(received(alive), 3000))
    end)
  end)

  describe("with --watch", function()
    it("follows the script, its modules and its files, through renames and links", function()
      box:output [[mkdir one two; echo 'return 1' >one/m.lua; echo 'return 2' >two/m.lua; ln -s one live
        ln -s live/m.lua m.lua; echo 1 >table.ndjson; echo -n a >text]]
      local script =
        [[local known = { require "m", ls.read "t*.ndjson"[1], io.open "text":read "*a", %d }
        ls.from "p":map(function() return known end):to "-"]]
      local process, send = piped(script:format(1), "--watch")
      for number, change in ipairs {
        function() box:output "ln -s two next; mv -T next live" end,
        function() box:write("t0.ndjson", "2") end,
        function() box:output "echo -n b >new; mv new text" end,
        function() process:edit(script:format(2) .. " require 'later'") end,
        function() box:write("later.lua", "") end,
      } do
        send "0"
        await_lines(process, number)
        change()
        box.eventually(function() return process:reloads() == number end)
      end
      send "0"
      assert.same(
        { '[1,1,"a",1]', '[2,1,"a",1]', '[2,2,"a",1]', '[2,2,"b",1]', '[2,2,"b",1]', '[2,2,"b",2]' },
        await_lines(process, 6)
      )
    end)

    for _, steps in ipairs {
      "",
      ":throttle(1e6)",
      ":map(function(doc) return doc end, { concurrency = 4 })",
    } do
      it("waits at a failed message for the next edit " .. steps, function()
        box:numbered("in", 5000)
        local function failing(version, at)
          return stamping(("assert(doc.n ~= %d) and %d"):format(at, version), steps)
        end
        local process = box:start(failing(1, 10), "--watch")
        process:await_log "line 10:.*It waits for the next edit"
        process:edit(failing(2, 4000))
        process:await_log "line 4000:.*It waits for the next edit"
        assert.same(
          { 1, 2 },
          versions_of(
            box.eventually(function() return docs_of(process)[3999] and docs_of(process) end),
            3999
          )
        )
        process:edit(failing(3, 0))
        assert.equal(0, process:await())
        assert.same({ 1, 2, 3 }, versions_of(docs_of(process), 5000))
      end)
    end

    it(
      "completes its file after a failure among calls that overlap, or a change of source",
      function()
        box:output [[seq 10 | sed 's/.*/{"n":&}/' | tee in >other]]
        local script =
          [[ls.from %q:map(function(doc) ls.sleep(0.01 * (doc.n %% 3)) return assert(doc.n ~= %d) and doc end,
        { concurrency = 4 }):to "out"]]
        for source, count in pairs { ["in"] = 10, other = 12 } do
          local process = box:start(script:format("in", 3), "--watch")
          process:await_log "It waits for the next edit"
          process:edit(script:format(source, 0))
          assert.same({ 0, count }, { process:await(), #box:documents "out" })
        end
      end
    )

    it("gives the next edit what `take` has let through", function()
      box:numbered("in", 5000)
      local process =
        box:start(stamping("assert(doc.n ~= 3) and 1", ":take(5)", "'out'"), "--watch")
      process:await_log "It waits for the next edit"
      process:edit(stamping(2, ":take(5)", "'out'"))
      assert.equal(0, process:await())
      assert.same({ 1, 2 }, versions_of(box:documents "out", 5))
    end)

    it("ends with status 1, and replaces no file, if it is stopped at a failed message", function()
      box:numbered("in", 5000)
      local process = box:start(stamping("assert(doc.n < 9)", "", "'out'"), "--watch")
      process:await_log "It waits for the next edit"
      assert.equal(1, process:stop())
      assert.is_nil(box:read "out")
    end)
  end)

  it("holds no more threads, descriptors or memory after many #memory", function()
    local script = [[ls.from "p":map(function(doc) return doc end, { blocking = true }):to "-"
      ls.from "in%d":map(function(doc) return doc end):to("out%d", { append = true })]]
    box:output "echo 1 | tee in0 in1"
    local process, send = piped(script:format(0, 0), "--threads 2")
    local function holdings_after(count)
      for n = 1, count do
        send "1"
        await_lines(process, process:reloads() + 1)
        process:reload(script:format(n % 2, n % 2))
      end
      box.sleep(0.3)
      return box:output(("ls /proc/%d/fd /proc/%d/task | wc -l"):format(process.pid, process.pid)),
        process:peak()
    end
    local handles, peak = holdings_after(20)
    local later_handles, later_peak = holdings_after(60)
    assert.equal(handles, later_handles)
    assert.is_true(later_peak < peak + 4, peak .. " MB became " .. later_peak)
  end)
end)

describe("a step that is stuck", function()
  local box = require "sandbox"()

  it("is reported by name, and a second signal ends the process", function()
    local process = box:start [[ls.from { 1, 2 }:map(function(doc) return doc end)
      :map(function(doc) while doc == 2 do end return doc end, { name = "spin" }):to "out"]]
    process:await_log 'p1.lua:2: step "spin" has not returned for 3 s'
    process:signal "INT"
    box.sleep(0.3)
    assert.equal(1, process:stop "INT")
    assert.is_nil(box:read "out")
  end)
end)
