describe("a server's address", function()
  local box = require "sandbox"()

  local function check(body)
    box:script(body)
    return box:shell "luastream check p.lua"
  end

  it("is shown by check without its query or password, and nothing is connected to", function()
    local result = check [[ls.cache "redis://:hunter2@127.0.0.1:1"
      ls.from(" KAFKA://127.0.0.1:1,[::1]:1/a,b/?group=g&rdkafka.sasl.password=hunter2\n"):to("kafka://127.0.0.1:1/c")]]
    assert.same({ 0, "" }, { result.status, result.err })
    assert.matches("from kafka://127.0.0.1:1,[::1]:1/a,b  [", result.out, nil, true)
  end)

  for body, expected in pairs {
    ['ls.from("kafka://h/t?grop=hunter2")'] = 'unknown option "grop"; did you mean "group"?',
    ['ls.from("kafka://h/t?start=yesterday")'] = 'start must be "earliest", "latest", epoch seconds',
    ['ls.from("kafka://h:9092")'] = "the address needs a topic",
    ['ls.from("kafka://h:99999/t")'] = "needs a host or host:port",
    ['ls.from("kafka://h/a*")'] = "a topic's name is",
    ['ls.from("kafka://h/t", { rdkafka = { ["sasl.pasword"] = "hunter2" } })'] = 'no property "sasl.pasword"; did you mean "sasl.password"?',
    ['ls.from("kafka://h/t", { rdkafka = { ["security.protocol"] = "tls" } })'] = 'Invalid value "tls"',
    ['ls.from("kafka://h/t", { rdkafka = { ["enable.auto.commit"] = true } })'] = "committed after delivery",
    ['ls.from({}):to("kafka://h/a,b")'] = "give one topic",
    ['ls.from({}):to("kafka://h/t", { batch = { size = 1 } })'] = 'batch: unknown option "size"',
    ['ls.from({}):to("out", { topic = "t" })'] = 'unknown option "topic"',
    ['ls.from({}):to("redis://:hunter2@h")'] = 'there is no sink for "redis:" addresses',
    ['ls.from({}):retry { queue = "retries.ndjson" }'] = "queue must be a kafka:// or stream: address",
    ['ls.from("kafka://h/t"):retry { queue = "kafka://h:9092/t" }'] = "give the retry one of its own",
    ['ls.cache("redis://:hunter2/x@h")'] = "in a password, write / as %2F",
    ['ls.cache("redis://:hunter2?x@h")'] = "in a password, write / as %2F",
    ['ls.redis("redis://h/zero")'] = "must be like redis://host:6379/0",
  } do
    it("is refused with its cause: " .. body, function()
      local result = check(body)
      assert.matches("p.lua:1: ", result.err, nil, true)
      assert.matches(expected, result.err, nil, true)
      assert.same({ 2 }, { result.status, result.err:match "hunter2" })
    end)
  end
end)
