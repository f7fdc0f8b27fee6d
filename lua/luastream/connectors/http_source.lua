--- Another node's stream as a source. With a group, the position is kept in this node's store, as for a
--- stream of its own.
local Health = require "luastream.health"
local Node = require "luastream.connectors.node"
local Store = require "luastream.store"
local client = require "luastream.clients.http"
local core = require "luastream.core"
local envelopes = require "luastream.formats.envelopes"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local records = require "luastream.connectors.records"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"

local C, job = core.C, core.context.job

local MARKS, AFRESH = "node:marks", ". To start afresh, take another group"
local NO_NODE = "it does not answer as luastream serve does"
local PAST_ANY_END = 2 ^ 46
local POLL_SECONDS, ANSWER_SECONDS = 20, 30

local http_source = {
  options = schema.join(
    {
      schema.name(
        "group",
        { doc = "the name of the position that this node remembers; without one, none is" }
      ),
      schema.choice(
        "start",
        { default = "earliest", values = { "earliest", "latest" }, doc = "without a position" }
      ),
    },
    records.source_options,
    {
      schema.name(
        "token",
        { doc = "the other node's; for one on loopback, `LUASTREAM_TOKEN` by default" }
      ),
      schema.name("ca_file", { doc = "the certificates to trust, instead of the system's" }),
    }
  ),
}

---@param owner string
---@param address luastream.Address
---@param options table
---@return luastream.Endpoint
function http_source.declare(owner, address, options)
  if not Node.is_stream(address.label) or address.password then
    script.fail(
      "%s: a URL must be another node's stream, as in http://host:8080/stream/NAME?token=TOKEN",
      owner
    )
  end
  local endpoint = records.source(http_source, address, options)
  endpoint.is_stream = true
  return endpoint
end

http_source.check = require("luastream.connectors.stream_source").check

---@param endpoint luastream.Endpoint
---@return string? problem
function http_source.prepare(endpoint) return endpoint.remembers and Store.open():claim() or nil end

---@class luastream.Follower
---@field endpoint luastream.Endpoint
---@field node luastream.RemoteNode
---@field source any
---@field port luastream.Port
---@field health luastream.Health
---@field place string? the name of its position, if the store keeps that
---@field next number? the location to read
---@field first_end number? where the stream ended at the start
---@field mark string? which came with what it has read; the other node can tell by it if that was cut
---@field has_worked boolean?
---@field has_ended boolean?
---@field room luastream.Condition
local Follower = {}
Follower.__index = Follower

function Follower:stop()
  if self.has_ended then return end
  self.has_ended = true
  self.room:notify()
  C.ls_source_end(self.source, C.LS_STOPPED)
  scheduler.spawn(function()
    local lane = ffi.new "ls_lane[1]"
    while C.ls_job_lanes(job, self.port, lane, 1) > 0 and lane[0].is_busy do
      scheduler.sleep(0.005)
    end
    C.ls_port_send(self.port, C.LS_CLOSED, 0, nil)
  end)
end

---@param reason string
function Follower:give_up(reason)
  self.health:give_up(reason)
  self:stop()
end

--- Asks until there is an answer. Returns nil if the source ends first.
---@return luastream.Exchange?
function Follower:ask()
  local waits = self.endpoint.endless and self.has_worked and POLL_SECONDS or 0
  local last = not self.endpoint.endless and self.first_end and ("%d"):format(self.first_end - 1)
    or ""
  local url = ("%s/%d-%s?format=messages&wait=%d"):format(
    self.endpoint.label,
    self.next or PAST_ANY_END,
    last,
    waits
  )
  url = self.mark and self.next and url .. "&mark=" .. self.mark or url
  for failures = 1, math.huge do
    local reply = self.node:get(url, waits + ANSWER_SECONDS)
    if self.has_ended then return nil end
    if reply.status == 200 then return reply end
    if reply.status == 409 then return self:give_up(Node.complaint(reply) .. AFRESH) end
    local is_refused = reply.is_untrusted
      or reply.status == 401
      or reply.status == 403
      or reply.status == 404 and not self.endpoint.endless
    if is_refused and not self.has_worked then return self:give_up(Node.complaint(reply)) end
    self.health:down(Node.complaint(reply))
    self.room:wait(Health.back_off(failures))
  end
end

