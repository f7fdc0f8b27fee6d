-- Each step, handler, format and sink, as a user would write it.
-- usage: luastream survey.lua JOB; without one, it lists them
local ls = require "luastream"

local jobs = {}

local function events() return ls.from "survey.ndjson" end

--- A job that has the usual source and sink.
local function steps(name, add)
  jobs[name] = function() add(events()):to "out.ndjson" end
end

local function copy(name, input, output, options)
  jobs[name] = function() ls.from(input, options):to(output) end
end

local function total(doc)
  doc.total = doc.price * doc.quantity
  return doc
end

local function count(n) return (n or 0) + 1 end

local function second(doc) return doc.id / 1000 end

local function fail_a_tenth(doc, msg)
  if doc.id % 10 == 0 and msg.attempt == 1 then error "one in ten" end
  return doc
end

-- Formats. The bench has written each input with the job that writes it.
copy("json", "survey.ndjson", "out.ndjson")
copy("text", "survey.ndjson", "out.ndjson", { format = "text" })
copy("pretty", "pretty.json", "out.ndjson")
for _, extension in ipairs { "gz", "zst" } do
  copy("to " .. extension, "survey.ndjson", "survey.ndjson." .. extension)
  copy("from " .. extension, "survey.ndjson." .. extension, "out.ndjson")
end
jobs["to csv"] = function()
  events()
    :map(
      function(doc) return { id = doc.id, user = doc.user.id, price = doc.price, note = doc.note } end
    )
    :to "survey.csv"
end
copy("from csv", "survey.csv", "out.ndjson")

steps("map", function(input) return input:map(total) end)
steps("five steps", function(input)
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
steps("array loop", function(input)
  return input:map(function(doc)
    for i, tag in ipairs(doc.tags) do
      doc.tags[i] = tag:upper()
    end
    return doc
  end)
end)
steps("patterns", function(input)
  return input:map(function(doc)
    doc.shop = doc.request.path:match "^/%w+/(%w+)"
    doc.user.email = doc.user.email:gsub("^[^@]+", "***")
    return doc
  end)
end)
steps("library", function(input)
  return input:map(function(doc)
    doc.at, doc.hash = ls.time.format(doc.ts / 1000), ls.hash.sha256(doc.user.email)
    return doc
  end)
end)
steps("flat_map", function(input)
  return input:flat_map(function(doc) return { doc.user, doc.request } end)
end)
steps("lookup", function(input)
  local names = ls.cache "memory:"
  names:set("de", "Germany")
  return input:lookup(names, "user.country", function(doc, name)
    doc.country = name
    return doc
  end)
end)
steps("batch", function(input) return input:batch { count = 100 } end)
steps("dedupe", function(input) return input:dedupe(ls.cache "memory:", "user.id") end)
steps("sample", function(input) return input:sample(0.9) end)
steps("throttle", function(input) return input:throttle(1e9) end)
steps("take", function(input) return input:take(1e9) end)
steps("hold_until", function(input) return input:hold_until(second) end)
steps("concurrency", function(input) return input:map(total, { concurrency = 8 }) end)
steps("blocking", function(input) return input:map(total, { blocking = true }) end)
steps("reduce", function(input) return input:reduce(count, { key = "user.id" }) end)
steps(
  "tumbling",
  function(input) return input:window(count, { key = "user.country", size = 60, time = second }) end
)
steps(
  "sliding",
  function(input)
    return input:window(count, { key = "user.country", size = 60, slide = 15, time = second })
  end
)
steps(
  "sessions",
  function(input) return input:window(count, { key = "user.id", gap = 30, time = second }) end
)
steps("merge", function(input)
  local function is_even(doc) return doc.id % 2 == 0 end
  return ls.merge(input:filter(is_even), input:filter(function(doc) return not is_even(doc) end))
end)
steps("catch", function(input)
  return input:map(fail_a_tenth):catch(function(_, doc) return doc end)
end)
steps("retry", function(input) return input:map(fail_a_tenth):retry { delay = 0 } end)
steps("dead_letter", function(input) return input:map(fail_a_tenth):dead_letter "dead.ndjson" end)

if arg[1] then return jobs[arg[1]]() end
local names = {}
for name in pairs(jobs) do
  names[#names + 1] = name
end
-- Those that write an input come before those that read it.
table.sort(names, function(a, b) return a > b end)
ls.from(names):to "-"
