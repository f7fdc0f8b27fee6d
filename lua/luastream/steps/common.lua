--- What several steps share.
local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local schema = require "luastream.schema"

local common = {}

common.name_option = schema.text("name", { doc = "what errors and `check` call the step" })

--- For every step that calls a function of the user's.
common.call_options = {
  common.name_option,
  schema.count("concurrency", {
    min = 1,
    max = 10000,
    doc = "so many calls at once while they wait; those of one key take turns",
  }),
  schema.boolean(
    "ordered",
    { default = true, doc = "false lets results leave as their calls end" }
  ),
  schema.boolean(
    "blocking",
    { default = false, doc = "call on threads of its own, as many as `concurrency`" }
  ),
}

--- A step that is one call of the user's function.
---@param name string
---@param role luastream.Role
---@param doc string
---@return luastream.Step
function common.calling(name, role, doc)
  return {
    name = name,
    doc = doc,
    arguments = { schema.callback("fn", { doc = "called as `fn(doc, msg)`" }) },
    options = common.call_options,
    operations = function(args) return { { role = role, fn = args.fn } } end,
  }
end

--- Emits a batch in pieces, holding each healthy record back for as long as `delay` says.
---@param job luastream.Job
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param emit luastream.Emit
---@param delay fun(position: integer): number seconds; asked again after each wait
function common.pace(job, stage, batch, emit, delay)
  local first = 0
  for i = 0, batch.count - 1 do
    local seconds = batch.records[i].failure == nil and delay(i) or 0
    while seconds > 0 do
      if first < i then
        emit(batches.slice(batch, first, i))
        first = i
      elseif not job:wait(stage, batch, seconds) then
        return job:discard(stage, batch, first)
      end
      seconds = delay(i)
    end
  end
  if first == 0 then return batches.pass_on(emit, batch) end
  local rest = batches.slice(batch, first, batch.count)
  C.ls_batch_settle(batch)
  emit(rest)
end

return common
