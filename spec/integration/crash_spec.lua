-- Runs pipelines/hydrate.lua as a group, and injects faults while it is fed. The long run:
--   LUASTREAM_CRASH_RECORDS=1000000 LUASTREAM_CRASH_FAULTS=100 tools/test spec/integration/crash_spec.lua --filter crashes
-- LUASTREAM_SEED chooses the input and the faults.
local cjson = require "cjson"
local kafka = require "kafka"
local random = require "random"
local servers = require "servers"

local RECORDS = tonumber(os.getenv "LUASTREAM_CRASH_RECORDS") or 30000
local FAULTS = tonumber(os.getenv "LUASTREAM_CRASH_FAULTS") or 6
local PARTITIONS, ATTEMPTS = 4, 6
local PATIENCE_SECONDS = 120
--- A round's comments are fed in so many parts, with a pause after each.
local PARTS, PAUSE_SECONDS = 40, 0.02
local MOST_LOG_LINES_PER_FAULT = 25

-- The input ---------------------------------------------------------------------------------------

local SHARES = { article = 0.05, broken = 0.002, orphan = 0.002, reply = 0.4, early = 0.03 }
local NO_ROOT, NOT_JSON = "no root", "not JSON"

--- Makes threads of comments, and remembers what must become of each.
local Forum = {}
Forum.__index = Forum

function Forum.new()
  return setmetatable({
    prefix = servers.unique "id" .. "-",
    count = 0,
    articles = {},
    --- By a comment's id: its article's id, NO_ROOT or NOT_JSON.
    fates = {},
  }, Forum)
end

function Forum:new_id()
  self.count = self.count + 1
  return self.prefix .. self.count
end

function Forum:add_article(round)
  local id = self:new_id()
  table.insert(self.articles, id)
  table.insert(round.articles, { key = id, value = ('{"article":{"id":"%s"}}'):format(id) })
end

