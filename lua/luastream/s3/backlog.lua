--- Work that a few tasks do in the background, some items at a time.
local scheduler = require "luastream.engine.scheduler"

---@class luastream.Backlog
---@field private handle fun(items: any[])
---@field private at_a_time integer
---@field private free_tasks integer
---@field private waiting luastream.Queue
---@field private unfinished integer
---@field private shrunk luastream.Condition
local Backlog = {}
Backlog.__index = Backlog

---@param tasks integer
---@param at_a_time integer
---@param handle fun(items: any[])
---@return luastream.Backlog
function Backlog.new(tasks, at_a_time, handle)
  return setmetatable({
    handle = handle,
    at_a_time = at_a_time,
    free_tasks = tasks,
    waiting = scheduler.queue(),
    unfinished = 0,
    shrunk = scheduler.condition(),
  }, Backlog)
end

---@private
function Backlog:work()
  while self.waiting:length() > 0 do
    local items = {}
    for i = 1, math.min(self.waiting:length(), self.at_a_time) do
      items[i] = self.waiting:pop()
    end
    self.handle(items)
    self.unfinished = self.unfinished - #items
    self.shrunk:notify()
  end
  self.free_tasks = self.free_tasks + 1
end

---@param item any
function Backlog:add(item)
  self.waiting:push(item)
  self.unfinished = self.unfinished + 1
  -- Another task is worth it only for another full call.
  local is_unattended = self.unfinished == 1 or self.waiting:length() >= self.at_a_time
  if self.free_tasks == 0 or not is_unattended then return end
  self.free_tasks = self.free_tasks - 1
  scheduler.spawn(function() self:work() end)
end

--- Waits until no more than so many items are unfinished.
---@param most integer
function Backlog:await(most)
  while self.unfinished > most do
    self.shrunk:wait()
  end
end

return Backlog
