--- Calls and waits that can be called off together.
local C = require("luastream.core").C
local http = require "luastream.clients.http"
local scheduler = require "luastream.engine.scheduler"

---@class luastream.Errand
---@field is_cancelled boolean?
---@field private exchanges table<luastream.HttpRequest, true>
---@field private cancelled luastream.Condition
local Errand = {}
Errand.__index = Errand

---@return luastream.Errand
function Errand.new()
  return setmetatable({ exchanges = {}, cancelled = scheduler.condition() }, Errand)
end

---@param request luastream.HttpRequest
---@return luastream.Exchange
function Errand:perform(request)
  self.exchanges[request] = true
  local exchange = http.perform(request)
  self.exchanges[request] = nil
  return exchange
end

---@param seconds number
function Errand:sleep(seconds)
  if not self.is_cancelled then self.cancelled:wait(seconds) end
end

---@private
---@param action fun(call: any)
function Errand:for_each_call(action)
  for exchange in pairs(self.exchanges) do
    local call = (exchange --[[@as luastream.Exchange]]).call
    if call then action(call) end
  end
end

--- Has its downloads go on, now that their inlet has room.
function Errand:resume() self:for_each_call(C.ls_http_resume) end

function Errand:cancel()
  self.is_cancelled = true
  self:for_each_call(C.ls_http_cancel)
  self.cancelled:notify()
end

---@param seconds number
function Errand:cancel_after(seconds)
  scheduler.spawn(function()
    self:sleep(seconds)
    self:cancel()
  end)
end

return Errand
