-- Run by tools/bench, in its scratch folder.
local documents = require "documents"
local measure = require "measure"

local root, options, chosen = arg[1], { documents = "plain", runs = 5 }, {}
local words = { unpack(arg, 2) }
while words[1] do
  local word = table.remove(words, 1)
  local option = word:match "^%-%-(.*)"
  if option then options[option] = table.remove(words, 1) end
  if not option then chosen[#chosen + 1] = word end
end
local kind = assert(documents.kinds[options.documents], "unknown --documents")
local count, runs =
  tonumber(options.count) or math.floor(500000 / kind.weight), tonumber(options.runs)

local EDIT = ".total = .price * .quantity | del(.user.email)"
local JQ = {
  filter = "select(.request.status >= 400)",
  edit = EDIT,
  whole = EDIT,
  opaque = EDIT,
  reshape = "{id, path: .request.path, total: (.price * .quantity), user: .user.id}",
  rejects = "select(.id % 10 != 0) | " .. EDIT,
}

local function write_events(pipe, amount, wrap, ending)
  local file = assert(io.popen(pipe, "w"))
  documents.events(amount, options.documents, function(json, id) file:write(wrap(json, id)) end)
  file:write(ending)
  assert(file:close())
end

local function ours(workload, input, output, flags)
  local command = "'%s/build/luastream' %s '%s/tools/benchmark/pipeline.lua' %s %s %s"
  return command:format(
    root,
    flags or "",
    root,
    workload,
    input or "events.ndjson",
    output or "out.ndjson"
  )
end

local function yardstick(job)
  return ("luajit '%s/tools/benchmark/yardstick.lua' %s <events.ndjson >out.ndjson"):format(
    root,
    job
  )
end

local function jq(workload) return ("jq -c '%s' events.ndjson >out.ndjson"):format(JQ[workload]) end

local function remove_outputs()
  os.remove "out.ndjson"
  os.remove "dead.ndjson"
end

local jq_results = {}

--- Times jq, once for each command. Returns its medians, and the file with its output.
local function run_jq(command)
  if not jq_results[command] then
    local times = measure.in_turns({ jq = command }, runs, remove_outputs).jq
    jq_results[#jq_results + 1] = ("expected-%d.ndjson"):format(#jq_results)
    jq_results[command] = { times = times, output = jq_results[#jq_results] }
    assert(os.rename("out.ndjson", jq_results[command].output))
  end
  return jq_results[command].times, jq_results[command].output
end

--- Fails unless our output is what jq makes of the input, key order included.
local function verify(command, expected)
  measure.once(
    ("%s && test -s %s && jq -c . out.ndjson | cmp - %s"):format(command, expected, expected)
  )
end

local ROW = "%-9s %9s  %-26s %9s %8s %8s  %-6s %8s %7s"

local function report(name, own, against, theirs, ratio, target, met, beside)
  local peer, lead =
    beside and ("%.3f s"):format(beside.jq), beside and ("%.1fx"):format(beside.jq / beside.own)
  print(
    ROW:format(
      name,
      own,
      against,
      theirs,
      ratio,
      target,
      met and "met" or "MISSED",
      peer or "",
      lead or ""
    )
  )
  io.stdout:flush()
end

--- Reports how many times faster we are than `other`, by CPU or wall time.
local function race(name, spec)
  local jq_times, expected = run_jq(spec.jq)
  verify(spec.ours, expected)
  local times = measure.in_turns({ ours = spec.ours, other = spec.other }, runs, remove_outputs)
  local clock = spec.clock or "cpu"
  local own, other = times.ours[clock], times.other[clock]
  local ratio = other / own
  report(
    name,
    ("%.3f s"):format(own),
    ("%s, %s"):format(spec.against, clock),
    ("%.3f s"):format(other),
    ("%.2fx"):format(ratio),
    spec.target .. "x",
    ratio >= spec.target,
    { jq = jq_times[clock], own = own }
  )
end

local function against_yardstick(job, target)
  return function(name)
    race(name, {
      ours = ours(name),
      other = yardstick(job),
      jq = jq(name),
      against = "lua-cjson " .. job,
      target = target,
    })
  end
end

local function report_at_most(name, own, against, other, most, unit)
  local function show(amount) return ("%.1f %s"):format(amount, unit) end
  local excess = other and ("%+.1f"):format(own - other) or ""
  report(
    name,
    show(own),
    against,
    other and show(other) or "",
    excess,
    (other and "+" or "") .. most .. " " .. unit,
    own - (other or 0) <= most
  )
end

local workloads = {
  filter = against_yardstick("filter", 6),
  edit = against_yardstick("edit", 8),
  reshape = against_yardstick("reshape", 5),
  whole = against_yardstick("edit", 2),
  opaque = against_yardstick("edit", 2),
}

function workloads.rejects(name)
  race(
    name,
    { ours = ours(name), other = ours "edit", jq = jq(name), against = "our edit", target = 0.5 }
  )
end

function workloads.threads(name)
  local two = ours("whole", nil, nil, "--threads 2")
  race(name, {
    ours = two,
    other = ours "whole",
    jq = jq "whole",
    against = "one thread",
    clock = "wall",
    target = 1.6,
  })
end

function workloads.archive(name)
  local function as_entry(json, id) return documents.tar_entry(("events/%d.json"):format(id), json) end
  write_events("gzip >events.tar.gz", math.floor(count * 0.4), as_entry, documents.TAR_END)
  race(name, {
    ours = ours("edit", "events.tar.gz"),
    other = "tar -xzOf events.tar.gz >/dev/null",
    jq = ("tar -xzOf events.tar.gz | jq -c '%s' >out.ndjson"):format(EDIT),
    against = "tar -xzOf alone",
    target = 2,
  })
end

function workloads.start(name)
  local own, empty = ours("edit", "/dev/null", "-"), ("'%s/build/empty'"):format(root)
  local times = measure.in_turns({ own = own, empty = empty }, runs * 5, remove_outputs)
  report_at_most(
    name,
    times.own.wall * 1000,
    "empty program, wall",
    times.empty.wall * 1000,
    10,
    "ms"
  )
  report_at_most(
    name,
    measure.megabytes("%s " .. own),
    "empty program, peak",
    measure.megabytes("%s " .. empty),
    5,
    "MB"
  )
end

function workloads.memory(name)
  local tenfold = ("events.ndjson "):rep(10)
  for _, workload in ipairs { "edit", "opaque" } do
    local piped = ours(workload, "-", "/dev/null")
    report_at_most(
      name,
      measure.megabytes("cat events.ndjson | %s " .. piped),
      workload,
      nil,
      64,
      "MB"
    )
    report_at_most(
      name,
      measure.megabytes("cat " .. tenfold .. "| %s " .. piped),
      workload .. ", ten times the input",
      nil,
      64,
      "MB"
    )
  end
  local stalled = "%s " .. ours("edit", nil, "-") .. " | (sleep 2; cat >/dev/null)"
  report_at_most(name, measure.megabytes(stalled), "edit, sink stalled 2 s", nil, 64, "MB")
end

write_events("cat >events.ndjson", count, function(json) return json, "\n" end, "")
print(("%d %s events, medians of %d runs\n"):format(count, options.documents, runs))
print(
  ROW:format("workload", "luastream", "against", "its time", "ratio", "target", "", "jq", "ratio")
)
local ALL = {
  "filter",
  "edit",
  "reshape",
  "whole",
  "opaque",
  "rejects",
  "threads",
  "archive",
  "start",
  "memory",
}
for _, name in ipairs(chosen[1] and chosen or ALL) do
  assert(workloads[name], "unknown workload")(name)
end
remove_outputs()
for _, path in ipairs(jq_results) do
  os.remove(path)
end
