--- The job's first thread: runs the job, restarts it, and reloads its script.
local Job = require "luastream.engine.job"
local Pool = require "luastream.engine.pool"
local buffer = require "string.buffer"
local clients = require "luastream.clients"
local compile = require "luastream.plan.compile"
local connectors = require "luastream.connectors"
local core = require "luastream.core"
local describe = require "luastream.plan.describe"
local environment = require "luastream.engine.environment"
local files = require "luastream.files"
local loader = require "luastream.engine.loader"
local log = require "luastream.library.log"
local plan = require "luastream.plan"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local settings = require "luastream.settings"
local summary = require "luastream.engine.summary"
local tally = require "luastream.engine.tally"

local C, context = core.C, core.context

local WRONG_SCRIPT = 2
local SLOW_LOAD_SECONDS = 5

---@class luastream.Leader
---@field request luastream.Request
---@field job luastream.Job
---@field version luastream.Version the latest that has loaded
---@field files table<string, string|false> what the latest load has read
---@field paths { path: string, cpath: string } where a load looks for modules at first
---@field handover luastream.Handover?
---@field wants_reload boolean?
---@field is_reloading boolean?
---@field signalled boolean?
---@field changed luastream.Condition
local Leader = {}
Leader.__index = Leader

-- Versions ----------------------------------------------------------------------------------------

---@param version luastream.Version
local function stop_pools(version)
  for _, pool in pairs(version.pools) do
    pool:stop()
  end
end

--- Starts the threads that all stages share, and those of each blocking stage. Returns false if the
--- script does not load there.
---@param version luastream.Version
---@return boolean
function Leader:start_pools(version)
  local request, loaded = self.request, true
  local function start(name, helpers, own_stages)
    if helpers == 0 or not loaded then return end
    request.source, request.first_id = version.source, version.nodes[1].id
    request.shape = describe(version.nodes, version.stages)
    version.pools[name], loaded = Pool.start(helpers, own_stages, buffer.encode(request))
  end
  start("shared", (request.threads or version.settings.threads) - 1, version.stages)
  for number, stage in ipairs(version.stages) do
    start(number, stage.concurrency and stage.concurrency.blocking and stage.concurrency.size or 0)
  end
  return loaded
end

function Leader:announce()
  C.ls_job_set_budget(context.job, settings.memory)
  summary.send(self.version, self.job.versions)
end

-- Reloading ---------------------------------------------------------------------------------------

--- Loads the script while the job runs on. Returns nothing if a signal or a newer edit overtakes it.
---@return luastream.Version?
---@return string? problem
function Leader:load_aside()
  local request, version, problem = self.request, nil, nil
  self.files, package.path, package.cpath =
    environment.note_files(), self.paths.path, self.paths.cpath
  ---@type string?, string?
  local source, reason = request.source, nil
  if not request.guest then
    self.files[request.name] = environment.version_of(request.name)
    source, reason = files.read(request.name)
  end
  if not source then return nil, "cannot read the script " .. reason end
  local task
  local cancel = scheduler.spawn_sliced(function()
    task = scheduler.task()
    version, problem =
      script.try(loader.load, request.name, source, request.arguments, { aside = true })
    self.changed:notify()
  end)
  local slow_at = C.ls_clock() + SLOW_LOAD_SECONDS --[[@as number?]]
  while not (version or problem or self.wants_reload or self.signalled) do
    self.changed:wait(slow_at and slow_at - C.ls_clock())
    if slow_at and C.ls_clock() >= slow_at then
      slow_at = nil
      log.warn(("%s is still loading; the old code runs meanwhile"):format(request.name))
    end
  end
  cancel()
  plan.sealed = true
  require("luastream.library.read").abandon(task)
  return version, problem
end

--- Returns why a version that has loaded cannot take over, if it cannot.
---@param version luastream.Version
---@return string? problem
function Leader:switch_to(version)
  if not self:start_pools(version) then return "it does not load on another thread" end
  local job = self.job
  if job.is_over and settings.restart and not self.signalled then
    local _, problem = script.try(connectors.check, version)
    if not problem then settings.apply(version.settings) end
    if not problem then stop_pools(self.version) end
    return problem
  end
  self.handover = self.handover
    or require("luastream.engine.handover").new(job, function(released)
      stop_pools(released)
      jit.flush() -- its traces would keep it alive
    end)
  return self.handover:to(version)
end

function Leader:reload_once()
  local version, problem = self:load_aside()
  problem = version and self:switch_to(version) or problem
  if problem then
    if version then stop_pools(version) end
    tally.add("reloads_failed", 1)
    log.report(
      ("%s was not reloaded, so the old code runs on:\n  %s"):format(self.request.name, problem)
    )
  elseif version then
    self.version = version
    self:announce()
    clients.connect(version.connections)
    tally.add("reloads", 1)
    log.info("reloaded " .. self.request.name)
  end
end

--- Of several requests in a row, the last counts.
function Leader:reload()
  self.wants_reload = true
  self.changed:notify()
  if self.is_reloading then return end
  self.is_reloading = true
  scheduler.spawn(function()
    while self.wants_reload and not self.signalled do
      self.wants_reload = false
      self:reload_once()
    end
    self.is_reloading = false
    self.changed:notify()
  end)
end

-- Running -----------------------------------------------------------------------------------------

--- Waits for `restart`, or for a new version. Returns false if the run ends instead.
---@return boolean
function Leader:await_restart()
  log.warn(("restarting in %s s, from the last acknowledged position"):format(settings.restart))
  local due, version = C.ls_clock() + settings.restart, self.version
  tally.set("restarting", 1)
  while
    self.is_reloading or (C.ls_clock() < due and self.version == version and not self.signalled)
  do
    self.changed:wait(not self.is_reloading and due - C.ls_clock() or nil)
  end
  if self.signalled then return false end
  self.job, self.handover, self.version.stages =
    self.job:successor(), nil, compile(self.version.nodes)
  tally.set("restarting", 0)
  return true
end

---@return integer status
function Leader:run()
  local status, pools_started = WRONG_SCRIPT, false
  repeat
    local _, problem = script.try(connectors.check, self.version)
    if problem then log.report(problem) end
    if problem or not (pools_started or self:start_pools(self.version)) then break end
    pools_started = true
    self:announce()
    clients.connect(self.version.connections)
    status = self.job:run(self.version)
  until status == 0 or not settings.restart or self.signalled or not self:await_restart()
  self.signalled = true
  self.changed:notify()
  while self.is_reloading do
    self.changed:wait()
  end
  stop_pools(self.version)
  return status
end

---@param request luastream.Request
---@param version luastream.Version
---@param files_read table<string, string|false> to load it
---@param paths { path: string, cpath: string }
---@return integer status
return function(request, version, files_read, paths)
  local self = setmetatable({
    request = request,
    job = Job.new(request.watch),
    version = version,
    files = files_read,
    paths = paths,
    changed = scheduler.condition(),
  }, Leader)
  scheduler.listen(function(event)
    if event.kind == C.LS_RELOAD then return self:reload() end
    if event.kind == C.LS_FAILED then self.job:give_up(core.take_text(event.pointer)) end
    self.signalled = true
    self.job:drain()
    self.changed:notify()
  end, 0)
  function clients.on_hopeless(report) self.job:abort(report) end
  if request.watch then
    require("luastream.engine.watcher").start(
      function() return self.files end,
      function() self:reload() end
    )
  end
  return self:run()
end
