local C = require("luastream.core").C
local random = require "random"

local KILLS = tonumber(os.getenv "LUASTREAM_STORE_KILLS")
local COUNT = 6000

--- In a run with arguments, `slow` lights a fuse at the message of the first, and from there holds up one in
--- fifty, so that batches leave in pieces. Near the end it waits for the kill.
local PRELUDE = [[
  local from, fuse, is_lit = tonumber(arg[1]), arg[2], false
  local function slow(doc)
    if not from or doc.n < from then return doc end
    if not is_lit then os.execute(("mkdir lit$PPID && (sleep %%s; kill -9 $PPID) &"):format(fuse)) end
    is_lit = true
    if doc.n %% 50 == 0 then ls.sleep(doc.n < %d and 0.005 or 60) end
    return doc
  end
  local function twice(doc) return { doc, { n = doc.n, user = doc.user, t = doc.t, twin = true } } end
  local function count(acc, doc)
    acc = acc or { seen = {} }
    acc["n" .. doc.n %% 7], acc.seen[doc.n %% 3 * 100], acc.last = (acc["n" .. doc.n %% 7] or 0) + 1, doc.n, doc
    return acc
  end
  math.randomseed(ls.now() * 1000 %% 1e6)
  local function flaky(doc) return assert(math.random() > 0.05 and doc) end
  local input = ls.from "stream:in?group=g"
  %s]]

--- Each writes the streams `a` and `b`, or just `a`.
local PIPELINES = {
  {
    "a keyed reduce",
    "input:map(slow):reduce(count, { name = 'c', key = 'user' }):to 'stream:a'",
    kills = 200,
  },
  {
    "a copy through a filter, on threads",
    "input:map(slow):filter(function(doc) return doc.n % 3 > 0 end):to 'stream:a'",
    flags = "--threads 2",
  },
  {
    "a split, a fan-out, dead letters and two folds",
    [[local split = input:flat_map(twice):map(slow)
      split:map(function(doc) return assert(doc.n % 11 > 0 and doc) end):dead_letter "stream:dead":to "stream:a"
      split:reduce(count, { name = "c", key = "user" }):flat_map(function(acc) return { acc.last, acc.last } end)
        :reduce(function(sum, doc) return (sum or 0) + doc.n end, { name = "sum" }):to "stream:b"]],
  },
  {
    "sliding windows and sessions",
    [[local slowed = input:map(slow)
      slowed:window(count, { name = "w", key = "user", time = "t", size = 60, slide = 20, lateness = 5, late_to = "stream:b" }):to "stream:a"
      slowed:window(count, { name = "s", key = "user", time = "t", gap = 9, lateness = 30 }):to "stream:c"]],
  },
  {
    "calls that fail at random, without order, with a retry queue",
    [[input:map(function(doc) return flaky(slow(doc)) end, { concurrency = 2, ordered = false })
      :retry { attempts = 50, delay = 0.001, queue = "stream:q" }:to "stream:a"]],
    sorted = true,
  },
  {
    "lists, and a fold that fails at random and is retried",
    [[input:map(slow):batch { count = 7 }:reduce(function(sum, list)
        for _, doc in ipairs(list) do sum = (sum or 0) + doc.n end
        return flaky(sum)
      end, { name = "sum" }):to "stream:a":retry { attempts = 50, delay = 0 }]],
    last = true,
  },
}

