--- What a reload and `--http` cost a pipeline that runs flat out.
local clock = require "clock"
local events = require "events"
local ffi = require "ffi"
local measure = require "measure"
local process = require "process"
local report = require "report"
local settings = require "settings"

local SIGHUP, RELOADS, RELOAD_SECONDS = 1, 20, 0.1

--- The longest that the reader of a pipe waits, while the pipeline that fills it is reloaded.
local function longest_pause()
  process.run "rm -f out.pipe; mkfifo out.pipe"
  local input = ("'%s' "):format(events.file()):rep(100)
  local feeder =
    process.start(('sh -c "rm -f in.pipe; mkfifo in.pipe; exec cat %s >in.pipe"'):format(input))
  process.run "until test -p in.pipe; do sleep 0.01; done"
  local running = process.start(events.luastream("edit", "in.pipe", "out.pipe") .. " 2>reload.log")
  local output, longest, asked = assert(io.open "out.pipe"), 0, 0
  assert(output:read(2 ^ 22))
  local last, due = clock.now(), clock.now()
  while asked <= RELOADS do
    assert(output:read(2 ^ 16), "the pipeline ended")
    longest, last = math.max(longest, clock.now() - last), clock.now()
    if last > due then
      asked, due = asked + 1, last + RELOAD_SECONDS
      ffi.C.kill(running.pid, asked <= RELOADS and SIGHUP or 0)
    end
  end
  running:stop()
  feeder:stop()
  output:close()
  process.run(
    ("rm in.pipe out.pipe; test $(grep -c 'INFO reloaded' reload.log) = %d"):format(RELOADS)
  )
  return { milliseconds = longest * 1000 }
end

local function reload(name)
  local pauses = measure.in_turns({ ours = true }, longest_pause)
  report.at_most(
    name,
    pauses.ours.milliseconds,
    ("longest pause in %d reloads"):format(RELOADS),
    nil,
    50,
    "ms"
  )
end

local function metrics(name)
  local plain = events.luastream("edit", events.file(), "out.ndjson")
  local times = measure.commands({
    plain = plain,
    observed = events.luastream("edit", events.file(), "out.ndjson", "--http 0")
      .. " 2>metrics.log",
  }, function() os.remove "out.ndjson" end, settings.runs * 3)
  process.run "grep -q 'metrics are at' metrics.log"
  report.race(name, {
    ours = times.observed,
    other = times.plain,
    against = "edit without --http",
    clock = "cpu",
    target = 0.97,
  })
end

return { { "reload", reload }, { "metrics", metrics } }
