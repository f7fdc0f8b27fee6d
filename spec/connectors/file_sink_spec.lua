describe("a file sink", function()
  local box = require "sandbox"()

  local function partial_of(result)
    return box:read(assert(result.err:match "the partial output is in ([^\n]+)", result.err))
  end

  it("writes strings by its format", function()
    box:write("in", '"read" {"a":1}')
    local source = 'ls.from("in"):map(function(doc) return doc == "read" and "made" or doc end)'
    assert.same({ '"read"', '{"a":1}' }, box:lines 'ls.from("in"):to("-")')
    assert.same({ "made", '{"a":1}' }, box:lines(source .. ':to("-")'))
    assert.same({ '"made"', '{"a":1}' }, box:lines(source .. ':to("-", { format = "json" })'))
    assert.same({ "read", '{"a":1}' }, box:lines 'ls.from("in"):to("-", { format = "text" })')
    assert.equal('read{"a":1}', box:run('ls.from("in"):to("-", { format = "bytes" })').out)
  end)

  it("compresses by extension, also when it appends or is empty", function()
    box:numbered("in", 5000)
    box:lines 'local s = ls.from("in") s:to("a.gz") s:to("a.zst") s:take(0):to("none.gz")'
    for _ = 1, 2 do
      box:lines 'local s = ls.from("in") s:to("b.gz", { append = true }) s:to("b.zst", { append = true })'
    end
    box:output "gzip -dc a.gz none.gz | cmp - in; zstd -dc a.zst | cmp - in; cat in in >twice; gzip -dc b.gz | cmp - twice; zstd -dc b.zst | cmp - twice"
  end)

  it("appends after an unfinished line, and never where that could not be read", function()
    box:output "printf 7 | gzip >open.gz; seq 99 | gzip | head -c 30 >cut.gz; echo 1 >plain.gz; echo 1 | iconv -f UTF-8 -t UTF-16 >wide"
    box:lines 'ls.from({ 1 }):to("open.gz", { append = true })'
    assert.equal("7\n1\n", box:output "gzip -dc open.gz")
    for name, cause in pairs {
      ["cut.gz"] = "damaged",
      ["plain.gz"] = "not packed as its name says",
      wide = "UTF%-16",
    } do
      local before = box:read(name)
      assert.matches(
        "cannot append to .*" .. cause,
        box:run(("ls.from({ 1 }):to(%q, { append = true })"):format(name)).err
      )
      assert.equal(before, box:read(name))
    end
  end)

  it("is completed although stdout's reader leaves", function()
    box:numbered("in", 20000)
    box:script 'local s = ls.from("in") s:to("-") s:to("out")'
    box:output "luastream p.lua | head -n 1; cmp in out"
  end)

  it("replaces the file behind a link, with its permissions", function()
    box:output "echo old >real; chmod 640 real; ln -s real link"
    box:lines 'ls.from({ 1 }):to("link")'
    assert.equal(
      "1\n640\nlink p.lua real\n",
      box:output "test -L link; cat real; stat -c %a real; echo $(ls -A)"
    )
  end)

  it("makes the file that a link names, if that is missing", function()
    box:output "mkdir d; ln -s made d/link"
    box:lines 'ls.from({ 1 }):to("d/link")'
    assert.equal("1\n", box:read "d/made")
  end)

  it(
    "leaves the old file after a failure anywhere, and says where the partial output is",
    function()
      box:write("out", "old\n")
      local result =
        box:run 'ls.from({ 1, 2 }):map(function(n) assert(n == 1) return n end):to("out")'
      assert.same({ 1, "old\n", "1\n" }, { result.status, box:read "out", partial_of(result) })
      box:run 'ls.from({ 1 }):to("out") ls.from({ 1 }):consume(function() ls.sleep(0.05) error() end)'
      assert.equal("old\n", box:read "out")
    end
  )

  it("is shared by pipelines that name it alike, and refused if they differ", function()
    box:lines 'ls.from({ 1 }):to("out") ls.from({ 1 }):to("./out")'
    assert.equal("1\n1\n", box:read "out")
    assert.matches(
      "out is written twice, in different ways",
      box:run('ls.from({ 1 }):dead_letter("out"):to("out")').err
    )
  end)

  it("is refused if it is also an input, by any name", function()
    box:output "echo 1 >in; ln in hard"
    for _, command in ipairs {
      [[echo 'require("luastream").from("i*"):to("hard")' >p.lua; luastream p.lua]],
      [[echo 'require("luastream").from("-"):dead_letter("in"):to("-")' >p.lua; luastream p.lua <in]],
      "luastream -e '' in >>in",
    } do
      local result = box:shell(command)
      assert.same({ 2, "1\n" }, { result.status, box:read "in" })
      assert.matches("is also the input", result.err)
    end
  end)

  it("makes a full disk an error, and keeps the old file", function()
    box:numbered("in", 5000)
    box:write("out", "old\n")
    local result = box:shell "luastream -e '' in >/dev/full"
    assert.same(
      { 1, "cannot write to stdout: No space left on device\n" },
      { result.status, result.err }
    )
    box:script 'ls.from("in"):to("out")'
    result = box:shell "ulimit -f 100; luastream p.lua"
    assert.same({ 1, "old\n" }, { result.status, box:read "out" })
    assert.matches("cannot write to out: File too large", result.err)
  end)

  it("names a folder that is missing, and leaves nothing behind", function()
    local result = box:run 'local s = ls.from({ 1 }) s:to("out") s:to("none/out")'
    assert.same(
      { 1, "p.lua:1: cannot write to none/out: No such file or directory\n" },
      { result.status, result.err }
    )
    assert.equal("p.lua\n", box:output "ls -A")
  end)

  it("ends quietly when stdout's reader leaves", function()
    box:script 'ls.from(function() return 1 end):to("-")'
    assert.same(
      { status = 0, out = "1\n", err = "" },
      box:shell "set -o pipefail; luastream p.lua | head -n 1"
    )
  end)
end)
