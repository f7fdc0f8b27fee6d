local random = require "random"
local servers = require "servers"

describe("Redis #integration", function()
  local box = require "sandbox"()
  local CACHE = 'local cache = ls.cache(ls.env "REDIS_URL") '

  local function cli(words)
    return box:output('redis-cli --no-auth-warning -u "$REDIS_URL" ' .. words)
  end
  local function calls(command)
    return tonumber(cli("info commandstats"):match("cmdstat_" .. command .. ":calls=(%d+)") or 0)
  end

  before_each(function()
    servers.start "redis"
    cli "flushall"
    cli "config resetstat"
  end)

  it("keeps JSON with a time to live, in a database, behind a password", function()
    cli "acl setuser me on '>p@ss/word' '~*' +@all"
    local address = os.getenv("REDIS_URL"):gsub("//", "//me:p%%40ss%%2Fword@") .. "/3?ttl=1h"
    assert.same(
      { '[{"n":9007199254740993,"l":[]},false,true,null]' },
      box:lines(([[local cache = ls.cache(%q)
      ls.from({ '{"n":9007199254740993,"l":[]}' }):map(function(text)
        cache:set("a b\r\n", ls.json.decode(text))
        local results = { cache:get "a b\r\n", cache:add("a b\r\n", 1), cache:add(7, 1) }
        cache:delete "a b\r\n"
        results[4] = cache:get "a b\r\n" or ls.null
        return results
      end):to("-")]]):format(address))
    )
    assert.same({ "0\n", "1\n" }, { cli "dbsize", cli "-n 3 dbsize" })
    assert.is_true(tonumber(cli "-n 3 ttl 7") > 3000)
  end)

  it("gives any command's reply, also while the script loads, and raises its errors", function()
    cli "hset h f v"
    assert.same(
      {
        '[["f","v"],9007199254740993,["v",null],true,"OK"]',
        "WRONGTYPE",
        "MULTI would change the connection",
      },
      box:lines [[local redis = ls.redis(ls.env "REDIS_URL")
        local all = redis:call("HGETALL", "h")
        local function problem(pattern, ...) return select(2, pcall(redis.call, redis, ...)):match(pattern) end
        ls.from({ 1 }):flat_map(function() return {
          { all, redis:call("INCRBY", "n", "9007199254740993"), redis:call("HMGET", "h", "f", "g"),
            redis:call("GET", "none") == nil, redis:call("SET", "k", 1.5) },
          problem("WRONGTYPE", "GET", "h"), problem("MULTI would change the connection", "multi"),
        } end):to("-")]]
    )
  end)

  it("has TLS, and names a certificate that is not trusted", function()
    local script =
      'local cache = ls.cache(%s, { ca_file = %s }) ls.from({ 1 }):map(function() return cache:add("k", 1) end):dead_letter("dead"):to("-")'
    assert.same(
      { "true" },
      box:lines(script:format('ls.env "REDIS_TLS_URL"', 'ls.env "SERVICES_CERTIFICATE"'))
    )
    for address, ca_file in pairs {
      ['ls.env "REDIS_TLS_URL"'] = "nil",
      ['(ls.env "REDIS_TLS_URL"):gsub("127.0.0.1", "localhost") .. ""'] = 'ls.env "SERVICES_CERTIFICATE"',
    } do
      local result = box:run(script:format(address, ca_file))
      assert.matches("^cannot use rediss://[^\n]*its certificate is not trusted", result.err)
      assert.same({ 1, "" }, { result.status, box:read "dead" })
    end
  end)

  it("names a wrong password or database, and fails no message for it", function()
    cli "acl setuser me on '>right' '~*' +@all"
    local url = os.getenv "REDIS_URL"
    for address, cause in pairs {
      [url:gsub("//", "//me:hunter2@")] = "WRONGPASS",
      [url .. "/99"] = "DB index is out of range",
    } do
      for _, call in ipairs { "get(1)", "set(1, 1)" } do
        local result = box:run(
          ('local cache = ls.cache(%q, { retries = 1 }) ls.from({ 1 }):filter(function() cache:%s return true end):dead_letter("dead"):to("-")'):format(
            address,
            call
          )
        )
        assert.same(
          { 1, "", "", 1 },
          { result.status, result.out, box:read "dead", #box.split(result.err) }
        )
        assert.matches(cause, result.err)
        assert.no.matches("hunter2", result.err)
      end
    end
    assert.equal("0\n", cli "dbsize")
  end)

  it("shares one connection among calls of ls.redis in a step", function()
    local ids =
      box:lines 'ls.from({ 1, 2 }):map(function() return ls.redis(ls.env "REDIS_URL"):call("CLIENT", "ID") end):to("-")'
    assert.same({ ids[1], ids[1] }, ids)
  end)

  it("fails a message whose cached value is not JSON", function()
    cli "set k plain"
    box:lines(
      CACHE
        .. 'ls.from({ { id = "k" } }):lookup(cache, "id", function(doc) return doc end):dead_letter("dead"):to("-")'
    )
    assert.matches('value for "k" is not JSON', box:documents("dead")[1].error)
  end)

  it("looks a batch up in one round trip, with the results of one message after another", function()
    random.cases(5, function()
      local lines = {}
      for n = 1, 3000 do
        lines[n] = ('{"n":%d,"read":%s,"write":%d,"how":%d}\n'):format(
          n,
          random.chance(0.1) and "null" or math.random(40),
          math.random(40),
          math.random(200)
        )
      end
      box:write("in", table.concat(lines))
      cli "flushall"
      cli "config resetstat"
      local script = [[local cache = ls.cache(%s)
        ls.from("in"):lookup(cache, "read", function(doc, value)
          if doc.how == 1 then doc.added = cache:add(doc.write, -doc.n)
          elseif doc.how < 40 then cache:delete(doc.write)
          elseif doc.how < 120 then cache:set(doc.write, (value or 0) + 1) end
          doc.value = value
          return doc
        end):to("-")]]
      assert.same(
        box:lines(script:format '"memory:"'),
        box:lines(script:format 'ls.env "REDIS_URL"')
      )
      assert.same({ true, 0 }, { calls "mget" <= 5, calls "get" })
    end)
  end)

  describe("that leaves a command without a reply", function()
    local CALLER = [[local redis = ls.redis(ls.env "REDIS_URL", { timeout = 0.3 })
      ls.from({ %s }):map(function(words) return redis:call(unpack(words)) end, { concurrency = %d })
        :catch(function(err) return err.message:match "reply was lost" or err.message end):to("-")]]

    it("because it blocks past the timeout fails that message, and goes on", function()
      assert.same(
        { "reply was lost", "1" },
        box:lines(CALLER:format('{ "BLPOP", "list", 0 }, { "INCR", "n" }', 1))
      )
      assert.equal(1, calls "blpop")
    end)

    it("gets it again only if it is a read", function()
      local SLOW = [[local function now() local t = redis.call "TIME" return t[1] + t[2] / 1e6 end
        local due = now() + 1 repeat until now() > due return redis.call("INCR", "n")]]
      assert.same(
        { "reply was lost", "1" },
        box:lines(CALLER:format(('{ "EVAL", %q, 0 }, { "STRLEN", "n" }'):format(SLOW), 2))
      )
      assert.same({ "1\n", 1 }, { cli "get n", calls "eval" })
    end)

    it("by refusing it gets that again, but not those that it has carried out", function()
      cli "rpush list a b"
      cli "config set maxmemory 1"
      local process =
        box:start(CALLER:format('{ "INCR", "n" }, { "LPOP", "list" }, { "INCR", "n" }', 3))
      local ok, problem = pcall(process.await_log, process, "waiting for")
      cli "config set maxmemory 0"
      assert(ok, problem)
      assert.same({ 0, "1\na\n2\n", "1\n" }, { process:await(), process:output(), cli "llen list" })
    end)
  end)

  describe("that is down", function()
    local WRITER = [[local cache = ls.cache(ls.env "REDIS_URL", %s)
      ls.from({ 1, 2, 3 }):map(function(n) if n == 2 then cache:set("k", n) end return n end):dead_letter("dead"):to("-")]]

    it("is waited for, with one log line, and holds back what has written", function()
      servers.crash "redis"
      local process = box:start(WRITER:format "nil")
      process:await_log "waiting for redis://[%d.:]+: Connection refused"
      box.sleep(1)
      assert.same({ "", 1 }, { process:output(), #box.split(process:log()) })
      servers.start "redis"
      assert.same({ 0, "1\n2\n3\n", "2\n" }, { process:await(), process:output(), cli "get k" })
      assert.matches("is back", process:log())
    end)

    it("fails just the messages that need it, after their retries", function()
      servers.crash "redis"
      assert.same({ "1", "3" }, box:lines(WRITER:format '{ retries = 2, retry_period = "10ms" }'))
      assert.same(
        { '{"n":2}' },
        box:lines [[local cache = ls.cache(ls.env "REDIS_URL", { retries = 0 })
        ls.from({ { id = 1 }, { n = 2 } }):lookup(cache, "id", function(doc) return doc end):dead_letter("dead"):to("-")]]
      )
      local letters = box:documents "dead"
      assert.same({ "2", '{"id":1}' }, { letters[1].record, letters[2].record })
      assert.matches("is down: Connection refused", letters[1].error)
    end)

    it("fails each of the messages that came of one, and no other", function()
      servers.crash "redis"
      assert.same(
        { "3" },
        box:lines [[local cache = ls.cache(ls.env "REDIS_URL", { retries = 0 })
        ls.from({ { 1, 2, 3 } }):flat_map(function(list) return list end):catch("log")
          :map(function(n) if n < 3 then cache:set(n, n) end return n end):dead_letter("dead"):to("-")]]
      )
      assert.equal(2, #box:documents "dead")
    end)

    it("or out of memory, or silent, loses no write", function()
      for trouble, cure in pairs {
        ["config set maxmemory 1"] = "config set maxmemory 0",
        ["client pause 20000 write"] = "client unpause",
      } do
        cli "del k"
        cli(trouble)
        local process = box:start(WRITER:format "{ timeout = 0.3 }")
        local ok, problem = pcall(process.await_log, process, "waiting for")
        cli(cure)
        assert(ok, problem)
        assert.same({ 0, "2\n" }, { process:await(), cli "get k" })
      end
    end)

    it("only for its idle connection is not worth a log line", function()
      local process = box:start(
        CACHE
          .. 'ls.from({ 1 }):map(function(n) cache:get(n) print "idle" ls.sleep(0.5) return cache:add(n, n) end):to("-")'
      )
      process:await_log "idle"
      cli "client kill type normal"
      assert.same({ 0, "true\n", "idle\n" }, { process:await(), process:output(), process:log() })
    end)
  end)
end)
