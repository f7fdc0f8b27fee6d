--- The objects that a queue announces. A notification is deleted once all of its objects are delivered.
local Errand = require "luastream.aws.errand"
local Leases = require "luastream.s3.leases"
local Sqs = require "luastream.aws.sqs"
local events = require "luastream.s3.events"

local MOST_UNDELETED = 1000
--- A poll that is broken off may still take messages, and would take those that we hand back. So
--- unless the queue is idle, a poll is this short, and a stop waits for it.
local SHORT_POLL = 1

---@class luastream.Notifications: luastream.ObjectSupply
---@field private source luastream.S3Source
---@field private task luastream.S3SourceTask
---@field private queue luastream.Sqs
---@field private leases luastream.Leases
---@field private parse fun(body: string): luastream.Announced[]?
---@field private polling luastream.Errand
---@field private was_empty boolean? the last poll
---@field private wait integer of the poll under way
local Notifications = {}
Notifications.__index = Notifications

---@param source luastream.S3Source
---@return luastream.Notifications
function Notifications.new(source)
  local options = source.task.options
  local queue = Sqs.new(source.session, options.sqs)
  return setmetatable({
    source = source,
    task = source.task,
    queue = queue,
    leases = Leases.new(queue, math.ceil(options.visibility), source.tidying),
    parse = events.parser(source.task.options.bucket, options.sqs_key_path),
    polling = Errand.new(),
    wait = 0,
  }, Notifications)
end

---@private
---@param announced luastream.Announced
---@return boolean
function Notifications:is_ours(announced)
  local prefix, object = self.task.options.prefix, announced.object
  local function is_under(key) return key ~= nil and key:sub(1, #prefix) == prefix end
  return object.bucket == self.task.options.bucket
    and (is_under(object.key) or is_under(announced.other_key))
end

--- What is to be done about a message.
---@private
---@param message luastream.SqsMessage
---@return luastream.Assignment[]
function Notifications:assignments(message)
  local function failing(path, problem)
    return { failure = { path = path, text = message.body, problem = problem:format(message.id) } }
  end
  local announced, outside = self.parse(message.body), self.task.options.outside
  if not announced then
    local lack = self.task.options.sqs_key_path and "has no key at sqs_key_path"
      or "there is no sqs_key_path"
    return { failing(self.queue.url, "the notification %s is no S3 event, and " .. lack) }
  end
  local assignments = {}
  for _, each in ipairs(announced) do
    if outside == "read" or self:is_ours(each) then
      assignments[#assignments + 1] = each
    elseif outside == "fail" then
      assignments[#assignments + 1] = failing(
        ("s3://%s/%s"):format(each.object.bucket, each.object.key),
        'the notification %s announces it, but it is outside the address; set outside = "skip" or "read"'
      )
    end
  end
  return assignments
end

--- Its objects are deleted after it: if it came back without them, that would be a failure.
---@private
---@param lease luastream.Lease
---@param assignments luastream.Assignment[]
function Notifications:conclude(lease, assignments)
  if self.task.peeks then return end -- it stays hidden until the stop, so as to be seen once
  for _, assignment in ipairs(assignments) do
    if not assignment.is_delivered then return Leases.drop(lease) end
  end
  self.leases:delete(lease, function()
    for _, assignment in ipairs(assignments) do
      self.source:dispose_of(assignment)
    end
  end)
end

---@private
---@param message luastream.SqsMessage
---@param lease luastream.Lease
function Notifications:assign(message, lease)
  local assignments = self:assignments(message)
  local awaited = #assignments
  if awaited == 0 then return self:conclude(lease, assignments) end
  for _, assignment in ipairs(assignments) do
    function assignment.on_verdict()
      awaited = awaited - 1
      if awaited == 0 then self:conclude(lease, assignments) end
    end
    self.source.readers:add(assignment)
  end
end

--- Takes no more messages than can begin at once, so that other instances get the rest.
---@private
---@return luastream.SqsMessage[]? nil after the stop
---@return number? now
function Notifications:poll()
  self.leases:await_deletions(MOST_UNDELETED)
  local room = self.source:await_room()
  if room == 0 then return nil end
  local is_idle = self.was_empty and self.leases.count == 0 and self.task.endless
  self.wait = is_idle and Sqs.LONGEST_POLL or SHORT_POLL
  local messages, now = self.queue:receive({
    most = math.min(room, Sqs.MOST_AT_ONCE),
    wait = self.wait,
    visibility = math.ceil(self.task.options.visibility),
  }, self.polling)
  self.was_empty = messages and not messages[1]
  local leases = {}
  for i, message in ipairs(messages or {}) do
    leases[i] = self.leases:take(message)
  end
  for i, message in ipairs(messages or {}) do
    if leases[i] then self:assign(message, leases[i]) end
  end
  return messages, now
end

--- Unless it is endless, it ends when the queue is empty. Messages that are hidden by others, who may
--- have crashed, and newer ones that keep coming, put that off by one visibility at most.
function Notifications:run()
  local started, fruitless = nil, 0
  while self.task.endless or fruitless <= self.task.options.visibility + 1 do
    local messages, now = self:poll()
    if not messages then return end
    started, fruitless = started or now + 1, fruitless + 1
    for _, message in ipairs(messages) do
      if message.sent_at <= started then fruitless = 0 end
    end
    if not self.task.endless and not messages[1] then
      local held = self.leases.count
      if self.task.peeks or self.queue:count(self.polling) <= held then return end
    end
  end
end

function Notifications:stop()
  self.polling:cancel_after(self.wait == SHORT_POLL and SHORT_POLL * 2 or 0)
end

function Notifications:close() self.leases:close() end

return Notifications
