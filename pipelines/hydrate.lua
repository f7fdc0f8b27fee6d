-- Attaches to each comment the article at the root of its thread.
--
-- With no arguments it reads the samples beside it, prints the result, and writes the comment whose
-- parent never comes to stderr as a dead letter. `hydrate.lua BROKERS REDIS_URL` joins topics instead,
-- and `hydrate.lua streams` embedded streams of the same names, with no server.
-- Each address can also be set alone, by a variable with the name of its topic in capitals.
local ls = require "luastream"

local is_embedded = arg[1] == "streams"
local prefix = is_embedded and "stream:" or arg[1] and ("kafka://%s/"):format(arg[1])
local samples = (arg[0]:match "^.*/" or "") .. "data/"

local function address(topic, query, otherwise)
  return ls.env(topic:upper(), prefix and prefix .. topic .. query or otherwise)
end

-- Offsets outlast a run, so with topics or streams the cache must too.
local lasting = is_embedded and "store:threads" or arg[2] or prefix and ls.env "REDIS_URL"
local cache = ls.cache(ls.env("CACHE", lasting or "memory:"), { ttl = "168h" })
local queue = address("comments_retry", "", false) or nil

ls.from(address("articles", "?group=hydrate-articles", samples .. "articles.ndjson"))
  :consume(function(doc) cache:set(doc.article.id, { article = doc.article }) end)
  :dead_letter(address("articles_failed", "", "/dev/stderr"))

ls.from(address("comments", "?group=hydrate", samples .. "comments.ndjson"))
  :lookup(cache, "comment.parent_id", function(doc, parent, msg)
    if not parent then return msg:reject "parent not seen yet" end
    doc.article = parent.article
    cache:set(doc.comment.id, { article = doc.article }) -- a comment can be a parent too
    return doc
  end)
  :to(address("comments_hydrated", "", "-"))
  :retry({
    attempts = 6,
    delay = ls.env("RETRY_DELAY", queue and "5s" or "50ms"),
    backoff = 2,
    queue = queue,
  })
  :dead_letter(address("comments_failed", "", "/dev/stderr"))
