-- Each source, sink, format, step and handler, as a user would write it.
-- usage: luastream --until-end survey.lua JOB
-- Without a job it lists them in the order in which they must run, each with the lines that it
-- writes to out.ndjson: one for each event ("all"), "some" or "none".
local ls = require "luastream"

local listing, jobs = {}, {}

local function job(name, lines, declare)
  listing[#listing + 1], jobs[name] = name .. "\t" .. lines, declare
end

local function events() return ls.from "events.ndjson" end

--- A job that has the usual source and sink.
local function steps(name, lines, add)
  job(name, lines, function() add(events()):to "out.ndjson" end)
end

local function map(name, fn, options)
  steps(name, "all", function(input) return input:map(fn, options) end)
end

local function source(name, address, options)
  job("from " .. name, "all", function() ls.from(address, options):to "out.ndjson" end)
end

--- A sink, which is checked by reading it back.
local function both_ways(name, address)
  job("to " .. name, "none", function() events():to(address) end)
  source(name, address)
end

local function total(doc)
  doc.total = doc.price * doc.quantity
  return doc
end

local function count(n) return (n or 0) + 1 end

local function second(doc) return doc.id / 1000 end

local function same(doc) return doc end

local function fail_a_tenth(doc, msg)
  if doc.id % 10 == 0 and msg.attempt == 1 then error "one in ten" end
  return doc
end

-- Sources, sinks and formats.
source("json", "events.ndjson")
source("text", "events.ndjson", { format = "text" })
source("stdin", "-")
source("pretty", "pretty.json")
source("array", "array.json")
source("utf-16", "utf-16.ndjson")
source("glob", "parts/*")
source("tar.gz", "parts.tar.gz")
source("zip", "parts.zip")
source("function", io.stdin:lines())
job("from list", "all", function() ls.from(ls.read "events.ndjson"):to "out.ndjson" end)
job(
  "unarchive",
  "all",
  function() ls.from("parts/*", { format = "bytes" }):unarchive():to "out.ndjson" end
)
both_ways("gzip", "copy.ndjson.gz")
both_ways("zstd", "copy.ndjson.zst")
both_ways("stream", "stream:copy")
both_ways("kafka", ls.env("TOPIC", ""))
both_ways("s3", ls.env("BUCKET", ""))
job("to csv", "none", function()
  events()
    :map(
      function(doc) return { id = doc.id, user = doc.user.id, price = doc.price, note = doc.note } end
    )
    :to "copy.csv"
end)
source("csv", "copy.csv")
job("to http", "none", function() events():to(ls.env "URL", { batch = { count = 1000 } }) end)
job("consume", "none", function() events():consume(total) end)

-- Maps.
map("map", total)
map("list loop", function(doc)
  for i, tag in ipairs(doc.tags or {}) do
    doc.tags[i] = tag:upper()
  end
  return doc
end)
map("patterns", function(doc)
  doc.shop = doc.request.path:match "^/%w+/(%w+)"
  doc.user.email = doc.user.email:gsub("^[^@]+", "***")
  return doc
end)
map("library", function(doc)
  doc.at, doc.hash = ls.time.format(second(doc)), ls.hash.sha256(doc.user.email)
  return doc
end)
map("uuid", function(doc)
  doc.uuid = ls.uuid()
  return doc
end)
map("msg", function(doc, msg)
  msg.key, msg.meta.line = doc.user.id, msg.source.line
  msg.headers:set("path", doc.request.path)
  return doc
end)
map("wrap", function(doc) return { version = 1, event = doc } end)
map("concurrency", total, { concurrency = 8 })
map("blocking", total, { blocking = true })
steps("five steps", "some", function(input)
  return input
    :filter(function(doc) return doc.quantity > 0 end)
    :map(total)
    :map(function(doc)
      doc.user.email = nil
      return doc
    end)
    :key_by("user.id")
    :filter(function(doc) return doc.total > 1 end)
end)

-- Other steps.
steps("flat_map", "some", function(input)
  return input:flat_map(function(doc) return { doc.user, doc.request } end)
end)
for name, address in pairs {
  memory = "memory:",
  store = "store:last",
  redis = ls.env("REDIS_URL", ""),
} do
  steps("lookup " .. name, "all", function(input)
    local last = ls.cache(address)
    return input:lookup(last, "user.id", function(doc, previous)
      doc.previous = previous
      last:set(doc.user.id, doc.id)
      return doc
    end)
  end)
end
steps("batch", "some", function(input) return input:batch { count = 100 } end)
steps(
  "rails",
  "all",
  function(input) return input:key_by("user.id"):batch({ count = 100, rails = 8 }):flat_map(same) end
)
steps("dedupe", "all", function(input) return input:dedupe(ls.cache "memory:", "id") end)
steps("sample", "some", function(input) return input:sample(0.9) end)
steps("throttle", "all", function(input) return input:throttle(1e9) end)
steps("keyed throttle", "all", function(input) return input:throttle(1e9, { key = "user.id" }) end)
steps("take", "all", function(input) return input:take(1e9) end)
steps("hold_until", "all", function(input) return input:hold_until(second) end)
steps("merge", "all", function(input)
  local function is_even(doc) return doc.id % 2 == 0 end
  return ls.merge(input:filter(is_even), input:filter(function(doc) return not is_even(doc) end))
end)

-- Folds.
steps("reduce", "all", function(input) return input:reduce(count, { key = "user.id" }) end)
job(
  "stored reduce",
  "none",
  function()
    ls.from("stream:copy?group=survey"):reduce(count, { key = "user.id", name = "n" }):to "stream:n"
  end
)
for name, options in pairs {
  tumbling = { key = "request.status", size = 60, time = second },
  sliding = { key = "request.status", size = 60, slide = 15, time = second },
  sessions = { key = "user.id", gap = 30, time = second },
} do
  steps(name, "some", function(input) return input:window(count, options) end)
end

-- Handlers.
steps("catch", "all", function(input)
  return input:map(fail_a_tenth):catch(function(_, doc) return doc end)
end)
steps("retry", "all", function(input) return input:map(fail_a_tenth):retry { delay = 0 } end)
steps(
  "retry queue",
  "all",
  function(input) return input:map(fail_a_tenth):retry { delay = 0, queue = "stream:again" } end
)
steps(
  "dead_letter",
  "some",
  function(input) return input:map(fail_a_tenth):dead_letter "dead.ndjson" end
)
job(
  "from dead letters",
  "some",
  function() ls.from("dead.ndjson", { format = "dead_letter" }):to "out.ndjson" end
)

if arg[1] then return jobs[arg[1]]() end
ls.from(listing):to "-"
