--- A fold's results on their way out. They leave in order, each once the state that it shows is
--- committed, and are kept until they are delivered: in the store if that state is durable, else in
--- memory. The fold's next version, or next run, sends first what is left.
local batches = require "luastream.engine.batches"
local core = require "luastream.core"
local ffi = require "ffi"
local scheduler = require "luastream.engine.scheduler"

local C, job = core.C, core.context.job

--- Enough that one commit serves several while the next is being made.
local BATCHES_WAITING = 32

--- Results in memory. `pin` keeps `batch` readable after its verdict.
---@alias luastream.Sent { batch: luastream.Batch, pin: luastream.Batch, position: number }

---@class luastream.Outbox
---@field package store luastream.EmbeddedStore? if it keeps the results
---@field package stream string
---@field package lane integer
---@field package route integer that of its results, for a retry
---@field package emit luastream.Emit
---@field package handle any `ls_source *`
---@field package port luastream.Port
---@field package position number
---@field package sent table<luastream.Sent, true> not known to be delivered
---@field package waiting luastream.Queue
---@field package is_sending boolean?
---@field package changed luastream.Condition
local Outbox = {}
Outbox.__index = Outbox

---@param stage luastream.Stage the fold's
---@param emit luastream.Emit
---@return luastream.Outbox
function Outbox.new(stage, emit)
  local node = assert(stage.node)
  return setmetatable({
    stream = node.state_name,
    lane = node.id,
    route = math.max(#stage.routes - 1, 0),
    emit = emit,
    position = 0,
    sent = {},
    waiting = scheduler.queue(),
    changed = scheduler.condition(),
  }, Outbox)
end

-- Sending -----------------------------------------------------------------------------------------

--- Takes over a batch or a marker, to leave in its turn. It does not wait.
---@param batch luastream.Batch
---@param commit? luastream.Commit
function Outbox:pass(batch, commit)
  self.waiting:push { batch = batch, commit = commit }
  if self.is_sending then return end
  self.is_sending = true
  scheduler.spawn(function()
    while self.waiting:length() > 0 do
      local oldest = self.waiting:oldest()
      if oldest.commit and oldest.commit:await() then
        C.ls_batch_abandon(oldest.batch, oldest.batch.count)
      else
        batches.pass_on(self.emit, oldest.batch)
      end
      self.waiting:pop()
      self.changed:notify()
    end
    self.is_sending = false
  end)
end

---@private
---@param batch luastream.Batch
function Outbox:remember(batch)
  local pin = ffi.gc(C.ls_batch_pin(batch), C.ls_batch_settle)
  local sent = { batch = batch, pin = pin, position = self.position }
  self.sent[sent] = true
  batches.watch(batch, C.LS_UNTIL_DELIVERED, function(is_delivered)
    if not is_delivered or not self.sent[sent] then return end
    self.sent[sent] = nil
    C.ls_batch_settle(ffi.gc(pin, nil))
  end)
end

--- Makes the healthy records of a batch, which no one else has, the fold's next results.
---@param batch luastream.Batch
---@param change? luastream.Change gets them, if they are new and the store keeps them
function Outbox:issue(batch, change)
  local count = batch.count - batch.failures
  C.ls_outbox_issue(self.handle, batch, self.route)
  if count == 0 then return end
  if not self.store then self:remember(batch) end
  if self.store and change then C.ls_change_append(change, self.stream, batch) end
  self.position = self.position + count
end

--- Back pressure. Whoever holds the fold's lock must not wait here: a retry below may need that.
function Outbox:await_room()
  local most = self.store and BATCHES_WAITING or 1
  while self.waiting:length() >= (C.ls_job_is_over_budget(job) and 1 or most) do
    self.changed:wait()
  end
end

-- Taking over -------------------------------------------------------------------------------------

--- Waits for the verdicts on all that it has sent, and frees it. Returns those results that were not
--- delivered, unless the store has them.
---@return luastream.Batch[]
function Outbox:close()
  if not self.handle then return {} end
  local idle = scheduler.condition()
  scheduler.listen(function() idle:notify() end, self.port.token)
  C.ls_job_await_lane(job, self.lane)
  idle:wait()
  local delivered, sent, left = C.ls_outbox_delivered(self.handle), {}, {}
  C.ls_job_free_sources(job, self.port)
  scheduler.close(self.port)
  for each in pairs(self.sent) do
    sent[#sent + 1], self.sent[each] = each, nil
  end
  table.sort(sent, function(a, b) return a.position < b.position end)
  for number, each in ipairs(sent) do
    local position = each.position
    left[number] = C.ls_batch_new(job, 0)
    for i = 0, each.batch.count - 1 do
      if each.batch.records[i].failure == nil then
        if position >= delivered then C.ls_batch_adopt(left[number], each.batch.records + i, 1) end
        position = position + 1
      end
    end
    C.ls_batch_settle(ffi.gc(each.pin, nil))
  end
  return left
end

---@private
---@param batch luastream.Batch
function Outbox:send_again(batch)
  self:issue(batch)
  self:pass(batch)
  self:await_room()
end

--- Starts, with what was left. Raises if the store cannot be read.
---@param store luastream.EmbeddedStore
---@param left luastream.Batch[] by the outbox before it
function Outbox:open(store, left)
  self.store = not store.is_scratch and store or nil
  -- Only `close` listens: until then, that would keep a job that has ended alive.
  self.port = scheduler.listen(function() end)
  scheduler.close(self.port)
  store:submit(store:change()):await() -- for the position of the outbox before it
  local problem = ffi.new "char *[1]"
  local handle =
    C.ls_outbox(job, self.port, self.lane, self.store and store.view, self.stream, problem)
  if handle == nil then
    error(("cannot use %s: %s"):format(store.label, core.take_text(problem[0])), 0)
  end
  self.handle, self.position = handle, C.ls_outbox_delivered(handle)
  for _, batch in ipairs(left) do
    if self.store then
      C.ls_batch_settle(batch)
    else
      self:send_again(batch)
    end
  end
  while self.store do
    local batch = C.ls_batch_new(job, self.lane)
    C.ls_view_read(store.view, self.stream, self.position, math.huge, batch)
    local report = store:problem()
    if report or batch.count == 0 then
      C.ls_batch_settle(batch)
      return report and error(report, 0)
    end
    self:send_again(batch)
  end
end

return Outbox
