local C = require("luastream.core").C
local Store = require "luastream.store"
local core = require "luastream.core"
local random = require "random"

describe("the store", function()
  local box = require "streams"()
  local COPY = "ls.from 'stream:s?group=g':to '-'"

  it("is made only when it is needed, where --data says, for its user alone", function()
    box:script [[local cache = ls.cache "store:c" cache:set("a", 1) cache:add("b", 2)
      ls.from "stream:s?group=g":reduce(function() return 1 end, { name = "n" }):to "stream:t"]]
    box:output "luastream check p.lua"
    box:lines "ls.from { 1 }:reduce(function() return 1 end, { emit = 'end' }):to '-'"
    assert.equal("p.lua\n", box:output "ls")
    box:fill("s", { "1" }, "--data deep/data")
    assert.equal("700\n600\n", box:output "stat -c %a deep/data deep/data/store.db")
    assert.same({ "1" }, box:stream("s", "--data deep/data"))
    assert.same(
      { status = 1, out = "", err = "luastream: there is no store in streamdata\n" },
      box:shell "luastream streams"
    )
    box:refuses(COPY, 1, "cannot use the store in p.lua: Not a directory", "--data p.lua")
  end)

  it("has one writer, beside any readers", function()
    box:fill("s", { "1" })
    local first = box:start(COPY)
    box.eventually(function() return first:output() == "1\n" end)
    box:refuses("ls.from { 2 }:to 'stream:s'", 1, "another process is writing to it")
    box:refuses(
      "local c = ls.cache 'store:c' ls.from { 2 }:consume(function() c:set(1, 1) end):catch 'log'",
      1,
      "another process"
    )
    assert.same({ "1" }, box:stream "s")
    assert.matches("\ns +1 +0 +1 ", box:output "luastream streams")
  end)

  for name, case in pairs {
    ["of a newer format"] = { "sqlite3 store.db 'PRAGMA user_version = 2'", "has format 2" },
    ["that is another program's"] = {
      "sqlite3 store.db 'PRAGMA application_id = 7'",
      "another program's",
    },
    ["that is empty"] = { ": >store.db", "it is damaged" },
    ["that is cut"] = { "truncate -s 20000 store.db", "it is damaged" },
    ["that is overwritten"] = { "yes | head -c 9000 >store.db", "it is damaged" },
    ["with one byte changed"] = {
      [[sed -i 's/"n":77/"n":78/' store.db]],
      "checksum does not match",
    },
    ["that lacks a block"] = { "sqlite3 store.db 'DELETE FROM blocks'", "records are missing" },
  } do
    it("refuses a file " .. name .. ", and keeps it", function()
      box:fill_numbered("s", 1, 100)
      box:shell("cd streamdata; " .. case[1])
      local before = box:read "streamdata/store.db"
      assert.equal("", box:refuses("ls.from 'stream:s':to '-'", 1, case[2]).out)
      assert.is_true(before == box:read "streamdata/store.db")
      assert.equal("", box:refuses(COPY, 1, case[2]).out)
    end)
  end

  it("stops a fold whose state is damaged, whatever its handlers", function()
    local script = [[ls.from "stream:s?group=g"
      :reduce(function(acc) return (acc or "") .. "intact" end, { name = "n" }):catch "log":to "-"]]
    box:fill("s", { "1" })
    box:lines(script, "--until-end")
    box:fill("s", { "2" })
    box:output "sed -i s/intact/broken/g streamdata/store.db"
    assert.equal("", box:refuses(script, 1, "it is damaged").out)
    assert.equal(
      "1\n",
      box:output "sqlite3 streamdata/store.db \"SELECT DISTINCT next FROM positions WHERE input = 's'\""
    )
  end)

  it("waits while there is no room, and acknowledges nothing that it has not stored", function()
    box:numbered("in", 20000)
    box:lines "ls.from 'in':to 'stream:s'"
    box:script "ls.configure { drain_timeout = 0.2 } ls.from 'stream:s?group=g':to 'stream:t'"
    local function start_without_room()
      local process = box:spawn "prlimit --fsize=2000000: luastream --until-end p.lua"
      process:await_log "waiting for the store in streamdata"
      return process
    end
    assert.equal(1, start_without_room():stop())
    local position = tonumber(box:output("luastream streams"):match " g +(%d+)") or 0
    assert.is_true(position <= #box:stream "t" and position < 20000)
    local process = start_without_room()
    box:output("prlimit --fsize=unlimited --pid " .. process.pid)
    assert.equal(0, process:await())
    assert.matches("is back", process:log())
    assert.is_true(table.concat(box:stream "t", "\n") .. "\n" == box:read "in")
  end)

  it("goes on from a store of format 1", function()
    box:output(
      ("cp -r '%s/spec/fixtures/format_1' .; mkdir streamdata; gzip -dc format_1/store.db.gz >streamdata/store.db"):format(
        box.root
      )
    )
    assert.equal(
      box:read "format_1/expected",
      box:output [[
      luastream streams
      luastream format_1/pipeline.lua later
      luastream --until-end format_1/pipeline.lua second
      cat totals.ndjson minutes.ndjson visits.ndjson
      luastream --until-end -e '' stream:copies]]
    )
  end)

  it("holds what a list would, through appends, cuts and drops", function()
    local store = Store.open(box:path "data")
    assert.is_nil(store:claim())
    local function commit(edit, ...)
      local change = store:change()
      edit(change, "s", ...)
      local done = store:submit(change)
      assert.is_nil(done:await())
      return done.result
    end
    local function read(from, stop)
      local values = {}
      repeat
        local batch, before = C.ls_batch_new(nil, 0), #values
        from = C.ls_view_read(store.view, "s", from, stop, batch)
        for i = 0, batch.count - 1 do
          values[#values + 1] =
            core.text { data = batch.records[i].data, length = batch.records[i].length }
        end
        C.ls_batch_settle(batch)
      until #values == before
      return values
    end
    local model = {}
    random.cases(150, function()
      if random.chance(0.7) then
        local batch, first = C.ls_batch_new(nil, 0), #model
        for _ = 1, math.random(0, 6) do
          local text = math.random(1000) .. ("x"):rep(random.chance(0.1) and 300000 or 0)
          model[#model + 1] = text
          C.ls_batch_add_value(batch, nil, C.LS_TEXT, text, #text)
        end
        assert.equal(first, commit(C.ls_change_append, batch))
        C.ls_batch_settle(batch)
      else
        local from = random.chance(0.2) and 0 or math.random(0, #model + 1)
        if from == 0 and random.chance(0.5) then
          commit(C.ls_change_drop)
        else
          commit(C.ls_change_cut, from)
        end
        model = { unpack(model, 1, from) }
      end
      local from, count, found =
        math.random(0, #model), math.random(9), C.ls_view_stream(store.view, "s")
      assert.equal(#model, found ~= nil and found.next or 0)
      assert.is_true(#model > 0 or found == nil or found.bytes == 0)
      assert.same({ unpack(model, from + 1, from + count) }, read(from, from + count))
    end)
    store:close()
  end)

  it("forgets a position and a state, so that a fold starts afresh", function()
    local script =
      "ls.from 'stream:s?group=g':reduce(function(sum, n) return (sum or 0) + n end, { name = 'n' }):to '-'"
    box:fill("s", { "1", "2" })
    box:lines(script, "--until-end")
    local store = Store.open(box:path "streamdata")
    assert.is_nil(store:claim())
    local change = store:change()
    C.ls_change_forget(change, "s", "g")
    C.ls_change_clear(change, "reduce:n")
    store:submit(change)
    store:close()
    assert.same({ "1", "3" }, box:lines(script, "--until-end"))
  end)
end)

describe("a store: cache", function()
  local box = require "sandbox"()

  it("shows each write to the next message, and to the next run", function()
    local script = [[local cache = ls.cache "store:c"
      ls.from { 1, 2 }:lookup(cache, function() return "sum" end, function(n, sum)
        cache:set("sum", (sum or 0) + n)
        local added = cache:add("once", n)
        cache:delete "gone"
        return { sum or 0, added, cache:add("gone", 1), cache:get "gone", ls.cache("store:d"):get "sum" }
      end):to "-"]]
    assert.same({ "[0,true,true,1]", "[1,false,true,1]" }, box:lines(script))
    assert.same({ "[3,false,true,1]", "[4,false,true,1]" }, box:lines(script))
  end)

  it("forgets an entry after its ttl, and frees its room", function()
    local script = [[local cache = ls.cache("store:c", { ttl = 0.5 })
      ls.from { 1 }:map(function() return { cache:add("k", 1), cache:add("k", 1) } end):to "-"]]
    assert.same({ "[true,false]" }, box:lines(script))
    box.sleep(0.5)
    assert.same({ "[true,false]" }, box:lines(script))
    box.sleep(0.5)
    box:lines "ls.from {}:to 'stream:s'"
    assert.equal("0\n", box:output "sqlite3 streamdata/store.db 'SELECT count(*) FROM entries'")
  end)

  it("lets one of several threads add a key, and keeps a dedupe's keys", function()
    box:output "for i in 1 2 3 4; do seq 50; done | sort -n >in"
    local adding = [[local cache = ls.cache "store:c"
      ls.from "in":filter(function(n) return cache:add(n, true) end, { blocking = true, concurrency = 4 }):to "-"]]
    assert.equal(50, #box:lines(adding))
    local deduping = "ls.from 'in':dedupe(ls.cache 'store:d', function(n) return n end):to '-'"
    assert.same({ 50, 0 }, { #box:lines(deduping), #box:lines(deduping) })
  end)
end)
