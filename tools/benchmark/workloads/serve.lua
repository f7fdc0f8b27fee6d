--- `luastream serve` under wrk, against Redis under redis-benchmark, each from 64 connections on one thread.
local clock = require "clock"
local documents = require "documents"
local loopback = require "loopback"
local measure = require "measure"
local process = require "process"
local report = require "report"
local settings = require "settings"

local SECONDS, CONNECTIONS, KEYS, IDLE_SERVICES, IDLE_SECONDS = 3, 64, 100000, 50, 10
local AUTHORISED = "-H 'Authorization: Bearer bench'"

local function output_of(command)
  process.run(command .. " >output.txt")
  return process.read "output.txt"
end

local Server = {}
Server.__index = Server

local function start_server()
  process.run "rm -rf served; : >serve.log"
  local command =
    "env LUASTREAM_TOKEN=bench '%s/build/luastream' serve --data served --http 0 2>serve.log"
  local running = process.start(command:format(settings.root))
  process.run "timeout 10 sh -c 'until grep -q serving serve.log; do sleep 0.01; done'"
  return setmetatable(
    { running = running, url = process.read("serve.log"):match "at ([^,]+)" },
    Server
  )
end

function Server:call(path, body)
  process.write("body.txt", body or "")
  return output_of(
    ("curl -fsS %s %s '%s%s'"):format(
      AUTHORISED,
      body and "--data-binary @body.txt" or "",
      self.url,
      path
    )
  )
end

function Server:add_aggregate(id)
  self:call(
    "/script/count.lua",
    "function reduce(acc) return { count = (acc and acc.count or 0) + 1 } end"
  )
  local defined =
    '{"id":"%s","service":"aggregate","type":"lua","script":"count.lua","input_stream":"in","output_stream":"%s","partition":"k"}'
  self:call("/service/", defined:format(id, id))
end

--- Requests a second, and how many were answered. All must succeed.
function Server:load(path, script)
  process.write("wrk.lua", script)
  local text = output_of(
    ("wrk -t1 -c%d -d%ds -s wrk.lua %s '%s%s'"):format(
      CONNECTIONS,
      SECONDS,
      AUTHORISED,
      self.url,
      path
    )
  )
  assert(not text:find "Non%-2xx" and not text:find "Socket errors", text)
  return tonumber(text:match "Requests/sec:%s*(%S+)"), tonumber(text:match "(%d+) requests in")
end

--- Returns the process, and the function that gives the rate of a command.
local function start_redis(syncs)
  local port = loopback.free_port()
  process.run "rm -rf redis; mkdir redis"
  local command =
    "redis-server --bind 127.0.0.1 --port %d --dir redis --save '' --appendonly %s --appendfsync always --auto-aof-rewrite-percentage 0 >redis.log"
  local running = process.start(command:format(port, syncs and "yes" or "no"))
  process.run "timeout 10 sh -c 'until grep -q Ready redis.log; do sleep 0.01; done'"
  return running,
    function(count, words)
      local text = output_of(
        ("redis-benchmark -p %d -c %d -n %d -r %d --csv %s"):format(
          port,
          CONNECTIONS,
          count,
          KEYS,
          words
        )
      )
      return tonumber(text:match '"([%d.]+)"[%d.",]*\n$')
    end
end

local function race(name, against, target, rivals)
  local rates = measure.in_turns(rivals, function(rival) return { rate = (rival()) } end)
  report.share(name, rates.ours.rate, against, rates.redis.rate, target)
end

local function posts(name)
  local server, event, answered = start_server(), nil, 0
  documents.events(1, settings.documents, function(json) event = json end)
  process.write("event.json", event)
  local redis, redis_rate = start_redis(true)
  race(name, "Redis XADD, fsync always", 100, {
    ours = function()
      local rate, count =
        server:load("/stream/s", 'wrk.method, wrk.body = "POST", io.open "event.json":read "*a"')
      answered = answered + count
      return rate
    end,
    redis = function() return redis_rate(100000, [[XADD s '*' doc "$(cat event.json)"]]) end,
  })
  assert(
    tonumber(server:call("/stream/s"):match '"count":(%d+)') >= answered
      and server:call "/stream/s/_" == event .. "\n"
  )
  redis:stop()
  server.running:stop()
end

local function reads(name)
  local server = start_server()
  server:add_aggregate "counts"
  server:call("/stream/in", output_of(([[seq %d | sed 's/.*/{"k":&}/']]):format(KEYS)))
  assert(
    server:call(("/stream/counts/%d?wait=30"):format(KEYS - 1))
      == server:call "/aggregates/counts/1"
  )
  local redis, redis_rate = start_redis(false)
  redis_rate(KEYS * 3, [[SET k:__rand_int__ '{"count":1}']])
  local script = [[local all = {}
    function init() for k = 1, %d do all[k] = wrk.format(nil, "/aggregates/counts/" .. k) end end
    function request() return all[math.random(#all)] end]]
  race(name, "Redis GET", 50, {
    ours = function() return server:load("", script:format(KEYS)) end,
    redis = function() return redis_rate(300000, "GET k:__rand_int__") end,
  })
  redis:stop()
  server.running:stop()
end

local function idle(name)
  local server = start_server()
  for number = 1, IDLE_SERVICES do
    server:add_aggregate("s" .. number)
  end
  local function nanoseconds()
    return tonumber(
      output_of(
        ("cat /proc/%d/task/*/schedstat | awk '{ sum += $1 } END { printf \"%%.0f\", sum }'"):format(
          server.running.pid
        )
      )
    )
  end
  clock.sleep(2)
  local before = nanoseconds()
  clock.sleep(IDLE_SECONDS)
  local share = (nanoseconds() - before) / 1e7 / IDLE_SECONDS
  report.at_most(name, share, ("%d services, of one core"):format(IDLE_SERVICES), nil, 0.5, "%")
  server.running:stop()
end

return { { "serve-posts", posts }, { "serve-reads", reads }, { "serve-idle", idle } }
