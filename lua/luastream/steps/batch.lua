local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local context = require("luastream.core").context
local failures = require "luastream.engine.failures"
local origins = require "luastream.engine.origins"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"

local MOST_RAILS, FIRST_RAIL_LANE = 1024, 2 ^ 31

--- Gathers messages into lists. It copies them, so a few that wait do not pin the batches they came
--- in. A failed record waits too, and leaves just behind the list that was open when it came.
---@class luastream.Gatherer
---@field stage luastream.Stage
---@field emit luastream.Emit
---@field lane integer
---@field rail integer from 1; 0 without rails
---@field most_count number
---@field most_bytes number
---@field period number?
---@field held luastream.Batch? the open list's records
---@field count integer its healthy records
---@field bytes integer
---@field due number?
---@field timing boolean
---@field lock luastream.Lock lists leave in order, whether a timer or a message ends them
local Gatherer = {}
Gatherer.__index = Gatherer

---@param out luastream.Batch
---@param first integer
---@param stop integer
function Gatherer:close_list(out, first, stop)
  local list = C.ls_batch_gather(out, self.held.records + first, stop - first, self.rail)
  if list ~= nil then origins.distinguish(list) end
  for i = first, self.held.failures > 0 and stop - 1 or -1 do
    if self.held.records[i].failure ~= nil then C.ls_batch_add(out, self.held.records + i) end
  end
  self.count, self.bytes, self.due = 0, 0, nil
end

function Gatherer:flush()
  if not self.held then return end
  local held, out = self.held, C.ls_batch_derive(self.held)
  self:close_list(out, 0, held.count)
  self.held = nil
  C.ls_batch_settle(held)
  batches.pass_on(self.emit, out)
end

function Gatherer:keep_time()
  self.timing = true
  scheduler.spawn(function()
    while self.due do
      scheduler.sleep(math.max(self.due - C.ls_clock(), 0))
      self.lock:acquire()
      if self.due and self.due <= C.ls_clock() then self:flush() end
      self.lock:release()
    end
    self.timing = false
  end)
end

