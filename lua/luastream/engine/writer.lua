--- A sink as stages use it: its format, its back pressure, its refusals and its end.
local core = require "luastream.core"
local ffi = require "ffi"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"

local C = core.C

--- A sink that is full for this long may be waiting for its batch to fill.
local PATIENCE_SECONDS = 0.05

--- A stage that deals with what a sink's server refuses. It must keep this table alive.
---@class luastream.Taker
---@field take luastream.Emit gets a batch of refusals, and may wait
---@field lane integer? for those that handlers will get, and what they make of them
---@field stops boolean? no handler would take one

---@class luastream.Writer
---@field port luastream.Port
--- The connector sets these:
---@field handle any `ls_sink *`
---@field health luastream.Health?
---@field refuses_late boolean? its server may refuse what has passed the screen
---@field keeps_no_batches boolean? it copies them, so a flush would free nothing
---@field conclude fun(complete: boolean)? its last step, after `close`
---@field follows luastream.Writer? it writes to the same place, and must close first
---@field has_stopped boolean? it delivers nothing more
---@field is_lost boolean? and its branches have been ended
---@field protected takers table<integer, luastream.Taker> by lane
---@field package formatter luastream.WriteFormat
---@field package changed luastream.Condition
---@field package refusals luastream.Lock they are dealt with in order
---@field package is_behind boolean?
---@field package closed boolean?
local Writer = {}
Writer.__index = Writer

---@param formatter luastream.WriteFormat
---@param on_failure? fun(errno: integer)
---@return luastream.Writer
function Writer.new(formatter, on_failure)
  local self = setmetatable({
    formatter = formatter,
    changed = scheduler.condition(),
    refusals = scheduler.lock(),
    takers = setmetatable({}, { __mode = "v" }),
  }, Writer)
  self.port = scheduler.listen(function(event)
    if event.kind == C.LS_NOTICE then return self.health:note(event) end
    if event.kind == C.LS_REFUSAL then
      return self:take_refusal(ffi.cast("ls_batch *", event.pointer))
    end
    if event.kind == C.LS_FAILED and on_failure then on_failure(event.value) end
    self.closed, self.is_behind = self.closed or event.kind == C.LS_CLOSED, false
    self.changed:notify()
  end)
  return self
end

--- Says who gets the refusals of a lane. Versions of a script share a writer, but never a lane.
---@param lane integer
---@param taker luastream.Taker
function Writer:refuse_to(lane, taker) self.takers[lane] = taker end

--- Takes over what the server has refused.
---@param batch luastream.Batch
function Writer:take_refusal(batch)
  local taker = self.takers[batch.lane]
  scheduler.spawn(function()
    self.refusals:acquire()
    taker.take(batch)
    self.refusals:release()
  end)
end

--- Takes over a batch, and returns one in which what the sink would refuse has failed.
---@param batch luastream.Batch
---@param node luastream.Node
---@return luastream.Batch
function Writer:screen(batch, node)
  return self.formatter.screen and self.formatter.screen(batch, node) or batch
end

--- As `screen`, and the other records are what the sink writes.
---@param batch luastream.Batch
---@param node luastream.Node
---@return luastream.Batch
function Writer:format(batch, node)
  return self.formatter.format and self.formatter.format(batch, node) or batch
end

---@private
function Writer:write_header()
  if not self.formatter.header then return end
  local batch = C.ls_batch_new(nil, 0)
  if not self.formatter.header(batch) then return C.ls_batch_settle(batch) end
  self.formatter.header = nil
  C.ls_sink_write(self.handle, batch, tally.counter "delivered", 0)
end

--- Has what was written leave now.
function Writer:flush() C.ls_sink_flush(self.handle) end

--- Takes over a formatted batch, and waits while the sink is behind.
---@param batch luastream.Batch
---@param counted_as luastream.Tally
function Writer:write(batch, counted_as)
  while self.follows and not self.follows.closed do
    self.follows.changed:wait()
  end
  self:write_header()
  self.is_behind = not C.ls_sink_write(self.handle, batch, tally.counter(counted_as), batch.count)
  if self.keeps_no_batches then return self.is_behind and self.changed:wait() or nil end
  if C.ls_job_is_over_budget(core.context.job) then self:flush() end
  if self.is_behind then self.changed:wait(PATIENCE_SECONDS) end
  if not self.is_behind then return end
  self:flush()
  self.changed:wait()
end

--- Abandons what waits for the server, and all that is written from now on.
function Writer:give_up()
  self.has_stopped = true
  if self.handle then C.ls_sink_give_up(self.handle) end
end

--- Waits until all that was written is settled.
function Writer:close()
  self:write_header()
  C.ls_sink_close(self.handle)
  while not self.closed do
    self.changed:wait()
  end
end

--- After `close`.
function Writer:free()
  scheduler.close(self.port)
  if self.health then self.health:forget() end
  if self.handle then C.ls_job_free_connector(core.context.job, self.handle) end
end

return Writer
