--- A retry whose messages wait in a topic or a stream. It is a sink for the failures that it takes, and a source
--- that brings each back when it is due, to run the guarded steps again.
local C = require("luastream.core").C
local Verdicts = require "luastream.engine.verdicts"
local address_of = require "luastream.address"
local batches = require "luastream.engine.batches"
local failures = require "luastream.engine.failures"
local log = require "luastream.library.log"
local plan = require "luastream.plan"
local rerun = require "luastream.handlers.rerun"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local script = require "luastream.script"
local stamps = require "luastream.handlers.stamps"
local steps = require "luastream.steps.common"

--- Once the input has ended, a message that is due later than this is left for the next run.
local HORIZON_SECONDS = 30
local LONGEST_WAIT = 0.5

local OWNER = "retry: queue"

local retry_queue = {}

-- Declaring ---------------------------------------------------------------------------------------

--- The first source above a node that passes a test.
---@param node luastream.Node
---@param test fun(source: luastream.Endpoint): any
---@return luastream.Endpoint?
local function source_above(node, test)
  for _, above in ipairs(plan.sources_above(node)) do
    if not above.source.is_queue and test(above.source) then return above.source end
  end
end

--- Where the topics or streams of an address are, however that is spelled.
---@param address luastream.Address
---@return string
local function home_of(address)
  return address.scheme == "kafka" and require("luastream.connectors.kafka").brokers(address) or ""
end

--- The options of a queue, beside its group, and what it takes from a source on the same brokers.
---@param node luastream.Node
---@param address luastream.Address
---@return luastream.Field[] fields
---@return table given
local function queue_options(node, address)
  if address.scheme == "stream" then
    if node.args.rdkafka then script.fail "retry: rdkafka needs a kafka:// queue" end
    return require("luastream.connectors.stream_sink").letter_options, {}
  end
  local kafka = require "luastream.connectors.kafka"
  if #kafka.topics(OWNER, address) ~= 1 then
    script.fail("%s needs one topic, as in kafka://localhost:9092/orders_retry", OWNER)
  end
  local neighbour = source_above(
    node,
    function(source) return source.topics and home_of(source.address) == home_of(address) end
  )
  return kafka.options, { rdkafka = node.args.rdkafka or neighbour and neighbour.options.rdkafka }
end

---@param queue luastream.Endpoint
local function refuse_other_readers(queue)
  for _, other in ipairs(plan.nodes) do
    local source = other.source or {}
    for _, topic in ipairs(source.topics or {}) do
      local is_same = topic == queue.topics[1] and home_of(source.address) == home_of(queue.address)
      if is_same and (not source.is_queue or source.options.group == queue.options.group) then
        script.fail(
          "%s: %s reads the %s %s too; give the retry one of its own",
          OWNER,
          other.where,
          queue.is_stream and "stream" or "topic",
          topic
        )
      end
    end
  end
end

--- The options of one side of the queue: its defaults, and what it knows of those given.
---@param fields luastream.Field[]
---@param given table
---@return table
local function options_for(fields, given)
  local own = schema.options(OWNER, fields, {})
  for _, field in ipairs(fields) do
    if given[field.name] ~= nil then own[field.name] = given[field.name] end
  end
  return own
end

---@param node luastream.Node
function retry_queue.declare(node)
  local scheme = address_of.scheme(node.args.queue)
  if scheme ~= "kafka" and scheme ~= "stream" then
    script.fail("%s must be a kafka:// or stream: address", OWNER)
  end
  local address = address_of.parse(OWNER, node.args.queue)
  local source = require(("luastream.connectors.%s_source"):format(scheme))
  local sink = require(("luastream.connectors.%s_sink"):format(scheme))
  local fields, inherited = queue_options(node, address)
  local given =
    address_of.options(OWNER, address, schema.join({ source.options[1] }, fields), inherited)
  local grouped = source_above(node, function(above) return above.options.group end)
  given.group = given.group
    or ("%s.%s"):format(grouped and grouped.options.group or "luastream", address.path)

  node.source = source.declare(OWNER, address, options_for(source.options, given), true)
  node.source.is_queue = true
  refuse_other_readers(node.source)
  local writing = options_for(sink.options, given)
  writing.takes_letters, writing.is_queue, writing.by_tries = true, true, node.args.backoff > 1
  node.sink = sink.declare(OWNER, address, writing)
end

-- Running -----------------------------------------------------------------------------------------