--- Returns false if a line is no message.
---@param lines string
---@return boolean
function Follower:deliver(lines)
  local batch, kind = C.ls_batch_new(job, 0), records.KINDS[self.endpoint.options.format]
  for line in lines:gmatch "[^\n]+" do
    local record = envelopes.add(batch, line)
    if not record then
      C.ls_batch_settle(batch)
      return false
    end
    local envelope = ffi.cast("ls_envelope *", record.envelope) --[[@as any]]
    message.store(batch, envelope.topic, self.endpoint.label)
    envelope.offset, record.kind =
      self.next + batch.count - 1, record.kind == C.LS_TOMBSTONE and record.kind or kind
    C.ls_batch_limit_record(batch, record, settings.max_message)
  end
  if batch.count == 0 then
    C.ls_batch_settle(batch)
    return true
  end
  self.next = self.next + batch.count
  C.ls_source_deliver(self.source, batch, self.next)
  return true
end

---@param mark string
---@return string? problem
function Follower:remember(mark)
  self.mark, self.endpoint.mark = mark, mark
  if not self.place then return nil end
  local store = Store.open()
  local change = store:change()
  store.put(change, MARKS, self.place, mark)
  return store:submit(change):await()
end

--- Returns why it cannot go on, if so.
---@param reply luastream.Exchange
---@return string?
function Follower:take(reply)
  local headers = client.headers(reply)
  local from, count = tonumber(headers["stream-from"]), tonumber(headers["stream-count"])
  local mark = (headers["stream-mark"] or ""):match "^[%x.]+$"
  if not (from and count and mark) then return NO_NODE end
  local problem = mark ~= self.mark and self:remember(mark)
  if problem or self.has_ended then return problem or nil end
  self.has_worked, self.first_end = true, self.first_end or count
  self.health:up()
  if not self.next then
    self.next = count
    return C.ls_fed_source_move(self.source, count)
  end
  if from > self.next and self.next > 0 then
    local lost = ("retention has deleted %d messages before they were read"):format(
      from - self.next
    )
    if self.endpoint.options.folds then return lost .. ", so the totals would be wrong" end
    self.health:warn(lost)
  end
  self.next = from
  if not self:deliver(reply.content) then return NO_NODE end
  tally.set("behind " .. self.endpoint.label, count - self.next)
end

function Follower:follow()
  while not self.has_ended do
    if not self.endpoint.endless and self.first_end and self.next >= self.first_end then
      return C.ls_port_send(self.port, C.LS_CAUGHT_UP, 0, nil)
    elseif C.ls_source_admit(self.source) then
      local reply = self:ask()
      local problem = reply and self:take(reply)
      if problem then self:give_up(problem) end
    else
      self.room:wait()
    end
  end
end

---@param endpoint luastream.Endpoint
---@param id integer
---@param port luastream.Port
---@param on_hopeless fun(report: string)
---@return luastream.Reading
function http_source.start(endpoint, id, port, on_hopeless)
  local options, room, problem = endpoint.options, scheduler.condition(), ffi.new "char *[1]"
  local self = setmetatable({
    endpoint = endpoint,
    node = Node.at(endpoint.label, options),
    port = port,
    health = Health.new(endpoint.label, on_hopeless),
    next = not endpoint.starts_afresh and endpoint.done or options.start == "earliest" and 0 or nil,
    mark = endpoint.mark,
    room = room,
  }, Follower)
  local verdicts = scheduler.listen(function() room:notify() end)
  self.source = C.ls_offset_source(job, port, id, verdicts)
  if options.group and not endpoint.peeks then
    local position = C.ls_fed_source_place(
      self.source,
      Store.open().view,
      endpoint.label,
      options.group,
      options.folds or "",
      problem
    )
    self.next, self.place =
      position >= 0 and position or self.next, endpoint.label .. " " .. options.group
    self.mark = problem[0] == nil and Store.open():get(MARKS, self.place) or nil
  end
  tally.add("bytes_total", math.huge)
  scheduler.spawn(function()
    if problem[0] ~= nil then return self:give_up(core.take_text(problem[0])) end
    self:follow()
  end)
  return {
    stop = function() self:stop() end,
    on_close = function()
      local done = C.ls_fed_source_done(self.source)
      endpoint.done = done >= 0 and done or endpoint.done
    end,
    free = function()
      C.ls_job_free_sources(job, port)
      scheduler.close(verdicts)
    end,
    health = self.health,
  }
end

return http_source
