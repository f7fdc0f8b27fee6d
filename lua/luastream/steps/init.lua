--- Every method of a stream. Each is a module of the same name, loaded when it is first used.
local steps = {
  transforms = {
    "map",
    "filter",
    "flat_map",
    "key_by",
    "lookup",
    "batch",
    "reduce",
    "window",
    "dedupe",
    "sample",
    "throttle",
    "take",
    "hold_until",
    "unarchive",
    "consume",
    "to",
  },
  handlers = { "catch", "retry", "dead_letter" },
  ---@type string[]
  names = {},
}

local modules = {}
for folder, names in ipairs { steps.transforms, steps.handlers } do
  for _, name in ipairs(names) do
    steps.names[#steps.names + 1] = name
    modules[name] = (folder == 1 and "luastream.steps." or "luastream.handlers.") .. name
  end
end

---@param name any
---@return luastream.Step?
function steps.find(name) return modules[name] and require(modules[name]) end

return steps
