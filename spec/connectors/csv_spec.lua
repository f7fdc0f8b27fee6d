local cjson = require "cjson"
local public = require "public"

describe("CSV input", function()
  local box = require "sandbox"()

  local function read(text, options)
    box:write("in.csv", text)
    return box:messages("in.csv", options)
  end

  local CLEAN = {
    '{"id":"007","name":"Müller, A.","price":"4,50"}',
    '{"id":"8","name":"5\\" pipe","price":""}',
  }

  public("reads csv-spectrum", "csv/*.csv", function(paths)
    for _, path in ipairs(paths) do
      local rows = cjson.decode("[" .. table.concat(box:messages(path), ",") .. "]")
      assert.same(cjson.decode(box:read((path:gsub("csv$", "json")))), rows, path)
    end
  end)

  for name, text in pairs {
    commas = 'id,name,price\n007,"Müller, A.","4,50"\n8,"5"" pipe",\n',
    ["semicolons, a mark and CRLF"] = '\xEF\xBB\xBFid;name;price\r\n007;Müller, A.;4,50\r\n8;5" pipe;',
    ["tabs and bare CR"] = 'id\tname\tprice\r007\tMüller, A.\t4,50\r8\t5" pipe\t\r',
    ["a sep line"] = 'sep=|\nid|name|price\n007|Müller, A.|4,50\n8|5" pipe|\n',
    ["a title"] = 'Prices, May\nid;name;price\n007;Müller, A.;4,50\n8;5" pipe;\n',
    ["a padded title, empty rows and columns"] = 'Prices;;;;\n;;;;\nid;name;price;;\n\n007;Müller, A.;4,50;;\n;;;;\n8;5" pipe;;;\n',
    ["notes above a blank row"] = 'Shop:;North\nMonth:;May\n\nid;name;price\n007;Müller, A.;4,50\n8;5" pipe;\n',
    ["a space after each comma"] = 'id, name, "price"\n007, "Müller, A.", "4,50"\n8, 5" pipe, \n',
    ["spaces around quotes"] = 'id, name , "price"\n007, "Müller, A." ,"4,50"\n8,5" pipe,\n',
  } do
    it("reads the same with " .. name, function() assert.same({ CLEAN, {} }, { read(text) }) end)
  end

  it("reads one column, an unnamed one, and a quoted newline", function()
    assert.same({ '{"name":"a"}', '{"name":"b c"}' }, (read "name\na\nb c\n"))
    assert.same({ '{"column_1":"0","a":"x\\r\\ny"}' }, (read ',a\n0,"x\r\ny"\n'))
    assert.same({}, (read "a,b\n"))
  end)

  it("fails only a short row, a long row or one with a stray quote, and names it", function()
    local rows, letters = read 'a,b\n1,"two\nlines"\n2\n3,"open\n4,"x"\n5,6,7\n8,9\n'
    assert.same({ '{"a":"1","b":"two\\nlines"}', '{"a":"4","b":"x"}', '{"a":"8","b":"9"}' }, rows)
    assert.same(
      { 4, 5, 7 },
      { letters[1].source.line, letters[2].source.line, letters[3].source.line }
    )
    assert.matches("the row has 1 cell, but the header on line 1 has 2", letters[1].error)
    assert.matches("a quoted cell is not closed", letters[2].error)
    assert.equal("5,6,7", letters[3].record)
  end)

  it("does not take a header that is too narrow for a title", function()
    local rows, letters = read "a,b\n1,2,3\n4,5,6\n"
    assert.same({ 0, 2 }, { #rows, #letters })
    assert.same(
      { '{"1":"4","2":"5","3":"6"}' },
      (read("a,b\n1,2,3\n4,5,6\n", "{ header_line = 2 }"))
    )
  end)

  it("asks for header_line where a title could as well be the header", function()
    for _, text in ipairs {
      "name,\nAnn,x\nBob,y\n",
      "name\nSmith, John\nDoe, Jane\n",
      "a\n1,2,3\n4,5,6\n",
    } do
      local rows, letters = read(text)
      assert.same({ 0, 2 }, { #rows, #letters })
      assert.matches("header_line", letters[1].error)
    end
    assert.same({ '{"name":"Ann","age":"7"}' }, (read "People,\nname,age\nAnn,7\n"))
  end)

  it("does not replay a row that could not be read", function()
    read "a,b\n3\n"
    assert.matches(
      "mend its file",
      box:run('ls.from("dead", { format = "dead_letter" }):to("-")').err
    )
  end)

  it("keeps every row of a file whose header has a name twice, as failures", function()
    local rows, letters = read "a,a\n1,2\n"
    assert.same({ {}, "1,2" }, { rows, letters[2].record })
    assert.matches('names the column "a" twice', letters[1].error)
  end)

  it("names the encoding as the cause", function()
    assert.matches('not UTF%-8.*"windows%-1252"', select(2, read "a,b\nM\xFCller,1\n")[1].error)
    assert.same(
      { '{"a":"Müller","b":"1"}' },
      (read("a,b\nM\xFCller,1\n", '{ encoding = "windows-1252" }'))
    )
  end)

  it(
    "reads every row after a huge cell, or after a quote that another separator would open",
    function()
      for _, row in ipairs { '1,x;"y', '1,"' .. ("x"):rep(3e6) .. '"' } do
        box:write("in.csv", "a,b\n" .. row .. "\n" .. ("2,3\n"):rep(1.2e6))
        assert.equal("1200001\n", box:output "luastream -e '' in.csv | wc -l")
      end
    end
  )

  it("reads many batches, and fails only a row over the limit", function()
    box:write("in.csv", "a,b\n" .. ('1,"x\ny"\n'):rep(1e5) .. "2," .. ("z"):rep(2e6) .. "\n3,4\n")
    local rows, letters = box:messages("in.csv", "{}", 'ls.configure { max_message = "1MB" }')
    assert.same({ 1e5 + 1, '{"a":"3","b":"4"}', 1 }, { #rows, rows[#rows], #letters })
    assert.equal(200002, letters[1].source.line)
  end)
end)

describe("CSV output", function()
  local box = require "sandbox"()

  it("quotes, and writes no text that a spreadsheet would run", function()
    box:write(
      "in",
      [[{"s":"=1+1","n":-2.50,"t":"-3","q":"a\"b;\n","l":[1,2],"x":null} {"s":"@x","t":"-1+1"}]]
    )
    box:lines 'ls.from("in"):to("out.csv")'
    assert.equal(
      's,n,t,q,l,x\n\'=1+1,-2.50,-3,"a""b;\n","[1,2]",\n\'@x,,\'-1+1,,,\n',
      box:read "out.csv"
    )
  end)

  it("refuses a field that is no column, unless the columns were chosen", function()
    local source = "ls.from({ { a = 1 }, { a = 2, b = 3 } })"
    local result = box:run(source .. ':to("-", { format = "csv" })')
    assert.same({ 1, "a\n1\n" }, { result.status, result.out })
    assert.matches('the sink refused message 2:\n  the field "b" is not among', result.err)
    box:lines(source .. ':to("out.tsv", { columns = { "b", "c" } })')
    assert.equal("b\tc\n\t\n3\t\n", box:read "out.tsv")
  end)

  it("reads back, and appends to, what it wrote", function()
    for _ = 1, 2 do
      box:lines 'ls.from({ { ["-x"] = "" } }):to("out.csv", { append = true })'
    end
    assert.equal(2, #box:messages "out.csv")
  end)

  it("appends under the file's own header", function()
    box:write("out.csv", "b;a\n1;2")
    box:lines 'ls.from({ { a = 4, b = 3 } }):to("out.csv", { append = true })'
    assert.equal("b;a\n1;2\n3;4\n", box:read "out.csv")
  end)
end)
