-- The retry routing of hydrate.lua, spelt out: a comment without its parent goes to the topic
-- comments_retry with a header that says when it was tried, and is held there for the delay.
-- It needs KAFKA_BROKERS and REDIS_URL.
local ls = require "luastream"

local kafka = "kafka://" .. ls.env "KAFKA_BROKERS" .. "/"
local cache = ls.cache(ls.env "REDIS_URL", { ttl = "168h" })
local ATTEMPTS, DELAY_SECONDS = 5, tonumber(ls.env("RETRY_SECONDS", 3600))

ls.from(kafka .. "articles?group=by-hand-articles")
  :consume(function(doc) cache:set(doc.article.id, { article = doc.article }) end)
  :dead_letter(kafka .. "articles_failed")

local fresh = ls.from(kafka .. "comments?group=by-hand")
local waiting = ls.from(kafka .. "comments_retry?group=by-hand-retry"):hold_until(
  function(_, msg) return (tonumber(msg.headers:get "last_attempted") or 0) + DELAY_SECONDS end
)

local function is_orphan(err) return err.kind == "rejected" end

ls
  .merge(fresh, waiting)
  :lookup(cache, "comment.parent_id", function(doc, parent, msg)
    if not parent then return msg:reject "parent not seen yet" end
    doc.article = parent.article
    cache:set(doc.comment.id, { article = doc.article })
    msg.headers:remove "last_attempted"
    msg.headers:remove "attempts"
    msg.meta.topic = "comments_hydrated"
    return doc
  end)
  :catch(function(_, doc, msg)
    local attempts = (tonumber(msg.headers:get "attempts") or 0) + 1
    if attempts == ATTEMPTS then return msg:reject "its parent never came" end
    msg.headers:set("attempts", attempts)
    msg.headers:set("last_attempted", ls.now())
    return doc
  end, { when = is_orphan })
  :dead_letter(kafka .. "comments_failed")
  -- Naming a topic in the address has it made at the start, so that its source finds it.
  :to(
    kafka .. "comments_retry",
    { topic = function(_, msg) return msg.meta.topic end }
  )
