--- The life of a worker thread: load the script, then run the job, or help the thread that does.
local Pool = require "luastream.engine.pool"
local buffer = require "string.buffer"
local clients = require "luastream.clients"
local compile = require "luastream.plan.compile"
local connectors = require "luastream.connectors"
local core = require "luastream.core"
local describe = require "luastream.plan.describe"
local ffi = require "ffi"
local loader = require "luastream.engine.loader"
local log = require "luastream.library.log"
local plan = require "luastream.plan"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local settings = require "luastream.settings"
local shared = require "luastream.library.shared"

local C, context = core.C, core.context

--- What a worker is asked to do.
---@class luastream.Request
---@field command "run"|"check"|"test"
---@field name string the script's path, or "-e"
---@field source string its text
---@field arguments string[]
---@field threads integer?
---@field until_end boolean?
---@field log_format "text"|"json"?
---@field shape string? given to helpers: the plan that they must come to

local WRONG_SCRIPT = 2

---@param request luastream.Request
local function prepare_state(request)
  -- The defaults are too small for many generated loops, and a full cache flushes every trace.
  jit.opt.start("maxtrace=8000", "maxmcode=16384", "sizemcode=256")
  -- Quick cycles keep the heap, which is mostly dead documents, inside the processor's cache.
  collectgarbage("setstepmul", 1000)
  local seed = ffi.new "uint32_t[1]"
  C.ls_random_bytes(ffi.cast("uint8_t *", seed), 4)
  math.randomseed(seed[0])
  local globals, paths = loader.surroundings(request.name, request.arguments)
  package.path, package.cpath = paths.path, paths.cpath
  for name, value in pairs(globals) do
    rawset(_G, name, value)
  end
end

--- Runs `body`, and reports an error as one in the script.
---@return boolean ok
---@return any result
local function blaming_script(body, ...)
  local ok, result = xpcall(body, script.trap, ...)
  if not ok then
    local text, where = script.untrap(result)
    local is_placed = not where or text:find "^[^\n]-:%d+: "
    log.report(is_placed and text or ("%s: %s"):format(where, text))
  end
  return ok, result
end

---@param request luastream.Request
---@param stages luastream.Stage[]
---@return integer
local function help(request, stages)
  if describe(plan.nodes, stages) ~= request.shape then
    log.report(("%s: the script declared other pipelines on another thread"):format(request.name))
    return WRONG_SCRIPT
  end
  local lend, done = Pool.serve(stages, context.parent), scheduler.condition()
  scheduler.listen(function(event)
    if event.kind == C.LS_WORK then return lend(event) end
    done:notify()
  end, 0)
  function clients.on_hopeless(report)
    C.ls_port_send(context.parent, C.LS_FAILED, 0, C.strdup(report))
  end
  C.ls_port_send(context.parent, C.LS_RUNNING, 0, nil)
  done:wait()
  return 0
end

--- Starts the threads that all stages share, and those of each blocking stage.
---@param request luastream.Request
---@param stages luastream.Stage[]
---@return table<integer|"shared", luastream.Pool> pools
---@return boolean loaded
local function start_pools(request, stages)
  local pools, loaded = {}, true
  local function start(name, helpers, own_stages)
    if helpers == 0 or not loaded then return end
    request.shape = request.shape or describe(plan.nodes, stages)
    pools[name], loaded = Pool.start(helpers, own_stages, buffer.encode(request))
  end
  start("shared", (request.threads or settings.threads) - 1, stages)
  for number, stage in ipairs(stages) do
    start(number, stage.concurrency and stage.concurrency.blocking and stage.concurrency.size or 0)
  end
  return pools, loaded
end

--- Raises if the plan must not run.
---@param stages luastream.Stage[]
local function check(stages)
  connectors.check(stages)
  for _, node in ipairs(settings.restart and plan.nodes or {}) do
    if node.source and not node.source.replayable then
      script.fail_at(
        node.where,
        "restart needs sources that can be read again, and %s cannot",
        node.source.label
      )
    end
  end
end

---@param request luastream.Request
---@param stages luastream.Stage[]
---@return integer
local function lead(request, stages)
  local Job, signalled, signal = require "luastream.engine.job", false, scheduler.condition()
  local job = Job.new(stages)
  scheduler.listen(function()
    signalled = true
    job:drain()
    signal:notify()
  end, 0)
  function clients.on_hopeless(report) job:abort(report) end
  if not blaming_script(check, stages) then return WRONG_SCRIPT end

  local pools, loaded = start_pools(request, stages)
  C.ls_job_set_budget(context.job, settings.memory)
  C.ls_port_send(context.parent, C.LS_RUNNING, settings.drain_timeout * 1000, nil)
  local status = WRONG_SCRIPT
  while loaded do
    job.pool, job.own_pools = pools.shared, pools
    clients.connect()
    status = job:run(plan.nodes)
    if status == 0 or not settings.restart or signalled then break end
    log.warn(("restarting in %s s, from the last acknowledged position"):format(settings.restart))
    signal:wait(settings.restart)
    if signalled then break end
    job = job:successor(compile(plan.nodes))
    loaded = blaming_script(check, job.stages)
  end
  for _, pool in pairs(pools) do
    pool:stop()
  end
  return status
end

---@return integer status
return function()
  local request = buffer.decode(ffi.string(context.argument.data, context.argument.length)) --[[@as luastream.Request]]
  if request.command == "test" then return require "luastream.cli.test"(request.arguments) end
  shared.is_helper = request.shape ~= nil
  settings.until_end = request.until_end
  log.use_format(request.log_format)
  prepare_state(request)
  local ok, stages = blaming_script(loader.load, request.name, request.source, request.arguments)
  if not ok then return WRONG_SCRIPT end
  collectgarbage()
  if request.command == "check" then
    return io.stdout:write(describe(plan.nodes, stages)) and io.stdout:flush() and 0 or 1
  end
  return scheduler.run(function() return (request.shape and help or lead)(request, stages) end)
end
