--- `luastream top`: a running pipeline's metrics, as a table that is drawn again each second.
local C = require("luastream.core").C
local http = require "luastream.clients.http"
local listener = require "luastream.server.listener"
local log = require "luastream.library.log"
local numbers = require "luastream.cli.numbers"
local scheduler = require "luastream.engine.scheduler"

local FRAME_SECONDS = 1
--- A step that is busy or waits for less of the time holds nothing up.
local MOST_OF_THE_TIME = 0.5
local HOME_AND_CLEAR = "\27[H\27[J"

--- One reading of the metrics.
---@class luastream.Scrape
---@field at number
---@field obstacle string? why it is not ready
---@field families table<string, { labels: string, value: number }[]>
---@field values table<string, number> by name and labels; also without `service`, for the sum of all

---@param url string
---@return luastream.Exchange
local function get(url)
  return http.perform {
    method = "GET",
    url = url,
    headers = http.header_lines(),
    timeout = 5,
    max_reply = 2 ^ 26,
  }
end

---@param url string
---@return luastream.Scrape?
---@return string? problem
local function scrape(url)
  local reply = get(url .. "/metrics")
  if not (reply.content or ""):find "\nluastream_" then
    return nil, reply.problem or "it has no metrics of luastream's; start the pipeline with --http"
  end
  local found, ready = { at = C.ls_clock(), families = {}, values = {} }, get(url .. "/ready")
  for name, labels, value in reply.content:gmatch "\nluastream_([%w_]+)([^\n]*) (%S+)" do
    local number = tonumber(value) or 0
    found.families[name], found.values[name .. labels] = found.families[name] or {}, number
    table.insert(found.families[name], { labels = labels, value = number })
    local total = name .. labels:gsub('^{service="[^"]*",?', "{"):gsub("^{}$", "")
    if total ~= name .. labels then found.values[total] = (found.values[total] or 0) + number end
  end
  found.obstacle = ready.status == 503 and ready.content:match "[^\n]*" or nil
  return found
end

--- The value of a label, in a form that cannot steer the terminal.
---@param labels string
---@param name string
---@return string
local function label(labels, name)
  local hidden = labels:gsub("\\\\", "\1"):gsub('\\"', "\2")
  local value = hidden:match("[{,]" .. name .. '="(.-)"') or ""
  return (value:gsub("\1", "\\"):gsub("\2", '"'):gsub("%c", "?"))
end

--- A frame: two readings, and what lies between them.
---@class luastream.Frame
---@field before luastream.Scrape
---@field now luastream.Scrape
local Frame = {}
Frame.__index = Frame

---@param name string
---@return number
function Frame:value(name) return self.now.values[name] or 0 end

---@param name string
---@return number
function Frame:rate(name)
  return math.max(self:value(name) - (self.before.values[name] or 0), 0)
    / (self.now.at - self.before.at)
end

---@param name string
---@return string
function Frame:count_and_rate(name)
  return ("%s (%s/s)"):format(numbers.grouped(self:value(name)), numbers.rounded(self:rate(name)))
end

---@return { pipeline: string, title: string, labels: string, busy: number, waiting: number }[]
function Frame:steps()
  local steps = {}
  for i, sample in ipairs(self.now.families.step_in_total or {}) do
    steps[i] = {
      pipeline = label(sample.labels, "pipeline"),
      title = label(sample.labels, "step"),
      labels = sample.labels,
      busy = self:rate("step_busy_seconds_total" .. sample.labels),
      waiting = self:rate("step_waiting_seconds_total" .. sample.labels),
    }
  end
  return steps
end

