-- Kafka, Redis, S3, HTTP, stored state and reloads in one process, under random faults. The long run:
--   LUASTREAM_SOAK_SECONDS=1800 tools/test spec/integration/soak_spec.lua
local C = require("luastream.core").C
local aws = require "aws"
local kafka = require "kafka"
local random = require "random"
local serve = require "http"
local servers = require "servers"

local SECONDS = tonumber(os.getenv "LUASTREAM_SOAK_SECONDS") or 20
local ROUND, KEYS, PATIENCE_SECONDS = 500, 4, 180

local SCRIPT = [[
local cache = ls.cache("$REDIS_URL", { ttl = 60 })
ls.from "$input?group=$group"
  :lookup(cache, function(doc) return "$group" .. doc.n % 100 end, function(doc, seen)
    cache:set("$group" .. doc.n % 100, (seen or 0) + 1)
    return doc
  end)
  :map(function(doc)
    if doc.n % 10 == 0 then doc.asked = ls.http.get("$service/" .. doc.n):json() end
    return doc
  end, { concurrency = 8 })
  :retry { attempts = 1000, delay = 0.2 }
  :to "$enriched"

ls.from "$input?group=$group-totals"
  :reduce(function(sum, doc) return (sum or 0) + doc.n end, { name = "sums", key = function(doc) return doc.n % $keys end })
  :to "stream:sums"

ls.from("s3://$bucket", { sqs = "$queue", visibility = 3 }):to "$unpacked"
]]

--- Each gets the soak, and leaves its servers running.
local FAULTS = {}

function FAULTS.reload(soak) soak.process:reload(soak.script) end

function FAULTS.broken_reload(soak)
  soak.process:reload(soak.script .. " error 'broken'")
  soak.process:edit(soak.script)
end

function FAULTS.service_crash(soak)
  soak.service:crash()
  soak.box.sleep(math.random())
  soak.service:start()
end

function FAULTS.server_crash()
  local server = random.pick { "kafka", "redis", "redis" }
  servers.crash(server)
  servers.start(server)
end

function FAULTS.freeze(soak)
  local server = random.pick { "kafka", "redis", "aws" }
  servers.freeze(server)
  soak.box.sleep(math.random() * 3)
  servers.thaw(server)
end

--- Only early on, so that one process lives through the rest.
function FAULTS.kill(soak)
  if C.ls_clock() > soak.started + SECONDS / 4 then return end
  soak.process:stop "KILL"
  soak:start()
end

local Soak = {}
Soak.__index = Soak

function Soak.new(box)
  servers.start "kafka redis aws"
  local self = setmetatable({ box = box, count = 0, samples = {} }, Soak)
  self.input, self.enriched, self.unpacked = kafka.topic(4), kafka.topic(4), kafka.topic(4)
  self.queue, self.service = aws.queue(box), serve(box, "return { body = request.path:sub(2) }")
  self.bucket = aws.bucket(box, "aws"):notify_to("Queue", self.queue.arn)
  self.group = servers.unique "g"
  local values = {
    REDIS_URL = os.getenv "REDIS_URL",
    bucket = self.bucket.name,
    queue = self.queue.url,
    keys = KEYS,
  }
  self.script = SCRIPT:gsub(
    "%$([%a_]+)",
    function(name) return tostring(values[name] or self[name]) end
  )
  return self
end

function Soak:start()
  self.process = self.box:start(self.script, "--http 0")
  self.process:await_log "metrics are at"
end

function Soak:feed()
  local first, last = self.count + 1, self.count + ROUND
  self.input:send_numbered(first, last, 200)
  self.box:output(
    ([[seq %d %d | sed 's/.*/{"n":&}/' >docs.ndjson; tar czf round.tar.gz docs.ndjson]]):format(
      first,
      last
    )
  )
  self.bucket:upload({ first .. ".tar.gz" }, "round.tar.gz")
  self.count = last
end

function Soak:sample()
  assert(not self.process:status(), "it has ended:\n" .. self.process:log():sub(-2000))
  local pid = self.process.pid
  self.samples[#self.samples + 1] = {
    megabytes = self.box:read(("/proc/%d/status"):format(pid)):match "VmRSS:%s*(%d+)" / 1000,
    descriptors = tonumber(self.box:output(("ls /proc/%d/fd | wc -l"):format(pid))),
  }
end

--- The median of the samples in one quarter of the run.
function Soak:typical(quarter, field)
  local values, size = {}, math.floor(#self.samples / 4)
  for i = 1, math.max(size, 1) do
    values[i] = self.samples[math.min(size * (quarter - 1) + i, #self.samples)][field]
  end
  table.sort(values)
  return values[math.ceil(#values / 2)]
end

--- How many of the numbers that were sent a topic has, and how many records.
local function count_distinct(topic)
  local seen, distinct, total = {}, 0, 0
  for n in topic:kcat(""):gmatch '{"n":(%d+)' do
    distinct, total, seen[n] = distinct + (seen[n] and 0 or 1), total + 1, true
  end
  return distinct, total
end

describe("a soak #integration #memory", function()
  local box = require "sandbox"()

  it("loses nothing, counts once, and keeps memory and descriptors flat", function()
    math.randomseed(tonumber(os.getenv "LUASTREAM_SEED") or 1)
    local soak, faults = Soak.new(box), 0
    soak:start()
    soak.started = C.ls_clock()
    while C.ls_clock() < soak.started + SECONDS do
      soak:feed()
      FAULTS[random.pick {
        "reload",
        "reload",
        "broken_reload",
        "service_crash",
        "server_crash",
        "freeze",
        "kill",
      }](soak)
      faults = faults + 1
      box.sleep(math.random() * 2)
      soak:sample()
    end

    local function is_committed(group) return soak.input:committed(group) == soak.count end
    box.eventually(
      function()
        return is_committed(soak.group)
          and is_committed(soak.group .. "-totals")
          and soak.queue:size() == 0
      end,
      PATIENCE_SECONDS
    )
    assert.equal(0, soak.process:stop())
    local enriched, enriched_records = count_distinct(soak.enriched)
    local unpacked, unpacked_records = count_distinct(soak.unpacked)
    assert.same({ soak.count, soak.count }, { enriched, unpacked })
    local results, sums =
      box:output [[luastream --until-end -e 'return msg.key .. " " .. doc' stream:sums]], {}
    for key, sum in results:gmatch "(%d+) (%d+)" do
      sums[key] = tonumber(sum)
    end
    assert.same(
      { soak.count, soak.count * (soak.count + 1) / 2 },
      { #box.split(results), sums["0"] + sums["1"] + sums["2"] + sums["3"] }
    )

    local before, after = soak:typical(3, "megabytes"), soak:typical(4, "megabytes")
    local opened, still_open = soak:typical(3, "descriptors"), soak:typical(4, "descriptors")
    local figures = ("%d faults; %d messages twice over, %d repeated; %.0f then %.0f MB; %d then %d descriptors"):format(
      faults,
      soak.count,
      enriched_records + unpacked_records - 2 * soak.count,
      before,
      after,
      opened,
      still_open
    )
    if os.getenv "LUASTREAM_SOAK_SECONDS" then io.stderr:write(figures, "\n") end
    -- A short run has not warmed up.
    local slack = math.max(1 - SECONDS / 600, 0)
    assert(after <= before * 1.1 + slack * 40 and still_open <= opened + 8 + slack * 60, figures)
  end)
end)
