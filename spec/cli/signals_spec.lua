describe("a signal", function()
  local box = require "sandbox"()

  local MARK = ':map(function(doc) io.open("seen", "w"):close() return doc end)'

  for _, signal in ipairs { "INT", "TERM" } do
    it(signal .. " flushes a batch with a long period, waits for delivery and exits 0", function()
      box:script('ls.from("-")' .. MARK .. ':batch({ period = "60s" }):to("out")')
      local result = box:interrupt {
        feed = "seq 3",
        ready = "test -e seen",
        act = "kill -" .. signal .. " $pid",
        flags = "--threads 2",
      }
      assert.same({ 0, "", "[1,2,3]\n" }, { result.status, result.err, box:read "out" })
    end)
  end

  it("waits for what a pipe has given, since that cannot be read again", function()
    box:script('ls.from("-")' .. MARK .. ':throttle(10):to("-")')
    local result = box:interrupt { feed = "seq 4; printf 5", ready = "test -e seen" }
    assert.same({ 0, "1\n2\n3\n4\n" }, { result.status, result.out })
    assert.matches("stdin was stopped in the middle of a message", result.err)
  end)

  for name, step in pairs {
    throttle = ":throttle(1)",
    hold_until = ":hold_until(function(doc) return doc.n > 1 and ls.now() + 3600 end)",
    ["a sleeping step"] = ":map(function(doc) ls.sleep(0.1) return doc end)",
    retry = ':map(function(doc) assert(doc.n < 5) return doc end):retry({ delay = "1h" })',
  } do
    it("cuts a file short in " .. name .. ", and leaves the old output", function()
      box:numbered("in", 20000)
      box:write("out", "old\n")
      box:script('ls.from("in")' .. MARK .. step .. ':to("out")')
      local result = box:interrupt { ready = "test -e seen" }
      assert.same({ 0, "old\n" }, { result.status, box:read "out" })
      assert.matches("^out is unchanged", result.err)
    end)
  end

  it("lets out the CSV rows that waited for the header to be found", function()
    box:script 'ls.from("-", { format = "csv" }):to("-") ls.from({ 1 }):consume(function() ls.sleep(0.1) io.open("seen", "w") end)'
    local result = box:interrupt { feed = "printf 'a,b\\n1,2\\n'", ready = "test -e seen" }
    assert.same({ status = 0, out = '{"a":"1","b":"2"}\n', err = "" }, result)
  end)

  it("ends a script that is stuck while it loads", function()
    box:script 'io.open("seen", "w") ls.read("-")'
    assert.equal(1, box:interrupt({ ready = "test -e seen" }).status)
  end)

  it("ends a function that never does, with all that it gave", function()
    box:script(
      "local n = 0 ls.from(function() ls.sleep(0.01) n = n + 1 print(n) return n end)"
        .. MARK
        .. ':to("out")'
    )
    local result = box:interrupt { ready = "test -e seen" }
    assert.same({ 0, result.err }, { result.status, box:read "out" })
  end)

  it("does not exit 0 if draining cannot finish in time", function()
    box:script(
      'ls.configure { drain_timeout = 0.2 } ls.from("-")'
        .. MARK
        .. ':hold_until(function() return ls.now() + 60 end):to("-")'
    )
    local result = box:interrupt { feed = "echo 1", ready = "test -e seen" }
    assert.equal(1, result.status)
    assert.matches("could not finish within 0.2 s", result.err)
  end)

  it("ends even a step that loops, the second time", function()
    box:script("ls.from({ 1 })" .. MARK .. ':map(function() while true do end end):to("-")')
    local result = box:interrupt { ready = "test -e seen", act = "kill $pid; sleep 0.4; kill $pid" }
    assert.equal(1, result.status)
    assert.matches("second signal", result.err)
  end)
end)
