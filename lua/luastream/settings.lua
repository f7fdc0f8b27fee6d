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
---@field max_message integer
---@field drain_timeout number
---@field restart number?
---@field until_end boolean? set by the command line
local settings = schema.options("ls.configure", fields, {})

settings.fields = fields

---@param given table
function settings.configure(given)
  local checked = schema.options("ls.configure", fields, given)
  for name in pairs(given or {}) do
    settings[name] = checked[name]
  end
end

function settings.reset()
  local defaults = schema.options("ls.configure", fields, {})
  for _, field in ipairs(fields) do
    settings[field.name] = defaults[field.name]
  end
end

return settings
