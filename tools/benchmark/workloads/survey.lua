--- Times every job in survey.lua and every command, on ten events and on all, and ranks them. It looks
--- for slow spots, so there is no rival, and only the lines of an output are counted.
local Bucket = require "bucket"
local Topic = require "kafka.topic"
local events = require "events"
local measure = require "measure"
local process = require "process"
local report = require "report"
local services = require "services"
local settings = require "settings"

local FEW = 10
local LUASTREAM = ("'%s/build/luastream'"):format(settings.root)
local SCRIPT = ("'%s/tools/benchmark/survey.lua'"):format(settings.root)

local WRITE_INPUTS = [[
  rm -rf survey && mkdir -p survey/parts && head -n %d %s >survey/events.ndjson && cd survey &&
  jq . events.ndjson >pretty.json &&
  sed '1s/^/[/; $!s/$/,/; $s/$/]/' events.ndjson >array.json &&
  iconv -t UTF-16 events.ndjson >utf-16.ndjson &&
  split -C 256k -a 5 events.ndjson parts/ && tar c parts | gzip -1 >parts.tar.gz && zip -1qr parts.zip parts]]

local SPEC = [[it("sends all", function()
  local run = require("luastream.testing").start(%s, { arg = { "map" } })
  for line in io.lines() do run:send_bytes("events.ndjson", line) end
  run:finish()
end)]]

--- They come last, when the jobs have filled the store.
local COMMANDS = {
  { name = "-e", lines = "all", words = "-e 'doc.total = doc.price * doc.quantity' >out.ndjson" },
  { name = "check", lines = "some", words = ("check %s 'five steps' >out.ndjson"):format(SCRIPT) },
  { name = "streams", lines = "some", words = "streams >out.ndjson" },
  { name = "test", lines = "some", words = "test map_spec.lua >out.ndjson" },
  { name = "repl", lines = "some", words = "repl events.ndjson <entries.txt >out.ndjson 2>&1" },
}

local function list_jobs()
  local listing, jobs = assert(io.popen(LUASTREAM .. " " .. SCRIPT)), {}
  for line in listing:lines() do
    local name, lines = line:match "(.*)\t(.*)"
    jobs[#jobs + 1] =
      { name = name, lines = lines, words = ("--until-end %s '%s'"):format(SCRIPT, name) }
  end
  listing:close()
  for _, command in ipairs(COMMANDS) do
    jobs[#jobs + 1] = command
  end
  return jobs
end

local rounds = 0

--- Runs each job once, with new stores. Returns the seconds, by "cpu NAME" and "wall NAME".
local function time_round(jobs, count, url)
  rounds = rounds + 1
  local topic, redis = Topic.new(4), services.start("redis", "REDIS_URL")
  local bucket = Bucket.new("survey-" .. rounds)
  process.run(
    ("rm -rf survey/streamdata survey/dead.ndjson; redis-cli -u %s flushall >/dev/null"):format(
      redis
    )
  )
  local prefix = ("cd survey && exec <events.ndjson && TOPIC=%s BUCKET='%s' REDIS_URL=%s URL=%s %s "):format(
    topic.address,
    bucket.address,
    redis,
    url,
    LUASTREAM
  )
  local checks = {
    all = ("test $(wc -l <survey/out.ndjson) = %d"):format(count),
    some = "test -s survey/out.ndjson",
    none = "true",
  }
  local seconds = {}
  for _, job in ipairs(jobs) do
    os.remove "survey/out.ndjson"
    local times = measure.command(prefix .. job.words)
    process.run(checks[job.lines] .. " # after " .. job.name)
    seconds["cpu " .. job.name], seconds["wall " .. job.name] = times.cpu, times.wall
  end
  topic:delete()
  return seconds
end

local function time_each(jobs, count, url)
  process.run(WRITE_INPUTS:format(count, events.file()))
  process.write("survey/map_spec.lua", SPEC:format(SCRIPT))
  process.write("survey/entries.txt", "docs:filter(function(doc) return doc.id % 2 == 0 end)\n")
  return measure.in_turns({ jobs }, function() return time_round(jobs, count, url) end)[1]
end

local function survey(name)
  services.need("zip", "zip")
  local jobs, server, url = list_jobs(), services.http "return function() return {} end"
  local few, all = time_each(jobs, FEW, url), time_each(jobs, settings.count, url)
  server:stop()
  table.sort(jobs, function(a, b) return all["cpu " .. a.name] > all["cpu " .. b.name] end)
  for _, job in ipairs(jobs) do
    local words = "%-17s %6.2f us an event by CPU, %6.2f by wall; %d events take %.0f ms"
    local cpu, wall, scale = "cpu " .. job.name, "wall " .. job.name, 1e6 / settings.count
    report.note(
      name,
      words:format(job.name, all[cpu] * scale, all[wall] * scale, FEW, few[wall] * 1000)
    )
  end
  process.run "rm -rf survey survey-*"
end

return { { "survey", survey } }
