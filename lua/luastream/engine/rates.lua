--- When each key of a throttle may next pass. A key is forgotten some time after that. Those that do not
--- fit in memory wait in a temporary store.
local C = require("luastream.core").C

--- Timers wake a little late. Catching up by this much keeps the rate without allowing bursts.
local SLACK_SECONDS = 0.005
--- About what a key takes beside its text.
local KEY_BYTES = 80
local LEAST_BYTES, MOST_BYTES = 2 ^ 16, 2 ^ 24
local SPACE = "due"

---@class luastream.Rates
---@field interval number
---@field private due table<string|true, number>
---@field private bytes number
---@field private sweep_at number
---@field private store luastream.EmbeddedStore? if it fails, it stops the job
local Rates = {}
Rates.__index = Rates

---@param interval number seconds
---@return luastream.Rates
function Rates.new(interval)
  return setmetatable({ interval = interval, due = {}, bytes = 0, sweep_at = LEAST_BYTES }, Rates)
end

---@param name string|true
local function size_of(name) return KEY_BYTES + (name == true and 0 or #name) end

---@param name string|true
local function stored_key(name) return name == true and "" or "k" .. name end

---@private
---@param now number
function Rates:spill(now)
  self.store = self.store or require("luastream.store").scratch()
  local change, to_epoch = self.store:change(), C.ls_now() - now
  for name, due in pairs(self.due) do
    local key, text = stored_key(name), ("%.6f"):format(due)
    C.ls_change_put(change, SPACE, key, #key, text, #text, due + to_epoch, math.huge)
  end
  self.store:submit(change)
  self.due, self.bytes = {}, 0
end

---@private
---@param now number
function Rates:sweep(now)
  for name, due in pairs(self.due) do
    if due < now - SLACK_SECONDS then
      self.due[name], self.bytes = nil, self.bytes - size_of(name)
    end
  end
  if self.bytes > MOST_BYTES / 2 then self:spill(now) end
  self.sweep_at = self.bytes * 2 + LEAST_BYTES
end

---@private
---@param name string|true
---@return number?
function Rates:due_of(name)
  local due, store = self.due[name], self.store
  if due or not store then return due end
  local ok, text = pcall(store.get, store, SPACE, stored_key(name))
  return ok and text and tonumber(text) or nil
end

---@private
---@param name string|true
---@param due number?
---@param now number
---@return number turn
function Rates:take_turn(name, due, now)
  local turn = due and math.max(due, now - SLACK_SECONDS) or now
  if not self.due[name] then self.bytes = self.bytes + size_of(name) end
  self.due[name] = turn + self.interval
  if self.bytes >= self.sweep_at then self:sweep(now) end
  return turn
end

--- Takes the key's next turn, and returns when that is.
---@param name string|true
---@param now number
---@return number
function Rates:reserve(name, now) return self:take_turn(name, self:due_of(name), now) end

--- How long the key must wait; if not at all, it has taken its turn.
---@param name string|true
---@return number seconds
function Rates:delay(name)
  local now, due = C.ls_clock(), self:due_of(name)
  if due and due > now then return due - now end
  self:take_turn(name, due, now)
  return 0
end

return Rates
