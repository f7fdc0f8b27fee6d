--- Tells the log how a server is doing: once when it goes down, seldom while it stays so, and once
--- when it is back.
local core = require "luastream.core"
local log = require "luastream.library.log"
local tally = require "luastream.engine.tally"

local C = core.C

local REMINDER_SECONDS, NEW_REASON_SECONDS = 60, 10
local FIRST_DELAY, LONGEST_DELAY = 0.05, 1

--- The control state has no job whose metrics would show it.
---@param label string
---@param change integer
local function count_down(label, change)
  if core.context.job ~= nil then tally.add("down " .. label, change) end
end

---@class luastream.Health
---@field label string
---@field private on_hopeless fun(report: string)
---@field private explain (fun(reason: string): string)?
---@field down_since number?
---@field private said_at number
---@field private reasons table<string, true> those logged in this outage
local Health = {}
Health.__index = Health

---@param label string
---@param on_hopeless fun(report: string)
---@param explain? fun(reason: string): string puts a library's words into ours
---@return luastream.Health
function Health.new(label, on_hopeless, explain)
  return setmetatable({ label = label, on_hopeless = on_hopeless, explain = explain }, Health)
end

--- How long to wait after so many failures in a row.
---@param failures integer
---@return number seconds
function Health.back_off(failures)
  return math.min(FIRST_DELAY * 2 ^ (failures - 1), LONGEST_DELAY) * (0.75 + math.random() / 4)
end

---@param reason string
function Health:down(reason)
  local now = C.ls_clock()
  if not self.down_since then
    self.down_since, self.reasons = now, {}
    count_down(self.label, 1)
    log.warn(("waiting for %s: %s"):format(self.label, reason))
  elseif now > self.said_at + (self.reasons[reason] and REMINDER_SECONDS or NEW_REASON_SECONDS) then
    log.warn(
      ("still waiting for %s, after %d s: %s"):format(self.label, now - self.down_since, reason)
    )
  else
    return
  end
  self.said_at, self.reasons[reason] = now, true
end

function Health:up()
  if not self.down_since then return end
  log.info(("%s is back, after %d s"):format(self.label, C.ls_clock() - self.down_since))
  self:forget()
end

--- Ends any outage in silence: the server is not needed any more.
function Health:forget()
  if self.down_since then count_down(self.label, -1) end
  self.down_since = nil
end

---@param text string
function Health:warn(text) log.limited(self, "warn", ("%s: %s"):format(self.label, text)) end

---@param reason string
function Health:give_up(reason) self.on_hopeless(("cannot use %s: %s"):format(self.label, reason)) end

---@param event any an LS_NOTICE
function Health:note(event)
  local notice, text = event.value, core.take_text(event.pointer)
  if notice == C.LS_DETAIL then return log.debug(("%s: %s"):format(self.label, text)) end
  text = self.explain and self.explain(text) or text
  if notice == C.LS_WARNING then return self:warn(text) end
  if notice == C.LS_UP then return self:up() end
  if notice == C.LS_HOPELESS then return self:give_up(text) end
  self:down(text)
end

return Health
