local cjson = require "cjson"
local kafka = require "kafka"
local servers = require "servers"

describe("Kafka #integration", function()
  local box = require "sandbox"()
  before_each(function() servers.start "kafka" end)

  local function finish(body, ...) return box:run(body:format(...), "--until-end") end
  local function lines(body, ...) return box:lines(body:format(...), "--until-end") end
  local function sorted(list)
    table.sort(list)
    return list
  end

  describe("records", function()
    local odd = {
      { key = "k" },
      { key = "k", value = "" },
      { key = "k", value = "null" },
      { value = "v", time = 1700000000123 },
      {
        key = "",
        value = "v",
        headers = { { "h", "1" }, { "h", "2" }, { "n" }, { "b", "\0\255" }, { "e", "" } },
      },
    }
    local EVERYTHING = "-Z -f '%K %k %S %s %T %h\n'"

    it("keep nulls, empties, headers and times through a copy, unparsed", function()
      local from, to = kafka.topic():send(odd), kafka.topic()
      lines('ls.from("%s"):filter(function(_, msg) return msg.key ~= "x" end):to("%s")', from, to)
      assert.equal(5, #to:records())
      assert.same(
        { from:kcat(EVERYTHING), from:kcat("-J"):gsub(from.name, "") },
        { to:kcat(EVERYTHING), to:kcat("-J"):gsub(to.name, "") }
      )
    end)

    it("show steps their position, and tombstones as such", function()
      local from = kafka.topic():send(odd)
      assert.same(
        {
          '["k",true,null,0,0]',
          '["k",false,"",1,0]',
          '["k",false,"null",2,0]',
          '[null,false,"v",3,0]',
          '["",false,"v",4,5]',
        },
        lines(
          [[ls.from("%s", { format = "text" }):map(function(doc, msg)
          assert(msg.source.topic == "%s" and msg.source.partition == 0)
          return { msg.key or ls.null, doc == ls.tombstone, msg:bytes() or ls.null, msg.source.offset, #msg.headers:list() }
        end):to("-")]],
          from,
          from.name
        )
      )
    end)

    it("name a tombstone that a step indexes, keep it in a dead letter, and restore it", function()
      local from, to = kafka.topic():send { { key = "gone" } }, kafka.topic()
      lines('ls.from("%s"):map(function(doc) return doc.a end):dead_letter("dead"):to("-")', from)
      assert.matches("the doc is a tombstone", box:documents("dead")[1].error)
      lines('ls.from("dead", { format = "dead_letter" }):to("%s")', to)
      assert.equal("gone -1\n", to:kcat "-f '%k %S\n'")
    end)

    it("take tombstones, keys and topics from steps, but no bare null", function()
      local a, b = kafka.topic(), kafka.topic()
      lines(
        [[ls.from({ { id = 1 }, { id = 2, to = "%s" }, { id = 3, to = "no good" }, { id = 4 }, { id = 5 } })
        :key_by("id")
        :map(function(doc) return doc.id == 4 and ls.tombstone or doc.id == 5 and ls.null or doc end)
        :to("%s", { topic = function(doc) return type(doc) == "table" and doc.to or nil end })
        :dead_letter("dead")]],
        b.name,
        a
      )
      assert.same({ "1 8\n4 -1\n", "2\n" }, { a:kcat "-f '%k %S\n'", b:kcat "-f '%k\n'" })
      assert.matches('"no good" is no topic', box:documents("dead")[1].error)
      assert.matches("bare null", box:documents("dead")[2].error)
    end)

    it("get the sink's key and topic when a catch below it has made them", function()
      local a, b = kafka.topic(), kafka.topic()
      lines(
        [[ls.from({ { id = 1 } }):map(function() error "no" end)
        :to("%s", { key = "id", topic = function(doc) return doc.to end })
        :catch(function(_, doc) doc.to = "%s" return doc end)]],
        a,
        b.name
      )
      assert.same({ "", "1\n" }, { a:kcat "", b:kcat "-f '%k\n'" })
    end)

    it("go to the partitions that Java's producer chooses", function()
      local to = kafka.topic(12)
      lines(
        'local keys = {} for n = 0, 99 do keys[n + 1] = { k = "k" .. n } end ls.from(keys):to("%s", { key = "k" })',
        to
      )
      local java = box:output(
        ("java -cp '%s/build/kafka/*' '%s/spec/integration/JavaPartitions.java'"):format(
          box.root,
          box.root
        )
      )
      assert.same(sorted(box.split(java)), sorted(box.split(to:kcat "-f '%k %p\n'")))
    end)

    for _, codec in ipairs { "gzip", "snappy", "lz4", "zstd" } do
      it("are compressed with " .. codec, function()
        local to, value = kafka.topic(1, { ["max.message.bytes"] = "30000" }), ("x"):rep(100000)
        lines('ls.from({ ("x"):rep(100000) }):to("%s?compression=%s&batch.period=1ms")', to, codec)
        assert.same({ value }, to:values())
        assert.same({ value }, lines('ls.from("%s?format=text"):to("-")', to))
      end)
    end
  end)

  describe("bad records", function()
    it("fail alone if they are not JSON, and only where a step needs them to be", function()
      local from = kafka
        .topic()
        :send { '{"a":1}', { key = "skip", value = "<xml/>" }, "{oops", '{\n"a": 2\n}' }
      local script =
        'ls.from("%s"):filter(function(_, msg) return msg.key ~= "skip" end)%s:dead_letter("dead"):to("-")'
      for run, step in ipairs { "", ":map(function(doc) doc.a = doc.a + 0 return doc end)" } do
        assert.same({ '{"a":1}', '{"a":2}' }, lines(script, from, step))
        local letters = box:documents "dead"
        assert.same(
          { run, "{oops", "decode" },
          { #letters, letters[run].record, letters[run].kind }
        )
        assert.same({ topic = from.name, partition = 0, offset = 2 }, letters[run].source)
      end
    end)

    it("fail alone past max_message", function()
      local from = kafka.topic():send { "1", ("2"):rep(2000), "3" }
      assert.same(
        { "1", "3" },
        lines('ls.configure { max_message = 1000 } ls.from("%s"):dead_letter("dead"):to("-")', from)
      )
      assert.is_true(box:documents("dead")[1].truncated)
    end)

    for _, envelope in ipairs { true, false } do
      it(
        ("of 2 MB fail once, and their letters are cut to fit (envelope = %s)"):format(envelope),
        function()
          local to, dead = kafka.topic(), kafka.topic()
          box:output "{ echo 0123456789; head -c 1500000 /dev/urandom | base64 -w 0; echo; echo 9876543210; } >in"
          lines(
            'ls.from("in", { format = "text" }):to("%s"):dead_letter("%s", { envelope = %s })',
            to,
            dead,
            envelope
          )
          assert.same({ "0123456789", "9876543210" }, to:values())
          local letters = dead:records()
          assert.equal(1, #letters)
          local letter = envelope and cjson.decode(letters[1].payload)
            or { record = letters[1].payload }
          assert.equal(12, box:read("in"):find(letter.record, 1, true))
          if envelope then
            return assert.same({ true, "sink" }, { letter.truncated, letter.kind })
          end
          assert.matches(
            "luastream%-kind sink .* luastream%-truncated true",
            table.concat(letters[1].headers, " ")
          )
        end
      )
    end

    it("that only the broker refuses fail alone, and the others keep their order", function()
      local to, expected =
        kafka.topic(1, { ["cleanup.policy"] = "compact", ["max.message.bytes"] = "50000" }), {}
      for n = 1, 3000 do
        expected[#expected + 1] = n % 1000 ~= 500 and n ~= 2000 and tostring(n) or nil
      end
      lines(
        [[local list = {} for n = 1, 3000 do list[n] = { n = n, pad = ("x"):rep(n == 2000 and 60000 or 50) } end
        ls.from(list):to("%s", { key = function(doc) return doc.n %% 1000 ~= 500 and doc.n or nil end })
        :retry({ attempts = 2, delay = 0 }):dead_letter("dead")]],
        to
      )
      assert.same(expected, box.split(to:kcat "-f '%k\n'"))
      local failed = {}
      for i, letter in ipairs(box:documents "dead") do
        failed[i] = ("%04d %s %d"):format(
          cjson.decode(letter.record).n,
          letter.kind,
          letter.attempts
        )
      end
      assert.same({ "0500 sink 2", "1500 sink 2", "2000 sink 2", "2500 sink 2" }, sorted(failed))
    end)

    it("that a catch has made go to the next handler when they are refused too", function()
      for run, replacement in ipairs { "ls.null", '"no key"' } do
        lines(
          'ls.from({ 1 }):to("%s"):catch(function() return %s end):dead_letter("dead")',
          kafka.topic(1, { ["cleanup.policy"] = "compact" }),
          replacement
        )
        assert.same({ run, "1" }, { #box:documents "dead", box:documents("dead")[run].record })
      end
    end)

    it(
      "stop the commit at themselves when the broker refuses them and no handler follows",
      function()
        local from =
          kafka.topic():send { { key = "a", value = "1" }, "2", { key = "c", value = "3" } }
        local result = finish(
          'ls.from("%s?group=g"):to("%s")',
          from,
          kafka.topic(1, { ["cleanup.policy"] = "compact" })
        )
        assert.matches(
          "the sink refused topic " .. from.name .. " partition 0 offset 1",
          result.err,
          nil,
          true
        )
        assert.same({ 1, 1 }, { result.status, from:committed "g" })
      end
    )

    it("stop the pipeline where they are, so that a mended script goes on from there", function()
      local from, to = kafka.topic():send_numbered(1, 100), kafka.topic()
      local script =
        'ls.from("%s?group=g"):map(function(doc) assert(doc.n ~= %d, "masking failed") return doc.n end):to("%s")'
      assert.same(
        { 1, 41, 41 },
        { finish(script, from, 42, to).status, from:committed "g", #to:values() }
      )
      assert.same(
        { 0, 100, 100 },
        { finish(script, from, 0, to).status, from:committed "g", #to:values() }
      )
    end)

    it("are tried again by restart, with ls.state kept, and without a group too", function()
      for _, query in ipairs { "?group=g", "" } do
        local from = kafka.topic():send_numbered(1, 3)
        local result = finish(
          [[ls.configure { restart = "50ms" } local state = ls.state "s"
          ls.from("%s%s"):map(function(doc)
            state.calls = (state.calls or 0) + 1
            assert(doc.n ~= 2 or state.calls > 3, "not yet")
            return doc.n
          end):to("-")]],
          from,
          query
        )
        assert.same(
          { 0, "1\n2\n3\n", 2 },
          { result.status, result.out, select(2, result.err:gsub("restarting in", "")) }
        )
      end
    end)
  end)

  describe("positions", function()
    it("are committed only with a group, for each of several topics", function()
      local a, b = kafka.topic(2):send_numbered(1, 2), kafka.topic():send_numbered(3, 3)
      local script = 'ls.from("%s,%s", { group = %s }):map(function(doc) return doc.n end):to("-")'
      for _, group in ipairs { "nil", "nil", '"g"' } do
        assert.same({ "1", "2", "3" }, sorted(lines(script, a, b.name, group)))
      end
      b:send_numbered(4, 4)
      assert.same({ "4" }, lines(script, a, b.name, '"g"'))
    end)

    it("can start at a time", function()
      local now = os.time()
      local from = kafka.topic(2):send {
        { value = "1", time = (now - 60) * 1000, partition = 0 },
        { value = "2", time = now * 1000, partition = 0 },
        { value = "3", time = (now - 60) * 1000, partition = 1 },
      }
      assert.same(
        { "2" },
        lines('ls.from("%s?start=%s"):to("-")', from, os.date("!%FT%TZ", now - 30))
      )
    end)

    it("that start at the latest miss nothing between two runs", function()
      local from = kafka.topic():send { "1" }
      local script = 'ls.from("%s?group=g&start=latest"):to("-")'
      assert.same({}, lines(script, from))
      from:send { "2" }
      assert.same({ "2" }, lines(script, from))
    end)

    it("end with until_end where the topic did at the start", function()
      local topic = kafka.topic():send_numbered(1, 50)
      box:lines(('ls.from("%s", { until_end = true }):to("%s")'):format(topic, topic))
      assert.equal(100, #topic:values())
    end)

    it("make a file sink append, since what is committed will not come again", function()
      local from = kafka.topic()
      for n = 1, 2 do
        lines('ls.from("%s?group=g"):to("out")', from:send_numbered(n, n))
      end
      assert.equal('{"n":1}\n{"n":2}\n', box:read "out")
    end)

    it("stop where take does", function()
      local from = kafka.topic():send_numbered(1, 100)
      assert.equal(7, #box:lines(('ls.from("%s?group=g"):take(7):to("-")'):format(from)))
      assert.equal(7, from:committed "g")
    end)

    it("serve ls.read and -e", function()
      local from = kafka.topic():send_numbered(1, 2)
      assert.same({ '{"n":2}' }, box:lines(('ls.from({ ls.read("%s")[2] }):to("-")'):format(from)))
      assert.equal(
        "1\n2\n",
        box:output(("luastream --until-end -e 'return doc.n' %s"):format(from))
      )
    end)
  end)

  describe("security", function()
    local function through(brokers, properties)
      local topic = kafka.topic()
      local address = ("kafka://%s/%s"):format(os.getenv(brokers), topic.name)
      local options = ("{ rdkafka = { %s } }"):format(properties)
      return finish('ls.from({ 1 }):to("%s", %s)', address, options),
        finish('ls.from("%s?group=g", %s):to("-")', address, options)
    end
    local SASL =
      '["security.protocol"] = "sasl_plaintext", ["sasl.username"] = "luastream", ["sasl.mechanism"] = "%s", ["sasl.password"] = %s'

    it("has TLS, and names a certificate that is not trusted", function()
      local _, read = through(
        "KAFKA_TLS_BROKERS",
        '["security.protocol"] = "ssl", ["ssl.endpoint.identification.algorithm"] = "none", ["ssl.ca.location"] = ls.env "SERVICES_CERTIFICATE"'
      )
      assert.same({ status = 0, out = "1\n", err = "" }, read)
      for _, result in ipairs { through("KAFKA_TLS_BROKERS", '["security.protocol"] = "ssl"') } do
        assert.same({ 1, "certificate" }, { result.status, result.err:match "certificate" })
      end
    end)

    it("has SASL, and names a wrong password without showing it", function()
      local _, read =
        through("KAFKA_SASL_BROKERS", SASL:format("PLAIN", 'ls.env "SERVICES_PASSWORD"'))
      assert.same({ status = 0, out = "1\n", err = "" }, read)
      for _, result in ipairs { through("KAFKA_SASL_BROKERS", SASL:format("PLAIN", '"hunter2"')) } do
        assert.equal(1, result.status)
        assert.matches("^cannot use kafka://[^\n]*Invalid username or password\n$", result.err)
        assert.no.matches("hunter2", result.err)
      end
    end)

    it("has SCRAM, or says that this librdkafka is too old for it", function()
      local _, read =
        through("KAFKA_SASL_BROKERS", SASL:format("SCRAM-SHA-256", 'ls.env "SERVICES_PASSWORD"'))
      if require("luastream.core").C.rd_kafka_version() >= 0x020601ff then
        return assert.equal("1\n", read.out)
      end
      assert.matches("SCRAM with Kafka 4 needs librdkafka 2.6.1", read.err)
    end)
  end)

  it("names an unknown topic: it fails with until_end, and else waits for it", function()
    local topic = kafka.named(servers.unique "late")
    local process = box:start(('ls.from("%s"):to("out")'):format(topic))
    local result = finish('ls.from("%s"):to("-")', topic)
    assert.same(
      { 1, ('cannot use %s: there is no topic "%s"\n'):format(topic, topic.name) },
      { result.status, result.err }
    )
    process:await_log "there is no topic"
    topic:send { "1" }
    box.eventually(function() return box:read "out" == "1\n" end)
    assert.equal(0, process:stop())
  end)
end)
