--- Appends what is posted. While a commit is under way, POSTs gather, and then share a block and a sync.
local C = require("luastream.core").C
local scheduler = require "luastream.engine.scheduler"

--- What has gathered for one stream.
---@class luastream.Gathering
---@field batch luastream.Batch
---@field commit luastream.Commit?

---@class luastream.Appender
---@field private store luastream.EmbeddedStore
---@field private most_posts integer
---@field private most_seconds number
---@field private open table<string, luastream.Gathering>
---@field private posts integer in those
---@field private under_way integer commits
---@field private submitted luastream.Condition
---@field private may_submit luastream.Condition
local Appender = {}
Appender.__index = Appender

---@param store luastream.EmbeddedStore
---@param limits { commit_batch_size: integer, commit_batch_timeout: number }
---@return luastream.Appender
function Appender.new(store, limits)
  return setmetatable({
    store = store,
    most_posts = limits.commit_batch_size,
    most_seconds = limits.commit_batch_timeout / 1000,
    open = {},
    posts = 0,
    under_way = 0,
    submitted = scheduler.condition(),
    may_submit = scheduler.condition(),
  }, Appender)
end

---@private
function Appender:submit()
  local last
  for stream, gathering in pairs(self.open) do
    local change = self.store:change()
    C.ls_change_append(change, stream, gathering.batch)
    C.ls_batch_settle(gathering.batch)
    last = self.store:submit(change)
    gathering.commit = last
  end
  self.open, self.posts, self.under_way = {}, 0, self.under_way + 1
  self.submitted:notify()
  self.may_submit:notify()
  scheduler.spawn(function()
    last:await()
    self.under_way = self.under_way - 1
    if self.under_way == 0 then self.may_submit:notify() end
  end)
end

--- Takes over a batch of healthy records. Returns the location of the first, once all are durable.
--- Raises if the store has failed.
---@param stream string
---@param batch luastream.Batch
---@return number
function Appender:append(stream, batch)
  local open = self.open
  local gathering = open[stream] or { batch = C.ls_batch_new(nil, 0) }
  local before = gathering.batch.count
  C.ls_batch_adopt(gathering.batch, batch.records, batch.count)
  C.ls_batch_settle(batch)
  open[stream], self.posts = gathering, self.posts + 1
  if self.posts >= self.most_posts then
    self:submit()
  elseif self.posts > 1 then
    self.submitted:wait()
  else
    scheduler.pause() -- for the requests that came with it
    if open == self.open and self.under_way > 0 then self.may_submit:wait(self.most_seconds) end
    if open == self.open then self:submit() end
  end
  local problem = gathering.commit:await()
  return problem and error(problem, 0) or gathering.commit.result + before
end

return Appender
