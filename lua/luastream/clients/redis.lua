--- One connection to Redis. Every caller's commands share it, pipelined and in order. After an outage
--- those without a reply are sent again, where that does no harm. It runs in a listener, so it works
--- where tasks cannot.
local Health = require "luastream.health"
local address_of = require "luastream.address"
local big_integer = require "luastream.json.big_integer"
local buffer = require "string.buffer"
local clients = require "luastream.clients"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local ffi = require "ffi"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local script = require "luastream.script"
local set = require "luastream.set"

local C = core.C

local FOR_EVER = 2 ^ 32

--- Errors that say nothing about the command: the server cannot serve just now.
local OUTAGES =
  set "LOADING BUSY TRYAGAIN MASTERDOWN CLUSTERDOWN READONLY OOM MISCONF NOREPLICAS NOAUTH"

--- Commands that were sent together.
---@class luastream.RedisRequest: luastream.Write
---@field connection luastream.RedisConnection
---@field commands string[]
---@field answered integer
---@field tries integer
---@field is_write boolean? its replies are only confirmations
---@field is_once boolean? it must not be carried out twice
---@field is_out boolean? it has gone out on this connection, and was not refused
---@field is_repeated boolean? it may have been carried out before
---@field reply any
---@field problem string?
---@field done boolean?
local Request = {}
Request.__index = Request

---@return string? problem
function Request:await()
  while not self.done do
    scheduler.await(self.connection.changed)
  end
  return self.problem
end

---@param problem string?
function Request:finish(problem)
  if not self.done then
    self.done, self.problem = true, problem
  end
end

---@class luastream.RedisConnection
---@field label string
---@field changed luastream.Condition
---@field views luastream.RedisView[] open ones, of the caches on it
---@field package options table
---@field package socket any `ls_socket_options`
---@field package address luastream.Address anchors what `socket` points to
---@field package greeting string[] the commands that begin a connection
---@field package greeted integer how many of them are answered
---@field package pending luastream.RedisRequest[]
---@field package first integer the oldest of them
---@field package last integer
---@field package refusal { problem: string, due: luastream.RedisRequest[] }? see `note_refusal`
---@field package failures integer in a row
---@field package health luastream.Health
---@field package handle any
---@field package is_open boolean?
---@field package worked boolean?
---@field package hopeless string?
local Connection = {}
Connection.__index = Connection

Connection.OPTIONS = {
  schema.count("retries", {
    min = 0,
    doc = "fail a message after so many more tries while the server is down; by default an outage is waited out",
  }),
  schema.duration(
    "retry_period",
    { doc = "the wait between tries; by default it grows to a second" }
  ),
  schema.duration(
    "timeout",
    { default = "10s", min = 0.1, doc = "a server that is silent for this long counts as down" }
  ),
  schema.text("username", { doc = "or in the address" }),
  schema.text("password", { doc = "or in the address" }),
  schema.count("database", { min = 0, doc = "or as the address's path" }),
  schema.name(
    "ca_file",
    { doc = "the certificates to trust for `rediss://`, instead of the system's" }
  ),
}

---@param address any
---@return boolean
function Connection.serves(address)
  return (address_of.scheme(address) or ""):find "^rediss?$" ~= nil
end

local scratch = buffer.new()

