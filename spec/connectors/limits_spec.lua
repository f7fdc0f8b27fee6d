describe("with 400 MB of memory #memory", function()
  local box = require "sandbox"()
  local HELPERS = [[
    repeated() { head -c "$1" /dev/zero | tr '\0' "$2"; }
    text() { printf '{"a":"'; repeated "$1" x; echo '"}'; }
    nested() { repeated "$1" '['; repeated "$1" ']'; }
    layers() { echo 1 >in; for _ in $(seq "$1"); do gzip <in >next; mv next in; done; cat in; }
    columns() { seq -s, -f c%.0f "$1"; seq -s, "$1"; }
    window() { echo 1 | zstd -q --long="$1"; }
    named() { echo 1 >in; tar c --format="$1" --transform="s/in/$(repeated "$2" x)/" in; }
    zipped() { text "$1" | zip -q1 - -; }
  ]]

  local function read(input, name)
    return box:shell(
      ("%s %s >%s; ulimit -d 400000; luastream -e 'return type(doc)' %s"):format(
        HELPERS,
        input,
        name,
        name
      )
    )
  end

  for _, limit in ipairs {
    { "a message's size", "text 67000000", "text 200000000", "larger than" },
    { "nesting", "nested 512", "nested 1000000", "512" },
    { "layers", "layers 8", "layers 50", "layers" },
    { "CSV columns", "columns 65536", "columns 3000000", "columns", "input.csv" },
    { "a pax header", "named pax 65000", "named pax 130000", "over 64 KiB" },
    { "a name in GNU tar", "named gnu 65535", "named gnu 130000", "over 64 KiB" },
    { "a message in a zip", "zipped 67000000", "zipped 200000000", "larger than" },
    { "a zstd window", "window 27", "window 30", "too much memory" },
  } do
    local what, at, past, words, name = unpack(limit)
    it(("the limit on %s can be reached, and is refused when passed"):format(what), function()
      local reached, passed = read(at, name or "input"), read(past, name or "input")
      assert.same({ 0, 1 }, { reached.status, #box.split(reached.out) }, reached.err)
      assert.same({ 1, "" }, { passed.status, passed.out })
      assert.matches(words, passed.err)
    end)
  end

  it("any number of empty files or entries hides nothing that follows them", function()
    box:output "mkdir d; seq -f d/a%.0f 20000 | xargs touch; echo 1 >d/z; tar cf all.tar d/*"
    assert.equal("1\n1\n", box:output "ulimit -d 400000; luastream -e '' 'd/*' all.tar")
  end)

  it("ls.read of a source without end says that memory is spent", function()
    box:script 'ls.from(ls.read "-"):to "-"'
    local result = box:shell [[yes "[\"$(seq -s '' 500)\"]" | (ulimit -d 400000; luastream p.lua)]]
    assert.same({ true, "" }, { result.status == 1 or result.status == 2, result.out })
    assert.matches("memory", result.err)
  end)

  it(
    "a step that takes all memory ends the run with that reason, and no handler gets it",
    function()
      box:script [[local hoard = {}
      ls.from { 1 }:map(function() for i = 1, 1e9 do hoard[i] = { i } end end):catch("log"):to "-"]]
      local result = box:shell "ulimit -d 400000; luastream p.lua"
      assert.same({ 1, "luastream: out of memory\n" }, { result.status, result.err })
    end
  )

  local function glob(preparation)
    return box:shell(preparation .. "; ulimit -d 400000; luastream -e '' 'top/**/in'", 20)
  end

  it("a glob reaches 32 folders deep, and is refused past that", function()
    local function nest(depth)
      return glob(("mkdir -p top/%s; echo 1 >$_/in"):format(("d/"):rep(depth)))
    end
    assert.equal("1\n", nest(32).out)
    local passed = nest(500)
    assert.same({ 2, "" }, { passed.status, passed.out })
    assert.matches("more than 32 folders deep", passed.err)
  end)

  it("a glob is refused at once if links make loops", function()
    local result = glob "mkdir -p top/d; echo 1 >top/in; for n in a b c; do ln -s .. top/d/$n; done"
    assert.same({ 2, "" }, { result.status, result.out })
    assert.matches("is in a loop of links", result.err)
  end)
end)
