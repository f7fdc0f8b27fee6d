local serve = require "http"

describe("--http", function()
  local box = require "sandbox"()

  --- Returns the process, and a function that gives the body and status of a path.
  local function observed(script, flags)
    local process = box:start(script, "--http 0 " .. (flags or ""))
    process:await_log "metrics are at"
    process.url = process:log():match "metrics are at (http://127.0.0.1:%d+)/metrics"
    return process,
      function(path)
        return box
          :output(("curl -s -w '%%{http_code}' %s%s"):format(process.url, path))
          :match "^(.*)(%d%d%d)$"
      end
  end

  local function await(get, path, pattern)
    return box.eventually(function() return get(path):find(pattern) and get(path) end)
  end

  local IDLE = " ls.from(function() ls.sleep(0.05) return ls.drop end):consume(print)"

  for _, flags in ipairs { "", "--threads 2" } do
    it(
      "counts what enters, leaves and fails in each step, as promtool accepts " .. flags,
      function()
        box:output [[(seq 100; echo '{') >'in"put']]
        local _, get = observed(
          [[ls.from 'in"put'
        :filter(function(n) return n % 2 == 0 end)
        :map(function(n) assert(n > 10) ls.counter 'big\n\255':add() return n end, { name = "check" })
        :flat_map(function(n) return { n, n } end)
        :retry { attempts = 2, delay = 0 }:catch(function() return ls.drop end)
        :batch { count = 10 }:map(function(list) return #list end, { concurrency = 2 }):to "out"]]
            .. IDLE,
          flags
        )
        local text, steps = await(get, "/metrics", "messages_delivered_total 9\n"), {}
        for meter, step, value in
          text:gmatch 'step_(%a+)_total{pipeline="in\\"put",step="(.-)"} (%d+)'
        do
          steps[step] = steps[step] or {}
          steps[step][meter] = tonumber(value)
        end
        local function counts(entered, left, failed)
          return { ["in"] = entered, out = left, failed = failed }
        end
        assert.same({
          from = counts(101, 105, 1),
          filter = counts(105, 55, 0),
          check = counts(55, 45, 10),
          flat_map = counts(45, 90, 0),
          retry = counts(90, 90, 0),
          catch = counts(90, 90, 0),
          batch = counts(90, 9, 0),
          map = counts(9, 9, 0),
          to = counts(9, 9, 0),
        }, steps)
        assert.matches(
          '\nluastream_retries_total 5\n.*script_total{name="big\\n\u{FFFD}"} 45\n',
          text
        )
        box:write("metrics", text)
        assert.same({ status = 0, out = "", err = "" }, box:shell "promtool check metrics <metrics")
      end
    )
  end

  it("is ready only while messages can flow, and healthy throughout", function()
    local server = serve(box)
    server:crash()
    local process, get = observed(("ls.from { 1 }:to %q"):format(server.url) .. IDLE)
    await(get, "/ready", "waiting for " .. server.url)
    assert.same({ "503", "200" }, { select(2, get "/ready"), select(2, get "/healthz") })
    server:start()
    await(get, "/ready", "^ok\n")
    process:reload "broken("
    process:reload("ls.from { 2 }:map(function() while true do end end):to '-'" .. IDLE)
    await(get, "/ready", 'step "map" has not returned')
    assert.matches('result="done"} 1\n[^\n]*result="failed"} 1\n', (get "/metrics"))
    assert.equal("404", select(2, get "/other"))
  end)

  it("refuses an address that is wrong or taken", function()
    local process = observed(IDLE)
    for address, complaint in pairs {
      [process.url] = "Address already in use",
      localhost = "needs a port",
    } do
      local result = box:run(IDLE, "--http " .. address)
      assert.equal(2, result.status)
      assert.matches(complaint, result.err)
    end
  end)

  describe("with top", function()
    local ENDLESS = "ls.from(function() return 1 end):map(function(n) return n end)"
    for verdict, steps in pairs {
      ['step "slow" of a function, which waits'] = ":map(function(n) ls.sleep(0.01) return n end, { name = 'slow' })",
      ['step "throttle" of a function, which waits'] = ":throttle(50)",
      ['the processor; most of it goes to step "heavy"'] = ":map(function(n) for _ = 1, 1e4 do n = math.sin(n) end return n end, { name = 'heavy' })",
      ["nothing; it keeps up"] = false,
    } do
      it("shows " .. verdict, function()
        local process, get =
          observed(steps and ENDLESS .. steps .. ":consume(function() end)" or IDLE)
        await(get, "/ready", "^ok")
        local frame = box:output("luastream top " .. process.url)
        assert.matches(
          "^read .*\nSTEP +IN/S +OUT/S +FAILED +BUSY +WAITING\na function\n  from ",
          frame
        )
        assert.matches("\nheld up by: " .. verdict, frame)
      end)
    end

    it("adds up the services of a server", function()
      local node = require "node"(box)
      node:post("/stream/in", "1 2 3")
      for _, id in ipairs { "a", "b" } do
        node:host(id, "filter", "function map(n) return n end")
        node:await(id, 3)
      end
      assert.matches("^read 6 ", box:output("luastream top " .. node.url))
    end)

    it("draws again and again on a terminal, until the pipeline ends", function()
      local process = observed(IDLE)
      local top = box:spawn(("script -qec 'luastream top %s' /dev/null"):format(process.url))
      box.eventually(
        function() return (top:output() or ""):find "\27%[H.*held up.*\27%[H.*held up" end
      )
      process:stop()
      assert.equal(1, top:await())
    end)
  end)
end)
