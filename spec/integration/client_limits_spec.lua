-- What servers may send, and be sent: at each limit it works, and past it the refusal is clear.
local aws = require "aws"
local kafka = require "kafka"
local serve = require "http"
local servers = require "servers"

describe("with 600 MB of memory #integration #memory,", function()
  local box = require "sandbox"()

  local function run(script, ...)
    box:script(script:format(...))
    return box:shell("ulimit -d 600000; luastream --until-end p.lua", 30)
  end

  --- Each message's result, or why it failed.
  local function outcomes(messages, expression, before)
    local result = run(
      '%s ls.from({ %s }):map(function(doc) return %s end):catch(function(err) return err.message end):to "-"',
      before or "",
      messages,
      expression
    )
    assert.equal(0, result.status, result.err)
    return box.split(result.out)
  end

  local function assert_lines(patterns, lines)
    assert.equal(#patterns, #lines, table.concat(lines, "\n"))
    for i, pattern in ipairs(patterns) do
      assert.matches(pattern, lines[i])
    end
  end

  describe("HTTP", function()
    it("takes a reply of 16 MiB, but no more, however it is packed", function()
      local server = serve(
        box,
        [[return ({
        ["/at"] = { body = ("x"):rep(2 ^ 24) }, ["/past"] = { body = ("x"):rep(2 ^ 24 + 1) }, ["/endless"] = { fault = "endless" },
        ["/packed"] = { headers = { "Content-Encoding: gzip" }, body = io.open("bomb"):read "*a" } })[request.path] ]]
      )
      box:output "head -c 200000000 /dev/zero | gzip -1 >bomb"
      local LARGER = "larger than 16777216 bytes"
      assert_lines(
        { "^16777216$", LARGER, LARGER, LARGER },
        outcomes(
          '"at", "past", "endless", "packed"',
          ('#ls.http.get("%s/" .. doc).body'):format(server)
        )
      )
    end)

    it("takes 256 KiB of headers, but no more", function()
      local server = serve(
        box,
        [[local headers = {}
        for i = 1, doc do headers[i] = "A: a" .. (" "):rep(86000) .. "z" end
        return { headers = headers }]]
      )
      assert_lines(
        { "^258010$", "headers are too large" },
        outcomes("3, 300", ('#ls.http.post("%s", doc).headers.a'):format(server))
      )
    end)

    it(
      "fails a message whose URL is megabytes long",
      function()
        assert_lines(
          { "holds a space" },
          outcomes("1", 'ls.http.get("http://" .. (":1"):rep(2e6) .. " ")')
        )
      end
    )

    it("as a sink goes by the status of a reply that is too large, and repeats nothing", function()
      local server = serve(box, 'return { status = doc, body = ("x"):rep(2 ^ 25) }')
      local result = run('ls.from({ 200, 400, 201 }):to("%s"):dead_letter "dead"', server)
      assert.same({ 0, { "200", "400", "201" } }, { result.status, server:each "body" })
      assert.matches("status 400", box:documents("dead")[1].error)
    end)
  end)

  describe("a cache", function()
    for _, address in ipairs { '"memory:"', 'ls.env "REDIS_URL"' } do
      it("at " .. address .. " takes a value as large as a message, but no larger", function()
        servers.start "redis"
        for size, outcome in pairs { ["67e6"] = "^67000000$", ["1e8"] = "be cached: .*larger than" } do
          assert_lines(
            { outcome },
            outcomes(
              size,
              'cache:set("large", ("x"):rep(doc)) or #cache:get "large"',
              ("local cache = ls.cache(%s, { ttl = 10 })"):format(address)
            )
          )
        end
      end)
    end

    it("with a ttl holds only what is alive, of a gigabyte", function()
      local result = run [[local cache, value = ls.cache("memory:", { ttl = "1ms" }), ("x"):rep(1e4)
        for n = 1, 1e5 do cache:set(n, value) end
        ls.from({ 1 }):to "-"]]
      assert.same({ 0, "1\n" }, { result.status, result.out }, result.err)
    end)
  end)

  it("Redis gives a list of a million, and one that is nested ends either way", function()
    servers.start "redis"
    local LONG = "local l = {} for i = 1, 1e6 do l[i] = i end return l"
    local NESTED = "local l = {} for _ = 1, %d do l = { l } end return l"
    local scripts = ("%q, %q, %q, %q"):format(
      LONG,
      NESTED:format(6),
      NESTED:format(100),
      "return {}"
    )
    local lines =
      outcomes(scripts, '#redis:call("EVAL", doc, 0)', 'local redis = ls.redis(ls.env "REDIS_URL")')
    -- Before version 1, hiredis reads only seven levels.
    lines[3] = lines[3]:find "reply was lost.*nested" and "1" or lines[3]
    assert.same({ "1000000", "1", "1", "0" }, lines)
  end)

  describe("S3", function()
    --- A listing of folders, which are not fetched, and then of one object.
    local function list(entries)
      local server = serve(
        box,
        ([[local function entry(key, size) return ("<Contents><Key>%%s</Key><Size>%%d</Size></Contents>"):format(key, size) end
        if not request.target:find "list%%-type" then return { body = "1" } end
        return { body = "<ListBucketResult>" .. %s .. entry("z", 1) .. "</ListBucketResult>" }]]):format(
          entries
        )
      )
      return run('ls.from("s3://b?anonymous&endpoint=%s"):to "-"', server)
    end

    it("takes a page of a thousand of the longest keys", function()
      local result = list 'entry(("%C3%A9"):rep(511) .. "/", 0):rep(999)'
      assert.same({ 0, "1\n" }, { result.status, result.out }, result.err)
    end)

    for entries, complaint in pairs {
      ['("<a/>"):rep(15e6)'] = "the reply is larger than",
      ['("<a>"):rep(5e5) .. ("</a>"):rep(5e5)'] = "is it an S3 endpoint",
    } do
      it("refuses a listing of " .. entries, function()
        local result = list(entries)
        assert.same({ 1, "" }, { result.status, result.out })
        assert.matches(complaint, result.err)
      end)
    end

    it("reads all that a large notification names, and fails one that is nested deeply", function()
      local bucket, queue, keys = aws.bucket(box, "aws"), aws.queue(box), {}
      for n = 1, 200 do
        keys[n] = ("k"):rep(1024)
      end
      bucket:put(keys[1], "1")
      queue:send({ { keys = keys } }):send { ("["):rep(1e5) .. ("]"):rep(1e5) }
      local result = run(
        'ls.from(%q, { sqs = %q, sqs_key_path = "keys" }):dead_letter("dead"):to "-"',
        bucket:address(),
        queue.url
      )
      assert.same(
        { 0, ("1\n"):rep(200), 0 },
        { result.status, result.out, queue:size() },
        result.err
      )
      assert.matches("is no S3 event", box:documents("dead")[1].error)
    end)
  end)

  it("Kafka takes a record of nearly 1,000,000 bytes, and a larger one fails alone", function()
    servers.start "kafka"
    local topic = kafka.topic()
    local result = run(
      'ls.from({ 999900, 1000001, 6e7, 1 }):map(function(n) return ("x"):rep(n) end):to("%s"):dead_letter "dead"',
      topic
    )
    assert.same({ 0, 2 }, { result.status, #box:documents "dead" }, result.err)
    local READER =
      'ls.configure { max_message = %d } ls.from("%s?format=text"):map(function(text) return #text end):catch(function(err) return err.message end):to "-"'
    assert.equal("999900\n1\n", run(READER, 999900, topic).out)
    assert.matches("larger than.*\n1\n$", run(READER, 1000, topic).out)
  end)
end)
