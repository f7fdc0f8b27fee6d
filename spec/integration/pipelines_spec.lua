local cjson = require "cjson"
local kafka = require "kafka"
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
