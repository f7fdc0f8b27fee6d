-- Attaches to each comment the article at the root of its thread.
-- With no settings it reads the samples beside it, prints the result, and writes the comment whose
-- parent never comes to stderr as a dead letter.
local ls = require "luastream"

local samples = (arg[0]:match "^.*/" or "") .. "data/"
local cache = ls.cache(ls.env("CACHE", "memory:"), { ttl = "168h" })

ls.from(ls.env("ARTICLES", samples .. "articles.ndjson"))
  :consume(function(doc) cache:set(doc.article.id, { article = doc.article }) end)

ls.from(ls.env("COMMENTS", samples .. "comments.ndjson"))
  :lookup(cache, "comment.parent_id", function(doc, parent, msg)
    if not parent then return msg:reject "parent not seen yet" end
    doc.article = parent.article
    cache:set(doc.comment.id, { article = doc.article }) -- a comment can be a parent too
    return doc
  end)
  :retry({ attempts = 6, delay = ls.env("RETRY_DELAY", "50ms"), backoff = 2 })
  :dead_letter(ls.env("COMMENTS_FAILED", "/dev/stderr"))
  :to(ls.env("COMMENTS_HYDRATED", "-"))
