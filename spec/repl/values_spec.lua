local repl = require "repl"

describe("the REPL with piped input", function()
  local box = require "sandbox"()

  local function printed(lines)
    local result = repl(box, nil, lines)
    assert.same({ 0, "" }, { result.status, result.err })
    return result.out
  end

  it(
    "runs blocks and expressions over several lines, and keeps locals",
    function()
      assert.equal(
        '120\n3\nnil\n"a\\nb"\n',
        printed [=[
local function factorial(n)
  return n < 2 and 1 or n * factorial(n - 1)
end
local a = 2; local b = 3 -- two at once
factorial(a +
  b)
b;
local b
b
[[a
b]]]=]
      )
    end
  )

  it(
    "goes on after an error, and then exits with 1",
    function()
      assert.same({
        status = 1,
        out = "2\n",
        err = table.concat({
          "prompt:1: unexpected symbol near '='",
          "prompt:1: ls.base64.decode: the text is not base64",
          'there is no command .sav; did you mean "save"?',
          "there is no sample yet; take one with .sample ADDRESS",
          "there is no stream yet; start one with ls.from(...)",
          "prompt:1: 'end' expected near '<eof>'\n",
        }, "\n"),
      }, repl(
        box,
        nil,
        'x = = 1\nls.base64.decode "?"\n.sav\ndocs:take(1)\n:take(1)\n1 + 1\ndo'
      ))
    end
  )

  it(
    "lists its commands, and leaves at .quit",
    function() assert.matches("\n%.save FILE .*\n%.quit [^\n]*\n$", printed ".help\n.quit\n1") end
  )

  it(
    "prints JSON as a sink would write it",
    function()
      assert.equal(
        '{"z": 18446744073709551617, "a": [2.0, {}, [], null, "\\"]"]}\n9007199254740994\n',
        printed [=[
ls.json.decode [[{"z":18446744073709551617,"a":[2.0,{},[],null,"\"]"]}]]
ls.json.decode "9007199254740993" + 1]=]
      )
    end
  )

  it(
    "prints what is not JSON",
    function()
      assert.equal(
        '{"f": <function>, "n": [1, nan], "self": <cycle>}\nls.drop\nls.tombstone\n<cache>\n[<stream>]\n',
        printed [[
t = { f = print, n = { 1, 0 / 0 } }; t.self = t
t, ls.drop, ls.tombstone, ls.cache "memory:", { ls.from { 1 } }]]
      )
    end
  )

  it("cuts what is huge, until .all asks for it", function()
    local list = "t = {} for i = 1, 500 do t[i] = i end\nt\n"
    assert.matches("^%[\n  1,\n.*  39,\n%-%- 462 more lines; .all shows them\n$", printed(list))
    assert.matches("\n  500\n]\n$", printed(list .. ".all"))
    assert.matches('^"x+%.%.%. %(9999602 bytes more%)\n$', printed '("x"):rep(1e7)')
    for _, huge in ipairs {
      "t = {} for i = 1, 1e6 do t[i] = { i } end",
      "t, s = {}, ('x'):rep(1e6) for i = 1, 1e4 do t[i] = { s } end",
      "t = {} for _ = 1, 100 do t = { t, t } end",
      "t = {} for _ = 1, 1e5 do t = { t } end",
    } do
      assert.is_true(#box.split(printed(huge .. "\nt")) <= 41)
    end
  end)

  it("calls HTTP services and caches", function()
    local server = require "http"(box, "return { body = { method = request.method } }")
    assert.matches(
      '^{"method": "GET"}\n{.*"status": 200.*}\ntrue\n%[1]\n$',
      printed(([[
reply = ls.http.get "%s/a"
reply:json(), reply
cache = ls.cache "memory:"
cache:add("k", { 1 }), cache:get "k"]]):format(server))
    )
  end)
end)
