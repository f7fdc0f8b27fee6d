--- `luastream serve`. The control state answers requests, and each service is a job of its own.
local Appender = require "luastream.server.appender"
local C = require("luastream.core").C
local Services = require "luastream.server.services"
local Store = require "luastream.store"
local clients = require "luastream.clients"
local config = require "luastream.server.config"
local files = require "luastream.files"
local hash = require "luastream.library.hash"
local history = require "luastream.server.history"
local http = require "luastream.clients.http"
local listener = require "luastream.server.listener"
local log = require "luastream.library.log"
local route = require "luastream.server.router"
local scheduler = require "luastream.engine.scheduler"
local signals = require "luastream.cli.signals"
local uuid = require "luastream.library.uuid"

---@class luastream.Server
---@field config table
---@field log_format string?
---@field store luastream.EmbeddedStore
---@field appender luastream.Appender
---@field services luastream.Services
---@field url string
---@field is_draining boolean?
---@field failure string? the store's
local Server = {}
Server.__index = Server

--- Those of the services that run.
---@return luastream.Monitor[]
function Server:monitors()
  local monitors = {}
  for _, service in ipairs(self.services:list()) do
    monitors[#monitors + 1] = service.run and service.run.monitor or nil
  end
  return monitors
end

--- Why it is not ready, if it is not. A service's trouble is its own.
---@return string?
function Server:obstacle()
  return self.failure
    or self.is_draining and "it is draining"
    or self.store:is_down() and "waiting for " .. self.store.label
    or nil
end

--- The token of the environment, or else that of the data folder, which is made at first. Raises if
--- there can be none.
---@param folder string
---@return string token
---@return string place
local function find_token(folder)
  local token, path = os.getenv "LUASTREAM_TOKEN", folder:gsub("/*$", "/token", 1)
  local place = token and "LUASTREAM_TOKEN" or path
  if not token and files.status(path).type == C.LS_MISSING then
    local problem =
      files.write_like(path, hash.sha256(uuid() .. uuid()) .. "\n", folder .. "/store.db")
    if problem then error(("cannot write %s: %s"):format(path, problem), 0) end
  end
  token = (token or assert(files.read(path))):match "^%s*(.-)%s*$"
  if not token:find "^%g+$" then
    error(place .. " must hold a token: one word of printable ASCII", 0)
  end
  return token, place
end

--- Raises if it cannot start.
---@param request luastream.Request
---@return luastream.Server
local function start(request)
  local self = setmetatable(
    { config = config.load(request.arguments[1]), log_format = request.log_format },
    Server
  )
  local api, streams = self.config.api, self.config.streams
  streams.path = request.data or streams.path
  if request.http then
    api.host, api.port = unpack(request.http)
  end
  self.store = Store.open(streams.path)
  local problem = self.store:claim()
  if problem then error(problem, 0) end
  history.begin(self.store)
  local token, place = find_token(streams.path)
  api.token = token
  local connections, descriptors = listener.share_descriptors(api.max_connections)
  api.max_connections = connections
  self.appender, self.services = Appender.new(self.store, streams), Services.load(self, descriptors)
  local url, refusal = listener.start(api, function(asked) return route(self, asked) end)
  self.url = url or error(refusal, 0)
  if log.on_terminal then
    log.report(
      ("luastream is serving. Sign in at %s/#token=%s"):format(self.url, http.encode(api.token))
    )
  else
    log.info(("serving at %s, with the token in %s"):format(self.url, place))
  end
  return self
end

--- Returns when a signal has asked for the end, or the store has failed.
function Server:await_end()
  local ended = scheduler.condition()
  local function finish()
    self.is_draining = true
    ended:notify()
  end
  signals.catch {
    reload = function() end,
    drain = finish,
    insist = function()
      log.report "luastream: stopped by a second signal"
      C._exit(1)
    end,
  }
  function clients.on_hopeless(report)
    if not self.failure then log.report(report) end
    self.failure = report
    finish()
  end
  scheduler.spawn(function()
    self.services:exclusively(function() Services.each(self.services:list(), "resume") end)
  end)
  ended:wait()
end

---@param request luastream.Request
---@return integer status
return function(request)
  local ok, self = pcall(start, request)
  if not ok then
    log.report(("luastream: %s"):format(self))
    return 2
  end
  self:await_end()
  local has_stopped = pcall(
    self.services.exclusively,
    self.services,
    function() Services.each(self.services:list(), "stop") end
  )
  self.store:await_all()
  scheduler.sleep(0.05) -- for the last answers to leave
  if not has_stopped then
    log.report "luastream: a service could not be interrupted; what it had in flight is read again"
    C._exit(1)
  end
  return self.failure and 1 or 0
end
