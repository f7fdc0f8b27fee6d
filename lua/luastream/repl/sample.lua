--- The first messages of a source, read once without leaving a trace, for previews to replay.
local batches = require "luastream.engine.batches"
local codec = require "luastream.json.codec"
local connectors = require "luastream.connectors"
local core = require "luastream.core"
local ffi = require "ffi"
local interrupt = require "luastream.repl.interrupt"
local read = require "luastream.library.read"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"

local C = core.C

---@class luastream.Sample
---@field endpoint luastream.Endpoint
---@field batch luastream.Batch its records, with those that cannot be decoded
---@field timed_out boolean
local Sample = { MOST_MESSAGES = 100, LONGEST_SECONDS = 5 }
Sample.__index = Sample

local MOST_BYTES, FULL = 2 ^ 24, "the sample is full"

--- A replay needs neither room nor commits.
local unheard = scheduler.listen(function() end)

--- Keeps the first records of a batch, and takes it over. No source may count them as delivered.
---@package
---@param batch luastream.Batch
---@return string? reason to stop
function Sample:add(batch)
  local cursor, kept = batches.cursor(batch), self.batch
  local function is_full()
    return kept.count >= Sample.MOST_MESSAGES or C.ls_batch_length(kept) >= MOST_BYTES
  end
  cursor.stop_at_failure = true
  repeat
    cursor.out = C.ls_batch_derive(batch)
    if C.ls_cursor_next(cursor) then C.ls_cursor_keep(cursor) end
    C.ls_batch_adopt(kept, cursor.out.records, cursor.out.count)
    C.ls_batch_abandon(cursor.out, 0)
  until is_full() or not C.ls_cursor_has_more(cursor)
  C.ls_cursor_free(cursor)
  C.ls_batch_abandon(batch, 0)
  return is_full() and FULL or nil
end

--- Raises if the source cannot be read.
---@param address string
---@param options? table
---@return luastream.Sample
function Sample.take(address, options)
  if address == "-" then
    script.fail "stdin is the REPL's own input; sample a file, or <(COMMAND)"
  end
  local endpoint = connectors.peeking_source("ls.from", address, options)
  endpoint.connector.check(endpoint, nil, { inputs = {} })
  local batch = ffi.gc(C.ls_batch_new(nil, 0), C.ls_batch_settle)
  local self = setmetatable({ endpoint = endpoint, batch = batch }, Sample)
  local reason = read.batches(
    endpoint,
    function(more) return self:add(more) end,
    Sample.LONGEST_SECONDS
  )
  C.ls_job_free_connectors(core.context.job)
  interrupt.check()
  self.timed_out = reason == read.TIME_IS_UP
  if reason and reason ~= FULL and not self.timed_out then error(reason, 0) end
  return self
end

--- A source that gives the sample.
---@return luastream.Endpoint
function Sample:replay()
  local function start(_, lane, port)
    local job, count = core.context.job, self.batch.count
    local source = C.ls_fed_source(job, port, lane, unheard)
    if count > 0 then
      local copy = C.ls_batch_new(job, lane)
      C.ls_batch_adopt(copy, self.batch.records, count)
      C.ls_source_deliver(source, copy, count)
    end
    C.ls_source_end(source, C.LS_EXHAUSTED)
    return { stop = function() end }
  end
  return {
    connector = { start = start },
    label = self.endpoint.label,
    options = { format = self.endpoint.options.format },
    replayable = true,
  }
end

---@type table<string, luastream.Sample> by address and options
local taken = {}

--- As `take`, but each source is read only once.
---@param address string
---@param options? table
---@return luastream.Sample
function Sample.of(address, options)
  local name = address .. (options and codec.encode(options) or "")
  taken[name] = taken[name] or Sample.take(address, options)
  return taken[name]
end

--- Has every source read again when it is next needed.
function Sample.forget_all() taken = {} end

return Sample
