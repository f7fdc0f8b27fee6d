--- Prints the table of results, each row as soon as it is known.
local settings = require "settings"

local ROW = "%-12s %9s  %-29s %9s %8s %8s  %-6s  %-13s %8s %7s"

local report = {}

local function print_row(...)
  print((ROW:format(...):gsub(" +$", "")))
  io.stdout:flush()
end

local function seconds(amount) return ("%.3f s"):format(amount) end

local function per_second(amount) return ("%.0f/s"):format(amount) end

local function verdict(met) return met and "met" or "MISSED" end

function report.heading()
  print(
    ("%d %s events, medians of %d runs\n"):format(settings.count, settings.documents, settings.runs)
  )
  print_row(
    "workload",
    "luastream",
    "against",
    "its time",
    "ratio",
    "target",
    "",
    "peer",
    "its time",
    "ratio"
  )
end

--- A line of words in place of figures.
function report.note(name, words)
  print(("%-12s %s"):format(name, words))
  io.stdout:flush()
end

--- How many times faster `ours` is than `other`, and than an optional `peer`, by `clock`.
--- Each has `cpu` and `wall` seconds; `against` and `peer_name` say who they are.
function report.race(name, race)
  local clock, peer = race.clock, race.peer
  local own, other = race.ours[clock], race.other[clock]
  print_row(
    name,
    seconds(own),
    ("%s, %s"):format(race.against, clock),
    seconds(other),
    ("%.2fx"):format(other / own),
    race.target .. "x",
    verdict(other / own >= race.target),
    race.peer_name or "",
    peer and seconds(peer[clock]) or "",
    peer and ("%.1fx"):format(peer[clock] / own) or ""
  )
end

--- A rate as a share of the most that is possible.
function report.share(name, own, against, most, target)
  print_row(
    name,
    per_second(own),
    against,
    per_second(most),
    ("%.0f%%"):format(own / most * 100),
    target .. "%",
    verdict(own / most * 100 >= target),
    "",
    "",
    ""
  )
end

--- A rate that has no target, beside another's.
function report.rate(name, own, against, other)
  print_row(
    name,
    per_second(own),
    against,
    per_second(other),
    ("%.2fx"):format(own / other),
    "",
    "",
    "",
    "",
    ""
  )
end

--- An amount that may be `most`, or that much above `other` if there is one.
function report.at_most(name, own, against, other, most, unit)
  local function show(amount) return ("%.1f %s"):format(amount, unit) end
  print_row(
    name,
    show(own),
    against,
    other and show(other) or "",
    other and ("%+.1f"):format(own - other) or "",
    (other and "+" or "") .. most .. " " .. unit,
    verdict(own - (other or 0) <= most),
    "",
    "",
    ""
  )
end

return report
