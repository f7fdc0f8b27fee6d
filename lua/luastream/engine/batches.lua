--- Small operations on batches, which stages share.
local C = require("luastream.core").C
local ffi = require "ffi"
local scheduler = require "luastream.engine.scheduler"
local settings = require "luastream.settings"

--- Takes over a batch. It may wait, which is how back pressure travels upstream.
---@alias luastream.Emit fun(batch: luastream.Batch)

local batches = {}

--- An empty batch that tells the stages below to flush, or that the lane has ended.
---@param mark integer
---@param lane integer
---@return luastream.Batch
function batches.marker(mark, lane)
  local batch = C.ls_batch_new(nil, lane)
  batch.mark = mark
  return batch
end

--- A new batch of the records from `first` up to, but without, `stop`.
---@param batch luastream.Batch
---@param first integer
---@param stop integer
---@return luastream.Batch
function batches.slice(batch, first, stop)
  local piece = C.ls_batch_derive(batch)
  for i = first, stop - 1 do
    C.ls_batch_add(piece, batch.records + i)
  end
  return piece
end

--- Takes over a batch, and returns one like it that no other branch has.
---@param batch luastream.Batch
---@return luastream.Batch
function batches.unshared(batch)
  local own = batches.slice(batch, 0, batch.count)
  C.ls_batch_settle(batch)
  return own
end

--- Calls `listener` once, when all that is made from a batch has got as far as `goal`, or will not.
---@param batch luastream.Batch one that no other branch shares
---@param goal integer an `ls_watch`
---@param listener fun(arrived: boolean) it must not wait
function batches.watch(batch, goal, listener)
  local port
  port = scheduler.listen(function(event)
    scheduler.close(port)
    listener(event.value == 1)
  end)
  C.ls_batch_watch(batch, port, goal)
end

--- Emits a batch, or settles it if nothing is left in it.
---@param emit luastream.Emit
---@param batch luastream.Batch
function batches.pass_on(emit, batch)
  if batch.count == 0 and batch.mark == C.LS_DATA then return C.ls_batch_settle(batch) end
  return emit(batch)
end

--- Replaces a batch by one to which `each` adds what becomes of each record.
---@param batch luastream.Batch
---@param each fun(out: luastream.Batch, record: luastream.Record)
---@return luastream.Batch
function batches.map(batch, each)
  local out = C.ls_batch_derive(batch)
  for i = 0, batch.count - 1 do
    each(out, batch.records + i)
  end
  C.ls_batch_settle(batch)
  return out
end

--- `batches.map` as a stage.
---@param emit luastream.Emit
---@param each fun(out: luastream.Batch, record: luastream.Record)
---@return luastream.Emit
function batches.per_record(emit, each)
  return function(batch)
    batches.pass_on(emit, batch.mark == C.LS_DATA and batches.map(batch, each) or batch)
  end
end

local whole_document = ffi.new("ls_field", { read = true })

--- A cursor whose only slot is the document. Free it.
---@param batch luastream.Batch?
---@return luastream.Cursor
function batches.cursor(batch)
  local cursor = C.ls_cursor_new(batch, settings.max_message)
  cursor.fields, cursor.field_count = whole_document, 1
  return cursor
end

--- Replaces a batch by one that `each` fills through a cursor on each healthy record.
---@param batch luastream.Batch
---@param each fun(cursor: luastream.Cursor)
---@return luastream.Batch
function batches.rewrite(batch, each)
  local cursor, out = batches.cursor(nil), C.ls_batch_derive(batch)
  cursor.out, cursor.guarded = out, true
  for i = 0, batch.count - 1 do
    local record = batch.records + i
    if record.failure == nil and C.ls_cursor_visit(cursor, record) then
      each(cursor)
    else
      C.ls_batch_add(out, record)
    end
  end
  C.ls_cursor_free(cursor)
  C.ls_batch_settle(batch)
  return out
end

return batches
