--- Passes a running job on to the next version of its script. Unchanged connectors stay open. Others
--- close once the versions that use them have ended.
local C = require("luastream.core").C
local clients = require "luastream.clients"
local connectors = require "luastream.connectors"
local log = require "luastream.library.log"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local settings = require "luastream.settings"

local LOOK_SECONDS, NOTE_SECONDS = 0.1, 5

---@class luastream.Handover
---@field private job luastream.Job
---@field private on_release fun(version: luastream.Version)
---@field private closing table<luastream.Endpoint, true> sinks
---@field private gone table<string, true> what connectors that have closed leave to remember
local Handover = {}
Handover.__index = Handover

---@param job luastream.Job
---@param on_release fun(version: luastream.Version) told when the job is done with one
---@return luastream.Handover
function Handover.new(job, on_release)
  return setmetatable({ job = job, on_release = on_release, closing = {}, gone = {} }, Handover)
end

-- Letting go --------------------------------------------------------------------------------------

--- Takes the entries of some nodes out of a map. Returns, by node, the values that are gone with them.
---@generic T
---@param map table<luastream.Node, T>
---@param nodes luastream.Node[]
---@return table<T, luastream.Node>
local function take_out(map, nodes)
  local gone = {}
  for _, node in ipairs(nodes) do
    if map[node] then gone[map[node]] = node end
    map[node] = nil
  end
  for _, value in pairs(map) do
    gone[value] = nil
  end
  return gone
end

---@private
---@param endpoint luastream.Endpoint
function Handover:remember(endpoint)
  if endpoint.connector.leave then endpoint.connector.leave(endpoint, self.gone) end
end

--- Closes the sinks that no other version has.
---@private
---@param version luastream.Version
---@param has_run boolean
function Handover:close_sinks(version, has_run)
  local job = self.job
  local gone = take_out(job.writers, version.nodes)
  for _, node in pairs(gone) do
    self.closing[node.sink] = true
  end
  for writer, node in pairs(gone) do
    writer:close()
    if writer.conclude then writer.conclude(has_run and not job.failed and not job.draining) end
    writer:free()
    if has_run then self:remember(node.sink) end
    self.closing[node.sink] = nil
    job.changed:notify()
  end
end

--- Whether all that an old version abandons at these nodes would reach the new one.
---@param job luastream.Job
---@param nodes luastream.Node[]
---@return boolean
local function can_go_back(job, nodes)
  for _, node in ipairs(job.awaits_edits and {} or nodes) do
    local writer = job.writers[node]
    if node.follows_batch or (writer and writer.keeps_no_batches) then return false end
  end
  for _, feed in pairs(job.feeds) do
    if feed.is_dropped then return false end
  end
  for _, stage in ipairs(job:stages()) do
    if stage.folds and stage.node.bars_hand_back then return false end
  end
  return true
end

local GIVEN_UP = "%s is down and no longer in the script; the new code gets its messages"

