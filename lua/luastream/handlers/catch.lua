local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local codec = require "luastream.json.codec"
local common = require "luastream.handlers.common"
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

---@type luastream.Step
return {
  name = "catch",
  doc = "Replaces a failed message, or drops it.",
  arguments = {
    function_or_log("fn", {
      doc = '`fn(err, doc, msg)` returns a doc that goes on, or `ls.drop`; `doc` is nil if it could not be decoded. `"log"` logs and drops',
    }),
  },
  options = { common.when_option, steps.name_option },
  handler = true,
  build = function(stage)
    local node, lock = assert(stage.node), scheduler.lock()
    local routing = node.ending and node.ending.sink and node.ending.sink.routing or {}

    local function replace(out, origin, err, route)
      lock:acquire()
      local cursor = batches.cursor(nil)
      cursor.out, cursor.guarded = out, stage.guarded
      local run = message.run(cursor)
      run.step = node.id
      local before = out.count
      local ok, problem = xpcall(call, script.trap, run, node.args.fn, err, origin, routing)
      if not ok or problem or run.rejected then runtime.fail(run, ok, problem) end
      if out.count > before then out.records[before].route = route end
      run.cursor = nil
      C.ls_cursor_free(cursor)
      tally.add_repairs()
      lock:release()
    end

    local function handle(out, origin, err, failed, route)
      local before, failures_before = out.count, out.failures
      if node.args.fn == "log" then
        log.warn(("%s: %s"):format(failures.headline(failed, err), err.message))
      else
        replace(out, origin, err, route)
      end
      if out.failures == failures_before then tally.add("failed", 1) end
      if out.count == before then common.announce_drop(stage, origin) end
    end

    return function(emit)
      return common.taking(node, function(out) batches.pass_on(emit, out) end, handle)
    end
  end,
}