--- Where lists end among the held records from `first` on. Counts the rest as the open list.
---@param first integer
---@return integer[]
function Gatherer:find_ends(first)
  local ends, count, bytes = {}, self.count, self.bytes
  for i = first, self.held.count - 1 do
    local record = self.held.records + i
    local healthy = record.failure == nil
    -- Brackets, commas and quotes count, so that a list stays within its limit.
    local size = healthy and record.length + (record.kind == C.LS_TEXT and 3 or 1) or 0
    if count > 0 and bytes + size >= self.most_bytes and healthy then
      ends[#ends + 1], count, bytes = i, 0, 0
    end
    count, bytes = count + (healthy and 1 or 0), bytes + size
    -- A failure that stops the run, or may yet become a message, keeps its exact place.
    local cuts = not healthy and not (self.stage.guarded and failures.is_final(record, self.stage))
    if count == 0 or count >= self.most_count or bytes + 1 >= self.most_bytes or cuts then
      ends[#ends + 1], count, bytes = i + 1, 0, 0
    end
  end
  self.count, self.bytes = count, bytes
  return ends
end

---@param batch luastream.Batch
---@param records luastream.Record
---@param count integer
function Gatherer:hold(batch, records, count)
  self.held = self.held or C.ls_batch_new(context.job, self.lane)
  C.ls_batch_hold_tickets(self.held, batch)
  C.ls_batch_adopt(self.held, records, count)
end

---@param batch luastream.Batch
function Gatherer:add(batch)
  local before = self.held and self.held.count or 0
  self:hold(batch, batch.records, batch.count)
  local ends, held, out = self:find_ends(before), self.held, nil
  if ends[1] then
    local count, bytes = self.count, self.bytes
    out = C.ls_batch_derive(held)
    for i, stop in ipairs(ends) do
      self:close_list(out, ends[i - 1] or 0, stop)
    end
    self.held, self.count, self.bytes = nil, count, bytes
    if count > 0 then self:hold(batch, held.records + ends[#ends], held.count - ends[#ends]) end
    C.ls_batch_settle(held)
  end
  C.ls_batch_settle(batch)
  if self.period and self.held then self.due = self.due or C.ls_clock() + self.period end
  if self.due and not self.timing then self:keep_time() end
  if out then self.emit(out) end
end

---@param batch luastream.Batch
function Gatherer:push(batch)
  self.lock:acquire()
  if batch.mark == C.LS_DATA then
    self:add(batch)
    if C.ls_job_is_over_budget(context.job) then self:flush() end
  else
    local marker = batches.marker(batch.mark, self.lane)
    C.ls_batch_settle(batch)
    self:flush()
    self.emit(marker)
  end
  self.lock:release()
end

---@param stage luastream.Stage
---@param emit luastream.Emit
---@param rail integer
---@return luastream.Gatherer
local function new_gatherer(stage, emit, rail)
  local node = assert(stage.node)
  return setmetatable({
    stage = stage,
    emit = emit,
    lane = rail == 0 and node.id or FIRST_RAIL_LANE + node.id * MOST_RAILS + rail,
    rail = rail,
    most_count = node.args.count or math.huge,
    most_bytes = math.min(node.args.bytes or math.huge, settings.max_message),
    period = node.args.period,
    count = 0,
    bytes = 0,
    timing = false,
    lock = scheduler.lock(),
  }, Gatherer)
end

--- A gatherer for each rail, on a lane of its own. Keys go to rails as they do to Kafka's partitions;
--- messages without one go to the first.
---@param stage luastream.Stage
---@param emit luastream.Emit
---@return luastream.Emit
local function on_rails(stage, emit)
  local rails, gatherers = stage.node.args.rails, {}
  for rail = 1, rails do
    gatherers[rail] = new_gatherer(stage, emit, rail)
  end
  local function flush_all()
    for _, gatherer in ipairs(gatherers) do
      gatherer.lock:acquire()
      gatherer:flush()
      gatherer.lock:release()
    end
  end
  return function(batch)
    if batch.mark ~= C.LS_DATA then
      flush_all()
      return emit(batch)
    end
    local shares, stop = {}, batch.count
    for i = 0, batch.count - 1 do
      local record = batch.records + i
      if record.failure ~= nil and not stage.guarded then
        stop = i
        break
      end
      local key = record.envelope.key
      local rail = key.data == nil and 1
        or C.rd_kafka_msg_partitioner_murmur2(nil, key.data, key.length, rails, nil, nil) + 1
      shares[rail] = shares[rail] or C.ls_batch_derive(batch)
      C.ls_batch_add(shares[rail], record)
    end
    for rail = 1, rails do
      if shares[rail] then gatherers[rail]:push(shares[rail]) end
    end
    -- A failure that stops the run comes after all that was before it, on any rail.
    if stop < batch.count then
      flush_all()
      emit(batches.slice(batch, stop, batch.count))
    end
    C.ls_batch_settle(batch)
  end
end

---@type luastream.Step
return {
  name = "batch",
  doc = "Makes one message, whose doc is a list, of several: when the first limit is hit, the input ends, or the memory budget is spent.",
  options = {
    schema.count("count", { min = 1, doc = "the most messages in a list" }),
    schema.size(
      "bytes",
      { min = 1, doc = "the most bytes of JSON in a list; a larger message goes alone" }
    ),
    schema.duration("period", { doc = "the longest that a message waits" }),
    schema.count("rails", {
      min = 1,
      max = MOST_RAILS,
      doc = "keep so many lists, by the hash of `msg.key`; each key keeps its order",
    }),
  },
  declare = function(node)
    if not (node.args.count or node.args.bytes or node.args.period) then
      script.fail "batch: give it a count, bytes or a period"
    end
    node.reads_docs = true
  end,
  build = function(stage)
    return function(emit)
      local gatherer = not stage.node.args.rails and new_gatherer(stage, emit, 0)
      local push = gatherer and function(batch) gatherer:push(batch) end or on_rails(stage, emit)
      local ledger = stage.node.ledger
      if not ledger then return push end
      -- After a restart lists end elsewhere, so what has had its effect must not get into one.
      return function(batch) batches.pass_on(push, C.ls_batch_sieve(batch, ledger)) end
    end
  end,
}
