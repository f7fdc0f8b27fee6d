local cjson = require "cjson"
local kafka = require "kafka"
local serve = require "http"
local servers = require "servers"

describe("the examples on Kafka #integration", function()
  local box = require "sandbox"()

  before_each(function()
    servers.start "kafka redis"
    box:output 'redis-cli -u "$REDIS_URL" flushall'
  end)

  --- Copies an example with its topics and groups made unique, and returns those topics by name.
  local function copy(example, names, suffix)
    local text, topics = box:read(("%s/pipelines/%s.lua"):format(box.root, example)), {}
    suffix = suffix or servers.unique ""
    for name in names:gmatch "%S+" do
      topics[name] = kafka.named(name .. suffix)
      text = text:gsub('"' .. name .. '(["?])', '"' .. name .. suffix .. "%1")
    end
    box:write(example .. ".lua", (text:gsub("group=", "%0" .. suffix)))
    return topics, suffix
  end

  local function article(id)
    return ('{"type":"article","article":{"id":"%s","title":"T","content":"C"},"user":{}}'):format(
      id
    )
  end
  local function comment(id, parent)
    return {
      partition = 0,
      key = id,
      value = ('{"type":"comment","comment":{"id":"%s","parent_id":"%s"},"user":{}}'):format(
        id,
        parent
      ),
    }
  end

  for example, settings in pairs {
    hydrate = "RETRY_DELAY=0.25",
    hydrate_by_hand = "RETRY_SECONDS=1.5",
  } do
    it(
      example .. ".lua retries a comment that is early, and the reply to it, while others flow",
      function()
        local topics = copy(
          example,
          "articles articles_failed comments comments_retry comments_hydrated comments_failed"
        )
        local function hydrated()
          local roots = {}
          for _, record in ipairs(topics.comments_hydrated:records()) do
            local doc = cjson.decode(record.payload)
            assert.same(
              { doc.comment.id, "T", "C" },
              { record.key, doc.article.title, doc.article.content }
            )
            assert.is_nil(record.headers)
            roots[#roots + 1] = doc.comment.id .. " " .. doc.article.id
          end
          table.sort(roots)
          return table.concat(roots, ", ")
        end
        topics.articles:send { article "a1" }
        topics.comments:send { comment("c1", "a1"), comment("c2", "c1") }
        local process =
          box:spawn(("env %s luastream %s.lua $KAFKA_BROKERS $REDIS_URL"):format(settings, example))
        box.eventually(function() return hydrated() == "c1 a1, c2 a1" end)
        topics.comments:send {
          comment("early", "a2"),
          comment("reply", "early"),
          comment("orphan", "a9"),
          comment("c3", "c2"),
        }
        box.eventually(function() return hydrated() == "c1 a1, c2 a1, c3 a1" end)
        topics.articles:send { article "a2" }
        local letter = box.eventually(function() return topics.comments_failed:values()[1] end)
        assert.same(
          { 0, "c1 a1, c2 a1, c3 a1, early a2, reply a2" },
          { process:stop(), hydrated() }
        )
        assert.same({ 1, "orphan" }, { #topics.comments_failed:values(), cjson.decode(letter).key })
        assert.is_true(tonumber(box:output 'redis-cli -u "$REDIS_URL" ttl a1') > 167 * 3600)
      end
    )
  end

  it("enrich.lua calls for many customers at once, each in order, and scores in bulk", function()
    local topics, orders = copy("enrich", "orders orders_enriched orders_failed"), {}
    for id = 1, 300 do
      local order = ('{"id":%d,"customer":"c %d","amount":%d}'):format(
        id,
        id % 20,
        id == 7 and 0 or 10
      )
      orders[id] = { value = order, partition = id % 4 }
    end
    topics.orders:send(orders)
    local server = serve(
      box,
      [[if request.method == "GET" then
        return { status = number == 5 and 500 or 200, delay = 0.02, body = { account = request.path:match "%%20(%d+)", discount = 0.5 } }
      end
      for i, order in ipairs(doc) do doc[i] = order.id ~= 9 and order.id * 2 or cjson.null end
      return { body = doc }]]
    )
    box:output(("SERVICE_URL=%s luastream --until-end enrich.lua"):format(server))
    local records, last = topics.orders_enriched:records(), {}
    for _, record in ipairs(records) do
      local order = cjson.decode(record.payload)
      assert.same(
        { tostring(order.id % 20), 5, order.id * 2, "number" },
        { record.key, order.total, order.score, type(order.signature) }
      )
      assert.is_true(order.id > (last[record.key] or 0))
      last[record.key] = order.id
    end
    assert.same({ 298, 1 }, { #records, #topics.orders_failed:values() })
    assert.equal(9, cjson.decode(cjson.decode(topics.orders_failed:values()[1]).record).id)
    assert.is_true(server:most_at_once() > 4 and #server:requests() < 400)
  end)

  it("webhooks.lua calls one at a time, goes on after an error, and sends digests", function()
    local suffix = servers.unique ""
    local text = box:read(box.root .. "/pipelines/webhooks.lua")
    box:write("webhooks.lua", (text:gsub("/events", "%0" .. suffix)))
    local events, records = kafka.named("events" .. suffix), {}
    for n = 1, 12 do
      records[n] = { value = ('{"n":%d,"tenant":"a&b"}'):format(n), partition = 0 }
    end
    events:send(records)
    local server = serve(
      box,
      [[if request.path == "/digests" then return { body = { "digest of " .. #doc } } end
      io.open("hooks", "a"):write(doc.n, " ") collectgarbage()
      state.failed = state.failed or doc.n == 4 and number
      return { status = state.failed == number and 500 or 200 }]]
    )
    local process =
      box:spawn(("env SERVICE_URL=%s RESTART=0.1 luastream webhooks.lua"):format(server))
    box.eventually(
      function() return events:committed "hooks" == 12 and events:committed "digests" == 12 end
    )
    assert.same({ 0, "1 2 3 4 4 5 6 7 8 9 10 11 12 " }, { process:stop(), box:read "hooks" })
    local digested = 0
    for count in process:output():gmatch "digest of (%d+)" do
      assert.is_true(tonumber(count) <= 10)
      digested = digested + count
    end
    assert.equal(12, digested)
    assert.matches("/hooks?tenant=a%26b", table.concat(server:each "target"), nil, true)
  end)

  it("dead_letters.lua doubles what it can, and replay.lua sends the rest again", function()
    local topics, suffix = copy("dead_letters", "numbers doubled failed_record_topic")
    topics.numbers:send {
      '{"field":3}',
      { key = "k", value = '{"field":"text"}' },
      '{"field":10}',
      '{"notField":1}',
    }
    local process = box:spawn "luastream dead_letters.lua"
    box.eventually(function() return topics.numbers:committed(suffix .. "doubler") == 4 end)
    assert.same({ 2, 0 }, { #topics.failed_record_topic:values(), process:stop() })
    local doubled = topics.doubled:values()
    table.sort(doubled)
    assert.same({ '{"field":20}', '{"field":6}' }, doubled)

    for _ = 1, 2 do
      box:output(
        ("luastream '%s/pipelines/replay.lua' %s"):format(box.root, topics.failed_record_topic.name)
      )
    end
    box:write("all", topics.numbers:kcat "-f '%k%s\n'")
    assert.equal('k{"field":"text"}\n{"notField":1}\n', box:output "LC_ALL=C sort all | uniq -d")
    assert.equal(6, #topics.numbers:values())
  end)
end)
