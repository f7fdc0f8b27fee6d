--- Calling a fold's function, for a message at hand or for one that was kept.
local batches = require "luastream.engine.batches"
local core = require "luastream.core"
local ffi = require "ffi"
local initial = require "luastream.folds.initial"
local key = require "luastream.key"
local message = require "luastream.engine.message"
local runtime = require "luastream.fusion.runtime"
local schema = require "luastream.schema"

local C = core.C

local calls = {
  arguments = { schema.callback("fn", { doc = "`fn(acc, doc, msg)` returns the new `acc`" }) },
  options = {
    schema.text("name", { doc = "that of its state; one that is stored needs it" }),
    schema.key("key", { doc = "one `acc` for each; without it, one in all" }),
    schema.callback("initial", { doc = "`initial()` makes the first `acc`; by default it is nil" }),
  },
}

--- What a fold runs for each message: it finds the key, and has its stage's folder do the rest.
---@param args table
---@return table[]
function calls.operations(args)
  initial.watch(args.fn)
  return {
    { role = "fetch", fn = args.key and key.getter(args.key) or function() end, after = key.text },
    { role = "fold", fn = args.fn },
  }
end

--- The next accumulator. Raises if there is none.
---@param args { fn: function, initial: function? }
---@param acc any
---@param doc any
---@param msg luastream.Message?
---@return any
function calls.fold(args, acc, doc, msg)
  if acc == nil and args.initial then acc = initial.copy(args.initial()) end
  local result = args.fn(acc, doc, msg)
  if result == nil then error("the function returned nothing; return the accumulator", 0) end
  if type(result) ~= "table" or rawequal(result, acc) or rawequal(result, doc) then
    return result
  end
  return initial.own(result, acc == nil)
end

---@return luastream.Cursor
local function new_cursor() return (ffi.gc(batches.cursor(nil), C.ls_cursor_free)) end

--- Makes the function that gives a record's doc and `msg`, which are valid until its next call.
---@return fun(record: luastream.Record): any, luastream.Message
local function new_reader()
  local cursor = new_cursor()
  local run = message.run(cursor)
  return function(record)
    C.ls_cursor_visit(cursor, record)
    run.changes = false
    return runtime.load(cursor, cursor.slots[0]), message.new(run)
  end
end

--- Makes the first `count` of some logged calls again.
---@param folder luastream.Folder
---@param value any
---@param log luastream.Call.Logged[]
---@param count integer
---@return any
function calls.replay(folder, value, log, count)
  local read = new_reader()
  for i = 1, count do
    local record = log[i].batch.records + log[i].position
    local doc, msg = read(record)
    value = folder:step(value, doc, msg, log[i].note, record)
  end
  return value
end

--- A message as a state keeps it.
---@class luastream.Packed
---@field record string with its key, headers and time
---@field meta string?
---@field path string?
---@field entry string?
---@field topic string?
---@field partition integer?
---@field offset number?
---@field line number?

local PACKED_TEXTS = { "meta", "path", "entry", "topic" }

--- A message for `fold_packed`.
---@param record luastream.Record
---@return luastream.Packed
function calls.pack(record)
  local memory = C.ls_batch_new(nil, 0)
  local envelope = record.envelope
  local packed = { record = core.text(C.ls_record_pack(memory, record)), line = record.line }
  C.ls_batch_settle(memory)
  for _, name in ipairs(PACKED_TEXTS) do
    packed[name] = core.text(envelope[name]) or nil
  end
  if packed.topic then
    packed.partition, packed.offset = envelope.partition, envelope.offset
  end
  return packed
end

--- Adds a packed message to a batch.
---@param memory luastream.Batch
---@param packed luastream.Packed
---@return luastream.Record
local function unpack_into(memory, packed)
  C.ls_record_unpack(memory, packed.record, #packed.record)
  local record = memory.records + memory.count - 1
  local envelope = C.ls_batch_envelope(memory, record.envelope)
  for _, name in ipairs(PACKED_TEXTS) do
    message.store(memory, envelope[name], packed[name])
  end
  envelope.partition, envelope.offset = packed.partition or 0, packed.offset or 0
  record.envelope, record.line = envelope, packed.line or 0
  return record
end

---@param args table
---@param acc any
---@param packed luastream.Packed[]
---@return any
function calls.fold_packed(args, acc, packed)
  local read = new_reader()
  local memory = ffi.gc(C.ls_batch_new(nil, 0), C.ls_batch_settle) --[[@as luastream.Batch]]
  for _, each in ipairs(packed) do
    local record = unpack_into(memory, each)
    acc = calls.fold(args, acc, read(record))
  end
  C.ls_batch_settle(ffi.gc(memory, nil))
  return acc
end

--- Takes over a batch, and returns its failures.
---@param out luastream.Batch
---@return luastream.Batch
function calls.only_failures(out)
  if out.failures > 0 then
    return batches.map(out, function(failed, record)
      if record.failure ~= nil then C.ls_batch_add(failed, record) end
    end)
  end
  local nothing = C.ls_batch_derive(out)
  C.ls_batch_settle(out)
  return nothing
end

--- Makes the function that adds a result to a batch, which raises if it cannot.
---@param emit fun(cursor: luastream.Cursor, value: any): string?
---@return fun(batch: luastream.Batch, like: luastream.Record?, key: luastream.StateKey?, value: any): any its envelope
function calls.writer(emit)
  local cursor = new_cursor()
  local blank = ffi.new "ls_record"
  return function(batch, like, name, value)
    cursor.out, cursor.record = batch, like and like[0] or blank
    cursor.envelope = like and like.envelope
    C.ls_cursor_rekey(cursor, name or nil, name and #name or 0)
    local problem = emit(cursor, value)
    if problem then
      error(("the result for the key %q cannot be written: %s"):format(name or "", problem), 0)
    end
    return ffi.cast("ls_envelope *", cursor.envelope)
  end
end

return calls
