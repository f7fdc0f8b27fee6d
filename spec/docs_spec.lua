local files = require "luastream.files"
local open_terminal = require "terminal"
local serve = require "http"
local servers = require "servers"

--- The fenced blocks of a page, as { kind, text }.
local function blocks_of(path)
  local file, blocks = assert(io.open(path)), {}
  for kind, text in file:read("*a"):gmatch "\n```(%a*)\n(.-\n)```" do
    blocks[#blocks + 1] = { kind = kind, text = text }
  end
  file:close()
  return blocks
end

--- The commands of a console transcript, and what they print.
local function split_transcript(text)
  local commands, output = {}, {}
  for line in text:gmatch "[^\n]*\n" do
    local command = line:match "^[$>] (.*)"
    table.insert(command and commands or output, command or line)
  end
  return table.concat(commands), table.concat(output)
end

--- Starts the servers that an example needs, and gives it topics and keys of its own.
local function prepared(box, text)
  if text:find "HTTP_URL" then
    local server = serve(
      box,
      "return { body = { method = request.method, target = request.target, body = request.body } }"
    )
    return (text:gsub('ls.env%("HTTP_URL"%)', ("%q"):format(server.url)))
  end
  local needs_kafka, needs_aws = text:find "KAFKA_" or text:find "REDIS_", text:find "s3://demo"
  if not needs_kafka and not needs_aws then return text end
  servers.start(needs_aws and "aws" or "kafka redis")
  return (text:gsub("demo", servers.unique "demo"))
end

describe("the manual", function()
  local box = require "sandbox"()

  before_each(function() box:output(("ln -s '%s/pipelines' ."):format(box.root)) end)

  for _, page in ipairs { "README.md", unpack(files.glob "docs/*.md") } do
    local blocks = blocks_of(page)
    for number, block in ipairs(blocks) do
      local name = ("%s, block %d, does what it shows"):format(page, number)
      if block.kind == "lua" then
        it(name, function()
          box:write("example.lua", prepared(box, block.text))
          assert.same(
            { kind = "output", text = box:output "luastream example.lua" },
            blocks[number + 1]
          )
        end)
      elseif block.kind == "console" then
        it(name, function()
          local commands, output = split_transcript(prepared(box, block.text))
          assert.same({ status = 0, out = output, err = "" }, box:shell(commands))
        end)
      elseif block.kind == "repl" then
        it(name, function()
          local terminal = open_terminal(box, block.text:match "^%$ ([^\n]*)", "NO_COLOR=1")
          for line in block.text:gmatch "\n>>? ([^\n]*)" do
            terminal:enter(line)
          end
          assert.equal(block.text:match "\n(.*)" .. "> ", terminal:text())
        end)
      else
        -- The README's shell commands are run below, and tools/check-definitions uses the settings.
        local is_settings = block.kind == "json" and page == "docs/repl.md"
        assert(
          block.kind == "output" or is_settings or (block.kind == "sh" and page == "README.md"),
          name
        )
      end
    end
  end

  it(
    "has the reference that the schemas give",
    function()
      assert.equal(
        box:read(box.root .. "/docs/reference.md"),
        box:output(("luastream '%s/tools/reference.lua'"):format(box.root))
      )
    end
  )

  it(
    "builds, installs and packages a fresh copy, whose executables outlive it #packaging",
    function()
      local commands = {}
      for _, block in ipairs(blocks_of "README.md") do
        commands[#commands + 1] = block.kind == "sh" and block.text or nil
      end
      -- One quick spec stands in for the whole suite, which would run this again.
      local script = table.concat(commands):gsub("tools/test", "%0 spec/engine/tracker_spec.lua")
      local out = box:output(
        ([[
      mkdir copy; tar -C '%s' --exclude=./build --exclude=./.git -c . | tar -C copy -x
      export DESTDIR=$PWD/installed
      (cd copy; %s)
      dpkg-deb --extract copy/build/luastream_*.deb unpacked
      dpkg-deb --field copy/build/luastream_*.deb Depends
      rm -r copy
      grep -q Stream:map installed/usr/local/share/luastream/definitions/generated.lua
      diff -r installed/usr/local/share/luastream unpacked/usr/share/luastream
      for executable in installed/usr/local/bin/luastream unpacked/usr/bin/luastream; do
        echo '{"a":20}' | $executable -e 'return require("cjson").encode(doc.a + 1)'
      done]]):format(box.root, script),
        600
      )
      assert.matches('^{"type":"comment".*\n2 passed, 0 failed\n.*libluajit.*\n21\n21\n$', out)
    end
  )
end)
