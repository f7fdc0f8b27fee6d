--- The counters that the engine keeps for a job. They share a name space with `ls.counter`.
local core = require "luastream.core"
local ffi = require "ffi"

local C = core.C

local tally = { PREFIX = "luastream." }

---@alias luastream.Tally "read"|"delivered"|"failed"|"dead_lettered"|"queued"|"repaired"|"bytes_total"|"bytes_done"|"terminals"

---@param name luastream.Tally
---@param job? any by default, this worker's
---@return any counter
function tally.counter(name, job)
  return C.ls_job_counter(job or core.context.job, tally.PREFIX .. name)
end

--- Returns the new total.
---@param name luastream.Tally
---@param amount number
---@param job? any
---@return number
function tally.add(name, amount, job) return C.ls_counter_add(tally.counter(name, job), amount) end

--- The counters that scripts have made, oldest first.
---@param job? any
---@return { name: string, total: number }[]
function tally.of_scripts(job)
  local counters = {}
  job = job or core.context.job
  for n = 0, math.huge do
    if C.ls_job_counter_name(job, n) == nil then break end
    local name = ffi.string(C.ls_job_counter_name(job, n))
    if name:sub(1, #tally.PREFIX) ~= tally.PREFIX then
      counters[#counters + 1] =
        { name = name, total = C.ls_counter_add(C.ls_job_counter(job, name), 0) }
    end
  end
  return counters
end

--- Counts the bytes that this thread's encoder has replaced because they were not UTF-8.
function tally.add_repairs()
  local repairs = C.ls_json_take_repairs()
  if repairs > 0 then tally.add("repaired", repairs) end
end

return tally
