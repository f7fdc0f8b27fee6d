local cjson = require "cjson"
local documents = require "documents"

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