--- Stops waiting for a server of steps that is down, if it has been replaced and its messages can go back.
---@private
---@param connection luastream.RedisConnection
function Handover:give_up_server(connection)
  local job, users = self.job, {}
  if not connection:is_awaited() then return end
  for _, version in ipairs(job.versions) do
    if version.connections[connection] then
      if version == job.current or not can_go_back(job, version.nodes) then return end
      users[#users + 1] = version
    end
  end
  log.warn(GIVEN_UP:format(connection.label))
  for _, version in ipairs(users) do
    version.is_given_up, version.halted = true, true
    for _, stage in ipairs(version.stages) do
      stage.closed, stage.unwanted = true, true
    end
  end
  connection:abandon "the script has been reloaded"
  job.changed:notify()
end

--- The same for a sink.
---@private
---@param writer luastream.Writer
---@param node luastream.Node
function Handover:give_up_sink(writer, node)
  local job, is_down = self.job, writer.health and writer.health.down_since
  if not is_down or writer.has_stopped or not can_go_back(job, { node }) then return end
  for _, other in ipairs(job.current.nodes) do
    if job.writers[other] == writer then return end
  end
  log.warn(GIVEN_UP:format(node.sink.label))
  writer:give_up()
end

--- Waits for a retired version to end, and frees what only it has used.
---@private
---@param version luastream.Version
function Handover:release(version)
  local job, has_ended, sinks = self.job, false, {}
  for _, node in ipairs(version.nodes) do
    if node.sink then sinks[job.writers[node]] = node end
  end
  scheduler.spawn(function()
    local is_noted
    while not has_ended do
      for writer, node in pairs(sinks) do
        self:give_up_sink(writer, node)
      end
      for connection in pairs(version.connections) do
        self:give_up_server(connection)
      end
      if
        not is_noted
        and C.ls_clock() > version.retired + NOTE_SECONDS
        and version.open_ends > 0
      then
        is_noted = true
        log.info "the old code is still finishing messages; those behind them wait for it"
      end
      scheduler.sleep(LOOK_SECONDS)
    end
  end)
  while version.open_ends > 0 do
    job.changed:wait()
  end
  self:close_sinks(version, true)
  has_ended = true
  for feed in pairs(take_out(job.feeds, version.nodes)) do
    feed:free()
  end
  self.on_release(version)
  for number, other in ipairs(job.versions) do
    if other == version then table.remove(job.versions, number) end
  end
  if not job.versions[2] then clients.keep_only(job.current.connections) end
  job.changed:notify()
end

-- Taking over -------------------------------------------------------------------------------------

--- The dropped sources whose position a new one takes over.
---@param job luastream.Job
---@param source luastream.Endpoint
---@return luastream.Feed[]
local function rivals_of(job, source)
  local rivals = {}
  for node, feed in pairs(job.feeds) do
    local is_rival = source.remembers and node.source.options.group == source.options.group
    if feed.is_dropped and is_rival then rivals[#rivals + 1] = feed end
  end
  return rivals
end

--- Gives a version the sources that run already, and returns their feeds by its nodes.
---@private
---@param version luastream.Version
---@return table<luastream.Node, luastream.Feed>
function Handover:keep_sources(version)
  local running, feeds = connectors.by_identity(self.job.current.nodes, "source"), {}
  for identity, node in pairs(connectors.by_identity(version.nodes, "source")) do
    if running[identity] then
      node.source, feeds[node] = running[identity].source, self.job.feeds[running[identity]]
    end
  end
  return feeds
end

--- Raises if a version must not run beside the connectors that are open, or inherit a step's state.
---@private
---@param version luastream.Version
function Handover:check(version)
  local open = {}
  for node in pairs(self.job.feeds) do
    open[node.source] = true
  end
  for node in pairs(self.job.writers) do
    open[node.sink] = true
  end
  connectors.check(version, open, self.gone)
  for _, node in ipairs(version.nodes) do
    for _, running in ipairs(node.step.check_reload and self.job.current.nodes or {}) do
      if running.step == node.step and running.key == node.key then
        node.step.check_reload(node, running)
      end
    end
  end
end

---@private
---@param version luastream.Version
function Handover:keep_sinks(version)
  local writers, wanted = self.job.writers, connectors.by_identity(version.nodes, "sink")
  for _, other in ipairs(self.job.versions) do
    for identity, node in pairs(connectors.by_identity(other.nodes, "sink")) do
      local writer = writers[node]
      -- A file's sink finds its own writer, whichever name it goes by.
      if wanted[identity] and writer and not writer.has_stopped and not node.sink.destination then
        writers[wanted[identity]] = writer
      end
    end
  end
end

---@private
---@param version luastream.Version
---@return boolean
function Handover:awaits_a_sink(version)
  for _, node in ipairs(version.nodes) do
    for other in pairs(node.sink and self.closing or {}) do
      local may_be_same = other.destination or other.label == node.sink.label
      if other.connector == node.sink.connector and may_be_same then return true end
    end
  end
  return false
end

--- Has the job run a version instead of its current one. Returns why not, if nothing has changed.
---@param version luastream.Version
---@return string? problem
function Handover:to(version)
  local job = self.job
  while self:awaits_a_sink(version) do
    job.changed:wait()
  end
  if job.draining or job.is_over then return "the run is ending" end
  local old, kept = job.current, self:keep_sources(version)
  local _, problem = script.try(self.check, self, version)
  if not problem then self:keep_sinks(version) end
  problem = problem or job:open_sinks(version)
  if problem then
    self:close_sinks(version, false)
    return problem
  end

  local dropped = {}
  for _, node in ipairs(old.nodes) do
    if node.source then dropped[job.feeds[node]] = true end
  end
  for node, feed in pairs(kept) do
    job.feeds[node], dropped[feed] = feed, nil
  end
  for feed in pairs(dropped) do
    feed.is_dropped = true
    feed:stop()
    self:remember(feed.node.source)
    if feed.node.source.is_queue then
      log.warn(("no retry reads %s now; what waits there stays"):format(feed.node.source.label))
    end
  end
  job:retire(old)
  settings.apply(version.settings)
  job:start(version, function(source) return rivals_of(job, source) end)
  scheduler.spawn(function() self:release(old) end)
end

return Handover
