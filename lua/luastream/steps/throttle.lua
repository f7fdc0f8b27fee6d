local C = require("luastream.core").C
local Rates = require "luastream.engine.rates"
local batches = require "luastream.engine.batches"
local common = require "luastream.steps.common"
local fused_stage = require "luastream.engine.fused_stage"
local heap = require "luastream.heap"
local key = require "luastream.key"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local script = require "luastream.script"

local context = require("luastream.core").context

local LONGEST_NAP = 0.05
--- Messages without a key share one rate.
local NO_KEY = true

local positive = schema.type("a number above 0", function(value)
  local number = tonumber(value)
  return number and number > 0 and number or nil
end)

--- Versions of a script share them.
---@param job luastream.Job
---@param node luastream.Node
---@return luastream.Rates
local function rates_of(job, node)
  local kept, interval = job:kept(node), 1 / node.args.per_second
  if not kept.rates or kept.rates.interval ~= interval then kept.rates = Rates.new(interval) end
  return kept.rates
end

--- Lets other keys pass one that waits.
---@param job luastream.Job
---@param stage luastream.Stage
---@param rates luastream.Rates
---@param below luastream.Emit
---@return luastream.Emit
local function unordered(job, stage, rates, below)
  -- The timer emits too, and stages take a lane's batches one at a time.
  local lock = scheduler.lock()
  local function emit(batch)
    lock:acquire()
    below(batch)
    lock:release()
  end
  local waiting, changed, is_timing = {}, scheduler.condition(), false
  ---@type table<any, table> by key: its newest message that has not left, which none may pass
  local newest = {}
  local function release(leave)
    local first = heap.take(waiting)
    leave(first.batch)
    if newest[first.name] == first then newest[first.name] = nil end
  end
  local function keep_time()
    while waiting[1] do
      local left = waiting[1].at - C.ls_clock()
      if
        not job:may_finish(stage, waiting[1].batch, left) and job:gives_up(stage, waiting[1].batch)
      then
        release(function(batch) job:discard(stage, batch) end)
      elseif left <= 0 then
        release(emit)
      else
        scheduler.sleep(math.min(left, LONGEST_NAP, rates.interval / 2))
      end
      changed:notify()
    end
    is_timing = false
    changed:notify()
  end
  local function await_all()
    while is_timing do
      changed:wait()
    end
  end
  local function pass_marker(marker)
    if marker.mark == C.LS_END then await_all() end
    emit(marker)
  end

  --- Emits or holds the healthy records from `first` up to the next failure, and returns where that is.
  local function admit(batch, names, first)
    local now, passing, position = C.ls_clock(), C.ls_batch_derive(batch), first
    while position < batch.count and batch.records[position].failure == nil do
      local name = names[position] or NO_KEY
      local turn = rates:reserve(name, now)
      if turn <= now and not newest[name] then
        C.ls_batch_add(passing, batch.records + position)
      else
        newest[name] =
          { at = turn, name = name, batch = batches.slice(batch, position, position + 1) }
        heap.add(waiting, newest[name])
      end
      position = position + 1
    end
    if waiting[1] and not is_timing then
      is_timing = true
      scheduler.spawn(keep_time)
    end
    batches.pass_on(emit, passing)
    return position
  end

  return fused_stage.noting(job, stage, pass_marker, function(batch, names)
    local position = admit(batch, names, 0)
    while position < batch.count do
      await_all() -- a failure's key is not known, so it passes nothing
      emit(batches.slice(batch, position, position + 1))
      position = admit(batch, names, position + 1)
    end
    C.ls_batch_settle(batch)
    while is_timing and C.ls_job_is_over_budget(context.job) do
      changed:wait()
    end
  end)
end

---@type luastream.Step
local keyed = {
  name = "throttle",
  doc = "",
  stateful = true,
  only_waits = true,
  operations = function(args)
    return { { role = "note", fn = key.getter(args.key), after = key.text } }
  end,
  build = function(stage, job)
    local rates = rates_of(job, stage.node)
    return function(emit, for_retry)
      if not stage.node.args.ordered and not for_retry then
        return unordered(job, stage, rates, emit)
      end
      return fused_stage.noting(job, stage, emit, function(batch, names)
        common.pace(job, stage, batch, emit, function(i) return rates:delay(names[i] or NO_KEY) end)
      end)
    end
  end,
}

---@type luastream.Step
return {
  name = "throttle",
  doc = "Spaces messages evenly, holding its sources back.",
  arguments = { positive("per_second", { doc = "the most messages a second" }) },
  options = {
    schema.key("key", { doc = "each key has a rate of its own" }),
    schema.boolean(
      "ordered",
      { default = true, doc = "false lets other keys pass one that waits" }
    ),
    common.name_option,
  },
  only_waits = true,
  declare = function(node)
    if node.args.key then
      node.step = keyed
    elseif not node.args.ordered then
      script.fail "throttle: ordered = false needs a key"
    end
  end,
  build = function(stage, job)
    local rates = rates_of(job, stage.node)
    local function delay() return rates:delay(NO_KEY) end
    return function(emit)
      return function(batch) common.pace(job, stage, batch, emit, delay) end
    end
  end,
}
