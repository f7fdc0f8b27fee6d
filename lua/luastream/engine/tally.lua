--- The counters that the engine keeps for a job. They share a name space with `ls.counter`.
local core = require "luastream.core"
local ffi = require "ffi"

local C, own_job = core.C, core.context.job

local tally = { PREFIX = "luastream." }

---@alias luastream.Tally string such as "read", "delivered", "failed" or "dead_lettered"

--- A state has to do with one job at a time.
local counters, counters_job = {}, nil

--- Makes the counters of a job this state's own.
---@param job any
function tally.adopt(job) own_job = job end

---@param name luastream.Tally
---@param job? any by default, this worker's
---@return any counter
function tally.counter(name, job)
  job = job or own_job
  if not rawequal(job, counters_job) then
    counters, counters_job = {}, job
  end
  counters[name] = counters[name] or C.ls_job_counter(job, tally.PREFIX .. name)
  return counters[name]
end

--- Returns the new total.
---@param name luastream.Tally
---@param amount number
---@param job? any
---@return number
function tally.add(name, amount, job) return C.ls_counter_add(tally.counter(name, job), amount) end

---@param name luastream.Tally
---@param total number
function tally.set(name, total) C.ls_counter_set(tally.counter(name), total) end

--- All of a job's counters, oldest first.
---@param job? any
---@return { name: string, total: number }[] engine ours, by their names here
---@return { name: string, total: number }[] scripts those that scripts have made
function tally.list(job)
  local ours, theirs = {}, {}
  job = job or own_job
  for n = 0, math.huge do
    if C.ls_job_counter_name(job, n) == nil then break end
    local name = ffi.string(C.ls_job_counter_name(job, n))
    local total, is_ours =
      C.ls_counter_add(C.ls_job_counter(job, name), 0), name:find(tally.PREFIX, 1, true) == 1
    table.insert(
      is_ours and ours or theirs,
      { name = is_ours and name:sub(#tally.PREFIX + 1) or name, total = total }
    )
  end
  return ours, theirs
end

---@param job? any
---@return { name: string, total: number }[]
function tally.of_scripts(job) return (select(2, tally.list(job))) end

--- Counts the bytes that this thread's encoder has replaced because they were not UTF-8.
function tally.add_repairs()
  local repairs = C.ls_json_take_repairs()
  if repairs > 0 then tally.add("repaired", repairs) end
end

return tally
