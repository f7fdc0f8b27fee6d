local open_browser = require "browser"
local start_node = require "node"

local MARKUP = "<img src=x onerror=document.title=1>"
local TOTALS = [[function reduce(total, order)
  total = total or { orders = 0, spent = 0 }
  total.orders = total.orders + 1
  total.spent = total.spent + order.price
  return total
end]]

describe("the console", function()
  local box, node, browser = require "sandbox"(), nil, nil

  local function begin()
    node, browser = start_node(box), open_browser(box)
    finally(browser.close)
  end

  local function sign_in(view)
    browser:open(("%s/#token=%s"):format(node.url, node.token))
    browser:click(("nav a[href='#%s']"):format(view))
  end

  it("asks for the token, and takes it from a link without keeping it in the address", function()
    begin()
    browser:open(node.url)
    browser:fill("[name=token]", "wrong\u{E007}")
    browser:await "send the server's token"
    browser:photograph "sign-in"
    browser:fill("[name=token]", node.token .. "\u{E007}")
    browser:await "There are no services yet"
    browser:evaluate "sessionStorage.clear()"
    sign_in "streams"
    browser:await "There are no streams yet"
    assert.is_nil(browser:evaluate("location.href"):find(node.token, 1, true))
    assert.same({}, browser:complaints())
  end)

  it("shows services at work, makes one, and has their buttons", function()
    begin()
    node:host("totals", "aggregate", TOTALS, { input_stream = "orders", partition = "user.id" })
    node:host(
      "large",
      "filter",
      "function map(order) return order.price > 80 and order or nil end",
      { input_stream = "orders" }
    )
    node:host(
      "taxed",
      "filter",
      "function map(order)\n  return order.price * order.tax\nend",
      { input_stream = "large" }
    )
    box:start(
      ([[local n = 0
      ls.from(function()
        n = n + 1
        if n %% 50 == 0 then ls.sleep(0.02 + 0.01 * math.sin(n / 1500)) end
        return { id = n, user = { id = "u" .. n %% 40 }, price = n * 37 %% 100 }
      end):to("%s/stream/orders", { token = %q, batch = { period = 0.05 } })]]):format(
        node.url,
        node.token
      )
    )
    sign_in "services"
    browser:await "FAILED.*taxed.lua:2"
    browser:fill("#service-form [name=id]", "tenth")
    browser:click "#service-form option:nth-child(2)"
    for name, text in pairs { input_stream = "orders", output_stream = "tenth", sample_rate = "0.1" } do
      browser:fill(("#service-form [name=%s]"):format(name), text)
    end
    browser:click "#service-form button"
    browser:await "filter sample: orders → tenth%s+RUNNING.*[1-9][%d,]*/s"
    local points = os.getenv "LUASTREAM_SCREENSHOTS" and 25 or 3
    box.eventually(
      function()
        return browser:evaluate "document.querySelector('polyline').points.length" >= points
      end,
      60
    )
    browser:photograph "services"

    local function press(command) browser:click(("[data-id=tenth] [value=%s]"):format(command)) end
    for _, step in ipairs {
      { "stop", "STOPPED" },
      { "start", "RUNNING" },
      { "disable", "STOPPED" },
      { "enable", "RUNNING" },
    } do
      press(step[1])
      node:await_state("tenth", step[2])
    end
    press "delete"
    browser:confirm()
    box.eventually(function() return #node:get "/service/" == 3 end)

    browser:click "nav a[href='#aggregates']"
    browser:click "#aggregate-list a"
    browser:await 'u17%s+{"orders":%d+,"spent":%d+}'
    browser:photograph "aggregates"
    browser:fill("[name=key]", "u3\u{E007}")
    box.eventually(
      function() return browser:evaluate "document.getElementById('keys').rows.length" == 1 end
    )
    assert.same({}, browser:complaints())
  end)

  it("browses and tails a stream, showing documents as text, to the last digit", function()
    begin()
    node:post("/stream/s", box:output "seq 0 299")
    sign_in "streams"
    browser:click "#stream-list a"
    browser:await "\n200%s+200\n.*299%s+299"
    browser:fill("[name=from]", "5\u{E007}")
    browser:await "\n5%s+5\n.*104%s+104%s*$"
    browser:click "#tail"
    browser:await "299%s+299"
    node:post("/stream/s", ('{"id":9007199254740993,"html":"%s"}'):format(MARKUP))
    browser:await('300%s+{"id":9007199254740993,"html":"' .. MARKUP)
    browser:photograph "streams"
    assert.same(
      { "luastream", 0 },
      { browser:evaluate "document.title", browser:evaluate "document.images.length" }
    )
    assert.same({}, browser:complaints())
  end)

  it("tries a script on a stream, and saves it only if it compiles", function()
    begin()
    node:post("/stream/orders", '{"user":"a","price":2} {"user":"b"} {"user":"a","price":5}')
    sign_in "scripts"
    browser:fill("[name=stream]", "orders")
    browser:fill("#script-form [name=partition]", "user")
    browser:fill("textarea", TOTALS)
    browser:click "#try"
    browser:await 'script:4: attempt to perform arithmetic.*{"orders":2,"spent":7}'
    assert.equal("[]", node:text("GET", "/script/"))
    browser:fill("[name=path]", "totals.lua")
    browser:click "#save"
    browser:await "totals.lua%s+%d+ bytes"
    browser:photograph "scripts"
    browser:fill("textarea", MARKUP)
    browser:click "#save"
    browser:await "the script is not Lua"
    assert.equal(TOTALS, node:text("GET", "/script/totals.lua"))
    assert.same({}, browser:complaints())
  end)
end)
