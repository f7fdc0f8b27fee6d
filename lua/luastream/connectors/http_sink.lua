--- A URL as a sink. Requests go one after another, each until the server takes or refuses it.
local Health = require "luastream.health"
local Node = require "luastream.connectors.node"
local Writer = require "luastream.engine.writer"
local batches = require "luastream.engine.batches"
local client = require "luastream.clients.http"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local requests = require "luastream.connectors.http_requests"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"

local C = core.C

local REFUSALS = client.REFUSALS
local LONGEST_PAUSE, LONGEST_NAP = 3600, 0.25

local options = schema.join(client.options, {
  schema.choice(
    "method",
    { default = "POST", values = { "POST", "PUT", "PATCH" }, doc = "of each request" }
  ),
  schema.choice("format", {
    values = { "json", "lines", "messages" },
    doc = "by default a string that a step made is sent as text, and a batch as a JSON list; `lines` sends lines, as a file would have them; `messages` sends another node's stream batches with keys, headers and times",
  }),
  schema.name(
    "token",
    { doc = "a bearer's; for a node's stream on loopback, `LUASTREAM_TOKEN` by default" }
  ),
  schema.boolean(
    "message_headers",
    { default = true, doc = "whether a lone message's headers are sent with it" }
  ),
  schema.group("batch", {
    schema.count(
      "count",
      { min = 1, doc = "the most messages in a request; without `batch` each has its own" }
    ),
    schema.size("bytes", { min = 1, doc = "its most bytes; by default 1 MB" }),
    schema.duration(
      "period",
      { doc = "the longest that a message waits for others; by default a second" }
    ),
  }),
})

local http_sink = { options = options, letter_options = options, takes_urls = true }

--- Puts the token among the headers. Returns the URL to use.
---@param url string
---@param given table
---@return string
local function adapt_to_node(url, given)
  local headers, token = {}, given.token or Node.is_stream(url) and Node.default_token(url)
  for name, value in pairs(given.headers or {}) do
    headers[name], token = value, tostring(name):lower() ~= "authorization" and token
  end
  if token then headers.Authorization = "Bearer " .. token end
  given.headers = headers
  if given.format ~= "messages" then return url end
  given.batch = next(given.batch) and given.batch or { count = 10000, period = 0 }
  return client.url(url, { format = "messages" })
end

---@param owner string
---@param address string
---@param given table
---@return luastream.Endpoint
function http_sink.declare(owner, address, given)
  local ok, url = pcall(client.url, address:match "^%s*(.-)%s*$", given.query)
  if ok then url = adapt_to_node(url, given) end
  local has_headers, problem = pcall(client.header_lines, given.headers)
  if not ok or not has_headers then script.fail("%s: %s", owner, ok and problem or url) end
  return {
    connector = http_sink,
    address = url,
    options = given,
    label = client.label(url),
    has_headers = true,
  }
end

function http_sink.check() end

--- A batch that was written, and how far it has got.
---@class luastream.Parcel
---@field batch luastream.Batch
---@field counted_as luastream.Tally
---@field taken integer records that are in a request, or done
---@field done integer
---@field since number

---@alias luastream.Entry { parcel: luastream.Parcel, position: integer, text: string }

---@class luastream.HttpWriter: luastream.Writer
---@field job luastream.Job
---@field endpoint luastream.Endpoint
---@field limits { count: number, bytes: number, period: number }
---@field parcels luastream.Queue those with records that are not in a request
---@field count integer such records
---@field bytes number
---@field hurried integer how many of them must not wait for more
---@field handled_lane integer? while the handlers have a refusal
---@field handled luastream.Parcel[] what they have made of it
---@field moved luastream.Condition
---@field is_sending boolean?
---@field has_worked boolean?
local HttpWriter = setmetatable({}, Writer)
HttpWriter.__index = HttpWriter

---@param parcel luastream.Parcel
local function conclude(parcel)
  if parcel.done == parcel.batch.count then return C.ls_batch_settle(parcel.batch) end
  C.ls_batch_abandon(parcel.batch, parcel.done)
