--- A sink as stages use it: its format, its back pressure and its end.
local core = require "luastream.core"
local scheduler = require "luastream.engine.scheduler"
local tally = require "luastream.engine.tally"

local C = core.C

---@class luastream.Writer
---@field port luastream.Port
---@field handle any `ls_sink *`, which the connector sets
---@field conclude fun(self: luastream.Writer, complete: boolean) the connector's last step, after `close`
---@field package formatter luastream.WriteFormat
---@field package changed luastream.Condition
---@field package closed boolean?
local Writer = {}
Writer.__index = Writer

---@param formatter luastream.WriteFormat
---@param on_failure fun(errno: integer)
---@return luastream.Writer
function Writer.new(formatter, on_failure)
  local self = setmetatable({ formatter = formatter, changed = scheduler.condition() }, Writer)
  self.port = scheduler.listen(function(event)
    if event.kind == C.LS_FAILED then on_failure(event.value) end
    self.closed = self.closed or event.kind == C.LS_CLOSED
    self.changed:notify()
  end)
  return self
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

--- Takes over a formatted batch, and waits while the sink is behind.
---@param batch luastream.Batch
---@param counted_as luastream.Tally
function Writer:write(batch, counted_as)
  self:write_header()
  if not C.ls_sink_write(self.handle, batch, tally.counter(counted_as), batch.count) then
    self.changed:wait()
  end
end

--- Waits until all that was written is settled.
function Writer:close()
  self:write_header()
  C.ls_sink_close(self.handle)
  while not self.closed do
    self.changed:wait()
  end
end

return Writer