--- A command in RESP, where every word stays one word whatever it holds.
---@param words string[]
---@return string
function Connection.encode(words)
  scratch:put("*", #words, "\r\n")
  for i = 1, #words do
    scratch:put("$", #words[i], "\r\n", words[i], "\r\n")
  end
  return scratch:get()
end

---@type table<string, luastream.RedisConnection> by their settings, so that a step may ask for one
local made = {}

--- It connects when it is first needed.
---@param owner string
---@param text string the address
---@param fields luastream.Field[] these options, and the caller's own
---@param given any
---@return luastream.RedisConnection
---@return table options
function Connection.new(owner, text, fields, given)
  local address = address_of.parse(owner, text)
  local options, host = address_of.options(owner, address, fields, given), address.hosts[1]
  if address.hosts[2] or not address.path:find "^%d*$" then
    script.fail("%s: the address must be like redis://host:6379/0", owner)
  elseif options.ca_file and address.scheme ~= "rediss" then
    script.fail("%s: ca_file needs a rediss:// address", owner)
  end
  host.port = host.port or "6379"
  local user, password = address.user or options.username, address.password or options.password
  local database, greeting = tonumber(address.path) or options.database or 0, {}
  if password and password ~= "" then
    greeting[1] = Connection.encode(user and { "AUTH", user, password } or { "AUTH", password })
  end
  greeting[#greeting + 1] =
    Connection.encode(database > 0 and { "SELECT", ("%d"):format(database) } or { "PING" })
  local settings = buffer.encode {
    address.label,
    greeting,
    options.retries or -1,
    options.retry_period or -1,
    options.timeout,
    options.ca_file or "",
  }
  if made[settings] then return clients.ask_for(made[settings]), options end
  local self = setmetatable({
    label = address.label,
    address = address,
    options = options,
    socket = ffi.new(
      "ls_socket_options",
      host.name,
      host.port,
      options.ca_file,
      options.timeout,
      address.scheme == "rediss"
    ),
    greeting = greeting,
    greeted = 0,
    views = {},
    pending = {},
    first = 1,
    last = 0,
    failures = 0,
    changed = scheduler.condition(),
  }, Connection)
  self.health = Health.new(self.label, function(report)
    clients.on_hopeless(report)
    self:abandon(report)
  end)
  clients.add(self)
  clients.on_cancel(function(reason) self:cancel(reason) end)
  made[settings] = self
  return clients.ask_for(self), options
end

-- Losses ------------------------------------------------------------------------------------------

---@package
---@param delay number
function Connection:connect(delay)
  C.ls_redis_connect(self.handle, delay)
  self.greeted, self.refusal = 0, nil
  for _, command in ipairs(self.greeting) do
    C.ls_redis_send(self.handle, command, #command, 1)
  end
end

--- Starts to connect, unless it has; also after it has given up.
function Connection:open()
  if self.is_open and not self.hopeless then return end
  self.handle = self.handle
    or C.ls_redis_new(scheduler.listen(function(event) self:note(event) end), self.socket)
  self.is_open, self.hopeless = true, nil
  self:connect(0)
end

--- Hangs up until it is next needed, unless a reply is due.
function Connection:rest()
  if not self.is_open or self.first <= self.last then return end
  self.is_open = false
  self.health:forget()
  self:connect(FOR_EVER)
end

---@package
---@param problem string?
function Connection:finish_oldest(problem)
  self.pending[self.first]:finish(problem)
  self.pending[self.first], self.first = nil, self.first + 1
end

--- Whether it is down, and a command waits for it.
---@return boolean
function Connection:is_awaited() return self.health.down_since ~= nil and self.first <= self.last end

--- Fails every command, until it is opened again. No handler may be there to take that.
---@param report string
function Connection:abandon(report)
  self.hopeless = report
  while self.first <= self.last do
    self.pending[self.first].may_fail = false
    self:finish_oldest(report)
  end
  self.changed:notify()
end

--- As `abandon`, if any command waits.
---@param reason string
function Connection:cancel(reason)
  if self.first <= self.last then self:abandon(reason) end
end

local REPLY_LOST =
  "%s: the reply was lost (%s), so the command may or may not have been carried out"

--- Fails the requests that must not be sent again after a loss, and keeps the others in order.
---@package
---@param reason string
---@param is_quiet boolean? it does not count as a try
function Connection:sift(reason, is_quiet)
  local kept = {}
  for i = self.first, self.last do
    local request = self.pending[i]
    request.is_repeated, request.is_out = request.is_repeated or request.is_out, false
    request.tries = request.tries + (is_quiet and 0 or 1)
    if request.is_once and request.is_repeated then
      request:finish(REPLY_LOST:format(self.label, reason))
    elseif request.tries > (self.options.retries or math.huge) then
      request:finish(("%s is down: %s"):format(self.label, reason))
    end
    if not request.done then kept[#kept + 1] = request end
  end
  self.pending, self.first, self.last = kept, 1, #kept
end

--- A connection that was merely closed, as idle ones are, is made again at once and quietly.
---@package
---@param reason string
---@param is_denied? boolean
---@param was_closed? boolean
function Connection:lose(reason, is_denied, was_closed)
  if is_denied and not self.worked then return self.health:give_up(reason) end
  local is_quiet = was_closed and self.greeted == #self.greeting and self.failures == 0
  self.failures = self.failures + 1
  self:sift(reason, is_quiet)
  if is_quiet then return self:connect(0) end
  self.health:down(reason)
  self:connect(self.options.retry_period or Health.back_off(self.failures))
end

-- Replies -----------------------------------------------------------------------------------------

--- The value that begins at a part, and where the next begins.
---@return any, integer
local function read_value(parts, at)
  local part = parts[at]
  if part.type == C.LS_NULL then return codec.null, at + 1 end
  if part.type == C.LS_ARRAY then
    local list = codec.mark_list {}
    at = at + 1
    for i = 1, part.length do
      list[i], at = read_value(parts, at)
    end
    return list, at
  end
  local text = ffi.string(part.data, part.length)
  if part.type == C.LS_NUMBER then
    return math.abs(tonumber(text) or 0) < 2 ^ 53 and tonumber(text) or big_integer.from_digits(
      text
    ),
      at + 1
  end
  return part.type == C.LS_STRING and text or { error = text }, at + 1
end

--- Nothing else is sent until the greeting is answered: it might reach the wrong database.
---@package
---@param problem string?
function Connection:take_greeting(problem)
  if problem and not problem:find "^NOPERM.*ping" then
    return self:lose(
      problem,
      problem:find "^NOAUTH" ~= nil
        or not OUTAGES[problem:match "^%u*"] and not problem:find "max number"
    )
  end
  self.greeted = self.greeted + 1
  if self.greeted < #self.greeting then return end
  self.worked = true
  for i = self.first, self.last do
    local request = self.pending[i]
    local commands = table.concat(request.commands, "", request.answered + 1)
    C.ls_redis_send(self.handle, commands, #commands, #request.commands - request.answered)
    request.is_out = true
  end
  if self.first > self.last then self:recover() end
end

---@package
function Connection:recover()
  self.failures = 0
  self.health:up()
end

--- From a refusal on, all is sent again in order. But commands behind it may be carried out, so their
--- replies are awaited first, and nothing more is sent. `due` has a request for each, last to first.
---@package
---@param problem string
function Connection:note_refusal(problem)
  local due = {}
  for i = self.last, self.first, -1 do
    local request = self.pending[i]
    for _ = request.answered + 1, #request.commands do
      due[#due + 1] = request
    end
  end
  self.refusal = { problem = problem, due = due }
end

---@package
---@param parts any
---@param problem string?
---@param is_refused boolean?
function Connection:take_due_reply(parts, problem, is_refused)
  local refusal = assert(self.refusal)
  local request = table.remove(refusal.due)
  if is_refused then
    request.is_out = false
  elseif request.is_once then
    request.reply = read_value(parts, 0)
    request:finish(problem and ("%s: %s"):format(self.label, problem))
  end
  if not refusal.due[1] then self:lose(refusal.problem) end
end

---@package
---@param parts any
function Connection:take_reply(parts)
  local problem = parts.type == C.LS_ABSENT and ffi.string(parts.data, parts.length) or nil
  if self.greeted < #self.greeting then return self:take_greeting(problem) end
  local is_refused = problem and OUTAGES[problem:match "^%u*"]
  if is_refused and not self.refusal then
    self:note_refusal(problem --[[@as string]])
  end
  if self.refusal then return self:take_due_reply(parts, problem, is_refused) end
  local request = self.pending[self.first]
  if problem and (request.is_write or problem:find "^MOVED" or problem:find "^NOPERM") then
    return self.health:give_up(problem)
  end
  if self.failures > 0 then self:recover() end
  request.answered = request.answered + 1
  if not request.is_write then request.reply = read_value(parts, 0) end
  if request.answered == #request.commands then
    self:finish_oldest(problem and ("%s: %s"):format(self.label, problem))
  end
end

---@package
---@param event any
function Connection:note(event)
  if event.kind == C.LS_NOTICE then
    local is_denied, reason = event.value == C.LS_DENIED, core.take_text(event.pointer)
    if self.is_open and not self.hopeless then
      self:lose(reason, is_denied, reason ~= "it does not answer")
    end
  end
  while not self.hopeless do
    local parts = C.ls_redis_next(self.handle)
    if parts == nil then break end
    self:take_reply(parts)
  end
  self.changed:notify()
end

-- Commands ----------------------------------------------------------------------------------------

--- Sends a command without waiting. Writes in a row are one request.
---@param command string in RESP
---@param is_write? boolean
---@return luastream.RedisRequest
function Connection:send(command, is_write)
  if not self.is_open then self:open() end
  local request = self.pending[self.last]
  if
    not (is_write and request and request.is_write and request.answered == 0 and request.tries == 0)
  then
    request = setmetatable({
      connection = self,
      commands = {},
      answered = 0,
      tries = 0,
      is_write = is_write,
      may_fail = self.options.retries ~= nil and not self.hopeless,
    }, Request)
    self.last = self.last + 1
    self.pending[self.last] = request
  end
  request.commands[#request.commands + 1] = command
  if self.hopeless then
    self:finish_oldest(self.hopeless)
  elseif self.greeted == #self.greeting and not self.refusal then
    C.ls_redis_send(self.handle, command, #command, 1)
    request.is_out = true
  end
  return request
end

--- Waits for a command's reply, and raises if that is an error.
---@param words string[]
---@param is_once? boolean if its reply is lost, that is an error too
---@return any reply
---@return boolean? is_repeated
function Connection:call(words, is_once)
  local request = self:send(Connection.encode(words))
  request.is_once = is_once
  local problem = request:await()
  if problem then error(problem, 0) end
  return request.reply, request.is_repeated
end

function Connection:await_all()
  while self.first <= self.last do
    scheduler.await(self.changed)
  end
end

return Connection
