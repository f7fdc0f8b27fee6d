--- A session's keys, renewed well before they expire. No call waits for that while the old ones hold.
local C = require("luastream.core").C
local provide = require "luastream.aws.providers"
local scheduler = require "luastream.engine.scheduler"

local RENEW_AHEAD_SECONDS = 900
--- However many calls fail, a provider is asked no more often.
local SOONEST_AGAIN = 1

---@class luastream.Credentials
---@field private fetch fun(): luastream.AwsKeys
---@field private warn fun(text: string)
---@field private keys luastream.AwsKeys?
---@field private setback luastream.Setback? why the last try gave none
---@field private asked_at number
---@field private renew_at number
---@field private is_asking boolean?
---@field private answered luastream.Condition
local Credentials = {}
Credentials.__index = Credentials

---@param options luastream.AwsOptions
---@param places luastream.Places
---@param warn fun(text: string)
---@return luastream.Credentials
function Credentials.new(options, places, warn)
  return setmetatable({
    fetch = function() return provide(options, places) end,
    warn = warn,
    asked_at = 0,
    renew_at = 0,
    answered = scheduler.condition(),
  }, Credentials)
end

---@private
---@return luastream.AwsKeys?
function Credentials:unexpired()
  return self.keys and (self.keys.expires or math.huge) > C.ls_now() and self.keys or nil
end

---@private
function Credentials:renew()
  local ok, result = pcall(self.fetch)
  if not ok and type(result) ~= "table" then error(result, 0) end
  if ok then
    self.keys, self.setback = result, nil
  else
    self.setback = result --[[@as luastream.Setback]]
    if self:unexpired() then
      self.warn("cannot renew the credentials yet: " .. self.setback.problem)
    end
  end
  local now = C.ls_now()
  local left = self.keys and (self.keys.expires or math.huge) - now or 0
  self.asked_at, self.is_asking = now, false
  self.renew_at = now
    + (ok and math.max(left - RENEW_AHEAD_SECONDS, left / 2) or math.min(left / 4, 60))
  self.answered:notify()
end

--- The keys to sign with now. Expired ones are given only if there are no others, as an instance
--- does while AWS extends them.
---@return luastream.AwsKeys?
---@return luastream.Setback? why there are none
function Credentials:get()
  if
    C.ls_now() >= math.max(self.renew_at, self.asked_at + SOONEST_AGAIN) and not self.is_asking
  then
    self.is_asking = true
    scheduler.spawn(function() self:renew() end)
  end
  while self.is_asking and not self:unexpired() do
    self.answered:wait()
  end
  return self:unexpired() or not self.setback and self.keys or nil, self.setback
end

--- A server has refused the keys. They may have been replaced where they came from.
function Credentials:doubt() self.renew_at = 0 end

return Credentials
