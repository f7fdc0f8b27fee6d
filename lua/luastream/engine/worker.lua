--- The life of a worker thread: load the script, then run the job, or help the thread that does.
local Pool = require "luastream.engine.pool"
local buffer = require "string.buffer"
local clients = require "luastream.clients"
local core = require "luastream.core"
local describe = require "luastream.plan.describe"
local environment = require "luastream.engine.environment"
local ffi = require "ffi"
local loader = require "luastream.engine.loader"
local log = require "luastream.library.log"
local meters = require "luastream.engine.meters"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local settings = require "luastream.settings"
local shared = require "luastream.library.shared"

local C, context = core.C, core.context

--- What a worker is asked to do.
---@class luastream.Request
---@field command "run"|"check"|"test"|"top"|"streams"|"serve"
---@field name string the script's path, or "-e"
---@field source string its text
---@field source_version string? that of its file, before the text was read
---@field arguments string[]
---@field threads integer?
---@field until_end boolean?
---@field log_format "text"|"json"?
---@field data string?
---@field watch boolean?
---@field http string[]? the host and port at which metrics are served
---@field guest luastream.Guest? it is a service's
--- Given to helpers:
---@field shape string? the plan that they must come to
---@field first_id integer?

local WRONG_SCRIPT = 2

---@param request luastream.Request
---@return { path: string, cpath: string }
local function prepare_state(request)
  -- The defaults are too small for many generated loops, and a full cache flushes every trace.
  jit.opt.start("maxtrace=8000", "maxmcode=16384", "sizemcode=256")
  -- Quick cycles keep the heap, which is mostly dead documents, inside the processor's cache.
  collectgarbage("setstepmul", 1000)
  local seed = ffi.new "uint32_t[1]"
  C.ls_random_bytes(ffi.cast("uint8_t *", seed), 4)
  math.randomseed(seed[0])
  local paths = environment.paths(request.name)
  package.path, package.cpath = paths.path, paths.cpath
  for name, value in pairs(environment.REPLACED) do
    rawset(_G, name, value)
  end
  return paths
end

---@param request luastream.Request
---@param version luastream.Version
---@return integer
local function help(request, version)
  if describe(version.nodes, version.stages) ~= request.shape then
    log.report(("%s: the script declared other pipelines on another thread"):format(request.name))
    return WRONG_SCRIPT
  end
  local lend, done = Pool.serve(version.stages, context.parent), scheduler.condition()
  scheduler.listen(function(event)
    if event.kind == C.LS_WORK then return lend(event) end
    if event.kind == C.LS_FAILED then return clients.cancel(core.take_text(event.pointer)) end
    done:notify()
  end, 0)
  function clients.on_hopeless(report)
    C.ls_port_send(context.parent, C.LS_FAILED, 0, C.strdup(report))
  end
  C.ls_port_send(context.parent, C.LS_RUNNING, 0, nil)
  done:wait()
  return 0
end

---@return integer status
return function()
  local request = buffer.decode(ffi.string(context.argument.data, context.argument.length)) --[[@as luastream.Request]]
  if request.command == "test" then return require "luastream.cli.test"(request.arguments) end
  shared.is_helper = request.shape ~= nil
  settings.until_end, settings.is_observed = request.until_end, request.http ~= nil
  settings.data, settings.watch = request.data, request.watch
  settings.is_checking = request.command == "check"
  if request.http then
    function scheduler.on_wait(step, change) meters.add("waiting", step, change) end
  end
  log.use_format(request.log_format)
  local paths, files = prepare_state(request), environment.note_files()
  if request.guest then require("luastream.server.guest").enter(request.guest) end
  if request.watch and not shared.is_helper then
    require("luastream.engine.watcher").follow_io()
    files[request.name] = request.source_version
  end
  local version, problem = script.try(
    loader.load,
    request.name,
    request.source,
    request.arguments,
    { first_id = request.first_id }
  )
  if problem then
    log.report(problem)
    return WRONG_SCRIPT
  end
  collectgarbage()
  if request.command == "check" and request.guest then
    return require("luastream.server.guest").check(version) and 0 or WRONG_SCRIPT
  elseif request.command == "check" then
    return io.stdout:write(describe(version.nodes, version.stages)) and io.stdout:flush() and 0 or 1
  end
  return scheduler.run(function()
    if shared.is_helper then return help(request, version) end
    return require "luastream.engine.leader"(request, version, files, paths)
  end)
end
