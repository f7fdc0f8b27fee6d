describe("the command line", function()
  local box = require "sandbox"()

  it("has --help and --version", function()
    assert.matches("^usage: luastream", box:output "luastream --help")
    assert.matches("^luastream %d+%.%d+%.%d+\n$", box:output "luastream --version")
  end)

  for words, complaint in pairs {
    [""] = "usage: luastream",
    ["--thread 2 p.lua"] = 'unknown option --thread; did you mean "--threads"?',
    ["--threads many p.lua"] = "--threads needs a number",
    ["none.lua"] = "cannot read the script none.lua: No such file",
    ["-e"] = "-e needs Lua code",
    ["-e 'doc.a ='"] = "luastream: -e:1: unexpected symbol near '<eof>'",
    check = "give a pipeline script",
    ["--until-end=no p.lua"] = "--until-end takes no value",
    ["--threads 2 repl"] = "--threads does not go with repl",
    ["serve --until-end"] = "--until-end does not go with serve\nusage: luastream serve [CONFIG]\n",
    ["top 1 2"] = "top has too many arguments",
    ["streams --delete server:services"] = "--delete needs a name as it is listed",
  } do
    it(("exits 2 for %q"):format(words), function()
      local result = box:shell("luastream " .. words)
      assert.same({ 2, "" }, { result.status, result.out })
      assert.matches(complaint, result.err, 1, true)
    end)
  end

  it("gives a script its arguments, and the modules beside it", function()
    box:output "mkdir sub; echo 'return 7' >sub/seven.lua"
    box:write(
      "sub/p.lua",
      '#!/usr/bin/env luastream\nrequire("luastream").from({ require "seven", arg[0], ... }):to("-")'
    )
    assert.equal(
      "7\nsub/p.lua\n--help\nb\n",
      box:output "luastream --until-end --threads=2 sub/p.lua --help b"
    )
  end)

  it("-e reads its addresses one after another", function()
    box:numbered("a", 9000)
    box:write("b.csv", "n\nlast\n")
    local lines = box.split(
      box:output "echo '{\"n\":0}' | luastream -e 'return doc.n -- a comment' a - b.csv --threads 2"
    )
    assert.same({ 9002, "9000", "0", "last" }, { #lines, lines[9000], lines[9001], lines[9002] })
  end)

  it("check prints the plan and the fields, and opens nothing", function()
    box:script [[local s = ls.from("missing"):filter(function(doc) return doc.a.b end, { name = "keep" })
      s:map(function(doc) doc.c = next(doc) return doc end):to("out")
      s:key_by("x.y"):dead_letter("dead"):to("-")]]
    assert.same({
      " 1  from missing  [p.lua:1]",
      ' 2  filter "keep"  [p.lua:1]',
      "      reads a.b",
      " 3  map  [p.lua:2]",
      "      uses the whole doc",
      " 4  to out  [p.lua:2]",
      " 5  key_by (after 2)  [p.lua:3]",
      "      reads x.y",
      " 6  dead_letter dead  [p.lua:3]",
      " 7  to stdout  [p.lua:3]",
      "p.lua",
    }, box.split(box:output "luastream check p.lua; ls -A"))
  end)

  it("shows progress and a summary on a terminal, and only there", function()
    box:output "seq 1000 >in"
    box:script [[ls.from("in"):throttle(1500)
      :map(function(n) ls.counter("seen"):add() assert(n > 1) return n end):dead_letter("dead"):to("out")]]
    local screen = box:output "script -qec 'luastream p.lua' /dev/null"
    assert.matches("\r\27%[K%d+%%, 1,000 read, [%d,]+/s, 1 failed", screen)
    assert.matches(
      "1,000 read, 999 delivered, 1 failed %(1 dead%-lettered%) in [%d.]+ s.*seen: 1,000",
      screen
    )
    assert.equal("", box:shell("luastream p.lua").err)
  end)

  it("fails cleanly when stdin or stdout is closed", function()
    assert.matches("cannot write to stdout", box:shell("echo 1 | luastream -e '' >&-").err)
    assert.matches("cannot read", box:shell("luastream -e '' <&-").err)
  end)

  it("repl samples the store that --data names", function()
    box:lines('ls.from { 7 }:to "stream:s"', "--data d")
    for _, words in ipairs { "--data d repl", "repl --data d" } do
      assert.matches("\n7\n$", box:output(("echo doc | luastream %s stream:s"):format(words)))
    end
  end)

  it("test exits with busted's verdict", function()
    box:write(
      "a_spec.lua",
      'it("x", function() assert.equal(os.getenv("WANT"), require("luastream").json.encode {}) end)'
    )
    assert.equal(0, box:shell("WANT={} luastream test a_spec.lua").status)
    assert.equal(1, box:shell("WANT=[] luastream test a_spec.lua").status)
  end)
end)

describe("luastream streams --delete", function()
  local box = require "streams"()
  local WINDOWS = [[ls.from "stream:s?group=%s"
    :window(function(count) return (count or 0) + 1 end, { name = "w", time = "n", size = %d })
    :map(function(window) return window.value end):to "stream:%s"]]

  it("lets a fold start empty under its old name, and leaves the rest", function()
    box:fill_numbered("s", 100, 125)
    box:lines(WINDOWS:format("g", 10, "out"), "--until-end")
    box:lines [[local cache = ls.cache "store:c" ls.from { 1 }:consume(function(n) cache:set(n, n) end)]]
    box:refuses(WINDOWS:format("g", 5, "out"), 1, "its state has windows of")
    assert.equal("deleted window:w\n", box:output "luastream streams --delete window:w")
    assert.matches("\ns +g +26 +0\n\nSTATE[^\n]*\ncache:c[^\n]*\n$", box:output "luastream streams")
    box:lines(WINDOWS:format("other", 5, "out"), "--until-end")
    assert.same({ "10", "10", "5", "5", "5", "5", "5" }, box:stream "out")
  end)

  it("refuses a name that is not there, and a store that is in use", function()
    box:fill_numbered("s", 100, 125)
    local missing = box:shell "luastream streams --delete window:w"
    assert.same(
      { 1, "luastream: the store in streamdata has no window:w\n" },
      { missing.status, missing.err }
    )
    box:start(WINDOWS:format("g", 10, "out"))
    box.eventually(function() return box:output("luastream streams"):find "window:w" end)
    local busy = box:shell "luastream streams --delete window:w"
    assert.equal(1, busy.status)
    assert.matches("another process is writing", busy.err)
    assert.matches("window:w", box:output "luastream streams")
  end)
end)

describe("a wrong script", function()
  local box = require "sandbox"()

  for body, complaint in pairs {
    ['ls.from("in", { fromat = "csv" })'] = 'ls.from: unknown option "fromat"; did you mean "format"?',
    ['ls.from("in", { format = "xml" })'] = 'ls.from: format must be one of "json", "csv"',
    ['ls.from("in", { encoding = "martian" })'] = 'there is no encoding "martian"',
    ['ls.from("kafka://user:secret@host/topic")'] = 'ls.from: give credentials as rdkafka = { ["sasl.username"] = ..., ["sasl.password"] = ... }\n',
    ["ls.from({ id = 1 })"] = "ls.from: the table must be a list",
    ["ls.from({}):mapp(print)"] = 'a stream has no step "mapp"; did you mean "map"?',
    ["ls.from({}).map(print)"] = "write :map with a colon",
    ["ls.from({}):map()"] = "map: fn must be a function, but it is missing",
    ["ls.from({}):sample(2)"] = "sample: rate must be a number from 0 to 1, not 2",
    ['ls.from({}):retry({ delay = "soon" })'] = "retry: delay must be a duration",
    ["ls.from({}):batch({})"] = "batch: give it a count, bytes or a period",
    ["ls.from({}):map(print)"] = "the stream goes nowhere",
    ['ls.from({}):to("-"):map(print)'] = "map: only handlers may follow :to",
    ["ls.merge(ls.from({}), 1)"] = "ls.merge: argument 2 must be a stream",
    ["ls.configure { thread = 2 }"] = 'ls.configure: unknown option "thread"; did you mean "threads"?',
    ['ls.form("in")'] = 'luastream has no "form"; did you mean "from"?',
    ['ls.env("LUASTREAM_UNSET")'] = "the environment variable LUASTREAM_UNSET is not set",
    ['ls.cache("memcached://:secret@host")'] = 'ls.cache: the address must be "memory:", or like',
    ["local x = nil + 1"] = "attempt to perform arithmetic",
    ["ls.from("] = "unexpected symbol",
  } do
    it("exits 2 and names its line: " .. body, function()
      box:script("\n" .. body)
      for _, command in ipairs { "luastream p.lua", "luastream check p.lua" } do
        local result = box:shell(command)
        assert.equal(2, result.status)
        assert.equal("p.lua:2: " .. complaint, result.err:sub(1, 9 + #complaint))
      end
    end)
  end

  it("is one that declares nothing, or declares from a step", function()
    assert.matches("declares no pipeline", box:run("").err)
    assert.matches(
      "belongs in the body of the script",
      box:run("ls.from({ 1 }):consume(function() ls.from({}) end)").err
    )
  end)
end)