describe("from stream to stream", function()
  local box = require "streams"()

  local function events()
    local lines = {}
    for n = 1, COUNT do
      local event = '{"user":%d,"n":%d,"t":%d,"price":2.0,"tags":[]}'
      lines[n] = event:format(math.random(12), n, 1000 + n - math.random(0, 12))
    end
    return lines
  end

  local function outputs(pipeline, folder)
    local found, listing = {}, box:output("luastream streams --data " .. folder)
    for name in listing:gmatch "\n([abc]) " do
      found[name] = box:stream(name, "--data " .. folder)
      if pipeline.sorted then table.sort(found[name]) end
      found[name] = pipeline.last and found[name][#found[name]] or table.concat(found[name], "\n")
    end
    return found, listing:match "\ndead +(%d+)"
  end

  for _, pipeline in ipairs(PIPELINES) do
    local kills = KILLS or pipeline.kills or 25
    it(("%s gives the same after %d kills"):format(pipeline[1], kills), function()
      random.cases(1, function()
        box:fill("in", events())
        box:output "cp -r streamdata calm"
        box:script(PRELUDE:format(COUNT * 0.95, pipeline[2]))
        local run = "luastream --until-end " .. (pipeline.flags or "")
        local started = C.ls_clock()
        box:output(run .. " --data calm p.lua")
        local seconds = C.ls_clock() - started
        for kill = 1, kills do
          -- Some runs are killed while they start, or go through what they have done before.
          local limit = random.chance(0.2) and math.random() * seconds / 2 + 0.001 or 50
          local command = "timeout -s KILL %.4f %s p.lua %d %.4f"
          local result =
            box:shell(command:format(limit, run, kill / kills * COUNT * 0.9, math.random() * 0.03))
          assert.equal(137, result.status, result.err)
        end
        local before = outputs(pipeline, "streamdata")
        box:output(run .. " p.lua")
        local expected, letters = outputs(pipeline, "calm")
        local found, found_letters = outputs(pipeline, "streamdata")
        assert.is_true(
          #before.a > 0 and before.a ~= expected.a,
          "the kills came too early or too late"
        )
        for name, text in pairs(expected) do
          assert.is_true(text == found[name], name .. " differs")
        end
        assert.equal(letters, found_letters)
      end)
    end)
  end

  it("a message that a step has folded into another of its list does not come again", function()
    box:fill_numbered("in", 1, 4)
    local script = [[local input = ls.from "stream:in?group=g"
      input:batch { count = 2 }:map(function(list)
        for _ = 2, #list do list[1].n = list[1].n + table.remove(list).n end
        return list
      end):to "stream:a"
      input:consume(function() assert(%s) end)]]
    box:refuses(script:format "false", 1, "assertion failed")
    box:lines(script:format "true", "--until-end")
    assert.same({ '[{"n":3}]', '[{"n":7}]' }, box:stream "a")
  end)

  it("what could not be exact is refused", function()
    local FOLD, SINK = ":reduce(f, { name = 'n' }):to '-'", ":to 'stream:a'"
    local prelude =
      "local function f(a) return a end local s = ls.from 'stream:in?group=g' local t = "
    for steps, words in pairs {
      ["ls.merge(s, s:map(f))"] = "joins branches of one source",
      ["ls.merge(s:reduce(f, { name = 'a' }):catch(f), s)"] = "joins branches of one source",
      ["s:unarchive()"] = "has no offsets",
      ["s:batch { count = 2 }:flat_map(f)"] = "follows the batch",
      ["s:batch { count = 2 } t:to '-' t = t"] = "fans out below the batch",
      ["s:map(f):retry { queue = 'kafka://localhost:1/q' }"] = "is no stream",
      ["s:flat_map(f):retry { queue = 'stream:q?exactly_once=false' }"] = "guards a flat_map",
    } do
      box:refuses(prelude .. steps .. FOLD, 2, words, "check")
      box:refuses(prelude .. steps .. SINK, 2, words, "check")
      box:lines(prelude .. steps .. ":to 'stream:a?exactly_once=false'", "check")
    end
    box:lines(
      prelude .. "ls.merge(s:reduce(f, { name = 'a' }), s:catch(f)):catch 'log'" .. SINK,
      "check"
    )
    for steps, words in pairs {
      ["s:reduce(f):to '-'"] = "needs a name",
      ["s:reduce(f, { name = 'n' })" .. FOLD] = "has that name too",
      ["ls.merge(s, ls.from {})" .. FOLD] = "remembers its position and a list does not",
      ["s" .. FOLD .. ":retry { queue = 'stream:q' }"] = "cannot bring messages back",
      ["s" .. SINK .. ":retry { queue = 'kafka://localhost:1/q' }"] = "is no stream",
    } do
      box:refuses(prelude .. steps, 2, words, "check")
    end
  end)
end)
