--- Drives a stage's fused loop over batches, here or on the job's other threads.
local C = require("luastream.core").C
local Window = require "luastream.engine.window"
local batches = require "luastream.engine.batches"
local concurrent_stage = require "luastream.engine.concurrent_stage"
local failures = require "luastream.engine.failures"
local meters = require "luastream.engine.meters"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"
local writes = require "luastream.engine.writes"

--- Batches that each thread may have waiting, so that none idles while the first is busy.
local BATCHES_PER_THREAD = 4
local UNCONFIRMED_BATCHES = 4

local fused_stage = {}

---@param stage luastream.Stage
---@param batch luastream.Batch
local function new_cursor(stage, batch)
  local cursor = C.ls_cursor_new(batch, settings.max_message)
  cursor.guarded = stage.guarded
  cursor.stop_at_failure = not stage.guarded or stage.consumes or false
  return cursor
end

--- Disposes of a batch from a position on.
---@param job luastream.Job
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param first integer
---@param done number? the serial of the last value that was passed on, which may be inside that record
local function discard_rest(job, stage, batch, first, done)
  local rest = batches.slice(batch, first, batch.count)
  if done and rest.records[0].kind >= C.LS_JSON_RUN and rest.records[0].serial <= done then
    rest.records[0].serial = done + 1
  end
  C.ls_batch_settle(batch)
  job:discard(stage, rest)
end

--- Emits what the cursor has made and goes on until its batch is used up, or the stage closes.
---@param job luastream.Job
---@param stage luastream.Stage
---@param cursor luastream.Cursor
---@param advance fun(): luastream.Run? moves the cursor
---@param deliver fun(out: luastream.Batch, run: luastream.Run?)
local function work_through(job, stage, cursor, advance, deliver)
  local batch, counted, first, done = cursor["in"], 0, 0, nil
  repeat
    local run, out = advance(), cursor.out
    -- A call that has been made counts, unless another thread had the batch before it.
    local is_void = not run or (job.failed or stage.unwanted) and not stage.folds
    if is_void and job.refuses(stage, batch) then
      job:discard(stage, out)
      break
    end
    failures.blame(out, assert(stage.blames))
    done = cursor.visited > counted and cursor.record.serial or done
    local feed = done
      and batch.records[0].envelope.attempt == 1
      and job.feeds[stage.reads or stage.decodes]
    if feed then feed:count(batch.lane, cursor.visited - counted, done) end
    if stage.consumes then
      tally.add("delivered", cursor.consumed)
      meters.add("out", stage.last, cursor.consumed)
    end
    counted, first, cursor.consumed = cursor.visited, C.ls_cursor_position(cursor), 0
    -- With no handler below, nothing after a failure may have an effect.
    local doomed = out.failures > 0 and not stage.guarded
    if doomed then stage.closed = true end
    deliver(out, run)
  until doomed or not C.ls_cursor_has_more(cursor) or job:gives_up(stage, batch)
  C.ls_cursor_free(cursor)
  if first == batch.count then return C.ls_batch_settle(batch) end
  discard_rest(job, stage, batch, first, done)
end

---@param job luastream.Job
---@param stage luastream.Stage
---@param emit luastream.Emit takes markers
---@param deliver fun(out: luastream.Batch, run: luastream.Run)
---@return fun(batch: luastream.Batch, given: any)
local function on_this_thread(job, stage, emit, deliver)
  return function(batch, given)
    if batch.mark ~= C.LS_DATA then return emit(batch) end
    local cursor = new_cursor(stage, batch)
    local function may_go_on() return not job.refuses(stage, batch) end
    work_through(
      job,
      stage,
      cursor,
      function() return stage.loop:advance(cursor, given, may_go_on) end,
      deliver
    )
  end
end

--- Runs the loop on this thread, and gives `deliver` each batch of results with its notes.
---@param job luastream.Job
---@param stage luastream.Stage
---@param emit luastream.Emit takes markers
---@param deliver fun(out: luastream.Batch, notes: table)
---@param for_retry? boolean
---@return luastream.Emit
function fused_stage.noting(job, stage, emit, deliver, for_retry)
  if stage.concurrency then return concurrent_stage(job, stage, emit, deliver, for_retry) end
  return on_this_thread(
    job,
    stage,
    emit,
    function(out, run) deliver(writes.confirm(run, out), run.notes) end
  )
end

--- Takes over a batch for a fold. `deliver` gets every result, since the state has changed with it.
---@param job luastream.Job
---@param stage luastream.Stage
---@param batch luastream.Batch
---@param folder luastream.Folder
---@param deliver fun(out: luastream.Batch, run: luastream.Run)
function fused_stage.folding(job, stage, batch, folder, deliver)
  on_this_thread(job, stage, C.ls_batch_settle, deliver)(batch, folder)
end

--- Runs the loop on this thread. Results wait for their writes while the next batch is worked on.
---@param job luastream.Job
---@param stage luastream.Stage
---@param emit luastream.Emit
---@return fun(batch: luastream.Batch, given: any)
function fused_stage.here(job, stage, emit)
  local function leave(batch) batches.pass_on(emit, batch) end
  local window = Window.new(leave, UNCONFIRMED_BATCHES)
  return on_this_thread(job, stage, function(marker) window:pass(marker) end, function(out, run)
    if not run.writes then return window:pass(out) end
    window:add(out.lane, function() leave(writes.confirm(run, out)) end)
  end)
end

--- Has a stage that would only decode leave out the batches that need none of that.
---@param job luastream.Job
---@param stage luastream.Stage
---@param pass luastream.Emit
---@param push luastream.Emit
---@return luastream.Emit
local function sparing_checked(job, stage, pass, push)
  if stage.operations[1] then return push end
  return function(batch)
    if not batch.is_checked then return push(batch) end
    local feed = job.feeds[stage.reads]
    if feed then feed:count(batch.lane, batch.count, batch.records[batch.count - 1].serial) end
    return pass(batch)
  end
end

---@param job luastream.Job
---@param stage luastream.Stage
---@param emit luastream.Emit
---@param for_retry? boolean
---@return luastream.Emit
function fused_stage.open(job, stage, emit, for_retry)
  local function deliver(out) batches.pass_on(emit, out) end
  if stage.is_spared then return emit end
  if stage.concurrency then return concurrent_stage(job, stage, emit, deliver, for_retry) end
  local pool = stage.version.pools.shared
  if not pool or stage.stateful then
    return sparing_checked(job, stage, emit, fused_stage.here(job, stage, emit))
  end

  local window = Window.new(emit, pool.size * BATCHES_PER_THREAD)
  local function pass(batch) window:pass(batch) end
  return sparing_checked(job, stage, pass, function(batch)
    if batch.mark ~= C.LS_DATA then return pass(batch) end
    local lane, cursor = batch.lane, new_cursor(stage, batch)
    ---@type fun()?
    local await = pool:lend(stage, cursor)
    local function advance() await = (await or pool:lend(stage, cursor))() end
    window:add(lane, function() work_through(job, stage, cursor, advance, deliver) end)
  end)
end

return fused_stage
