--- What a job's first worker tells the control state about its script.
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local plan = require "luastream.plan"

local C = core.C

---@class luastream.StepSummary
---@field id integer
---@field key string
---@field pipeline string
---@field title string
---@field where string?
---@field blocks boolean? it is meant to
---@field source string? the label of one that it reads
---@field group string?
---@field sink string?
---@field origins string[]? the labels of the sources above that sink
---@field is_handler boolean?
---@field state string? the name under which the store keeps it
---@field is_retired boolean
---@field counters table<luastream.Meter, any>? the monitor's

---@class luastream.Summary
---@field drain_timeout number
---@field memory number
---@field steps luastream.StepSummary[] the latest version's first

local summary = {}

---@param node luastream.Node
---@return string[] labels
local function origins_of(node)
  local labels = {}
  for _, above in ipairs(plan.sources_above(node)) do
    labels[#labels + 1] = not above.source.is_queue and above.source.label or nil
  end
  return labels
end

---@param node luastream.Node
---@param is_retired boolean
---@return luastream.StepSummary
local function of_step(node, is_retired)
  return {
    id = node.id,
    key = node.key,
    pipeline = node.pipeline,
    title = node.title,
    where = node.where,
    blocks = node.args.blocking or node.source and type(node.source.address) == "function",
    source = node.source and node.source.label,
    group = node.source and node.source.options.group,
    sink = node.sink and node.sink.label,
    state = node.is_durable and node.state_name or nil,
    origins = node.sink and origins_of(node),
    is_handler = node.step.handler,
    is_retired = is_retired,
  }
end

---@param latest luastream.Version
---@param running luastream.Version[]
function summary.send(latest, running)
  local steps, versions = {}, { latest }
  for _, version in ipairs(running) do
    versions[#versions + 1] = version ~= latest and version or nil
  end
  for _, version in ipairs(versions) do
    for _, node in ipairs(version.nodes) do
      steps[#steps + 1] = of_step(node, version ~= latest)
    end
  end
  local json = codec.encode {
    drain_timeout = latest.settings.drain_timeout,
    memory = latest.settings.memory,
    steps = steps,
  }
  C.ls_port_send(core.context.parent, C.LS_RUNNING, 0, C.strdup(json))
end

---@param event any an LS_RUNNING
---@return luastream.Summary
function summary.take(event) return (codec.decode(core.take_text(event.pointer))) end

return summary
