--- Appends what is posted. While a commit is under way, POSTs gather, and then share a block and a sync.
local C = require("luastream.core").C
local scheduler = require "luastream.engine.scheduler"

--- The POSTs that go to the store together.
---@class luastream.Round
---@field batches table<string, luastream.Batch> by stream
---@field commits table<string, luastream.Commit>
---@field posts integer
---@field may_leave luastream.Condition
---@field is_over luastream.Condition

---@class luastream.Appender
---@field private store luastream.EmbeddedStore
---@field private most_posts integer
---@field private most_seconds number
---@field private open luastream.Round?
---@field private under_way integer rounds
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
    under_way = 0,
  }, Appender)
end

--- It begins once the requests that came with the round's first have been added.
---@private
---@param round luastream.Round
function Appender:commit(round)
  if round == self.open and self.under_way > 0 then round.may_leave:wait(self.most_seconds) end
  self.open, self.under_way = self.open ~= round and self.open or nil, self.under_way + 1
  for stream, batch in pairs(round.batches) do
    local change = self.store:change()
    C.ls_change_append(change, stream, batch)
    C.ls_batch_settle(batch)
    round.commits[stream] = self.store:submit(change)
  end
  self.store:await_all()
  self.under_way = self.under_way - 1
  if self.open and self.under_way == 0 then self.open.may_leave:notify() end
  round.is_over:notify()
end

--- Takes over a batch of healthy records. Returns the location of the first, once all are durable.
--- Raises if the store has failed.
---@param stream string
---@param batch luastream.Batch
---@return number
function Appender:append(stream, batch)
  local round = self.open
  if not round then
    round = {
      batches = {},
      commits = {},
      posts = 0,
      may_leave = scheduler.condition(),
      is_over = scheduler.condition(),
    }
    scheduler.spawn(function() self:commit(round) end)
  end
  local gathered = round.batches[stream]
  local before = gathered and gathered.count or 0
  if gathered then C.ls_batch_absorb(gathered, batch) end
  round.batches[stream], round.posts = gathered or batch, round.posts + 1
  self.open = round.posts < self.most_posts and round or nil
  if not self.open then round.may_leave:notify() end
  round.is_over:wait()
  local commit = round.commits[stream]
  return (commit.result or error(commit:await(), 0)) + before
end

return Appender
