--- Comments joined to their articles through Redis, file to file. A time is that of the whole
--- process, and each run begins with only the articles in Redis.
local documents = require "documents"
local measure = require "measure"
local process = require "process"
local report = require "report"
local services = require "services"
local settings = require "settings"

local ARTICLES = 1000

--- roots.ndjson pairs each comment with its article's id, so that jq need not follow the threads.
local function write_inputs(count)
  local articles = assert(io.open("articles.ndjson", "w"))
  documents.articles(ARTICLES, function(json) articles:write(json, "\n") end)
  articles:close()
  local comments, roots =
    assert(io.open("comments.ndjson", "w")), assert(io.open("roots.ndjson", "w"))
  documents.comments(count, ARTICLES, function(json, root)
    comments:write(json, "\n")
    roots:write(('{"root":"%s","doc":%s}\n'):format(root, json))
  end)
  comments:close()
  roots:close()
end

local WRITE_ARTICLE_COMMANDS = [[
  jq -j '["SET", .article.id, ({article} | tojson)]
    | "*3\r\n", (.[] | "$\(utf8bytelength)\r\n\(.)\r\n")' articles.ndjson >articles.resp]]

local WRITE_EXPECTED = [[
  jq -cn --slurpfile articles articles.ndjson 'INDEX($articles[].article; .id) as $by_id
    | inputs | .doc + {article: $by_id[.root]}' roots.ndjson >expected.ndjson &&
  test -s expected.ndjson && jq -cS . expected.ndjson >expected-sorted.ndjson]]

local function ours(url)
  local command = "env -u COMMENTS_RETRY CACHE=%s ARTICLES=/dev/null"
    .. " COMMENTS=comments.ndjson COMMENTS_HYDRATED=out.ndjson"
    .. " ARTICLES_FAILED=dead.ndjson COMMENTS_FAILED=dead.ndjson"
    .. " '%s/build/luastream' '%s/pipelines/hydrate.lua'"
  return command:format(url, settings.root, settings.root)
end

local function yardstick(url)
  local command = "luajit '%s/tools/benchmark/join_yardstick.lua' %s <comments.ndjson >out.ndjson"
  return command:format(settings.root, url:match "%d+$")
end

local function join(name)
  local url = services.start("redis", "REDIS_URL")
  local function redis(words) process.run(("redis-cli -u %s %s >/dev/null"):format(url, words)) end
  local function reset()
    os.remove "out.ndjson"
    redis "flushall"
    redis "--pipe <articles.resp"
  end
  redis "config set appendonly no" -- or rewrites of its log would fall into some runs
  write_inputs(math.ceil(settings.count * 0.4))
  process.run(WRITE_ARTICLE_COMMANDS)
  process.run(WRITE_EXPECTED)

  reset()
  process.run(ours(url) .. " && jq -c . out.ndjson | cmp - expected.ndjson")
  reset() -- lua-cjson loses the order of keys
  process.run(yardstick(url) .. " && jq -cS . out.ndjson | cmp - expected-sorted.ndjson")

  local times = measure.commands({ ours = ours(url), other = yardstick(url) }, reset)
  redis "flushall"
  report.race(name, {
    ours = times.ours,
    other = times.other,
    against = "a round trip a command",
    clock = "wall",
    target = 12,
  })
end

return { { "join", join } }
