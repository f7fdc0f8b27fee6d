describe("compression and archives", function()
  local box = require "sandbox"()

  before_each(
    function() box:output [[echo '{"a":1}' >a.json; printf 'x\n2\n' >b.csv; echo '[3,4]' >c.json]] end
  )

  local ALL = { '{"a":1}', '{"x":"2"}', "3", "4" }

  local function assert_fails(name, cause)
    local result = box:shell(("luastream -e '' %s"):format(name))
    assert.equal(1, result.status)
    assert.matches(("cannot decode %s.*%s"):format(name:gsub("%p", "%%%0"), cause), result.err)
  end

  for name, command in pairs {
    tar = "tar -cf packed a.json b.csv c.json",
    ["pax tar in gzip"] = "tar --format=pax -czf packed a.json b.csv c.json",
    ["old tar in zstd"] = "tar --format=v7 -c a.json b.csv c.json | zstd -q >packed",
    zip = "zip -q - a.json b.csv c.json >packed",
    ["streamed zip"] = "zip -q - a.json b.csv c.json | cat >packed",
    ["two joined .tar.gz"] = "{ tar -cz a.json; tar -cz b.csv c.json; } >packed",
    ["archives in archives"] = "gzip b.csv; zip -q inner.zip b.csv.gz c.json; tar -czf packed a.json inner.zip",
  } do
    it("are recognised by content: " .. name, function()
      box:output(command)
      assert.same({ ALL, {} }, { box:messages "packed" })
      assert.same(ALL, box.split(box:output "cat packed | luastream -e ''"))
    end)
  end

  it("give all of two joined gzip or zstd files", function()
    box:output "{ echo 1 | gzip; echo 2 | gzip; } >g; { echo 1 | zstd -q; echo 2 | zstd -q; } >z"
    assert.same({ "1", "2" }, (box:messages "g"))
    assert.same({ "1", "2" }, (box:messages "z"))
  end)

  it("give nothing when they are empty", function()
    box:output ": >e1; gzip <e1 >e2; zstd -q <e1 >e3; tar -cf e4 -T e1; tar -cf e5 e1"
    assert.same({ {}, {} }, { box:messages "e?" })
  end)

  it("give only regular files, under their whole names", function()
    local long = ("n"):rep(120) .. ".json"
    box:output(
      ("mkdir d; cp a.json d/%s; echo junk >d/._a.json; ln -s %s d/link.json"):format(long, long)
    )
    for _, format in ipairs { "gnu", "pax" } do
      box:output(("tar --format=%s -cf t d"):format(format))
      assert.same(
        { "d/" .. long },
        box:lines 'ls.from("t"):map(function(_, msg) return msg.source.entry end):to("-")'
      )
    end
  end)

  it("never pass for whole when they are cut, wherever that is", function()
    box:output "tar -cf t a.json c.json; gzip -k a.json; zstd -q a.json; zip -q z.zip a.json c.json; mkdir cut"
    for name, stop in pairs { t = 2048, ["a.json.gz"] = -1, ["a.json.zst"] = -1, ["z.zip"] = -1 } do
      local bytes, cuts = box:read(name), 0
      for length = name == "t" and 512 or 4, stop > 0 and stop or #bytes - 1, name == "t" and 64 or 1 do
        box:write(("cut/%s-%d"):format(name, length), bytes:sub(1, length))
        cuts = cuts + 1
      end
      local blamed = {}
      for _, letter in ipairs(select(2, box:messages("cut/" .. name .. "-*"))) do
        cuts, blamed[letter.source.path] = cuts - (blamed[letter.source.path] and 0 or 1), true
      end
      assert.equal(0, cuts, name)
    end
  end)

  it("never pass for whole with a flipped bit", function()
    box:output "seq 3000 | gzip -n >g; mkdir flipped"
    local bytes = box:read "g"
    math.randomseed(1)
    for i = 1, 100 do
      local at = math.random(11, #bytes - 10)
      box:write(
        "flipped/" .. i,
        bytes:sub(1, at - 1)
          .. string.char(bit.bxor(bytes:byte(at), 2 ^ math.random(0, 7)))
          .. bytes:sub(at + 1)
      )
    end
    box:lines 'ls.from("flipped/*", { format = "bytes" }):dead_letter("dead"):to("out", { format = "bytes" })'
    assert.same({ 100, "" }, { #box:documents "dead", box:read "out" })
  end)

  it("name a damaged tar header, junk after gzip, and formats that are not read", function()
    box:output "tar -cf t a.json c.json; dd if=/dev/zero of=t bs=512 seek=2 count=1 conv=notrunc status=none; { gzip <a.json; echo junk; } >g"
    box:write("x", "\xFD7zXZ\0")
    assert_fails("t", "damaged header")
    assert_fails("g", "followed by something else")
    box:output "zip -q z.zip a.json; cat z.zip z.zip >z"
    assert_fails("z", "joined zip files")
    assert_fails("x", "this is xz data")
  end)

  it("lose only a broken entry, and go on to the next file", function()
    box:output "echo '{oops' >broken.json; seq 99 | gzip | head -c 20 >cut.gz; tar -cf 1 broken.json cut.gz a.json; head -c 700 1 >2; cp a.json 3"
    local messages, letters = box:messages "[123]"
    assert.same({ '{"a":1}', '{"a":1}' }, { unpack(messages, #messages - 1) })
    assert.same({ path = "1", entry = "broken.json", line = 1 }, letters[1].source)
    assert.same(
      { "cut.gz", "the gzip data is cut short" },
      { letters[2].source.entry, letters[2].error }
    )
    assert.equal("the tar data is cut short", letters[#letters].error)
  end)

  it("fail a zip entry with a wrong checksum, and read the next", function()
    box:output "zip -q0 z.zip a.json c.json"
    box:write("z.zip", (box:read("z.zip"):gsub('"a":1', '"a":7')))
    local messages, letters = box:messages "z.zip"
    assert.same({ "3", "4" }, { unpack(messages, #messages - 1) })
    assert.matches("CRC", letters[1].error)
  end)

  it("are refused past eight layers", function()
    box:output "for i in $(seq 8); do gzip <a.json >next; mv next a.json; done; gzip <a.json >deeper"
    assert.same({ '{"a":1}' }, (box:messages "a.json"))
    assert_fails("deeper", "limit of 8 layers")
  end)

  it("expand to 2 GB in flat memory, behind a slow sink #memory", function()
    box:output [[(yes "{\"a\":\"$(printf %0991d 0)\"}" || true) | head -n 20000 | gzip -1 >part; for i in $(seq 100); do cat part; done >big]]
    local megabytes, bytes = box:peak "PEAK luastream -e '' big | (sleep 1; wc -c)"
    assert.equal("2000000000\n", bytes)
    assert.is_true(megabytes < 64, megabytes)
  end)
end)
