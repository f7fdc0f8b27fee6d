--- Writes to a cache that are not confirmed yet. A step does not wait for them, but its results do.
local C = require("luastream.core").C
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local origins = require "luastream.engine.origins"
local scheduler = require "luastream.engine.scheduler"

---@class luastream.Write
---@field await fun(self: luastream.Write): string? returns why it failed, if it did
---@field may_fail boolean else it is waited for until it succeeds, or the job fails

---@class luastream.Dependency
---@field write luastream.Write
--- If it may fail, the message that fails with it:
---@field record luastream.Record?
---@field position integer? where its results begin
---@field step integer?

local writes = {}

---@type table<thread, luastream.Run>
local runs = setmetatable({}, { __mode = "k" })

--- Has the writes of the running task noted in `run`; nil ends that.
---@param run luastream.Run?
function writes.collect_in(run) runs[scheduler.task() or writes] = run end

--- Makes the current message wait for a write. Outside a step, this waits, and raises if it fails.
---@param write luastream.Write
function writes.depend_on(write)
  local run = runs[scheduler.task() or writes]
  if not run then
    local problem = write:await()
    return problem and error(problem, 0)
  end
  run.writes = run.writes or {}
  local last, cursor = run.writes[#run.writes], run.cursor
  if write.may_fail then
    local record = ffi.new("ls_record", cursor.record)
    run.writes[#run.writes + 1] =
      { write = write, record = record, position = cursor.out.count, step = run.step }
  elseif not last or last.write ~= write then
    run.writes[#run.writes + 1] = { write = write }
  end
end

---@param dependencies luastream.Dependency[]
---@param out luastream.Batch
---@return luastream.Batch
local function await_all(dependencies, out)
  local mended, kept, has_just_failed = nil, 0, origins.covered_by {}
  local function keep_until(stop)
    for i = kept, stop - 1 do
      if not has_just_failed(out.records + i) then C.ls_batch_add(mended, out.records + i) end
    end
    kept = stop
  end
  for _, dependency in ipairs(dependencies) do
    local problem, record = dependency.write:await(), dependency.record
    if problem and not dependency.write.may_fail then -- the job has failed
      local nothing = C.ls_batch_derive(out)
      C.ls_batch_abandon(out, out.count)
      if mended then C.ls_batch_settle(mended) end
      return nothing
    elseif problem and record and not has_just_failed(record) then
      mended = mended or C.ls_batch_derive(out)
      keep_until(dependency.position)
      C.ls_batch_add_failure(mended, record, failures.draft(C.LS_ERROR, dependency.step, problem))
      local failed = {}
      origins.add(failed, record)
      has_just_failed = origins.covered_by(failed)
    end
  end
  if not mended then return out end
  keep_until(out.count)
  C.ls_batch_settle(out)
  return mended
end

--- Takes over the results of a run, and returns them once its writes are confirmed. A message whose
--- write has failed stands there as a failure, in place of its results.
---@param run luastream.Run
---@param out luastream.Batch
---@return luastream.Batch
function writes.confirm(run, out) return run.writes and await_all(run.writes, out) or out end

return writes
