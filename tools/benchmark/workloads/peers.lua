--- The same jobs, file to file, done by other tools. A time is that of the whole process.
local PEERS = require "peers"
local chart = require "chart"
local events = require "events"
local measure = require "measure"
local process = require "process"
local report = require "report"
local settings = require "settings"

local CLOCKS = { "cpu", "wall" }

--- How many times faster than a peer we are to be, unless a race has a target by its name.
local TARGET = 2

local RACES = {
  { name = "filter", job = "filter", input = events.file, targets = { Benthos = 10 } },
  { name = "edit", job = "edit", input = events.file, targets = { Benthos = 10 } },
  { name = "reshape", job = "reshape", input = events.file, targets = { Benthos = 10 } },
  { name = "aggregate", job = "aggregate", input = events.file, targets = {} },
  { name = "archive", job = "edit", input = events.archive, targets = {} },
}

--- Peers order keys and lines in their own ways, and may print a float's last digit otherwise.
local NORMALISE =
  "jq -cS 'if .total then .total |= (. * 100 | round) else . end' out.ndjson >normal.ndjson"

local function succeeds(command) return (pcall(process.run, command)) end

local function remove_output() os.remove "out.ndjson" end

--- Returns the peer's version, or nil and why it cannot be run.
local function prepare(peer)
  if not succeeds(("command -v %s >/dev/null"):format(peer.program)) then
    return nil, peer.program .. " is not on PATH"
  end
  if peer.build and not succeeds(peer.build) then return nil, "its build failed" end
  process.run(peer.version .. " >version.txt")
  return process.read("version.txt"):match "%d+%.[%d.]+"
end

local function available_peers(name)
  local available = {}
  for _, peer in ipairs(PEERS) do
    local version, obstacle = prepare(peer)
    report.note(name, peer.name .. (version and " " .. version or " is not measured: " .. obstacle))
    if version then available[#available + 1] = peer end
  end
  return available
end

--- A checksum of the documents that a command writes. There must be some.
local function digest(command)
  remove_output()
  process.run(("%s && %s && test -s normal.ndjson"):format(command, NORMALISE))
  process.run "LC_ALL=C sort normal.ndjson | sha256sum >digest.txt && rm normal.ndjson"
  return process.read "digest.txt"
end

--- The commands of a race by name, with `ours`. Each has been run, and has written what we do.
local function checked_commands(race, peers)
  local input = race.input()
  local commands = { ours = events.luastream(race.job, input, "out.ndjson") }
  local expected = digest(commands.ours)
  for _, peer in ipairs(peers) do
    local command = peer.command(race.job, input)
    if command and digest(command) ~= expected then
      error(("the output of %s differs from ours in %s"):format(peer.name, race.name), 0)
    end
    commands[peer.name] = command
  end
  return commands
end

--- Reports how we did against one peer, and returns that as a row of the chart.
local function compare(name, race, peer, times)
  local ours, other = times.ours, times[peer.name]
  local row = { job = race.name, peer = peer.name, target = race.targets[peer.name] or TARGET }
  for _, clock in ipairs(CLOCKS) do
    local against = peer.name .. " " .. race.name
    report.race(
      name,
      { ours = ours, other = other, against = against, clock = clock, target = row.target }
    )
    row[clock] = other[clock] / ours[clock]
  end
  return row
end

local function race_all(name)
  local peers, rows = available_peers(name), {}
  for _, race in ipairs(RACES) do
    local times = measure.commands(checked_commands(race, peers), remove_output)
    for _, peer in ipairs(peers) do
      if times[peer.name] then
        rows[#rows + 1] = compare(name, race, peer, times)
      else
        report.note(name, ("%s is not measured: it has no %s"):format(peer.name, race.name))
      end
    end
  end
  if settings.chart then process.write(settings.chart, chart(rows)) end
end

return { { "peers", race_all } }
