--- A job's state as Prometheus reads it, and whether it is ready.
local C = require("luastream.core").C
local codec = require "luastream.json.codec"
local ffi = require "ffi"
local tally = require "luastream.engine.tally"

--- Calls `add` with each value, and then the names and values of its labels.
---@alias luastream.Samples fun(monitor: luastream.Monitor, add: fun(value: number, ...: string))

---@param name luastream.Tally
---@return luastream.Samples
local function total(name)
  return function(monitor, add) add(tally.add(name, 0, monitor.job)) end
end

---@param meter luastream.Meter
---@return luastream.Samples
local function by_step(meter)
  return function(monitor, add)
    for _, step in ipairs(monitor.steps) do
      add(monitor:meter(meter, step), "pipeline", step.pipeline, "step", step.title)
    end
  end
end

---@type luastream.Samples
local function servers_down(monitor, add)
  for _, counter in ipairs(tally.list(monitor.job)) do
    local label = counter.name:match "^down (.*)"
    if label then add(math.min(counter.total, 1), "address", label) end
  end
end

local metrics = {}

--- Why a job is not ready, if it is not.
---@param monitor luastream.Monitor
---@return string?
function metrics.obstacle(monitor)
  if not monitor.memory then return "the script is loading" end
  if monitor.is_draining then return "it is draining" end
  local step, seconds = monitor:stuck()
  if step then return monitor.stuck_words(step, seconds) end
  if tally.add("halted", 0, monitor.job) > 0 then
    return "a message has failed, and waits for the next edit"
  end
  if tally.add("restarting", 0, monitor.job) > 0 then
    return "it has failed, and waits to restart"
  end
  local down
  servers_down(monitor, function(is_down, _, label) down = down or is_down > 0 and label end)
  return down and "waiting for " .. down or nil
end

--- Names that end in `_total` are counters, and the others gauges.
---@type { [1]: string, [2]: string, [3]: luastream.Samples, of_process: boolean? }[]
metrics.FAMILIES = {
  { "messages_read_total", "Messages that sources have given.", total "read" },
  {
    "messages_delivered_total",
    "Messages that sinks have confirmed, or `consume` has taken.",
    total "delivered",
  },
  {
    "messages_failed_total",
    "Messages that a handler has caught or dead-lettered.",
    total "failed",
  },
  { "dead_letters_total", "Dead letters that are confirmed.", total "dead_lettered" },
  { "retries_total", "Attempts after a message's first.", total "retries" },
  { "step_in_total", "Healthy messages that have entered a step, retries included.", by_step "in" },
  { "step_out_total", "Healthy messages that have left a step.", by_step "out" },
  { "step_failed_total", "Messages that have failed in a step.", by_step "failed" },
  {
    "step_busy_seconds_total",
    "Time that threads have spent in a step, sampled 100 times a second.",
    by_step "busy_seconds",
  },
  {
    "step_waiting_seconds_total",
    "Time in which a step has waited: for a call, a delay, or room below it.",
    by_step "waiting_seconds",
  },
  {
    "kafka_lag_messages",
    "Offsets that are not delivered yet, of the partitions that this process has.",
    function(monitor, add)
      for _, counter in ipairs(tally.list(monitor.job)) do
        local group, topic, partition = counter.name:match "^lag (.*)/(.-)/(%d+)$"
        if group and counter.total >= 0 then
          add(counter.total, "group", group, "topic", topic, "partition", partition)
        end
      end
    end,
  },
  { "server_down", "1 while a server that has had an outage is still down.", servers_down },
  {
    "ready",
    "1 while `/ready` answers 200.",
    function(monitor, add) add(metrics.obstacle(monitor) and 0 or 1) end,
  },
  {
    "in_flight_bytes",
    "Memory that messages hold.",
    function(monitor, add) add(C.ls_job_bytes_in_flight(monitor.job)) end,
  },
  { "budget_bytes", "The `memory` setting.", function(monitor, add) add(monitor.memory or 0) end },
  {
    "resident_bytes",
    "Memory that the process holds.",
    function(_, add)
      local bytes = ffi.new "size_t[1]"
      C.uv_resident_set_memory(bytes)
      add(tonumber(bytes[0]) or 0)
    end,
    of_process = true,
  },
  {
    "reloads_total",
    "Reloads, by whether the new code took over.",
    function(monitor, add)
      add(tally.add("reloads", 0, monitor.job), "result", "done")
      add(tally.add("reloads_failed", 0, monitor.job), "result", "failed")
    end,
  },
  {
    "script_total",
    "The script's own counters, from `ls.counter`.",
    function(monitor, add)
      for _, counter in ipairs(tally.of_scripts(monitor.job)) do
        add(counter.total, "name", counter.name)
      end
    end,
  },
}

local ESCAPES = { ["\\"] = "\\\\", ['"'] = '\\"', ["\n"] = "\\n" }

--- A label must be UTF-8; the encoder mends what is not.
---@param text string
---@return string
local function label_value(text)
  return (codec.decode(assert(codec.encode(text))):gsub('[\\"\n]', ESCAPES))
end

---@param name string
---@param value number
---@param ... string the names and values of its labels
---@return string
local function sample_line(name, value, ...)
  local labels = {}
  for i = 1, select("#", ...), 2 do
    labels[#labels + 1] = ('%s="%s"'):format(select(i, ...), label_value((select(i + 1, ...))))
  end
  local number = codec.encode(value) or value > 0 and "+Inf" or value < 0 and "-Inf" or "NaN"
  return ("%s%s %s\n"):format(
    name,
    labels[1] and "{" .. table.concat(labels, ",") .. "}" or "",
    number
  )
end

---@param monitors luastream.Monitor[]
---@return string
local function exposition(monitors)
  local lines = {}
  for _, family in ipairs(metrics.FAMILIES) do
    local name = "luastream_" .. family[1]
    local kind = name:find "_total$" and "counter" or "gauge"
    lines[#lines + 1] = ("# HELP %s %s\n# TYPE %s %s\n"):format(name, family[2], name, kind)
    for _, monitor in ipairs(family.of_process and { {} } or monitors) do
      family[3](
        monitor,
        function(value, ...)
          lines[#lines + 1] = monitor.service
              and sample_line(name, value, "service", monitor.service, ...)
            or sample_line(name, value, ...)
        end
      )
    end
  end
  return table.concat(lines)
end

local PLAIN = "text/plain; charset=utf-8"

--- Answers `/healthz`, `/ready` and `/metrics`, and nothing else.
---@param path string
---@param monitors luastream.Monitor[]
---@param obstacle string? why the process is not ready
---@return luastream.ServerReply?
function metrics.answer(path, monitors, obstacle)
  if path == "/metrics" then
    return {
      status = 200,
      type = "text/plain; version=0.0.4; charset=utf-8",
      body = exposition(monitors),
    }
  elseif path == "/ready" and obstacle then
    return { status = 503, type = PLAIN, body = obstacle .. "\n" }
  end
  return (path == "/ready" or path == "/healthz") and { status = 200, type = PLAIN, body = "ok\n" }
    or nil
end

--- Answers any request to a process that runs one job.
---@param monitor luastream.Monitor
---@param request luastream.ServerRequest
---@return luastream.ServerReply
function metrics.answer_for(monitor, request)
  local status = request.refusal or request.method ~= "GET" and request.method ~= "HEAD" and 405
  return not status and metrics.answer(request.path, { monitor }, metrics.obstacle(monitor))
    or { status = status or 404, type = PLAIN, body = "GET /healthz, /ready or /metrics\n" }
end

return metrics
