local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local codec = require "luastream.json.codec"
local common = require "luastream.handlers.common"
local concurrent_stage = require "luastream.engine.concurrent_stage"
local failures = require "luastream.engine.failures"
local log = require "luastream.library.log"
local message = require "luastream.engine.message"
local runtime = require "luastream.fusion.runtime"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local script = require "luastream.script"
local steps = require "luastream.steps.common"
local tally = require "luastream.engine.tally"

local function_or_log = schema.predicate(
  'a function or "log"',
  function(value) return type(value) == "function" or value == "log" end
)

--- Calls the function for one message, and adds its result. Returns as a fused loop's body does.
---@param run luastream.Run
---@param fn function
---@param err luastream.Error
---@param origin luastream.Record
---@param routing table[] the operations of a sink above, which the result has not been through
---@return string? problem
local function call(run, fn, err, origin, routing)
  local cursor, doc = run.cursor, nil
  if C.ls_cursor_visit(cursor, origin) then doc = runtime.load(cursor, cursor.slots[0]) end
  local result = fn(err, doc, message.new(run))
  if run.rejected or rawequal(result, codec.drop) then return end
  if result == nil then return runtime.NOTHING_RETURNED end
  for _, operation in ipairs(routing) do
    local chosen = operation.fn(result, message.new(run))
    if operation.role == "key" then message.set_key(run, chosen) end
    if operation.role == "destination" then
      message.set_destination(run, operation.after(chosen))
    end
  end
  local problem = run.changes and message.commit(run)
  if problem then return problem end
  if type(doc) ~= "table" and rawequal(result, doc) then return C.ls_cursor_keep(cursor) end
  return runtime.emit(cursor, result)
end

--- In a failed record's `entry`: this handler has taken it, and its origin is the message.
local TAKEN = 2 ^ 32 - 1

--- Calls the handler's function. To a stage whose calls overlap, it is a loop.
---@class luastream.Catcher: luastream.Loop
---@field stage luastream.Stage
---@field turn luastream.Lock
local Catcher = {}
Catcher.__index = Catcher

function Catcher:fork()
  return setmetatable({ stage = self.stage, turn = scheduler.lock() }, Catcher)
end

--- Adds what becomes of a message to `out`. Returns false if that is nothing.
---@param out luastream.Batch
---@param origin luastream.Record
---@param err luastream.Error
---@param route integer
---@return boolean
function Catcher:replace(out, origin, err, route)
  local node, before, failures_before = assert(self.stage.node), out.count, out.failures
  local routing = node.ending and node.ending.sink and node.ending.sink.routing or {}
  self.turn:acquire()
  local cursor = batches.cursor(nil)
  cursor.out, cursor.guarded = out, self.stage.guarded
  local run = message.run(cursor)
  run.step = node.id
  local ok, problem = xpcall(call, script.trap, run, node.args.fn, err, origin, routing)
  if not ok or problem or run.rejected then runtime.fail(run, ok, problem) end
  if out.count > before then
    local result = out.records + before
    result.route = route
    if node.ending then
      local envelope = C.ls_batch_envelope(out, result.envelope)
      envelope.caught_by, result.envelope = node.id, envelope
      result.origin = result.origin ~= nil and result.origin or origin
    end
  end
  run.cursor = nil
  C.ls_cursor_free(cursor)
  tally.add_repairs()
  self.turn:release()
  if out.failures == failures_before then tally.add("failed", 1) end
  return out.count > before
end

--- The note of a message that was dropped is its serial.
function Catcher:advance(cursor)
  local record, run = cursor["in"].records + C.ls_cursor_position(cursor), message.run(cursor)
  cursor.out = C.ls_batch_derive(cursor["in"])
  if record.failure == nil or record.entry ~= TAKEN then
    C.ls_batch_add(cursor.out, record)
  elseif not self:replace(cursor.out, record.origin, failures.error_of(record), record.route) then
    run.notes[0] = record.origin.serial
  end
  return run
end

---@type luastream.Step
return {
  name = "catch",
  doc = "Replaces a failed message, or drops it.",
  arguments = {
    function_or_log("fn", {
      doc = '`fn(err, doc, msg)` returns a doc that goes on, or `ls.drop`; `doc` is nil if it could not be decoded. `"log"` logs and drops',
    }),
  },
  options = schema.join({ common.when_option }, steps.call_options),
  handler = true,
  loop = function(stage) return setmetatable({ stage = stage }, Catcher):fork() end,
  build = function(stage, job)
    local node, catcher = assert(stage.node), stage.loop --[[@as luastream.Catcher]]

    -- What it makes has not been through the sink's screen above.
    local writer = node.args.fn ~= "log" and job.writers[node.ending]

    local function handle(out, origin, err, failed, route)
      if node.args.fn == "log" then
        log.warn(("%s: %s"):format(failures.headline(failed, err), err.message))
        tally.add("failed", 1)
        return common.announce_drop(stage, origin.serial)
      end
      if not catcher:replace(out, origin, err, route) then
        common.announce_drop(stage, origin.serial)
      end
    end

    --- Where calls overlap, each message is first only marked, for `Catcher:advance`.
    local function mark(out, origin, _, failed, route)
      local marked = C.ls_batch_add(out, failed)
      marked.origin, marked.route, marked.entry = origin, route, TAKEN
      marked.envelope = origin.envelope
    end

    return function(emit, for_retry)
      local function leave(out)
        if writer and stage.guarded and out.count > 0 then out = writer:screen(out, node.ending) end
        batches.pass_on(emit, out)
      end
      if not stage.concurrency or node.args.fn == "log" then
        return common.taking(stage, leave, handle)
      end
      local function deliver(out, notes)
        for _, serial in pairs(notes.all) do
          common.announce_drop(stage, serial)
        end
        leave(out)
      end
      return common.taking(stage, concurrent_stage(job, stage, emit, deliver, for_retry), mark)
    end
  end,
}