end

-- Requests ----------------------------------------------------------------------------------------

--- A drain gets half of its time. Then what can be read again is left, so that the rest is committed.
---@return boolean
function HttpWriter:is_out_of_time()
  if not self.job.draining then return false end
  for node in pairs(self.job.feeds) do
    if not node.source.replayable then return false end
  end
  return C.ls_clock() > self.job.draining + settings.drain_timeout / 2
end

--- Sends until the server has answered for these messages. Returns nil if the job could not wait.
---@param entries luastream.Entry[]
---@return luastream.Exchange?
---@return integer? status
function HttpWriter:send_until_answered(entries)
  for failures_in_a_row = 1, math.huge do
    local exchange = client.perform(requests.of(self.endpoint, entries))
    local status = client.verdict(exchange) or 0
    if (status >= 200 and status <= 299) or REFUSALS[status] then
      self.has_worked = true
      self.health:up()
      return exchange, status
    elseif exchange.is_untrusted and not self.has_worked then
      return self.health:give_up(exchange.problem)
    end
    self.health:down(client.complaint(exchange))
    local due = C.ls_clock()
      + math.max(
        Health.back_off(failures_in_a_row),
        math.min(exchange.retry_after or 0, LONGEST_PAUSE)
      )
    while C.ls_clock() < due do
      if self.has_stopped then return end
      if self:is_out_of_time() then
        return self.health:give_up "it is down, and the run must end"
      end
      scheduler.sleep(math.min(due - C.ls_clock(), LONGEST_NAP))
    end
  end
end

---@param entry luastream.Entry
---@param exchange luastream.Exchange
function HttpWriter:refuse(entry, exchange)
  local batch = entry.parcel.batch
  local reason = ("%s %s: status %s"):format(
    exchange.method,
    self.endpoint.label,
    client.status_line(exchange)
  )
  if (exchange.content or ""):find "%S" then
    reason = reason .. ": " .. exchange.content:sub(1, 200):gsub("%s+", " ")
  end
  local refused = C.ls_batch_derive(batch)
  local draft = failures.draft(
    C.LS_REFUSED,
    0,
    client.verdict(exchange) == 413 and reason .. " (too large)" or reason
  )
  draft.late = true
  C.ls_batch_add_failure(refused, batch.records + entry.position, draft)
  local taker = self.takers[batch.lane]
  self.has_stopped = self.has_stopped or taker.stops
  if taker.lane then return self:await_handlers(refused, taker) end
  self:take_refusal(refused)
end

--- Gives a refusal to the handlers, and sends what they make of it before anything else.
---@param refused luastream.Batch
---@param taker luastream.Taker
function HttpWriter:await_handlers(refused, taker)
  local is_handled
  batches.watch(refused, C.LS_UNTIL_HANDLED, function(arrived)
    is_handled, self.has_stopped = true, self.has_stopped or not arrived
    self.moved:notify()
  end)
  local outer_lane = self.handled_lane
  refused.lane, self.handled_lane = taker.lane, taker.lane
  self:refuse_to(refused.lane, taker)
  self:take_refusal(refused)
  while not is_handled or self.handled[1] do
    local parcel = table.remove(self.handled, 1)
    for position = 0, parcel and parcel.batch.count - 1 or -1 do
      self:deliver { requests.entry(self.endpoint, parcel, position) }
    end
    if parcel then conclude(parcel) end
    if not parcel then self.moved:wait() end
  end
  self.handled_lane = outer_lane
end

