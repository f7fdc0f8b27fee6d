--- State that a script's steps share. A step that can reach any runs on the first thread, in order.
local plan = require "luastream.plan"
local script = require "luastream.script"

local shared = {
  ---@type table<any, true>
  objects = setmetatable({}, { __mode = "k" }),
  --- This is not the job's first thread.
  is_helper = false,
}

---@type table<string, table>
local states = {}

--- The table of that name.
---@param name string
---@return table
function shared.state(name)
  if type(name) ~= "string" then script.fail "ls.state: the name must be text" end
  if plan.sealed and shared.is_helper then
    script.fail "ls.state: with several threads or a blocking step, get the table in the body of the script"
  end
  states[name] = states[name] or {}
  shared.objects[states[name]] = true
  return states[name]
end

---@param value any
---@return boolean
function shared.is_object(value) return shared.objects[value] == true end

function shared.reset() states = {} end

shared.objects[shared.state] = true

return shared
