--- What the handlers share.
local C = require("luastream.core").C
local failures = require "luastream.engine.failures"
local log = require "luastream.library.log"
local origins = require "luastream.engine.origins"
local schema = require "luastream.schema"
local script = require "luastream.script"

local common = {}

common.when_option = schema.callback("when", {
  doc = "`when(err)` says whether to take a failure; one that is not taken goes to the next handler",
})

--- Whether a handler takes a failure. If its `when` raises, it does not.
---@param node luastream.Node
---@param err luastream.Error
---@param failed luastream.Record
---@return boolean
function common.takes(node, err, failed)
  if failed.envelope.caught_by >= node.id then return false end
  if not node.args.when then return true end
  local ok, result = xpcall(node.args.when, script.trap, err)
  if ok then return result and true or false end
  local text, where = script.untrap(result)
  log.limited(
    node,
    "error",
    ("%s: the when of :%s raised: %s"):format(where or node.where, node.step.name, text)
  )
  return false
end

--- Tells the steps above that wait for verdicts that a message will not be delivered.
---@param stage luastream.Stage
---@param serial number
function common.announce_drop(stage, serial)
  for _, listener in ipairs(stage.drop_listeners) do
    listener(serial)
  end
end

--- A stage that gives `handle` each message behind the failures that it takes, once, as it entered
--- the guarded steps. All other records keep their places in `out`, where `handle` may add its own.
---@param node luastream.Node
---@param emit luastream.Emit
---@param handle fun(out: luastream.Batch, origin: luastream.Record, err: luastream.Error, failed: luastream.Record, route: integer)
---@return luastream.Emit
function common.taking(node, emit, handle)
  -- The results of one message may fill several batches, so the latest that failed are remembered.
  local earlier = {}
  return function(batch)
    if batch.failures == 0 then return emit(batch) end
    local out, taken, before = C.ls_batch_derive(batch), {}, {}
    if not failures.are_late(batch) then
      before, earlier = earlier, taken
    end
    for i = 0, batch.count - 1 do
      local record = batch.records + i
      local err = record.failure ~= nil and failures.error_of(record)
      if not err or not common.takes(node, err, record) then
        C.ls_batch_add(out, record)
      elseif record.origin == nil and not record.gathered then -- it is its own origin
        handle(out, record, err, record, record.route)
      else
        for _, origin in ipairs(origins.add(taken, record)) do
          if not origins.has(before, origin) then
            handle(out, origin.record, err, record, origin.route)
          end
        end
      end
    end
    C.ls_batch_settle(batch)
    emit(out)
  end
end

return common
