--- Watches a relay work through a full topic. All rivals are watched from outside and alike, by
--- asking the broker how much output there is.
local clock = require "clock"

local POLL_SECONDS, PATIENCE_SECONDS = 0.01, 60

--- Only this part of the output is timed. Before it a client starts and joins its group. After it
--- the client empties buffers, for which it has already spent the CPU time.
local STEADY_FROM, STEADY_TO = 0.2, 0.8

local backlog = {}

local function look(running, output)
  running:assert_running()
  local records = assert(output:count(), "the broker does not answer")
  return { records = records, wall = clock.now(), cpu = clock.cpu_of(running.pid) }
end

--- Waits for `output` to hold `goal` records, and returns all that was seen meanwhile.
function backlog.await(running, output, goal)
  local seen = { look(running, output) }
  local progress = seen[1]
  while progress.records < goal do
    clock.sleep(POLL_SECONDS)
    local latest = look(running, output)
    if latest.records > progress.records then progress = latest end
    if latest.wall > progress.wall + PATIENCE_SECONDS then
      error(("this stuck at %d of %d records: %s"):format(latest.records, goal, running.command), 0)
    end
    seen[#seen + 1] = latest
  end
  return seen
end

--- The `cpu` and `wall` seconds that `total` records take at the relay's steady pace.
function backlog.time(running, output, total)
  local seen = backlog.await(running, output, total * STEADY_TO)
  local first, last = seen[1], seen[#seen]
  for _, moment in ipairs(seen) do
    if moment.records <= total * STEADY_FROM then first = moment end
  end
  assert(last.records > first.records, "too few records to time; raise --count")
  local scale = total / (last.records - first.records)
  return { cpu = (last.cpu - first.cpu) * scale, wall = (last.wall - first.wall) * scale }
end

return backlog
