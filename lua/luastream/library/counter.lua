--- Named totals that all of a job's threads add to.
local core = require "luastream.core"
local script = require "luastream.script"
local tally = require "luastream.engine.tally"

local C = core.C

---@class luastream.Counter
---@field private handle any
local Counter = {}
Counter.__index = Counter

--- Adds to the total, and returns it.
---@param amount? number 1 by default
---@return number
function Counter:add(amount) return C.ls_counter_add(self.handle, amount or 1) end

---@return number
function Counter:get() return C.ls_counter_add(self.handle, 0) end

---@type table<string, luastream.Counter>
local counters = {}

---@param name string
---@return luastream.Counter
return function(name)
  if not counters[name] then
    if type(name) ~= "string" or name:sub(1, #tally.PREFIX) == tally.PREFIX then
      script.fail('ls.counter: the name must be text that does not start with "%s"', tally.PREFIX)
    end
    counters[name] = setmetatable({ handle = C.ls_job_counter(core.context.job, name) }, Counter)
  end
  return counters[name]
end
