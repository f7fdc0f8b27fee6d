local cjson = require "cjson"
local documents = require "documents"
local testing = require "luastream.testing"

describe("pipelines/hydrate.lua", function()
  local box = require "sandbox"()
  local hydrate = ("luastream '%s/pipelines/hydrate.lua'"):format(box.root)

  it("attaches root articles to the samples, and dead-letters the comment without one", function()
    local result, roots = box:shell(hydrate), {}
    for i, line in ipairs(box.split(result.out)) do
      local doc = cjson.decode(line)
      roots[i] = ("%s %s %s"):format(doc.comment.id, doc.article.id, doc.article.title)
    end
    assert.same({
      "c1 a1 Back pressure",
      "c2 a1 Back pressure",
      "c3 a1 Back pressure",
      "c5 a2 Dead letters",
      "c4 a2 Dead letters",
    }, roots)
    local letter = cjson.decode(result.err)
    assert.same(
      { 0, "c6", 6 },
      { result.status, cjson.decode(letter.record).comment.id, letter.attempts }
    )
  end)

  it("retries a comment that comes before its parent, and the reply to it", function()
    local function comment(id, parent)
      return ('{"comment":{"id":"%s","parent_id":"%s"}}\n'):format(id, parent)
    end
    box:write(
      "comments",
      comment("early", "late") .. comment("reply", "early") .. comment("late", "a1")
    )
    assert.equal(
      "a1\na1\na1\n",
      box:output("COMMENTS=comments " .. hydrate .. " | jq -r .article.id")
    )
  end)

  it("runs on embedded streams, where a comment waits in the queue for a later run", function()
    box:output(("ln -s '%s/pipelines' ."):format(box.root))
    local run = "luastream --until-end pipelines/hydrate.lua streams"
    local out = box:output(
      ([[
      for name in articles comments; do luastream pipelines/copy.lua pipelines/data/$name.ndjson stream:$name; done
      RETRY_DELAY=20ms RUN
      echo '{"comment":{"id":"c7","parent_id":"c8"}}' | luastream pipelines/copy.lua - stream:comments
      RETRY_DELAY=1s timeout 0.5 RUN || true
      echo '{"comment":{"id":"c8","parent_id":"c3"}}' | luastream pipelines/copy.lua - stream:comments
      RUN
      luastream --until-end -e 'return doc.comment.id .. doc.article.id' stream:comments_hydrated | sort
      luastream --until-end -e 'return doc.comment.id' 'stream:comments_failed?format=dead_letter']]):gsub(
        "RUN",
        run
      )
    )
    assert.equal("c1a1\nc2a1\nc3a1\nc4a2\nc5a2\nc7a1\nc8a1\nc6\n", out)
  end)

  it("gives the right answer for 200,000 comments", function()
    local articles, by_id, comments, expected = {}, {}, {}, {}
    documents.articles(1000, function(json)
      articles[#articles + 1], by_id["a" .. #articles + 1] = json, json:match '"article":(%b{})'
    end)
    documents.comments(200000, 1000, function(json, root)
      comments[#comments + 1], expected[#expected + 1] =
        json, ('%s,"article":%s}\n'):format(json:sub(1, -2), by_id[root])
    end)
    box:write("articles", table.concat(articles, "\n"))
    box:write("comments", table.concat(comments, "\n"))
    box:output(
      "ARTICLES=articles COMMENTS=comments COMMENTS_HYDRATED=out COMMENTS_FAILED=dead " .. hydrate
    )
    assert.equal("", box:read "dead")
    assert.is_true(box:read "out" == table.concat(expected))
  end)
end)

describe("pipelines/orders.lua", function()
  local box = require "sandbox"()

  it("prices the rows that it can, and logs the other", function()
    local result = box:shell(("luastream '%s/pipelines/orders.lua'"):format(box.root))
    assert.equal(
      '{"item":"Cable, 2 m","order":"1001","total":13.5}\n{"item":"Keyboard","order":"1003","total":98.5}\n',
      result.out
    )
    assert.matches("orders.csv line 3: price and quantity must be numbers", result.err)
  end)
end)

describe("pipelines/totals.lua", function()
  it("keeps each user's totals, without the order that has no price", function()
    local run = testing.run("pipelines/totals.lua", {
      orders = {
        { user = "a", cents = 5 },
        { user = "b", cents = 1 },
        { user = "a" },
        { user = "a", cents = 7 },
      },
    }, { arg = { "stream:orders?group=totals", "stream:totals" } })
    local totals = run:messages "totals"
    assert.same(
      { 3, "a", { user = "a", orders = 2, cents = 12 } },
      { #totals, totals[3].key, totals[3].doc }
    )
    assert.matches("offset 2: attempt to perform arithmetic", run.log)
  end)
end)

describe("pipelines/requests.lua", function()
  it("gives a minute once the log is half a minute past it", function()
    local run = testing.start("pipelines/requests.lua", { arg = { "-" }, time = 1800000000 })
    local function request(time, status)
      run:send_bytes(
        "stdin",
        ('::1 - - [31/May/2024:%s +0000] "GET / HTTP/1.1" %d 1'):format(time, status)
      )
      return run:output "stdout"
    end
    request("12:00:10", 200)
    request("12:01:29", 200)
    run:send_bytes("stdin", "noise")
    assert.same({}, request("12:00:59", 503))
    assert.same(
      { { minute = "2024-05-31T12:00:00Z", requests = 2, errors = 1 } },
      request("12:01:30", 200)
    )
    assert.same({ 0, 2 }, { run:finish(), run:output("stdout")[2].requests })
    assert.matches("no line of an access log", run.log)
  end)
end)
