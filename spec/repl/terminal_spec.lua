local open_terminal = require "terminal"
local serve = require "http"

local CTRL_C, CTRL_D, CTRL_U, UP = "\3", "\4", "\21", "\27[A"

describe("the REPL on a terminal", function()
  local box = require "sandbox"()

  local function start(environment)
    box:write("in", '{"user":{"name":"Ada","nick":"a"},"unit price":2}\n{"extra":true}\n')
    return open_terminal(box, "luastream repl in", environment)
  end

  it("is what plain luastream starts, and ends at Ctrl-D", function()
    local terminal = open_terminal(box, "luastream")
    assert.equal("3\n", terminal:enter "1 + 2")
    assert.equal("prompt:1: no\n", terminal:enter "error 'no'")
    assert.equal(0, terminal:press(CTRL_D).process:await())
  end)

  it("paints JSON, unless NO_COLOR is set", function()
    local terminal = start()
    terminal:enter "docs[2]"
    assert.matches('{\27[34m"extra"\27[0m: \27[35mtrue\27[0m}', terminal:bytes(), 1, true)
    terminal:press(CTRL_D).process:await()
    terminal = start "NO_COLOR=1"
    assert.equal('{"extra": true}\n', terminal:enter "docs[2]")
    assert.not_matches("\27%[%d*m", (terminal:bytes()))
  end)

  it("asks for more of a block, which Ctrl-C drops", function()
    local terminal = start()
    terminal:enter "function twice(n)"
    assert.matches(">> $", terminal:text())
    terminal:enter "\treturn n * 2"
    terminal:enter "end"
    terminal:enter "if true then"
    terminal:press("half a line"):await "half a line"
    terminal:press(CTRL_C):await_prompt()
    assert.equal("8\n", terminal:enter "twice(4)")
  end)

  it("completes the API, steps, methods, commands and the fields of any doc", function()
    local terminal = start()
    terminal:enter 'cache, stream = ls.cache "memory:", docs:take(1)'
    for typed, completed in pairs {
      ["ls.ht\t.po\t"] = "ls.http.post",
      ["docs:fil\t(f):dead\t"] = "docs:filter(f):dead_letter",
      ["stream:lo\t"] = "stream:lookup",
      [":fla\t"] = ":flat_map",
      ["cac\t:del\t"] = "cache:delete",
      ["doc.us\t.na\t"] = "doc.user.name",
      ["docs:map(function(row) return row.ext\t"] = "docs:map(function(row) return row.extra",
      ['doc["un\t'] = 'doc["unit price',
      ["msg.hea\t:rem\t"] = "msg.headers:remove",
      [".sam\t"] = ".sample",
    } do
      assert.equal(completed .. "#", terminal:press(typed .. "#"):await "#")
      terminal:press(CTRL_C):await_prompt()
    end
    terminal:press("doc.user.n\t"):await "\nname  nick  \n"
    assert.equal("1\n", terminal:enter(CTRL_U .. "1"))
  end)

  it("recalls entries, and keeps them in a private file without their secrets", function()
    local terminal = start()
    local typed =
      [[#{ "redis://me:hunter2@host/0", "https://host/?k=hunter2", { ["sasl.password"] = "hunter2" } }]]
    terminal:enter(typed)
    assert.matches(typed, terminal:press(UP):await " }.* }", 1, true)
    terminal:enter(CTRL_U .. "6 *")
    terminal:enter "7"
    terminal:press(CTRL_D).process:await()
    assert.equal("600\n", box:output "stat -c %a .luastream_history")
    assert.matches("redis://%*%*%*@host/0.*sasl.password", box:read ".luastream_history")
    assert.not_matches("hunter2", box:read ".luastream_history")
    assert.matches("42\n$", start():enter(UP))
  end)

  it("keeps no history if LUASTREAM_HISTORY is empty", function()
    start("LUASTREAM_HISTORY="):enter "1"
    assert.equal("in\n", box:output "ls -A")
  end)

  it("lets no document steer it", function()
    box:write(
      "in",
      '{"\\u001b[1mkey":"\\u001b]0;title\\u0007 \194\155 \127 \226\128\174"}\n\27[2J\155\n'
    )
    local terminal = open_terminal(box, "luastream repl in", "NO_COLOR=1")
    terminal:enter "key, value = next(doc)"
    for _, line in ipairs {
      "doc",
      "print(value)",
      "error(value)",
      "docs:map(function() return { [value] = key } end)",
      "docs:map(function() error(value) end)",
      'docs:map(function() error(value) end):catch "log"',
    } do
      assert.matches(" \\u009b ", terminal:enter(line), 1, true)
    end
    terminal:press('doc["\t#'):await "#"
    assert.not_matches("[\27\127\155\174]", (terminal:bytes():gsub("\r\27%[K", "")))
  end)

  describe("at Ctrl-C", function()
    for what, code in pairs {
      ["a loop"] = "begin() while true do end",
      ["a loop that catches errors"] = "begin() while true do pcall(function() while true do end end) end",
      ["a sleep"] = 'begin() ls.sleep "1h"',
      ["a step in a loop"] = "docs:map(function() begin() while true do end end):retry()",
      ["steps that sleep"] = 'docs:map(function() begin() return ls.sleep "1h" end, { concurrency = 2 })',
      ["an endless read"] = 'ls.read(begin() or "/dev/urandom", { format = "text" })',
      ["a held message"] = "docs:hold_until(function() begin() return ls.now() + 3600 end)",
      ["an HTTP call"] = "begin() ls.http.get(url, { timeout = 3600 })",
      ["a step's HTTP call"] = "docs:map(function() begin() return ls.http.get(url, { timeout = 3600 }) end)",
    } do
      local tag = code:find "while true" and " #preempts" or ""
      it(("stops %s, and keeps the prompt%s"):format(what, tag), function()
        local terminal = start()
        if code:find "url" then
          terminal:enter(("url = %q"):format(serve(box, "return { delay = 3600 }").url))
        end
        terminal:enter 'function begin() print("be" .. "gun") end'
        terminal:press(code .. "\r"):await "begun"
        assert.matches("interrupted\n> $", terminal:press(CTRL_C):await_prompt())
        assert.equal(
          '{"extra": true}\n-- 2 in, 1 out\n',
          terminal:enter "docs:filter(function(doc) return doc.extra end)"
        )
      end)
    end

    it("ends the process if the code cannot be stopped #preempts", function()
      local terminal = start()
      terminal
        :press('s = ("a"):rep(1e4); s:find((".-"):rep(9) .. "b", print("be" .. "gun"))\r')
        :await "begun"
      box.eventually(
        function() return terminal.process:status() or terminal:press(CTRL_C) and box.sleep(0.5) end
      )
      assert.equal(1, terminal.process:status())
    end)
  end)
end)