---@class luastream.RetryQueue
---@field stage luastream.Stage
---@field head luastream.Stage stands for the queue as a source, and closes apart from the stage
---@field node luastream.Node
---@field job luastream.Job
---@field writer luastream.Writer
---@field taker luastream.Taker
---@field emit luastream.Emit
---@field verdicts luastream.Verdicts on what was queued, and on what came back
---@field queued integer
---@field strangers table<string, true> other groups that use the topic
---@field changed luastream.Condition
---@field input_ended boolean?
---@field queue_ended boolean?
---@field leaves_some boolean?
local Queue = {}
Queue.__index = Queue

--- The steps of a route that are asked only once about a message. A stamp counts those that were
--- passed, since that outlasts more edits of the script than a node's number does.
---@param route luastream.Stage[]
---@return integer[] ids
local function asked_once(route)
  local ids = {}
  for _, stage in ipairs(route) do
    ids[#ids + 1] = stage.node and stage.node.step.once and stage.last or nil
  end
  return ids
end

--- Names a way through merges by the sources that it comes from, which outlasts reordering them.
---@param route luastream.Stage[]
---@return string
local function route_name(route)
  local names = {}
  for node in pairs(route[1] and route[1].sources or {}) do
    names[#names + 1] = node.source.topics and table.concat(node.source.topics, ",")
      or node.source.label
  end
  table.sort(names)
  return table.concat(names, ",")
end

--- The route that a stamp means, from 0; nil if the script has it no more.
---@param routes luastream.Stage[][]
---@param stamp luastream.Stamp
---@return integer?
local function route_of(routes, stamp)
  if not routes[2] or not stamp.from then return 0 end
  if routes[stamp.route + 1] and route_name(routes[stamp.route + 1]) == stamp.from then
    return stamp.route
  end
  for number, route in ipairs(routes) do
    if route_name(route) == stamp.from then return number - 1 end
  end
end

--- Tells the steps of a route that a message will come again from the queue.
---@param route luastream.Stage[]
---@param serial number
local function forget(route, serial)
  for _, guarded in ipairs(route) do
    if guarded.forget then guarded.forget(serial) end
  end
end

--- Takes over a batch: writes the messages of its slots to the queue, and passes on the rest.
---@param batch luastream.Batch
---@param slots luastream.RetrySlot[]
---@param chosen luastream.OriginSet
---@param replaced luastream.OriginSet? queued earlier; more of their results have been taken out of it
function Queue:divert(batch, slots, chosen, replaced)
  for serial in pairs(replaced or {}) do
    for _, route in ipairs(self.stage.routes) do
      forget(route, serial)
    end
  end
  if not slots[1] then return batches.pass_on(self.emit, batch) end
  local mail, now = C.ls_batch_derive(batch), C.ls_now()
  for _, slot in ipairs(slots) do
    local route, passed = self.stage.routes[slot.route + 1], 0
    for _, id in ipairs(asked_once(route)) do
      passed = passed + (id < slot.failed_at and 1 or 0)
    end
    stamps.add(mail, slot.origin, {
      owner = self.node.source.options.group,
      due = now + rerun.delay(self.node.args, slot.tries),
      tries = slot.tries,
      attempt = 0,
      route = slot.route,
      from = route_name(route),
      passed = passed,
    })
    forget(route, slot.origin.serial)
  end
  local rest = rerun.without_replaced(batch, chosen)
  self.queued = self.queued + 1
  self.writer:refuse_to(mail.lane, self.taker)
  self.writer:write(self.verdicts:watch(C.ls_batch_let_go(mail, C.LS_UNTIL_HANDLED)), "queued")
  batches.pass_on(self.emit, rest)
end

---@param owner string
function Queue:pass_over(owner)
  if self.strangers[owner] then return end
  self.strangers[owner] = true
  log.warn(
    ('%s holds messages of the group "%s", which are left to it'):format(
      self.node.source.label,
      owner
    )
  )
end

--- Takes over queued records. Returns this handler's messages among them, and their stamps.
---@param batch luastream.Batch
---@return luastream.Batch
---@return table<number, luastream.Stamp> by serial
function Queue:unpack(batch)
  local found = {}
  return batches.map(batch, function(out, record)
    local stamp, headers = stamps.read(record)
    if stamp.owner and stamp.owner ~= self.node.source.options.group then
      return self:pass_over(tostring(stamp.owner))
    end
    stamps.restore(out, record, stamp, headers)
    found[record.serial] = stamp
  end),
    found
end

--- Takes over messages that are due, and runs them.
---@param batch luastream.Batch
---@param found table<number, luastream.Stamp>
function Queue:run(batch, found)
  local slots, routes = {}, self.stage.routes
  local unreadable = C.ls_batch_derive(self.verdicts:watch(batch))
  for i = 0, batch.count - 1 do
    local record, stamp = batch.records + i, found[batch.records[i].serial]
    local route = route_of(routes, stamp)
    if record.failure ~= nil then
      C.ls_batch_add(unreadable, record)
    elseif not route then
      local reason = ("it was queued on its way from %s, which no longer leads to this retry"):format(
        stamp.from
      )
      C.ls_batch_add_failure(unreadable, record, failures.draft(C.LS_ERROR, self.node.id, reason))
    else
      local failed_at = (asked_once(routes[route + 1])[stamp.passed] or -1) + 1
      slots[#slots + 1] =
        { origin = record, route = route, position = i, failed_at = failed_at, tries = stamp.tries }
    end
  end
  local results = rerun.run(self.stage, batch, slots)
  C.ls_batch_settle(batch)
  self:divert(results, rerun.choose(self.stage, results))
  failures.blame(unreadable, self.node)
  batches.pass_on(self.emit, unreadable)
end

---@param lane integer
---@param due number
---@return number seconds
function Queue:time_until(lane, due)
  local left = due - C.ls_now()
  if self.input_ended and not self.stage.version.retired and left > HORIZON_SECONDS then
    self.leaves_some = true
    self.job:revoke(lane)
  end
  return math.min(left, LONGEST_WAIT)
end

---@param marker luastream.Batch
function Queue:flush(marker)
  self.writer:flush()
  self.emit(marker)
end

--- Takes over what the queue's source sends.
---@param batch luastream.Batch
function Queue:take_back(batch)
  if batch.mark == C.LS_FLUSH then return self:flush(batch) end
  if batch.mark == C.LS_END then
    self.queue_ended = true
    self.changed:notify()
    return C.ls_batch_settle(batch)
  end
  local messages, found = self:unpack(batch)
  local lane = messages.lane
  steps.pace(
    self.job,
    self.head,
    messages,
    function(due) self:run(due, found) end,
    function(i) return self:time_until(lane, found[messages.records[i].serial].due) end
  )
end

--- The end waits until the queue holds nothing that is due soon, unless the job drains or the next version
--- has the queue.
---@param marker luastream.Batch
function Queue:finish(marker)
  local feed, version = self.job.feeds[self.node], self.stage.version
  local function await_verdicts()
    self.verdicts:await(function(flush) self:flush(flush) end, marker.lane)
    for _, route in ipairs(self.stage.routes) do
      for _, guarded in ipairs(route) do
        if guarded.await_held then guarded.await_held(marker.lane) end
      end
    end
  end
  self.input_ended = true
  repeat
    local before = self.queued
    await_verdicts()
    if not version.retired then feed:catch_up() end
    await_verdicts()
  until self.queued == before or self.queue_ended
  if not version.retired then feed:stop() end
  while not self.queue_ended do
    self.changed:wait()
  end
  await_verdicts()
  if self.leaves_some and not self.job.draining then
    log.info(
      ("messages that are not due yet stay in %s, for the next run"):format(self.node.source.label)
    )
  end
  self.emit(marker)
end

---@param stage luastream.Stage
---@param job luastream.Job
---@param emit luastream.Emit
---@return luastream.Emit
function retry_queue.open(stage, job, emit)
  local node = assert(stage.node)
  local self = setmetatable({
    stage = stage,
    head = { reads = node, sources = { [node] = true }, inputs = {}, version = stage.version },
    node = node,
    job = job,
    writer = job.writers[node],
    emit = emit,
    verdicts = Verdicts.new(),
    queued = 0,
    strangers = {},
    changed = scheduler.condition(),
  }, Queue)
  stage.intake = { head = self.head, push = function(batch) self:take_back(batch) end }
  -- A message that the queue will not take has had its last try here.
  self.taker = { take = function(refused) emit((self:unpack(failures.blame(refused, node)))) end }

  local sort = rerun.sorter(stage)
  return function(batch)
    -- The steps above must not be left inside this call: a twin may yet have to pass them.
    if batch.mark == C.LS_END then return scheduler.spawn_method(self.finish, self, batch) end
    if batch.mark == C.LS_FLUSH then return self:flush(batch) end
    self:divert(sort(batch))
  end
end

return retry_queue
