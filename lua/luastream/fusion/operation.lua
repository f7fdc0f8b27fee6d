--- One call of a user's function inside a fused loop.
local Survey = require "luastream.fusion.survey"
local paths = require "luastream.fusion.paths"
local usage = require "luastream.fusion.usage"

--- What becomes of the function's result:
---@alias luastream.Role
---| "map" # it replaces the doc
---| "expand" # each of its elements is a message
---| "filter" # it keeps or drops the message
---| "consume" # nothing; the message is done
---| "key" # it becomes `msg.key`
---| "destination" # `after` makes of it the topic that a sink sends it to
---| "fetch" # `after` makes of it the second argument of the next operation
---| "fold" # the stage's folder calls it, with an accumulator first and what was fetched as the key
---| "note" # `after` makes of it a note for the stage

---@class luastream.Operation
---@field role luastream.Role
---@field fn function
---@field after? fun(result: any, run: luastream.Run): any
---@field takes_fetched? boolean
---@field drops_nil? boolean a map whose function drops a message by returning nothing
---@field node luastream.Node
---@field uses luastream.Paths the fields of the doc
---@field result_keys table<string, true>? all that its result can have
---@field bindings table<luastream.Binding, true>? those two are right only while these hold
---@field sees_doc boolean false if it at most hands the doc back
---@field sees_message boolean
---@field sees_parts boolean it may reject a part of a list, so it has a loop to itself
---@field sees_bytes boolean it may call `msg:bytes()`, so the steps above must have been encoded

local REJECTS_PARTS = { map = true, expand = true, filter = true, consume = true }

local RESULTS = { map = "encoded", expand = "encoded", filter = "tested", consume = "tested" }

local operation = {}

--- Completes an operation with what its function uses.
---@param spec { role: luastream.Role, fn: function, after: function?, takes_fetched: boolean?, drops_nil: boolean? }
---@param node luastream.Node
---@param survey? luastream.Survey of the whole plan; without it no call is followed
---@return luastream.Operation
function operation.analyse(spec, node, survey)
  local is_fold = spec.role == "fold"
  local how = {
    survey = survey or Survey.new { spec.fn },
    may_return = spec.role == "map",
    -- The results of a list are matched with its parts by their tables.
    result = not node.follows_batch and RESULTS[spec.role] or nil,
    follows_calls = survey ~= nil,
  }
  local uses, result_keys, bindings = usage(spec.fn, is_fold and 2 or 1, how)
  local message =
    usage(spec.fn, (spec.takes_fetched or is_fold) and 3 or 2, { survey = how.survey })
  local is_unknown = message.whole == true or message.scanned ~= nil
  local sees_parts = REJECTS_PARTS[spec.role]
      and node.follows_batch
      and (is_unknown or message.children.parts ~= nil)
    or false
  if sees_parts then
    uses, result_keys = paths.root(true), nil
  end
  local is_used_whole = uses.whole == true or uses.moved or uses.scanned ~= nil
  return {
    sees_parts = sees_parts,
    role = spec.role,
    fn = spec.fn,
    after = spec.after,
    takes_fetched = spec.takes_fetched,
    drops_nil = spec.drops_nil,
    node = node,
    uses = uses,
    result_keys = result_keys,
    bindings = bindings,
    sees_doc = is_used_whole or uses.tested or next(uses.children) ~= nil,
    sees_message = is_unknown or paths.each(message)() ~= nil,
    sees_bytes = is_unknown or message.children.bytes ~= nil,
  }
end

--- Whether a call could change the doc or keep a table of it, even if its helpers are replaced.
---@param analysed luastream.Operation
---@return boolean
function operation.may_change_doc(analysed)
  return analysed.bindings ~= nil or paths.may_change(analysed.uses)
end

return operation