--- Back pressure makes the steps above a slow one wait too, so the last that waits is the cause.
---@return string
function Frame:verdict()
  if self.now.obstacle then return (self.now.obstacle:gsub("%c", "?")) end
  local busiest, busy, waiting = nil, 0, nil
  for _, step in ipairs(self:steps()) do
    busy, busiest =
      busy + step.busy, step.busy > (busiest and busiest.busy or 0) and step or busiest
    waiting = step.waiting > MOST_OF_THE_TIME and not step.title:find "^from" and step or waiting
  end
  if busiest and busy > MOST_OF_THE_TIME then
    return ('the processor; most of it goes to step "%s" of %s'):format(
      busiest.title,
      busiest.pipeline
    )
  end
  if not waiting then return "nothing; it keeps up with its sources" end
  return ('step "%s" of %s, which waits'):format(waiting.title, waiting.pipeline)
end

local ROW = "%-28s %11s %11s %9s %6s %8s"

---@param add fun(format: string, ...: any)
function Frame:add_steps(add)
  local pipeline
  add(ROW, "STEP", "IN/S", "OUT/S", "FAILED", "BUSY", "WAITING")
  for _, step in ipairs(self:steps()) do
    if step.pipeline ~= pipeline then add("%s", step.pipeline) end
    pipeline = step.pipeline
    add(
      ROW,
      "  " .. step.title,
      numbers.rounded(self:rate("step_in_total" .. step.labels)),
      numbers.rounded(self:rate("step_out_total" .. step.labels)),
      numbers.grouped(self:value("step_failed_total" .. step.labels)),
      ("%.0f%%"):format(step.busy * 100),
      ("%.0f%%"):format(math.min(step.waiting, 1) * 100)
    )
  end
end

---@param add fun(format: string, ...: any)
function Frame:add_lags(add)
  local topics, lags = {}, {}
  for _, sample in ipairs(self.now.families.kafka_lag_messages or {}) do
    local topic = label(sample.labels, "topic")
    topics[#topics + 1], lags[topic] =
      not lags[topic] and topic or nil, (lags[topic] or 0) + sample.value
  end
  for _, topic in ipairs(topics) do
    add("lag of %s: %s", topic, numbers.grouped(lags[topic]))
  end
end

---@return string
function Frame:text()
  local lines = {}
  local function add(format, ...) lines[#lines + 1] = format:format(...) end
  add(
    "read %s   delivered %s   failed %s   retries %s",
    self:count_and_rate "messages_read_total",
    self:count_and_rate "messages_delivered_total",
    self:count_and_rate "messages_failed_total",
    numbers.grouped(self:value "retries_total")
  )
  add(
    "in flight %.1f of %.0f MiB   resident %.0f MiB   reloads %d, and %d failed\n",
    self:value "in_flight_bytes" / 2 ^ 20,
    self:value "budget_bytes" / 2 ^ 20,
    self:value "resident_bytes" / 2 ^ 20,
    self:value 'reloads_total{result="done"}',
    self:value 'reloads_total{result="failed"}'
  )
  self:add_steps(add)
  add ""
  self:add_lags(add)
  for _, sample in ipairs(self.now.families.script_total or {}) do
    add(
      "%s: %s",
      label(sample.labels, "name"),
      self:count_and_rate("script_total" .. sample.labels)
    )
  end
  add("held up by: %s\n", self:verdict())
  return table.concat(lines, "\n")
end

--- Draws until it is interrupted or the pipeline ends; only once, if stdout is no terminal.
---@param host string
---@param port string
---@return integer status
return function(host, port)
  local url, is_live = listener.url(host, port), C.isatty(1) == 1
  local before, problem = scrape(url)
  local has_drawn = false
  while before and (is_live or not has_drawn) do
    scheduler.sleep(FRAME_SECONDS)
    local now
    now, problem = scrape(url)
    if now then
      local frame = setmetatable({ before = before, now = now }, Frame)
      io.stdout:write(is_live and HOME_AND_CLEAR or "", frame:text())
      io.stdout:flush()
    end
    before, has_drawn = now, true
  end
  if problem then log.report(("luastream top: %s: %s"):format(url, problem)) end
  return problem and 1 or 0
end