--- A request that is refused is halved, until the guilty messages stand alone.
---@param entries luastream.Entry[]
function HttpWriter:deliver(entries)
  if self.has_stopped then return end
  local exchange, status = self:send_until_answered(entries)
  if not exchange then return end
  if REFUSALS[status] and entries[2] then
    local half = math.floor(#entries / 2)
    self:deliver(table.move(entries, 1, half, 1, {}))
    return self:deliver(table.move(entries, half + 1, #entries, 1, {}))
  end
  if REFUSALS[status] then self:refuse(entries[1], exchange) end
  for _, entry in ipairs(entries) do
    entry.parcel.done = entry.position + 1
  end
  if not REFUSALS[status] then tally.add(entries[1].parcel.counted_as, #entries) end
end

-- The queue ---------------------------------------------------------------------------------------

--- Takes a parcel's records off the count, up to `stop`.
---@param parcel luastream.Parcel
---@param stop integer
function HttpWriter:take(parcel, stop)
  for i = parcel.taken, stop - 1 do
    self.bytes = self.bytes - parcel.batch.records[i].length
  end
  self.count, self.hurried, parcel.taken =
    self.count - (stop - parcel.taken), self.hurried - (stop - parcel.taken), stop
  if stop == parcel.batch.count then self.parcels:pop() end
end

--- The messages of the next request, and the parcels that end with it.
---@return luastream.Entry[], luastream.Parcel[]
function HttpWriter:next_request()
  local entries, ending, bytes = {}, {}, 1
  while self.count > 0 and #entries < self.limits.count do
    local parcel = self.parcels:oldest()
    local stop = parcel.batch.count
    if not (self.has_stopped or self.job:is_revoked(parcel.batch.lane)) then
      local entry = requests.entry(self.endpoint, parcel, parcel.taken)
      bytes, stop = bytes + #entry.text + 1, parcel.taken + 1
      if entries[1] and bytes > self.limits.bytes then break end
      entries[#entries + 1] = entry
    end
    self:take(parcel, stop)
    ending[#ending + 1] = stop == parcel.batch.count and parcel or nil
  end
  return entries, ending
end

function HttpWriter:is_full()
  return self.count >= self.limits.count or self.bytes >= self.limits.bytes
end

function HttpWriter:send_all()
  while self.count > 0 do
    local left = self.parcels:oldest().since + self.limits.period - C.ls_clock()
    if left > 0 and self.hurried <= 0 and not self:is_full() then
      self.moved:wait(left)
    else
      if self:is_out_of_time() then self.has_stopped = true end
      local entries, ending = self:next_request()
      if entries[1] then self:deliver(entries) end
      for _, parcel in ipairs(ending) do
        conclude(parcel)
      end
      self.moved:notify()
    end
  end
  tally.add_repairs()
  self.is_sending = false
  self.moved:notify()
end

function HttpWriter:write(batch, counted_as)
  local parcel =
    { batch = batch, counted_as = counted_as, taken = 0, done = 0, since = C.ls_clock() }
  if batch.lane == self.handled_lane then
    self.handled[#self.handled + 1] = parcel
    return self.moved:notify()
  end
  self.parcels:push(parcel)
  self.count, self.bytes = self.count + batch.count, self.bytes + tonumber(C.ls_batch_length(batch))
  if C.ls_job_is_over_budget(core.context.job) then self:flush() end
  if not self.is_sending then
    self.is_sending = true
    scheduler.spawn(function() self:send_all() end)
  end
  self.moved:notify()
  while self:is_full() do
    self.moved:wait()
  end
end

function HttpWriter:flush()
  self.hurried = self.count
  self.moved:notify()
end

function HttpWriter:close()
  self:flush()
  while self.is_sending do
    self.moved:wait()
  end
end

---@param endpoint luastream.Endpoint
---@param job luastream.Job
---@return luastream.Writer
function http_sink.open(endpoint, job)
  local batch, self = endpoint.options.batch, setmetatable(Writer.new {}, HttpWriter) --[[@as luastream.HttpWriter]]
  self.job, self.endpoint, self.refuses_late = job, endpoint, true
  self.handled = {}
  self.limits = {
    count = batch.count or next(batch) and math.huge or 1,
    bytes = batch.bytes or 1e6,
    period = batch.period or 1,
  }
  self.parcels, self.count, self.bytes, self.hurried, self.moved =
    scheduler.queue(), 0, 0, 0, scheduler.condition()
  self.health = Health.new(endpoint.label, function(report)
    self.has_stopped = true
    job:fail(report)
    job:lose(self)
  end)
  return self
end

return http_sink
