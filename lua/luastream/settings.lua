--- What `ls.configure` sets, for this state's script.
local schema = require "luastream.schema"

local fields = {
  schema.count("threads", {
    default = 1,
    min = 1,
    max = 256,
    doc = "Lua threads for the steps that keep no state; `--threads` overrides it",
  }),
  schema.size("memory", {
    default = "32MiB",
    doc = "the budget for messages in flight; when it is spent, sources wait",
  }),
  schema.size("state_memory", {
    min = "64KiB",
    doc = "the memory for accumulators, beyond which they spill to disk; by default half of `memory` if that is set, else 128 MiB",
  }),
  schema.size("max_message", {
    default = "64MiB",
    min = 1,
    max = "1GiB",
    doc = "a larger message fails, whether it is read or made",
  }),
  schema.duration("restart", {
    doc = "after a failure, wait this long and read on from the last acknowledged position, instead of exiting",
  }),
  schema.duration("drain_timeout", {
    default = "25s",
    max = "24h",
    min = 0,
    doc = "how long SIGINT or SIGTERM waits for messages in flight before exit status 1",
  }),
}

---@class luastream.Settings
---@field threads integer
---@field memory number
---@field state_memory number?
---@field max_message integer
---@field drain_timeout number
---@field restart number?
--- Set by the command line:
---@field until_end boolean?
---@field data string? the store's folder
---@field watch boolean?
---@field is_checking boolean? the script will not run
---@field most_memory number? a service's share of its cap
---@field is_observed boolean? metrics are served
local settings = schema.options("ls.configure", fields, {})

settings.fields = fields

---@type table, boolean? what the script that loads has set, and whether another one runs meanwhile
local chosen, is_aside = {}, nil

--- Puts a script's settings in force.
---@param values table
function settings.apply(values)
  for _, field in ipairs(fields) do
    settings[field.name] = values[field.name]
  end
  settings.memory = math.min(settings.memory, settings.most_memory or math.huge)
end

--- Returns the table that gets the settings of the script that is about to load.
---@param aside? boolean they do not count until they are applied
---@return luastream.Settings
function settings.begin(aside)
  chosen, is_aside = schema.options("ls.configure", fields, {}), aside
  if not aside then settings.apply(chosen) end
  return chosen
end

---@param given table
function settings.configure(given)
  local checked = schema.options("ls.configure", fields, given)
  for name in pairs(given or {}) do
    chosen[name] = checked[name]
  end
  chosen.state_memory = chosen.state_memory or (given or {}).memory and checked.memory / 2
  if not is_aside then settings.apply(chosen) end
end

return settings
