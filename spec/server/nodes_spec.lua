local start_node = require "node"

local COUNT = "function reduce(total, obj) return { count = (total and total.count or 0) + 1 } end"

describe("two servers", function()
  local box = require "sandbox"()

  it("chain, each resuming from its position", function()
    local first, second = start_node(box, nil, "first-token"), start_node(box, nil, "second-token")
    local remote = first.url .. "/stream/%s?token=first-token"
    second:host("count", "aggregate", COUNT, { input_stream = remote:format "in", partition = "k" })
    second:host(
      "back",
      "filter",
      "function map(obj) return obj end",
      { input_stream = "count", output_stream = remote:format "back" }
    )
    first:post("/stream/in", '{"k":"a"} {"k":"b"}')
    first:await("back", 2)
    first.process:stop "KILL"
    assert.equal(0, second.process:stop())
    second:start()
    first:start():post("/stream/in", '{"k":"a"}')
    assert.equal('[{"count":1},{"count":1},{"count":2}]', first:await("back", 3))
    assert.matches('"key":"b"', first:text("GET", "/stream/back/1-1?format=messages"))
    assert.is_nil(second.process:log():find "first%-token")
  end)

  it("pass keys, headers, text and tombstones to and from a script", function()
    local node = start_node(box)
    local url, env = node.url .. "/stream/s", "LUASTREAM_TOKEN=" .. node.token
    box:script(([[ls.from { 1, 2, 3 }:map(function(n, msg)
        msg.key, msg.time = "\255" .. n, n
        msg.headers:add("h", "\0\254")
        return ({ "caf\233", ls.json.decode '{"a":2.0}', ls.tombstone })[n]
      end):to(%q, { format = "messages" })]]):format(url))
    box:output(env .. " luastream p.lua")
    box:script(
      ([[ls.from(%q, { until_end = true, format = "bytes", group = "g" }):consume(function(_, msg)
      io.write(ls.base64.encode(table.concat({ msg:bytes() or "none", msg.key, msg.time, msg.headers:get "h" }, " ")), "\n")
    end)]]):format(url)
    )
    local decoded = box:output(env .. " luastream p.lua | base64 -d")
    assert.equal('caf\233 \2551 1 \0\254{"a":2.0} \2552 2 \0\254none \2553 3 \0\254', decoded)
    assert.equal("", box:output(env .. " luastream p.lua"))
    local refused = box:shell "LUASTREAM_TOKEN=wrong luastream p.lua"
    assert.equal(1, refused.status)
    assert.matches("status 401", refused.err)
  end)

  it("fail just the message that is over the reader's max_message", function()
    local node = start_node(box)
    node:post("/stream/s", ('1 "%s" 3'):format(("x"):rep(3000)))
    box:script(
      ([[ls.configure { max_message = 2000 }
      ls.from(%q, { until_end = true }):catch(function(err) return err.kind end):to "-"]]):format(
        node.url .. "/stream/s"
      )
    )
    assert.equal(
      "1\ndecode\n3\n",
      box:output("LUASTREAM_TOKEN=" .. node.token .. " luastream p.lua")
    )
  end)

  it("stop rather than read on in a stream that has been cut, and has grown again", function()
    local first, second = start_node(box), start_node(box)
    first:post("/stream/in", "1 2 3")
    second:host("count", "aggregate", COUNT, { input_stream = first.url .. "/stream/in" })
    second:await("count", 3)
    second:post "/service/count/stop"
    first:text("DELETE", "/stream/in/1")
    first:post("/stream/in", "4 5 6")
    second:post "/service/count/start"
    assert.matches(
      "has been cut at 1, .* POST /service/count/reset",
      second:await_state("count", "FAILED").error
    )
    second:post "/service/count/reset"
    assert.matches('{"count":4}]$', second:await("count", 4))
  end)

  it("start from a configuration in the other's stream", function()
    local first = start_node(box)
    first:post("/stream/config", '{"streams":{"path":"chosen"},"api":{"port":0,"host":null}}')
    local second =
      box:spawn(("luastream serve '%s/stream/config/_?token=%s'"):format(first.url, first.token))
    second:await_log "serving at http://127.0.0.1:%d+, with the token in chosen/token"
  end)
end)

describe("a server that is killed under load", function()
  local box = require "sandbox"()

  it("has every document that it answered, and has counted none twice", function()
    local node, follower = start_node(box), start_node(box)
    node:host("count", "aggregate", COUNT, { partition = "k" })
    follower:host(
      "count",
      "aggregate",
      COUNT,
      { partition = "k", input_stream = node.url .. "/stream/in" }
    )
    local load = box:start(
      ([[local n = 0
      ls.from(function() n = n + 1 return n end):map(function(id)
        local ok, reply = pcall(ls.http.post, "%s/stream/in", { id = id, k = id %% 7 }, { headers = { Authorization = "Bearer %s" } })
        if not ok then ls.sleep(0.05) end
        return ok and { id, reply:json().location } or ls.drop
      end, { concurrency = 32, ordered = false }):to("answered", { append = true })]]):format(
        node.url,
        node.token
      )
    )
    for round = 1, tonumber(os.getenv "LUASTREAM_CRASH_FAULTS") or 12 do
      box.sleep(0.1 + math.random() * 0.3)
      local victim = round % 3 == 0 and follower or node
      victim.process:stop "KILL"
      victim:start()
    end
    load:stop "KILL"
    box.sleep(0.2)
    local total = node:get("/stream/in").count
    local stored = box.split(
      box:output(("luastream --until-end --data %s -e 'return doc.id' stream:in"):format(node.name))
    )
    local answered, expected = box.split(box:read "answered"), {}
    assert.is_true(#answered > 100)
    for _, line in ipairs(answered) do
      local id, location = line:match "(%d+),(%d+)"
      assert(stored[location + 1] == id, line)
    end
    for _, id in ipairs(stored) do
      local key = tostring(id % 7)
      expected[key] = { count = (expected[key] and expected[key].count or 0) + 1 }
    end
    for _, each in ipairs { node, follower } do
      each:await("count", total)
      assert.same(
        { expected, total },
        { each:get "/aggregates/count", each:get("/stream/count").count }
      )
    end
  end)
end)
