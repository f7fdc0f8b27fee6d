describe("JSON input", function()
  local box = require "sandbox"()

  local function read(text, name, options, before)
    box:write(name or "in", text)
    local messages, letters = box:messages(name or "in", options, before)
    local failures = {}
    for i, letter in ipairs(letters) do
      failures[i] = letter.source.line .. ": " .. (letter.record or letter.record_base64)
    end
    return messages, failures, letters
  end

  local CLEAN = { '{"a":1}', '{"b":"é"}', "3" }

  it("is values separated by any white space", function()
    assert.same(CLEAN, (read '{"a":1}{"b":"é"} 3'))
    assert.same(CLEAN, (read '{\n  "a": 1\n}\n\n  {\r\n\t"b": "é"\r\n}\n3\n'))
    assert.same({}, (read " \n"))
  end)

  it(
    "reads the same with a byte-order mark, CRLF, blank lines and no last newline, even a byte at a time",
    function()
      assert.same(CLEAN, (read '\xEF\xBB\xBF{"a":1}\r\n\r\n\xEF\xBB\xBF{"b":"é"}\r\n3'))
      box:script 'ls.from("-"):to("-")'
      local drip =
        "for i in $(seq 0 $(wc -c <%s)); do dd if=%s bs=1 skip=$i count=1 status=none; done | luastream p.lua"
      assert.same(CLEAN, box.split(box:output(drip:format("in", "in"))))
      box:output "gzip -k in"
      assert.same(CLEAN, box.split(box:output(drip:format("in.gz", "in.gz"))))
    end
  )

  it("may be UTF-16 with its mark, or in a given encoding", function()
    box:write("clean", table.concat(CLEAN, "\n"))
    box:output "iconv -f UTF-8 -t UTF-16 clean >wide; iconv -f UTF-8 -t windows-1252 clean >latin"
    assert.same(CLEAN, (box:messages "wide"))
    assert.same(CLEAN, (box:messages("latin", '{ encoding = "windows-1252" }')))
    local messages, letters = box:messages "latin"
    assert.same({ '{"a":1}', "3" }, messages)
    assert.matches("not UTF%-8.*encoding", letters[1].error)
  end)

  it("gives the elements of a top-level array in a .json file, unless told otherwise", function()
    local array = '[\n  {"a":1},\n  {"b":"é"}, 3\n]\n[]'
    assert.same(CLEAN, (read(array, "in.JSON")))
    assert.same(CLEAN, (read(array, "in", "{ split_arrays = true }")))
    assert.same(
      { '[{"a":1},{"b":"é"},3]', "[]" },
      (read(array, "in.json", "{ split_arrays = false }"))
    )
  end)

  it("loses only the broken line, and names it", function()
    local messages, failures, letters =
      read '{"a":1}\n{"a":\n{"b":"é"}\n404 not found\n{"a":1,}\n{"a":"x\n3\n{"cut":'
    assert.same(CLEAN, messages)
    assert.same(
      { '2: {"a":', "4: 404 not found", '5: {"a":1,}', '6: {"a":"x', '8: {"cut":' },
      failures
    )
    assert.equal(
      "invalid JSON at line 5, column 8 ('}'): JSON has no trailing commas",
      letters[3].error
    )
  end)

  it("loses only a broken pretty-printed value, and lets out none of its parts", function()
    local messages, failures =
      read '{"a":1}\n{\n  "l": [\n    {"x": 1}\n    {"x": 2}\n  ]\n}\n{"b":"é"}\n3'
    assert.same(CLEAN, messages)
    assert.equal(1, #failures)
  end)

  it("loses only a broken element of an array, and notices one that is cut", function()
    local messages, failures = read('[{"a":1},{"x":[tru,"]"]},{"b":"é"},3]', "in.json")
    assert.same({ CLEAN, { '1: {"x":[tru,"]"]}' } }, { messages, failures })
    messages, failures = read('[\n  {"a":1},\n  {\n    "x": 1,\n  {"b":"é"},\n  3\n]', "in.json")
    assert.same({ CLEAN, 1 }, { messages, #failures })
    local _, _, letters = read('[{"a":1},', "in.json")
    assert.matches("ends before the array is closed", letters[1].error)
  end)

  it("counts lines across batches", function()
    box:numbered("in", 20000)
    box:output "echo broken >>in"
    assert.equal(20001, select(2, box:messages "in")[1].source.line)
  end)

  it("streams a large array", function()
    box:numbered("lines", 20000)
    box:output "jq -s . lines >in.json; jq -cs . lines >tight.json"
    assert.equal(box:read "lines", box:output "luastream -e '' in.json")
    assert.equal(box:read "lines", box:output "luastream -e '' tight.json")
  end)

  it(
    "reads a long line, and fails only one over the limit, with a dead letter that says it is cut",
    function()
      local function line(size) return ('{"s":"%s"}'):format(("x"):rep(size)) end
      local text = table.concat({ line(10), line(2e6), line(7e4) }, "\n")
      for _, format in ipairs { "json", "text" } do
        local messages, _, letters = read(
          text,
          "in",
          ('{ format = "%s" }'):format(format),
          'ls.configure { max_message = "1MB" }'
        )
        assert.same({ 2, 1 }, { #messages, #letters })
        assert.is_true(#messages[2] > 7e4)
        assert.same(
          { true, 4096, 2 },
          { letters[1].truncated, #letters[1].record, letters[1].source.line }
        )
        assert.matches("larger than the limit of 1000000 bytes", letters[1].error)
      end
    end
  )

  it("fails a result over the limit", function()
    local result =
      box:run 'ls.configure { max_message = 100 } ls.from({ {} }):map(function(doc) doc.a, doc.b = ("x"):rep(60), ("x"):rep(60) return doc end):to("-")'
    assert.matches("larger than the limit of 100 bytes", result.err)
  end)

  it("fails only a value that is nested too deeply", function()
    local messages, _, letters = read("1\n" .. ("["):rep(1e6) .. ("]"):rep(1e6) .. "\n2")
    assert.same({ "1", "2" }, messages)
    assert.equal("nested deeper than the limit of 512", letters[1].error)
  end)

  it("skips a huge value in bounded memory #memory", function()
    box:script 'ls.from("-"):catch("log"):to("-")'
    local megabytes, out =
      box:peak [[{ printf '['; (yes 1, || true) | head -c 600000000 | tr -d '\n'; printf '1]\n7\n'; } | PEAK luastream p.lua]]
    assert.equal("7\n", out)
    assert.is_true(megabytes < 200, megabytes)
  end)
end)

describe("sources", function()
  local box = require "sandbox"()

  it("read text by the line and bytes by the file", function()
    box:write("in", "\xEF\xBB\xBFone\r\n\r\n two ")
    assert.same({ '"one"', '" two "' }, (box:messages("in", '{ format = "text" }')))
    assert.same(
      { '"\xEF\xBB\xBFone\\r\\n\\r\\n two "' },
      (box:messages("in", '{ format = "bytes" }'))
    )
  end)

  it("read a glob in the order of the names", function()
    box:output "mkdir -p d/sub/deep; echo 2 >d/b.json; echo 1 >d/a.json; echo 0 >d/.hidden.json; echo 3 >d/sub/deep/c.json; echo 4 >'[x]'"
    assert.same({ "1", "2" }, (box:messages "d/*"))
    assert.same({ "1", "2", "3" }, (box:messages "d/**/*.json"))
    assert.same({ "4" }, (box:messages "[x]"))
  end)

  it("are refused, before anything is written, if they are not there", function()
    for address, cause in pairs {
      ["*.none"] = "no file matches *.none",
      none = "cannot read none: No such file",
      ["."] = ". is a folder",
    } do
      local result = box:run(('ls.from(%q):dead_letter("dead"):to("out")'):format(address))
      assert.equal(2, result.status)
      assert.matches("p.lua:1: " .. cause, result.err, 1, true)
      assert.equal("p.lua\n", box:output "ls -A")
    end
  end)

  it("pass on what a pipe has given without waiting for more", function()
    box:script 'ls.from("-"):to("out", { append = true })'
    assert.equal(
      0,
      box:interrupt({ feed = [[printf '{\n "a": 1\n}\n']], ready = "test -s out" }).status
    )
    assert.equal('{"a":1}\n', box:read "out")
  end)

  it("may be a function, whose error ends the run after what it gave", function()
    local result =
      box:run 'local n = 0 ls.from(function() n = n + 1 assert(n < 3, "dry") return n end):catch("log"):to("-")'
    assert.same(
      { status = 1, out = "1\n2\n", err = "p.lua:1: the source's function failed:\n  dry\n" },
      result
    )
  end)

  it(
    "fail only the element of a list that is no JSON value",
    function()
      assert.same(
        { "1", "decode", "false" },
        box:lines 'ls.from({ 1, { print }, false }):catch(function(err) return err.kind end):to("-")'
      )
    end
  )
end)
