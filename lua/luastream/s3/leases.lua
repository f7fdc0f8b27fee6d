--- The notifications that this instance has taken. Each stays hidden from the others until it is
--- deleted or handed back.
local Backlog = require "luastream.s3.backlog"
local C = require("luastream.core").C
local Errand = require "luastream.aws.errand"
local Sqs = require "luastream.aws.sqs"
local agent = require "luastream.connectors.agent"
local scheduler = require "luastream.engine.scheduler"

local CALLS_AT_ONCE, PAUSE_SECONDS, HAND_BACK_SECONDS = 8, 0.5, 3

---@class luastream.Lease
---@field id string
---@field handle string
---@field package renewed_at number infinite while that is under way, or no longer possible
---@field package is_dropped boolean? it is to be read again
---@field package on_deleted fun()? it is being deleted

---@class luastream.Leases
---@field count integer
---@field private queue luastream.Sqs
---@field private visibility integer
---@field private held table<string, luastream.Lease> by message
---@field private upkeep luastream.Errand of the renewals
---@field private renewals luastream.Backlog
---@field private deletions luastream.Backlog
local Leases = {}
Leases.__index = Leases

---@package
---@param lease luastream.Lease
function Leases:forget(lease)
  if self.held[lease.id] == lease then
    self.held[lease.id], self.count = nil, self.count - 1
  end
end

---@package
---@param leases luastream.Lease[]
function Leases:renew(leases)
  local now = C.ls_clock()
  local setbacks = self.queue:hide(leases, self.visibility, self.upkeep) or {}
  for i, lease in ipairs(leases) do
    local setback = setbacks[i]
    if not setback or setback.is_passing then
      lease.renewed_at = setback and now - self.visibility / 3 or now
    elseif not lease.on_deleted then
      agent.warn(
        ("the notification %s is no longer hidden (%s), so it may be read twice"):format(
          lease.id,
          setback.problem
        )
      )
    end
  end
end

--- Renews each lease when a third of it has passed, which leaves time to try again.
---@package
function Leases:keep_up()
  while not self.upkeep.is_cancelled do
    for _, lease in pairs(self.held) do
      local age = C.ls_clock() - lease.renewed_at
      if lease.is_dropped and age > self.visibility then
        self:forget(lease)
      elseif not lease.is_dropped and age >= self.visibility / 3 then
        lease.renewed_at = math.huge
        self.renewals:add(lease)
      end
    end
    self.upkeep:sleep(self.visibility / 10)
  end
end

---@package
---@param leases luastream.Lease[]
---@param errand luastream.Errand
function Leases:delete_now(leases, errand)
  local setbacks = self.queue:delete(leases, errand)
  if not setbacks then return end
  for _, setback in pairs(setbacks) do
    agent.warn(("a notification was not deleted (%s)"):format(setback.problem))
  end
  if next(setbacks) then errand:sleep(PAUSE_SECONDS) end
  for i, lease in ipairs(leases) do
    if setbacks[i] and setbacks[i].is_passing then
      self.deletions:add(lease)
    else
      self:forget(lease)
      if not setbacks[i] then lease.on_deleted() end
    end
  end
end

---@param queue luastream.Sqs
---@param visibility integer seconds
---@param errand luastream.Errand of the deletions
---@return luastream.Leases
function Leases.new(queue, visibility, errand)
  local self = setmetatable(
    { queue = queue, visibility = visibility, held = {}, count = 0, upkeep = Errand.new() },
    Leases
  )
  self.renewals = Backlog.new(
    CALLS_AT_ONCE,
    Sqs.MOST_AT_ONCE,
    function(leases) self:renew(leases) end
  )
  self.deletions = Backlog.new(
    CALLS_AT_ONCE,
    Sqs.MOST_AT_ONCE,
    function(leases) self:delete_now(leases, errand) end
  )
  scheduler.spawn(function() self:keep_up() end)
  return self
end

--- Nil for a message that is at work here already: it only brings a newer handle.
---@param message luastream.SqsMessage
---@return luastream.Lease?
function Leases:take(message)
  local known = self.held[message.id]
  if known and not known.is_dropped then
    known.handle, known.renewed_at = message.handle, C.ls_clock()
    return nil
  end
  self.count = self.count + (known and 0 or 1)
  self.held[message.id] = { id = message.id, handle = message.handle, renewed_at = C.ls_clock() }
  return self.held[message.id]
end

---@param lease luastream.Lease
---@param on_deleted fun()
function Leases:delete(lease, on_deleted)
  lease.on_deleted = on_deleted
  self.deletions:add(lease)
end

--- Lets a lease run out, unless it is handed back sooner.
---@param lease luastream.Lease
function Leases.drop(lease) lease.is_dropped = true end

--- Waits until no more than so many are yet to be deleted.
---@param most integer
function Leases:await_deletions(most) self.deletions:await(most) end

--- Finishes the deletions, and hands back the rest. What cannot be handed back runs out by itself.
function Leases:close()
  self.deletions:await(0)
  local errand = Errand.new()
  errand:cancel_after(HAND_BACK_SECONDS)
  self.upkeep:cancel_after(HAND_BACK_SECONDS / 2)
  for _, lease in pairs(self.held) do
    Leases.drop(lease)
  end
  self.renewals:await(0) -- a late one would hide its messages again
  local returns = Backlog.new(
    CALLS_AT_ONCE,
    Sqs.MOST_AT_ONCE,
    function(leases) self.queue:hide(leases, 0, errand) end
  )
  for _, lease in pairs(self.held) do
    returns:add(lease)
  end
  returns:await(0)
end

return Leases
