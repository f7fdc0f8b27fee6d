describe("a sink that is a named pipe", function()
  local box = require "streams"()

  for extension, unpacker in pairs { gz = "gzip", zst = "zstd" } do
    it(("holds nothing back in its %s compressor once it is committed"):format(unpacker), function()
      box:fill("s", { "1", "2", "3" })
      box:output("mkfifo out." .. extension)
      local reader = box:spawn(("cat out.%s >got"):format(extension))
      local writer = box:start(("ls.from 'stream:s?group=g':to 'out.%s'"):format(extension))
      local unpack = unpacker .. " -dc <got"
      box.eventually(function() return box:shell(unpack).out == "1\n2\n3\n" end, 10)
      writer:stop "KILL"
      assert.same({ 0, "1\n2\n3\n" }, { reader:await(), box:output(unpack) })
    end)
  end
end)
