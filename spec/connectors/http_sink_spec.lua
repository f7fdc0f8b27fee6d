local serve = require "http"

describe("the HTTP sink", function()
  local box = require "sandbox"()

  it("posts each message with its headers, as far as those are safe", function()
    local server = serve(box)
    box:lines(([[ls.from({ { n = 1 }, "text" }):filter(function(_, msg)
      for name, value in pairs { Trace = "a\r\nb", Host = "elsewhere", Token = "theirs", ["no good"] = "1" } do msg.headers:set(name, value) end
      return true
    end):to("%s/in?a=1", { headers = { token = "ours" }, query = { b = 2 } })]]):format(server))
    local first, second = unpack(server:requests())
    assert.same({ "/in?a=1&b=2", '{"n":1}', "text" }, { first.target, first.body, second.body })
    assert.same(
      { "a%0D%0Ab", "ours", "127.0.0.1:" .. server.port },
      { first.headers.trace, first.headers.token, first.headers.host }
    )
    assert.same(
      { "application/json", "text/plain; charset=utf-8" },
      { first.headers["content-type"], second.headers["content-type"] }
    )
  end)

  it("sends batches by count, bytes and period", function()
    local server = serve(box)
    box:lines(
      ('ls.from({ 1, 2, "3", 4, 5 }):to("%s", { batch = { count = 3, period = "1h" } })'):format(
        server
      )
    )
    box:lines(
      ('ls.from({ 100, 200, 300 }):to("%s", { batch = { bytes = 9 }, format = "lines" })'):format(
        server
      )
    )
    assert.same({ '[1,2,"3"]', "[4,5]", "100\n200\n", "300\n" }, server:each "body")
    box:start(
      ('local n = 0 ls.from(function() n = n + 1 ls.sleep(n > 1 and 60 or 0) return n end):to("%s", { batch = { count = 9, period = 0.05 } })'):format(
        server
      )
    )
    box.eventually(function() return server:each("body")[5] == "[1]" end)
  end)

  it("finds the refused messages of a batch, and gives them to the handlers", function()
    local server = serve(
      box,
      [[for _, n in ipairs(doc) do
      if n == 3 or n == 8 then return { status = n == 3 and 400 or 422 } end
    end
    if #doc > 4 then return { status = 413 } end
    io.open("taken", "a"):write(table.concat(doc, " "), " ") collectgarbage()]]
    )
    box:lines(
      ('ls.from({ 1, 2, 3, 4, 5, 6, 7, 8, 9 }):to("%s", { batch = { count = 9 } }):dead_letter("dead")'):format(
        server
      )
    )
    local letters = box:documents "dead"
    assert.same(
      { "1 2 4 5 6 7 9 ", 2, "3", "8", "sink" },
      { box:read "taken", #letters, letters[1].record, letters[2].record, letters[1].kind }
    )
    assert.equal(("POST %s: status 400 Bad Request"):format(server), letters[1].error)
  end)

  it(
    "keeps the place of what a retry or a catch makes of a refusal, and passes on what is refused again",
    function()
      local server = serve(
        box,
        "return { status = doc < 0 and 422 or 200, body = doc < 0 and 'too small' or nil }"
      )
      local script =
        [[ls.from({ 1, -2, -3, -4, 5 }):map(function(n, msg) return n == -2 and msg.attempt > 1 and 2 or n end)
      :to("%s"):retry({ attempts = 2, delay = 0.05 }):catch(function(_, n) return n == -3 and 3 or -40 end)]]
      box:lines(script:format(server) .. ':dead_letter("dead")')
      assert.equal("1 -2 2 -3 -3 3 -4 -4 -40 5", table.concat(server:each "body", " "))
      local letters = box:documents "dead"
      assert.same(
        { 1, "-4", "too small" },
        { #letters, letters[1].record, letters[1].error:match "too small" }
      )
      assert.equal(1, box:run(script:format(server)).status)
    end
  )

  it("waits for a catch that waits, below a retry", function()
    local server = serve(box, "return { status = doc < 0 and 422 or 200 }")
    box:lines(([[ls.from({ 1, -2, 3, -4, -5, 6 }):to("%s"):retry({ attempts = 2, delay = 0 })
      :catch(function(_, n) ls.sleep(0.01) return -n end)]]):format(server))
    assert.equal("1 -2 -2 2 3 -4 -4 4 -5 -5 5 6", table.concat(server:each "body", " "))
  end)

  it("stops at a refusal that no handler takes", function()
    local server = serve(box, "return { status = doc == 2 and 415 or 204 }")
    local result = box:run(('ls.from({ 1, 2, 3 }):to("%s")'):format(server))
    assert.same({ 1, { "1", "2" } }, { result.status, server:each "body" })
    assert.matches("the sink refused message 2:.*\n1 message was delivered", result.err)
  end)

  it("waits out any other failure, for as long as Retry-After says", function()
    local server = serve(
      box,
      [[state[number] = os.time()
      if number == 6 then return { status = state[6] - state[5] >= 2 and 200 or 400 } end
      return ({ { status = 500 }, { fault = "reset" }, { status = 403 }, { fault = "silence" }, { status = 429, headers = { "Retry-After: 2" } } })[number] ]]
    )
    local result = box:run(
      ('ls.from({ 1, 2 }):to("%s/?key=hunter2", { timeout = 0.3 }):dead_letter("dead")'):format(
        server
      )
    )
    assert.same({ 0, "", 7 }, { result.status, box:read "dead", #server:requests() })
    assert.matches(
      "^%S+ WARN waiting for "
        .. server.url
        .. "/: status 500[^\n]*\n%S+ INFO [^\n]* is back[^\n]*\n$",
      result.err
    )
  end)

  it("takes dead letters", function()
    local server = serve(box)
    box:lines(('ls.from({ 7 }):consume(error):dead_letter("%s")'):format(server))
    assert.equal("7", require("cjson").decode(server:each("body")[1]).record)
  end)
end)
