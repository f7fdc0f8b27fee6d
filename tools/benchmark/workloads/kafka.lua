--- The workloads that run topic to topic. Every run has a new output topic and a new group.
local Topic = require "kafka.topic"
local backlog = require "kafka.backlog"
local clock = require "clock"
local events = require "events"
local loopback = require "loopback"
local measure = require "measure"
local probe = require "kafka.probe"
local process = require "process"
local relays = require "kafka.relays"
local report = require "report"
local settings = require "settings"

local PARTITIONS, BACKLOG_COPIES = 4, 2
local BUDGET_MEGABYTES, STALL_SECONDS = 192, 5

--- Shell filters over a topic's dump: what makes the input, and the output, into the same text.
local CHECKS = {
  copy = { input = "cat", output = "cat" },
  edit = { input = events.jq "inputs | .[2] |= edited", output = "jq -c ." },
}

--- Returns a topic with the events, several times over, and the number of its records.
local function full_topic(copies)
  local topic = Topic.new(PARTITIONS)
  topic:load(events.file(), copies)
  assert(topic:count() == settings.count * copies, "kcat did not load every event")
  return topic, settings.count * copies
end

--- Returns what `watch(running, output)` does, while `relay` reads `input`.
local function with_relay(relay, input, watch)
  local output = Topic.new(input.partitions)
  local running = relay(input, output)
  local result = watch(running, output)
  running:stop()
  output:delete()
  return result
end

local function write_expected(job, input)
  local command = "%s | %s >expected.ndjson && test $(wc -l <expected.ndjson) = %d"
  process.run(command:format(input:dump_command(), CHECKS[job].input, input:count()))
end

--- Fails unless every partition has the expected keys and values, in order.
local function verify(job, output)
  process.run(("%s | %s | cmp - expected.ndjson"):format(output:dump_command(), CHECKS[job].output))
end

--- The median times of `rivals`, to which it adds Kafka Streams as `streams`. Each first makes a
--- whole pass that is checked and not timed, which also warms the JVM and the broker.
local function time_backlog(job, rivals)
  local input, total = full_topic(BACKLOG_COPIES)
  local streams, close_streams = relays.kafka_streams(input.brokers, job)
  rivals.streams = streams
  write_expected(job, input)
  for _, relay in pairs(rivals) do
    with_relay(relay, input, function(running, output)
      backlog.await(running, output, total)
      verify(job, output)
    end)
  end
  os.remove "expected.ndjson"
  local function time(running, output) return backlog.time(running, output, total) end
  local times = measure.in_turns(rivals, function(relay) return with_relay(relay, input, time) end)
  close_streams()
  input:delete()
  return times
end

local function copy(name)
  local times = time_backlog("copy", { ours = relays.luastream "copy", bare = relays.bare_loop })
  for _, by in ipairs { "wall", "cpu" } do
    report.race(name, {
      ours = times.ours,
      other = times.bare,
      against = "bare librdkafka",
      clock = by,
      target = 0.9,
      peer = times.streams,
      peer_name = "Kafka Streams",
    })
  end
end

local function edit(name)
  local times = time_backlog("edit", { ours = relays.luastream "edit" })
  report.race(name, {
    ours = times.ours,
    other = times.streams,
    against = "Kafka Streams",
    clock = "cpu",
    target = 3,
  })
end

--- One partition, because with more the probe's own small requests would swamp a small machine.
local function sample_latency(relay)
  local input = Topic.new(1)
  local p99 = with_relay(relay, input, function(_, output)
    local milliseconds = probe.p99(input, output)
    write_expected("copy", input)
    verify("copy", output)
    return milliseconds
  end)
  input:delete()
  return { p99 = p99 }
end

local function latency(name)
  local delays =
    measure.in_turns({ ours = relays.luastream "copy", bare = relays.bare_loop }, sample_latency)
  report.at_most(name, delays.ours.p99, "bare librdkafka, p99", delays.bare.p99, 2, "ms")
end

local function peak_to_the_end(input, total)
  return with_relay(relays.luastream "edit", input, function(running, output)
    backlog.await(running, output, total)
    return running:peak_megabytes()
  end)
end

--- The source's broker serves all it is asked for, while the sink's never answers.
local function peak_while_stalled(input)
  local source = input.address .. "?group=stalled"
  local sink = ("kafka://127.0.0.1:%d/mute"):format(loopback.mute_port())
  local running = process.start(events.luastream("edit", source, sink) .. " 2>stalled.log")
  clock.sleep(STALL_SECONDS)
  local peak = running:peak_megabytes()
  running:stop()
  process.run(("grep -qF 'waiting for %s' stalled.log"):format(sink))
  return peak
end

local function memory(name)
  local function report_peak(label, peak)
    report.at_most(name, peak, label, nil, BUDGET_MEGABYTES, "MB")
  end
  local input, total = full_topic(1)
  report_peak("edit", peak_to_the_end(input, total))
  input:delete()
  input, total = full_topic(10)
  report_peak("edit, ten times the input", peak_to_the_end(input, total))
  report_peak(("edit, sink stalled %d s"):format(STALL_SECONDS), peak_while_stalled(input))
  input:delete()
end

return {
  { "kafka-copy", copy },
  { "kafka-edit", edit },
  { "latency", latency },
  { "kafka-memory", memory },
}
