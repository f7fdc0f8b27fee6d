local start_node = require "node"

describe("a server's streams", function()
  local box, node = require "sandbox"(), nil

  before_each(function() node = start_node(box) end)

  it("take a document, an array or lines, and give them back as they came", function()
    local exact = '{"z":9007199254740993,"a":2.0,"l":[]}'
    assert.same({ location = 0 }, node:post("/stream/s", exact))
    assert.same({ location_list = { 1, 2 } }, node:post("/stream/s", '[[1], "two"]'))
    assert.same(
      { location_list = { 3, 4 } },
      node:post("/stream/s", '\239\187\191{"n":3}\r\n\r\n{\n  "n": 4\n}')
    )
    assert.equal('{"location_list":[]}', node:text("POST", "/stream/s", "[]"))
    for path, expected in pairs {
      ["0"] = exact,
      ["_"] = '{"n":4}',
      ["1-2"] = '[[1],"two"]',
      ["3-"] = '[{"n":3},{"n":4}]',
      ["4-99"] = '[{"n":4}]',
      ["5-"] = "[]",
      ["1-2?format=lines"] = '[1]\n"two"',
    } do
      assert.equal(expected, node:text("GET", "/stream/s/" .. path))
    end
    local summary = node:get "/stream/s"
    assert.is_true(summary.count == 5 and summary.size > #exact)
    assert.same({ summary }, node:get "/stream/")
  end)

  it("keep the POSTs that arrive together apart, whichever of them are refused", function()
    local script = [[ls.from(ls.read "numbers"):map(function(n)
        local body = ({ "[%%d,%%d]", "[%%d,%%d,", "%%d %%d x" })[n %% 3 + 1]:format(n, -n)
        local reply = ls.http.post("%s/stream/" .. (n %% 3 == 2 and "never" or "s"), body,
          { headers = { Authorization = "Bearer %s" }, accept = { 400 } })
        return reply.status == 200 and { n, unpack(reply:json().location_list) } or ls.drop
      end, { concurrency = 100 }):to "answers"]]
    box:output "seq 900 >numbers"
    box:lines(script:format(node.url, node.token))
    local stored, answers = node:get "/stream/s/0-", box:documents "answers"
    assert.same({ 600, 300, 1 }, { #stored, #answers, #node:get "/stream/" })
    for _, answer in ipairs(answers) do
      assert.same({ answer[1], -answer[1] }, { stored[answer[2] + 1], stored[answer[3] + 1] })
    end
  end)

  it("page a long range, with a link to the rest", function()
    node:post("/stream/s", box:output "seq 0 2499")
    local path, seen = "/stream/s/10-2400", {}
    while path do
      local _, body, head = node:call("GET", path)
      for n in body:gmatch "%d+" do
        seen[#seen + 1] = tonumber(n) == #seen + 10 or nil
      end
      assert.matches("Content%-Type: application/json\r\nX%-Content%-Type%-Options: nosniff", head)
      path = head:match 'Link: <(.-)>; rel="next"'
    end
    assert.equal(2391, #seen)
  end)

  it("answer a long poll as soon as there is a document, or when its time is up", function()
    local poll = box:spawn(
      ("curl -s -H 'Authorization: Bearer %s' '%s/stream/s/0-?wait=60'"):format(
        node.token,
        node.url
      )
    )
    assert.matches('404 there is no stream "s"', node:refusal("GET", "/stream/s/0-?wait=200ms"))
    assert.is_nil(poll:status())
    node:post("/stream/s", "7")
    assert.same({ 0, "[7]\n" }, { poll:await(), poll:output() })
  end)

  it("are cut from a location on, or deleted, also under a service", function()
    node:host("copy", "filter", "function map(n) return n end")
    node:post("/stream/in", "0 1 2 3")
    node:await("copy", 4)
    assert.matches('"count":2', node:text("DELETE", "/stream/in/2"))
    assert.same({ location = 2 }, node:post("/stream/in", "9"))
    assert.equal("[0,1,2,3,9]", node:await("copy", 5))
    node:text("DELETE", "/stream/in")
    assert.matches("^404", node:refusal("GET", "/stream/in"))
    node:post("/stream/in", "8")
    assert.equal("[0,1,2,3,9,8]", node:await("copy", 6))
  end)

  it("refuse what is wrong, naming the cause, and store none of it", function()
    node:post("/stream/s", "1")
    for _, case in ipairs {
      { "POST", "/stream/s", '{"a":1}\n{"a":', "400 line 2 is not JSON" },
      { "POST", "/stream/s", "[1, 2", "400 line 1 is not JSON" },
      { "POST", "/stream/s", " ", "400 the body is empty" },
      {
        "POST",
        "/stream/s?format=messages",
        '{"json":"1"}\n{"key":7}',
        "400 message 2 is wrong: key must be",
      },
      {
        "POST",
        "/stream/s?format=messages",
        '{"order":1}',
        "400 message 1 is wrong: its fields can be",
      },
      { "POST", "/stream/..", "1", "400 a stream's name is" },
      { "POST", "/stream/a%2Fb", "1", "400 a stream's name is" },
      { "GET", "/stream/reduce:x", nil, "400 a stream's name is" },
      { "GET", "/stream/s/1", nil, "404 .* has 1 documents" },
      { "GET", "/stream/s/x", nil, "400 after a stream's name comes a location" },
      { "GET", "/stream/s/3-1", nil, "400 the range ends before it begins" },
      { "GET", "/stream/s/0-?wait=soon", nil, "400 wait is seconds" },
      { "DELETE", "/stream/t", nil, '404 there is no stream "t"' },
      { "PUT", "/stream/s", "1", "405 this path takes GET, POST, DELETE" },
      { "GET", "/other", nil, "404 the paths are" },
    } do
      assert.matches(case[4], node:refusal(case[1], case[2], case[3]))
    end
    assert.equal("[1]", node:text("GET", "/stream/s/0-"))
  end)
end)
