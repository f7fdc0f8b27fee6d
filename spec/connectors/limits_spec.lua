describe("with 400 MB of memory #memory", function()
  local box = require "sandbox"()
  local HELPERS = [[
    repeated() { head -c "$1" /dev/zero | tr '\0' "$2"; }
    text() { printf '{"a":"'; repeated "$1" x; echo '"}'; }
    nested() { repeated "$1" '['; repeated "$1" ']'; }
    layers() { echo 1 >in; for _ in $(seq "$1"); do gzip <in >next; mv next in; done; cat in; }
    columns() { seq -s, -f c%.0f "$1"; seq -s, "$1"; }
    window() { echo 1 | zstd -q --long="$1"; }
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
end)
