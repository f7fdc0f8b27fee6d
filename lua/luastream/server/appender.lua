--- Appends what is posted, and answers. While a commit is under way, POSTs gather, and then share a block
--- and a sync. No task waits for each, since that would cost as much as the rest of its Lua.
local C = require("luastream.core").C
local buffer = require "string.buffer"
local listener = require "luastream.server.listener"
local replies = require "luastream.server.replies"
local scheduler = require "luastream.engine.scheduler"

--- A round leaves at so many, since a record can take many times the memory of its document.
local MOST_RECORDS = 10000
--- Clients that post one document after another are back within this time of their answers.
local RETURN_SECONDS = 0.001
--- A quick disk commits within this time. Sleeping through it would cost a tenth of the rate.
local POLL_SECONDS = 0.0005

---@class luastream.Post
---@field request luastream.ServerRequest
---@field stream string
---@field before integer records in its round's batch
---@field count integer? of its own, if it is answered with a list

--- The POSTs that go to the store together.
---@class luastream.Round
---@field batches table<string, luastream.Batch> by stream
---@field posts luastream.Post[]
---@field records integer
---@field commits table<string, luastream.Commit> by stream, once it has left
---@field may_leave luastream.Condition

---@class luastream.Appender
---@field private store luastream.EmbeddedStore
---@field private most_posts integer
---@field private most_seconds number
---@field private open luastream.Round?
---@field private under_way integer rounds
---@field private expected integer the POSTs that the open round will have if those last answered come back
---@field private answered_at number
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
    expected = 0,
    answered_at = 0,
  }, Appender)
end

---@param post luastream.Post
---@param commit luastream.Commit one that is over
---@return luastream.ServerReply
local function reply_to(post, commit)
  if not commit.result then return replies.json({ error = commit:await() }, 500) end
  local first = commit.result + post.before
  if not post.count then return replies.text(('{"location":%d}'):format(first)) end
  local locations = buffer.new()
  for i = 0, post.count - 1 do
    locations:putf(i == 0 and "%d" or ",%d", first + i)
  end
  return replies.text(('{"location_list":[%s]}'):format(locations:get()))
end

--- Sends the open round to the store. A stream whose POSTs were all refused is not made.
---@private
---@param round luastream.Round
function Appender:leave(round)
  self.open, self.under_way = nil, self.under_way + 1
  for _, post in ipairs(round.posts) do
    if not round.commits[post.stream] then
      local change = self.store:change()
      C.ls_change_append(change, post.stream, round.batches[post.stream])
      round.commits[post.stream] = self.store:submit(change)
    end
  end
  for _, batch in pairs(round.batches) do
    C.ls_batch_settle(batch)
  end
  round.may_leave:notify()
end

--- Waits for the commits that are under way, and then a moment for their clients. Otherwise the first of
--- those to come back would take a sync for itself, and hold up the rest.
---@private
---@param round luastream.Round
function Appender:gather(round)
  local latest = C.ls_clock() + self.most_seconds
  while round == self.open and (self.under_way > 0 or #round.posts < self.expected) do
    local due = self.under_way > 0 and latest or math.min(self.answered_at + RETURN_SECONDS, latest)
    local seconds = due - C.ls_clock()
    if seconds <= 0 then return end
    round.may_leave:wait(seconds)
  end
end

--- Only a full round, which shows that the server is in demand, is worth polling for.
---@private
---@param round luastream.Round
function Appender:await(round)
  local polls_until = #round.posts >= self.most_posts and C.ls_clock() + POLL_SECONDS or 0
  for _, commit in pairs(round.commits) do
    while not commit.result and C.ls_clock() < polls_until do
      scheduler.pause()
    end
    commit:await()
  end
end

---@private
---@param round luastream.Round
function Appender:commit(round)
  self:gather(round)
  if round == self.open then self:leave(round) end
  self:await(round)
  self.under_way, self.answered_at = self.under_way - 1, C.ls_clock()
  self.expected = #round.posts + (self.open and #self.open.posts or 0)
  if self.open then self.open.may_leave:notify() end
  for _, post in ipairs(round.posts) do
    listener.answer(post.request, reply_to(post, round.commits[post.stream]))
  end
end

---@private
---@return luastream.Round
function Appender:begin()
  local round =
    { batches = {}, posts = {}, records = 0, commits = {}, may_leave = scheduler.condition() }
  self.open = round
  scheduler.spawn(function() self:commit(round) end)
  return round
end

--- Takes a request over, unless `add` raises. It is answered once its records are durable.
---@param request luastream.ServerRequest
---@param stream string
---@param add fun(batch: luastream.Batch, body: any): boolean as `streams.add_documents`
function Appender:post(request, stream, add)
  local round = self.open or self:begin()
  local batch = round.batches[stream] or C.ls_batch_new(nil, 0)
  round.batches[stream] = batch
  local before = batch.count
  local count = add(batch, request.body) and batch.count - before or nil
  round.posts[#round.posts + 1] =
    { request = request, stream = stream, before = before, count = count }
  round.records = round.records + batch.count - before
  if #round.posts >= self.most_posts or round.records >= MOST_RECORDS then self:leave(round) end
  if #round.posts == self.expected then round.may_leave:notify() end
end

return Appender
