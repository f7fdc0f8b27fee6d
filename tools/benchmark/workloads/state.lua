--- The workloads of folds and embedded streams. A time is that of the whole process.
local clock = require "clock"
local events = require "events"
local measure = require "measure"
local process = require "process"
local report = require "report"
local settings = require "settings"

--- About what a file source hands to a stream at a time.
local BLOCK_BYTES = 2 ^ 18
local KEYS_AN_EVENT, MEMORY_MEGABYTES = 20, 256

local function remove_outputs() process.run "rm -rf out.ndjson streamdata bare.db*" end

local function aggregate(name)
  local ours = events.luastream("aggregate", events.file(), "out.ndjson")
  local totals =
    [[{ count[$1]++; sum[$1] += $2; printf "{\"count\":%d,\"quantity\":%d}\n", count[$1], sum[$1] }]]
  process.run(
    ("%s && test -s out.ndjson && jq -r '[.user.id, .quantity] | @tsv' %s | awk -F'\\t' '%s' | cmp - out.ndjson"):format(
      ours,
      events.file(),
      totals
    )
  )
  local times =
    measure.commands({ ours = ours, other = events.yardstick "aggregate" }, remove_outputs)
  times.against, times.clock, times.target = "lua-cjson aggregate", "cpu", 5
  report.race(name, times)
end

local function streams(name)
  local bare = ("'%s/build/bare_store'"):format(settings.root)
  local function read(output)
    return events.luastream("copy", "stream:events", output, "--until-end")
  end
  local appends = {
    ours = events.luastream("copy", events.file(), "stream:events"),
    other = ("%s append bare.db %d <%s"):format(bare, BLOCK_BYTES, events.file()),
  }
  local reads = { ours = read "-" .. " >/dev/null", other = bare .. " read bare.db >/dev/null" }
  local function race(what, times)
    times.against, times.clock, times.target = "bare SQLite " .. what, "wall", 0.8
    report.race(name, times)
  end

  race("append", measure.commands(appends, remove_outputs))
  remove_outputs()
  process.run(("%s && %s | cmp - %s"):format(appends.ours, read "-", events.file()))
  process.run(("%s && %s read bare.db | cmp - %s"):format(appends.other, bare, events.file()))
  race("read", measure.commands(reads, function() end))
  remove_outputs()
end

local SCATTERED_KEYS =
  [[BEGIN { for (n = 0; n < count + count / 10; n++) printf "{\"id\":%d}\n", n * 7919 % count }]]
local CHECK_COUNTS =
  [[{ seen[$0]++ } END { exit NR != count || seen["{\"count\":2}"] != count / 10 }]]

--- A tenth of the keys come again at the end, when they have long been on disk.
local function keys(name)
  local count = settings.count * KEYS_AN_EVENT
  local input = ("awk -v count=%d '%s'"):format(count, SCATTERED_KEYS)
  local check = ("awk -v count=%d '%s' out.ndjson"):format(count, CHECK_COUNTS)
  process.run(input .. " >keys.ndjson")
  local started = clock.now()
  local megabytes =
    measure.megabytes("%s " .. events.luastream("keys", "keys.ndjson", "out.ndjson"))
  local label = ("%d keys, in %.0f s"):format(count, clock.now() - started)
  process.run(check .. " && rm keys.ndjson")
  report.at_most(name, megabytes, label, nil, MEMORY_MEGABYTES, "MB")
end

return { { "aggregate", aggregate }, { "streams", streams }, { "keys", keys } }