function Forum:add_comment(round)
  local id = self:new_id()
  local parent = random.pick(self.articles)
  local fate = parent
  if random.chance(SHARES.orphan) then
    parent, fate = "nobody", NO_ROOT
  elseif round.parents[1] and random.chance(SHARES.reply) then
    parent = random.pick(round.parents)
    fate = self.fates[parent]
  end
  local value = ('{"comment":{"id":"%s","parent_id":"%s"}}'):format(id, parent)
  if random.chance(SHARES.broken) then
    value, fate = value:sub(1, -2), NOT_JSON
  else
    table.insert(round.parents, id)
  end
  self.fates[id] = fate
  local comments = round.comments
  table.insert(comments, { key = id, value = value })
  if random.chance(SHARES.early) then
    local earlier = math.random(#comments)
    comments[earlier], comments[#comments] = comments[#comments], comments[earlier]
  end
end

--- The next `count` records, as `articles` and `comments`.
function Forum:round(count)
  local round = { articles = {}, comments = {}, parents = {} }
  for _ = 1, count do
    local is_article = not self.articles[1] or random.chance(SHARES.article)
    local add = is_article and self.add_article or self.add_comment
    add(self, round)
  end
  return round
end

-- The group ---------------------------------------------------------------------------------------

local Group = {}
Group.__index = Group

---@param settings { session_ms: integer, retry_delay: string }
function Group.new(box, settings)
  local self = setmetatable({ box = box, members = {}, everyone = {}, topics = {} }, Group)
  local environment = { "RETRY_DELAY=" .. settings.retry_delay }
  local query = "?group=%s&rdkafka.session.timeout.ms=%d&rdkafka.heartbeat.interval.ms=300"
  for name, is_source in pairs {
    articles = true,
    comments = true,
    articles_failed = false,
    comments_retry = false,
    comments_hydrated = false,
    comments_failed = false,
  } do
    local topic = kafka.topic(PARTITIONS)
    local address = topic.address
      .. (is_source and query:format(topic.name, settings.session_ms) or "")
    self.topics[name] = topic
    table.insert(environment, ("%s='%s'"):format(name:upper(), address))
  end
  self.command = ("env %s CACHE=$REDIS_URL luastream '%s/pipelines/hydrate.lua'"):format(
    table.concat(environment, " "),
    box.root
  )
  return self
end

function Group:logs()
  local logs = {}
  for i, member in ipairs(self.everyone) do
    logs[i] = ("instance %d (%s):\n%s"):format(i, member:status() or "running", member:log())
  end
  return table.concat(logs)
end

--- Waits for `test`. No member may end meanwhile.
function Group:await(what, test)
  local ok, problem = pcall(self.box.eventually, function()
    for _, member in ipairs(self.members) do
      assert(not member:status(), "an instance ended by itself")
    end
    return test()
  end, PATIENCE_SECONDS)
  if not ok then error(("waiting for %s: %s\n%s"):format(what, problem, self:logs()), 0) end
end

function Group:join()
  local member = self.box:spawn(self.command)
  table.insert(self.members, member)
  table.insert(self.everyone, member)
  local has_clients = ("grep -q rdk: /proc/%d/task/*/comm"):format(member.pid)
  self:await("an instance to start", function() return self.box:shell(has_clients).status == 0 end)
end

function Group:take_member() return table.remove(self.members, math.random(#self.members)) end

local function assert_drains(member)
  assert.equal(0, member:stop("TERM", PATIENCE_SECONDS), member:log())
end

function Group:leave() assert_drains(self:take_member()) end

--- Sends comments from another process, a part at a time. It outlasts a crash of the broker.
function Group:trickle(comments)
  local lines = {}
  for i, comment in ipairs(comments) do
    lines[i] = ("%s %s\n"):format(comment.key, comment.value)
  end
  self.box:write("comments", table.concat(lines))
  local command = [[kcat -P -E -b $KAFKA_BROKERS -t %s -K ' ' -X enable.idempotence=true \
    -X message.timeout.ms=0 -X reconnect.backoff.max.ms=200 \
    < <(split -l %d --filter 'cat; sleep %s' comments)]]
  return self.box:spawn(
    command:format(self.topics.comments.name, math.ceil(#lines / PARTS), PAUSE_SECONDS)
  )
end

--- Feeds a round, and calls `fault` in the middle of it. The first comments go ahead, to show that
--- the group is at work again after the last fault.
function Group:feed(round, fault)
  local output, scouts = self.topics.comments_hydrated, {}
  for i = 1, math.ceil(#round.comments / 10) do
    scouts[i] = table.remove(round.comments, 1)
  end
  local before
  self:await("the broker", function()
    before = output:size()
    return before
  end)
  self.topics.articles:send(round.articles)
  self.topics.comments:send(scouts)
  self:await("output", function() return (output:size() or 0) > before end)
  local feeder = self:trickle(round.comments)
  self.box.sleep((0.2 + math.random() * 0.6) * PARTS * PAUSE_SECONDS)
  fault(self)
  assert.equal(0, feeder:await(PATIENCE_SECONDS), feeder:log())
end

--- Waits until all is committed, and stops. The queue comes last, since the comments fill it.
function Group:finish()
  local articles, comments, queue =
    self.topics.articles, self.topics.comments, self.topics.comments_retry
  local function await_commit(topic, group)
    self:await("the last commit of " .. group, function()
      local committed = topic:committed(group)
      return committed and committed == topic:size()
    end)
  end
  await_commit(articles, articles.name)
  await_commit(comments, comments.name)
  await_commit(queue, comments.name .. "." .. queue.name)
  while self.members[1] do
    self:leave()
  end
end

-- The faults --------------------------------------------------------------------------------------

local function kill(group)
  group:take_member():stop "KILL"
  group:join()
end

local function join(group) group:join() end

local function leave(group)
  group:leave()
  if not group.members[1] then group:join() end
end

local function restart(group)
  group:leave()
  group:join()
end

--- The old member leaves while the group makes room for the new one.
local function replace(group)
  local old = group:take_member()
  group:join()
  group.box.sleep(math.random() / 3)
  assert_drains(old)
end

local function crash(server)
  return function(group)
    servers.crash(server)
    group.box.sleep(math.random() / 2)
    servers.start(server)
  end
end

-- The verdict -------------------------------------------------------------------------------------

local SUMMARY = "$joined joined at once, $rescued after a retry, $dead dead as they must be, "
  .. "$given_up out of attempts, $duplicates duplicates"

local function each_value(topic) return topic:kcat(""):gmatch "[^\n]+" end

local function count_cached(box, ids)
  box:write("ids", table.concat(ids, "\n"))
  local command = "xargs -a ids redis-cli -u $REDIS_URL exists | awk '{ n += $1 } END { print n }'"
  return tonumber(box:output(command, PATIENCE_SECONDS))
end

--- Compares what kcat finds with what was fed. Returns totals, and a few examples of each mistake.
local function audit(group, forum)
  local totals = { joined = 0, dead = 0, given_up = 0, rescued = 0, duplicates = 0 }
  local mistakes, found, queued, parents = {}, {}, {}, {}
  local function note(mistake, example)
    local noted = mistakes[mistake] or { count = 0 }
    mistakes[mistake], noted.count = noted, noted.count + 1
    if #noted < 3 then table.insert(noted, example) end
  end
  local function count(id, total)
    total = found[id] and "duplicates" or total
    found[id], totals[total] = true, totals[total] + 1
  end

  for id in group.topics.comments_retry:kcat("-f '%k\n'"):gmatch "[^\n]+" do
    queued[id] = true
  end
  for value in each_value(group.topics.comments_hydrated) do
    local doc = cjson.decode(value)
    if doc.article.id ~= forum.fates[doc.comment.id] then note("wrong article", value) end
    count(doc.comment.id, queued[doc.comment.id] and "rescued" or "joined")
    table.insert(parents, doc.comment.id)
  end
  for value in each_value(group.topics.comments_failed) do
    local letter = cjson.decode(value)
    local id = letter.record:match '"id":"(.-)"'
    local fate = forum.fates[id]
    local is_due = fate == NOT_JSON and letter.kind == "decode"
      or fate ~= NOT_JSON and letter.kind == "rejected" and letter.attempts == ATTEMPTS
    if not (fate and is_due) then note("wrong dead letter", value) end
    count(id, (fate == NO_ROOT or fate == NOT_JSON) and "dead" or "given_up")
  end
  for value in each_value(group.topics.articles_failed) do
    note("failed article", value)
  end
  for id in pairs(forum.fates) do
    if not found[id] then note("lost", id) end
  end
  for what, ids in pairs { articles = forum.articles, comments = parents } do
    local missing = #ids - count_cached(group.box, ids)
    if missing > 0 then note("not cached", missing .. " " .. what) end
  end
  return totals, mistakes
end

describe("the join, in a group that is being fed #integration", function()
  local box = require "sandbox"()
  before_each(function() servers.start "kafka redis" end)

  --- Deals faults from a deck, shuffled whenever it runs out, and returns the number of duplicates.
  local function survive(deck, settings)
    local group, forum = Group.new(box, settings), Forum.new()
    group:join()
    group:join()
    for i = 0, FAULTS - 1 do
      if i % #deck == 0 then random.shuffle(deck) end
      local round = forum:round(math.ceil((RECORDS - forum.count) / (FAULTS - i)))
      group:feed(round, deck[i % #deck + 1])
    end
    group:finish()

    local totals, mistakes = audit(group, forum)
    print(("%d records, %d faults: "):format(RECORDS, FAULTS) .. SUMMARY:gsub("%$([%l_]+)", totals))
    assert.same({}, mistakes, group:logs())
    -- A fault may hold up a parent until its replies are out of attempts, but that must be rare.
    assert.is_true(totals.given_up < totals.rescued, group:logs())
    for _, member in ipairs(group.everyone) do
      assert.is_true(#box.split(member:log()) <= FAULTS * MOST_LOG_LINES_PER_FAULT, member:log())
    end
    return totals.duplicates
  end

  it("loses nothing to crashes of its instances, the broker and the cache", function()
    random.cases(1, function()
      local deck = { kill, kill, crash "kafka", crash "redis", join, leave }
      survive(deck, { session_ms = 3000, retry_delay = "150ms" })
    end)
  end)

  it("repeats nothing when instances only join, leave and restart cleanly", function()
    random.cases(1, function()
      local deck = { join, leave, restart, replace }
      assert.equal(0, survive(deck, { session_ms = 30000, retry_delay = "100ms" }))
    end)
  end)
end)
