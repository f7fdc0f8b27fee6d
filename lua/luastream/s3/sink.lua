--- The agent of an S3 sink: packs messages into objects, and sends one part while it fills the next.
local Backlog = require "luastream.s3.backlog"
local Errand = require "luastream.aws.errand"
local S3 = require "luastream.aws.s3"
local Session = require "luastream.aws.session"
local Upload = require "luastream.s3.upload"
local agent = require "luastream.connectors.agent"
local buffer = require "string.buffer"
local core = require "luastream.core"
local ffi = require "ffi"
local scheduler = require "luastream.engine.scheduler"

local C = core.C

local ABORT_SECONDS, LONGEST_PUT_OFF, LOOK_SECONDS = 3, 5, 0.05

---@class luastream.S3SinkTask
---@field content_type string
---@field budget number the job's; infinite if that keeps batches until their verdict
---@field options table the script's, with its `bucket`, and the `stem` and `extension` of keys

---@class luastream.S3Sink
---@field task luastream.S3SinkTask
---@field s3 luastream.S3? nil once nothing more can be stored
---@field compressor any
---@field newline string
---@field header string? the first line of each object
---@field text string.buffer on its way into `open`
---@field open luastream.Upload?
---@field parts luastream.Backlog
local Sink = {}
Sink.__index = Sink

-- Sending -----------------------------------------------------------------------------------------

--- An object of one part takes one call.
---@param upload luastream.Upload
---@param body string.buffer
---@param is_last boolean
---@return boolean
function Sink:send(upload, body, is_last)
  local s3, object, content_type = self.s3, upload.object, self.task.content_type
  if not s3 then return false end
  if is_last and not upload.id then return s3:put(object, content_type, body) end
  upload.id = upload.id or s3:begin_upload(object, content_type)
  local etag = upload.id and s3:put_part(object, upload.id, #upload.etags + 1, body)
  upload.etags[#upload.etags + 1] = etag
  if etag and (not is_last or s3:complete_upload(object, upload.id, upload.etags)) then
    return true
  end
  if upload.id then
    local errand = Errand.new()
    errand:cancel_after(ABORT_SECONDS)
    S3.new(s3.session, errand):abort_upload(object, upload.id)
  end
  return false
end

---@param part { upload: luastream.Upload, body: string.buffer, is_last: boolean }
function Sink:store(part)
  local is_sent = self:send(part.upload, part.body, part.is_last)
  if not is_sent then self:give_up() end
  part.body:free()
  if part.is_last then part.upload:conclude(is_sent) end
end

--- Has all that it holds, or gets, abandoned.
function Sink:give_up()
  if self.s3 then self.s3.errand:cancel() end
  self.s3 = nil
end

--- Waits until the part before has gone.
---@param body string.buffer
---@param is_last boolean
function Sink:hand_on(body, is_last)
  self.parts:await(0)
  self.parts:add { upload = self.open, body = body, is_last = is_last }
end

-- Packing -----------------------------------------------------------------------------------------

---@param is_last boolean
function Sink:pack_text(is_last)
  local data, length = self.text:ref()
  if self.compressor then
    local packed = C.ls_compress(self.compressor, data, length, is_last)
    data, length = packed.data, packed.length
  end
  self.open:put(data, length, function(part) self:hand_on(part, false) end)
  self.text:reset()
end

function Sink:roll()
  if not self.open then return end
  self:pack_text(true)
  self:hand_on(self.open.part, true)
  self.open = nil
end

--- Adds the records from `first` on that fit, and returns where the rest begin.
---@param batch luastream.Batch
---@param first integer
---@return integer
function Sink:fill(batch, first)
  local open, limits, text, newline =
    assert(self.open), self.task.options.batch, self.text, self.newline
  local stop = math.min(batch.count, first + (limits.count or math.huge) - open.count)
  for i = first, stop - 1 do
    local record = batch.records + i
    local bytes = open.bytes + record.length + #newline
    if bytes > limits.bytes and open.count > 0 then return i end
    text:putcdata(record.data, record.length):put(newline)
    open.count, open.bytes = open.count + 1, bytes
  end
  return stop
end

---@param parcel any an `ls_parcel *`
function Sink:write(parcel)
  local batch, first = parcel.batch, 0
  if parcel.messages == 0 then
    self.header, first =
      ffi.string(batch.records[0].data, batch.records[0].length) .. "\n", batch.count
  end
  while first < batch.count and self.s3 do
    if not self.open then
      self.open = Upload.new(self.task.options)
      self.text:put(self.header or "")
      self.open.bytes = #self.text
    end
    local stop = self:fill(batch, first)
    if stop > first then self.open:hold(parcel, stop - first) end
    self:pack_text(false)
    if stop < batch.count or self.open.count == self.task.options.batch.count then self:roll() end
    first = stop
  end
  C.ls_parcel_done(parcel, first == batch.count)
end

--- While much of the budget is spent, sources flush all the time. An early object would free none of
--- it, so that is put off.
---@return boolean
function Sink:is_due()
  local open, now = self.open, C.ls_clock()
  if not open then return false end
  if not self.s3 or now >= open.opened_at + self.task.options.batch.period then return true end
  if not open.flushed_at then return false end
  return C.ls_job_bytes_in_flight(core.context.job) < self.task.budget / 2
    or now > open.flushed_at + LONGEST_PUT_OFF
end

--- Takes the inbox's events in order, until the sink is closed.
function Sink:run()
  local events, arrived = scheduler.queue(), scheduler.condition()
  scheduler.listen(function(event)
    if event.kind == C.LS_REVOKED then return self:give_up() end
    events:push { kind = event.kind, pointer = event.pointer }
    arrived:notify()
  end, 0)
  repeat
    local event = events:length() > 0 and events:pop() or {}
    if event.kind == C.LS_BATCH then
      self:write(ffi.cast("ls_parcel *", event.pointer))
      scheduler.pause() -- for the part that is being sent
    elseif event.kind and self.open then
      self.open.flushed_at = self.open.flushed_at or C.ls_clock()
    elseif not event.kind then
      arrived:wait(self.open and math.min(self.task.options.batch.period, LOOK_SECONDS))
    end
    if event.kind == C.LS_DRAIN or self:is_due() then self:roll() end
  until event.kind == C.LS_DRAIN
  self.parts:await(0)
end

return agent.main(function(task)
  local session, compression = Session.new(task.options), task.options.compression
  local self = setmetatable({
    task = task,
    s3 = session and S3.new(session, Errand.new()),
    compressor = compression ~= C.LS_PLAIN
      and ffi.gc(C.ls_compressor_new(compression), C.ls_compressor_free),
    newline = task.options.format == "bytes" and "" or "\n",
    text = buffer.new(),
  }, Sink)
  self.parts = Backlog.new(1, 1, function(parts) self:store(parts[1]) end)
  self:run()
end)
