local public = require "public"

for _, mode in ipairs { "0", "1" } do
  describe("a step that adds a field, with LUASTREAM_FULL_TABLES=" .. mode, function()
    local box = require "sandbox"()

    local function edit(input, code)
      box:write("in", input)
      return box
        :output(("LUASTREAM_FULL_TABLES=%s luastream -e '%s' <in"):format(mode, code))
        :sub(1, -2)
    end

    it("keeps every digit, and those of integers that it copies", function()
      local fields =
        '{"a":9007199254740993,"b":18446744073709551615,"c":123456789012345,"p":2.0,"q":0.1234567890123456789'
      assert.equal(
        fields .. ',"x":9007199254740993,"y":18446744073709551615,"z":123456789012345}',
        edit(fields .. "}", "doc.x, doc.y, doc.z = doc.a, doc.b, doc.c")
      )
    end)

    it("keeps kinds, nulls and lengths, and an emptied list stays one", function()
      local input = '{"x":[],"y":{},"z":[[]],"n":null,"l":[7,null,9,null]}'
      assert.equal(input:sub(1, -2) .. ',"count":4}', edit(input, "doc.count = #doc.l"))
      assert.equal('{"l":[]}', edit('{"l":[1]}', "table.remove(doc.l)"))
    end)

    it(
      "keeps the digits of numbers that move inside their list",
      function()
        assert.equal(
          '{"l":[0.1234567890123456789,2.0]}',
          edit('{"l":[5,0.1234567890123456789,2.0]}', "table.remove(doc.l, 1)")
        )
      end
    )

    it(
      "keeps the order of keys, and sorts new ones after them",
      function()
        assert.equal(
          '{"z":1,"a":2,"b":1,"m":1,"y":1}',
          edit('{"z":1,"a":2}', "doc.y, doc.b, doc.m = 1, 1, 1")
        )
      end
    )

    it(
      "reads a surrogate pair as one character, and never writes half of one as UTF-8",
      function()
        assert.equal(
          [[{"s":"\ud83d\ude80","t":"\ud83d!","u":"🚀�!"}]],
          edit([[{"s":"\ud83d\ude80","t":"\ud83d!"}]], "doc.u = doc.s .. doc.t")
        )
      end
    )

    it("reads the last of a repeated key, and writes it once", function()
      assert.equal('{"k":3}', edit('{"k":1,"k":2}', "doc.k = doc.k + 1"))
      assert.equal('{"o":{"k":2},"x":1}', edit('{"o":{"k":1,"\\u006b":9,"k":2}}', "doc.x = 1"))
      assert.equal("{}", edit('{"k":1,"\\u006b":2}', "doc.k = nil"))
    end)

    it(
      "keeps a doc that is no table as it was",
      function() assert.equal('2.0\n"text"\nnull', edit('2.0 "text" null', "")) end
    )

    public("changes nothing else in real files", "real/*", function(paths)
      for _, path in ipairs(paths) do
        local expected = box:output(
          ("jq -c 'if type == \"array\" then . + [1] else .added = 1 end' '%s'"):format(path)
        )
        local code = "if doc[1] then doc[#doc + 1] = 1 else doc.added = 1 end"
        assert.equal(
          expected,
          box:output(
            ("LUASTREAM_FULL_TABLES=%s luastream -e '%s' '%s' | jq -c ."):format(mode, code, path)
          )
        )
      end
    end)
  end)
end

describe("text that is not UTF-8", function()
  local box = require "sandbox"()

  it("keeps its tail in a valid document, and is counted", function()
    box:write("in", "caf\xE9 tail\n")
    local result =
      box:run 'ls.from("in", { format = "text" }):map(function(line) return { line = line } end):to("-")'
    assert.equal('{"line":"caf� tail"}\n', result.out)
    assert.matches("1 byte was not UTF-8", result.err, 1, true)
  end)

  it("passes between steps unchanged while it is a string", function()
    box:write("in", "caf\xE9\n")
    local script = 'ls.from("in", { format = "text" }):map(string.upper):take(1):to("-")'
    assert.same({ "CAF\xE9" }, box:lines(script))
  end)
end)
