local serve = require "http"
local start_node = require "node"

local SUM = "function reduce(total, obj) return { sum = (total and total.sum or 0) + obj.n } end"
local EVENTS = '{"n":1,"user":{"id":"a/b"}} {"n":2,"user":{"id":7}} {"n":3,"user":{"id":"a/b"}}'

describe("a server's services", function()
  local box, node = require "sandbox"(), nil

  before_each(
    function() node = start_node(box, { services = { memory = "64MiB", call_timeout = 3 } }) end
  )

  local function create(id, service, kind, more)
    more.id, more.service, more.type = id, service, kind
    more.input_stream, more.output_stream = "local://direct/stream/in", id
    return node:post("/service/", more)
  end

  local function await_no_lag(id)
    box.eventually(function() return node:get("/service/" .. id).lag == 0 end)
  end

  it("sample", function()
    assert.equal("RUNNING", create("tenth", "filter", "sample", { sample_rate = 0.1 }).state)
    node:post("/stream/in", box:output "seq 20000")
    await_no_lag "tenth"
    assert.near(2000, node:get("/stream/tenth").count, 300)
  end)

  it("filter by Lua, with modules that are stored too", function()
    node:post("/script/lib/factor.lua", "return 10")
    node:host(
      "odd",
      "filter",
      "local f = require 'lib.factor' function map(obj) if obj.n % 2 == 1 then obj.n = obj.n * f return obj end end"
    )
    node:post("/stream/in", '{"x":2.0,"n":1} {"n":2} {"n":3}')
    assert.equal('[{"x":2.0,"n":10},{"n":30}]', node:await("odd", 2))
    assert.same(
      { "lib/factor.lua", "odd.lua" },
      { node:get("/script/")[1].path, node:get("/script/")[2].path }
    )
    assert.equal("return 10", node:text("GET", "/script/lib/factor.lua"))
    node:text("DELETE", "/script/lib/factor.lua")
    assert.matches("^404", node:refusal("GET", "/script/lib/factor.lua"))
  end)

  it("filter by HTTP, waiting out an outage", function()
    local server = serve(
      box,
      [=[return number == 1 and { status = 503 } or { body = ({ "", '{"one":1}', "[1,[2]]" })[doc.n] }]=]
    )
    create("asked", "filter", "http", { url = server.url })
    node:post("/stream/in", EVENTS)
    assert.equal('[{"one":1},1,[2]]', node:await("asked", 3))
  end)

  it("can be replaced while a call hangs", function()
    local hung, server =
      serve(box, "return { delay = 3600 }"), serve(box, "return { body = request.body }")
    local defined = create("asked", "filter", "http", { url = hung.url })
    node:post("/stream/in", "1 2")
    box.eventually(function() return hung:requests()[1] end)
    defined.url = server.url
    assert.matches('"RUNNING"', node:text("PUT", "/service/asked", defined))
    assert.equal("[1,2]", node:await("asked", 2))
  end)

  it("can be stopped while a step sleeps", function()
    node:host(
      "sleeper",
      "filter",
      "function map(n) print 'asleep' require('luastream').sleep '1h' return n end"
    )
    node:post("/stream/in", "1")
    node.process:await_log "%[sleeper%] asleep"
    assert.same(
      { "STOPPED", 1 },
      { node:post("/service/sleeper/stop").state, node:get("/service/sleeper").lag }
    )
  end)

  it("aggregate in all, by HTTP, and by a partition", function()
    local server =
      serve(box, "return { body = tostring((tonumber(doc.aggregate) or 0) + doc.event.n) }")
    node:host("total", "aggregate", SUM)
    node:host("by-user", "aggregate", SUM, { partition = "user.id" })
    create("asked", "aggregate", "http", { url = server.url })
    assert.matches("404 there is no aggregate yet", node:refusal("GET", "/aggregates/total"))
    node:post("/stream/in", EVENTS)
    assert.equal('[{"sum":1},{"sum":3},{"sum":6}]', node:await("total", 3))
    assert.equal('[{"sum":1},{"sum":2},{"sum":4}]', node:await("by-user", 3))
    assert.equal("[1,3,6]", node:await("asked", 3))
    assert.matches('^{"aggregate":null,"event":{"n":1', server:each("body")[1])
    assert.same({ sum = 6 }, node:get "/aggregates/total")
    assert.same({ sum = 4 }, node:get "/aggregates/by-user/a%2Fb")
    assert.same({ ["7"] = { sum = 2 }, ["a/b"] = { sum = 4 } }, node:get "/aggregates/by-user")
    assert.matches(
      "404 there is no aggregate for that key",
      node:refusal("GET", "/aggregates/by-user/8")
    )
    await_no_lag "by-user"
    assert.same({
      service = "by-user",
      input_positions = { ["in"] = 3 },
      output_position = 3,
      locations = { ["7"] = 1, ["a/b"] = 2 },
    }, node:get "/stream/by-user.state/_")
  end)

  it("page the keys of an aggregate", function()
    node:host("many", "aggregate", "function reduce() return 1 end", { partition = "k" })
    node:post(
      "/stream/in",
      box:output [[seq 2500 | sed "s/.*/{\"k\":\"& \&$(printf é%.0s {1..2000})\"}/"]]
    )
    node:await("many", 2500)
    local path, count = "/aggregates/many?format=lines", 0
    while path do
      local _, body, head = node:call("GET", path)
      path, count = head:match "Link: <(.-)>", count + #box.split(body)
    end
    assert.equal(2500, count)
  end)

  it("run any pipeline, whose state a restart keeps", function()
    local script = [[local ls = require "luastream" local seen = ls.state "seen"
      ls.from(arg[1]):map(function(n) seen.n = (seen.n or 0) + 1 return { seen.n, n * %d } end):to(arg[2])]]
    node:host("p", "pipeline", script:format(1))
    node:post("/stream/in", "5")
    node:await("p", 1)
    node:post("/script/p.lua", script:format(10))
    node:post "/service/p/restart"
    node:post("/stream/in", "5")
    assert.equal("[[1,5],[2,50]]", node:await("p", 2))
    assert.matches('messages_read_total{service="p"} 2', node:text("GET", "/metrics"))
    box:write("metrics", node:text("GET", "/metrics") .. "\n")
    box:output "promtool check metrics <metrics"
  end)

  it("obey each command, and come back with the server unless disabled", function()
    local defined = node:host("total", "aggregate", SUM)
    local function command(name) return node:post("/service/total/" .. name).state end
    node:post("/stream/in", EVENTS)
    node:await("total", 3)
    assert.equal("STOPPED", command "stop")
    node:post("/stream/in", '{"n":4}')
    assert.same({ 1, 3 }, { node:get("/service/total").lag, node:get("/stream/total").count })
    assert.equal("RUNNING", command "start")
    assert.matches('{"sum":10}]$', node:await("total", 4))

    node:post("/script/total.lua", (SUM:gsub("%+", "+ 100 *")))
    assert.equal("RUNNING", command "restart")
    node:post("/stream/in", '{"n":1}')
    assert.matches('{"sum":10},{"sum":110}]$', node:await("total", 5))
    assert.equal("RUNNING", command "reset")
    assert.equal(
      '[{"sum":100},{"sum":300},{"sum":600},{"sum":1000},{"sum":1100}]',
      node:await("total", 5)
    )

    node:post("/script/plain.lua", SUM)
    defined.script = "plain.lua"
    node:text("PUT", "/service/total", defined)
    node:post("/stream/in", '{"n":1}')
    assert.matches('{"sum":1101}]$', node:await("total", 6))
    node:text("PUT", "/service/total/reset", defined)
    assert.matches('^%[{"sum":1},.*{"sum":12}]$', node:await("total", 6))

    node:host("other", "filter", "function map(obj) return obj end")
    node:post "/service/other/stop"
    assert.equal("STOPPED", command "disable")
    assert.matches("409 .* is disabled", node:refusal("POST", "/service/total/start"))
    assert.equal(0, node.process:stop())
    node:start():await_state("other", "RUNNING")
    assert.equal("STOPPED", node:get("/service/total").state)
    assert.equal("RUNNING", command "enable")
    node:post("/stream/in", '{"n":1}')
    assert.matches('{"sum":12},{"sum":13}]$', node:await("total", 7))

    node:text("DELETE", "/service/total")
    assert.matches("^404", node:refusal("GET", "/aggregates/total"))
    assert.equal(1, #node:get "/service/")
  end)

  for name, case in pairs {
    raises = { "error 'no good'", 'bad.lua:1: step "map" failed on .*no good' },
    loops = {
      "while true do pcall(function() repeat until false end) end",
      'step "map" has not returned',
    },
    recurses = { "local function f(n) return f(n + 1) end f(0)", "has not returned" },
    jumps = { "::again:: goto again", "has not returned" },
    hoards = { "local t = {} for i = 1, 1e9 do t[i] = { i } end", "more memory than a service may" },
    ["fills a cache"] = {
      "for i = 1, 1e9 do cache:set(i, ('x'):rep(999)) end",
      "more memory than a service may",
    },
    ["asks for much"] = { "return ('x'):rep(1e9)", "not enough memory" },
    exits = { "os.exit(3)", "cannot end the server" },
  } do
    it(("stop only one whose script %s, and lose nothing"):format(name), function()
      local script =
        "local cache = require('luastream').cache 'memory:' function map(n) if n == 2 then %s end return n end"
      node:host("good", "filter", "function map(n) return n end")
      node:host(
        "bad",
        "filter",
        script:format(case[1]),
        { dead_letter = name == "loops" and "dead" or nil }
      )
      node:post("/stream/in", "1 2 3")
      assert.matches(case[2], node:await_state("bad", "FAILED").error)
      node:post("/stream/in", "4")
      assert.equal("[1,2,3,4]", node:await("good", 4))
      node:post("/script/bad.lua", script:format "")
      assert.equal("RUNNING", node:post("/service/bad/restart").state)
      assert.equal("[1,2,3,4]", node:await("bad", 4))
    end)
  end

  it("refuse what is wrong, naming the cause, and change nothing", function()
    node:host("first", "filter", "function map(obj) return obj end")
    node:post("/script/empty.lua", "")
    node:post("/script/loop.lua", "require('luastream').from(arg[1]):to 'stream:a'")
    node:post("/script/stuck.lua", "while true do end")
    local before = node:text("GET", "/service/")
      .. node:text("GET", "/stream/")
      .. node:text("GET", "/script/")
    local function filter(more)
      local defined = {
        service = "filter",
        type = "lua",
        script = "first.lua",
        input_stream = "a",
        output_stream = "b",
      }
      for field, value in pairs(more) do
        defined[field] = value or nil
      end
      return defined
    end
    for _, case in ipairs {
      { "{", "400 the body is not JSON" },
      { "[1]", "400 .* must be a JSON object" },
      { filter { service = "mapper" }, '400 service: service must be one of "filter"' },
      { filter { type = "javascript" }, '400 .*use "type": "lua"' },
      {
        filter { service = "aggregate", type = "sample" },
        '400 .*no aggregate of the type "sample"',
      },
      { filter { script = "none.lua" }, '400 there is no script "none.lua"' },
      { filter { script = "empty.lua" }, "400 empty.lua: it must define function map" },
      { filter { script = "stuck.lua" }, "400 the script has not loaded within 3 s" },
      { filter { output_stream = false }, '400 .* needs "output_stream"' },
      { filter { partition = "a" }, '400 .*"partition" does not go with this filter' },
      { filter { input = "a" }, '400 .*unknown option "input"' },
      { filter { input_stream = "a b" }, "400 .*input_stream must be an address" },
      { filter { output_stream = "stream:a" }, "400 the service would feed itself" },
      { filter { output_stream = node.url .. "/stream/a" }, "400 the service would feed itself" },
      {
        filter { id = "back", input_stream = "first", output_stream = "in" },
        '400 .*through "back" "first"',
      },
      { filter { service = "pipeline", script = "loop.lua" }, "400 the service would feed itself" },
      { filter { id = "first" }, "409 .* already" },
    } do
      assert.matches(case[2], node:refusal("POST", "/service/", case[1]))
    end
    assert.matches(
      "400 the script is not Lua: first.lua:1:",
      node:refusal("POST", "/script/first.lua", "function (")
    )
    assert.matches("400 each part of a script's path", node:refusal("POST", "/script/../x.lua", ""))
    assert.matches(
      "400 each part of a script's path",
      node:refusal("GET", "/script/%2E%2E%2Fnode1/token")
    )
    assert.matches(
      '409 the service "first" runs that script',
      node:refusal("DELETE", "/script/first.lua")
    )
    assert.matches(
      "400 there is no script",
      node:refusal("PUT", "/service/first", filter { script = "none.lua" })
    )
    assert.matches("404 the commands are", node:refusal("POST", "/service/first/pause"))
    assert.equal(
      before,
      node:text("GET", "/service/") .. node:text("GET", "/stream/") .. node:text("GET", "/script/")
    )
  end)

  it("show the secrets of a definition to the token's holder alone", function()
    local server = serve(box, "return { status = number == 1 and 503 or 400 }")
    local url = server.url:gsub("//", "//me:hunter2@") .. "?key=hunter2"
    create("asked", "filter", "http", { url = url, headers = { Key = "hunter2" } })
    node:host(
      "far",
      "filter",
      "function map() end",
      { input_stream = node.url .. "/stream/in?token=hunter2" }
    )
    node:post("/stream/in", "1")
    local told = {
      node:text("GET", "/metrics"),
      node:await_state("asked", "FAILED").error,
      node:await_state("far", "FAILED").error,
    }
    for _, wrong in ipairs {
      { url = "me:hunter2@host" },
      { headers = "Key: hunter2" },
      { headers = { Key = "hunter2\n" } },
    } do
      wrong.service, wrong.type, wrong.url = "filter", "http", wrong.url or url
      wrong.input_stream, wrong.output_stream = "a", "b"
      told[#told + 1] = node:refusal("POST", "/service/", wrong)
    end
    assert.not_matches("hunter2", table.concat(told, "\n") .. node.process:log())
    assert.equal(url, node:get("/service/asked").url)
  end)

  it("try a script on the end of a stream, and store nothing", function()
    node:post("/stream/in", EVENTS)
    local mapped = node:post(
      "/try/in",
      "function map(obj) assert(obj.n < 3, 'too big') return obj.n == 1 and obj.user or nil end"
    )
    assert.same(
      { '{"id":"a/b"}', nil, "script:1: too big" },
      { mapped[1].output, mapped[2].output, mapped[3].error }
    )
    assert.equal('{"sum":4}', node:post("/try/in?partition=user.id", SUM)[3].output)
    assert.matches(
      "400 .*has not returned",
      node:refusal("POST", "/try/in", "function map() while true do end end")
    )
    assert.equal(1, #node:get "/stream/")
  end)
end)
