local serve = require "http"
local servers = require "servers"

describe("ls.http", function()
  local box = require "sandbox"()

  local function result_of(server, expression)
    return box:lines(
      ('local url = "%s" ls.from({ 1 }):map(function() return %s end):to("-")'):format(
        server,
        expression
      )
    )[1]
  end

  it("sends each method with its body, on one connection, and gives the reply", function()
    local server = serve(
      box,
      'return { body = request.method ~= "HEAD" and \'{"n":9007199254740993}\' or "", headers = { "X-A: 1", "x-a:  2 " } }'
    )
    assert.equal(
      '[200,"1, 2",{"n":9007199254740993},200,200,200,200,200]',
      result_of(
        server,
        [[{
        ls.http.get(url).status, ls.http.post(url, { a = 1 }).headers["X-a"], ls.http.post(url, "a\0b"):json(),
        ls.http.request({ url = url, method = "put", body = false }).status,
        ls.http.request({ url = url, method = "HEAD" }).status, ls.http.request({ url = url, method = "DELETE" }).status,
        ls.http.post(url).status, ls.http.get(url).status }]]
      )
    )
    assert.same(
      { "GET", "POST", "POST", "PUT", "HEAD", "DELETE", "POST", "GET" },
      server:each "method"
    )
    assert.same({ "", '{"a":1}', "a\0b", "false", "", "", "", "" }, server:each "body")
    assert.same({ 1, 1, 1, 1, 1, 1, 1, 1 }, server:each "connection")
    assert.equal("application/json", server:requests()[2].headers["content-type"])
  end)

  it("works while the script loads, and unpacks a compressed reply", function()
    box:output "printf hello | gzip >body"
    local server = serve(
      box,
      'return { body = io.open("body"):read "*a", headers = { "Content-Encoding: gzip" } }'
    )
    assert.same(
      { "hello" },
      box:lines(('ls.from({ ls.http.get("%s").body }):to("-")'):format(server))
    )
  end)

  it("keeps text from documents as text", function()
    local server = serve(box)
    result_of(
      server,
      [[ls.http.get(url .. "/" .. ls.http.escape("a/b?c") .. "?z=1#end", {
      query = { q = "a&b=c #é+", n = { 1, 2.5 }, none = ls.null }, headers = { Empty = "", Many = { "1", 2 } } }).status]]
    )
    local request = server:requests()[1]
    assert.same(
      { "/a%2Fb%3Fc?z=1&n=1&n=2.5&q=a%26b%3Dc%20%23%C3%A9%2B", "", "1, 2" },
      { request.target, request.headers.empty, request.headers.many }
    )
    for call, cause in pairs {
      ['url, { headers = { A = "1\\r\\nB: 2" } }'] = "holds a line break",
      ['url, { headers = { ["A: 1\\r\\nB"] = "2" } }'] = 'that begins "A" has a name',
      ['url .. "/a b"'] = "holds a space",
      ['"file:///dev/null"'] = "must begin with http",
      ["url, { timeuot = 1 }"] = 'did you mean "timeout"',
    } do
      assert.matches(cause, result_of(server, ("select(2, pcall(ls.http.get, %s))"):format(call)))
    end
    assert.equal(1, #server:requests())
  end)

  it("escapes no text that would make a path name something else", function()
    local escape = require("luastream").http.escape
    for _, text in ipairs { "", ".", ".." } do
      assert.error_matches(function() escape(text) end, "cannot be a part of a path")
    end
    assert.equal("...", escape "...")
  end)

  it(
    "fails only the message of a call that goes wrong, naming the URL without its secrets",
    function()
      local server = serve(
        box,
        [[return ({
      ["/slow"] = { fault = "silence" }, ["/reset"] = { fault = "reset" }, ["/endless"] = { fault = "endless" },
      ["/500"] = { status = 500 }, ["/html"] = { body = "<html>" }, ["/404"] = { status = 404, body = "1" },
      ["/moved"] = { status = 302, headers = { "Location: /ok" } }, ["/ok"] = { body = "2" } })[request.path] ]]
      )
      assert.same(
        { "1", "2" },
        box:lines(
          ([[ls.from({ "slow", "reset", "404", "endless", "500", "html", "moved", "ok" }):map(function(path)
      return ls.http.get("%s/" .. path .. "?token=hunter2", { timeout = path == "slow" and 0.2 or 30, accept = { 404 }, max_reply = "1MB" }):json()
    end, { concurrency = 4 }):dead_letter("dead"):to("-")]]):format(
            server.url:gsub("//", "//me:hunter2@")
          )
        )
      )
      local letters = box:documents "dead"
      for i, cause in ipairs {
        "slow: .*timed out",
        "reset: .*reset",
        "endless: the reply is larger than 1000000 bytes",
        "500: status 500 Internal Server Error$",
        "html: the reply is not JSON",
        "moved: status 302$",
      } do
        assert.matches("^GET " .. server.url .. "/" .. cause, letters[i].error)
      end
      assert.same({ 6 }, { #letters, box:read("dead"):match "hunter2" })
    end
  )

  it("checks certificates #integration", function()
    servers.start "redis"
    local process =
      box:spawn 'openssl s_server -www -accept 127.0.0.1:0 -cert "$SERVICES_CERTIFICATE" -key "$LUASTREAM_SERVICES/key.pem"'
    local url = "https://127.0.0.1:"
      .. box.eventually(function() return (process:output() or ""):match "ACCEPT .*:(%d+)" end)
    assert.matches(
      "^200 .*certificate",
      result_of(
        url,
        'ls.http.get(url, { ca_file = ls.env "SERVICES_CERTIFICATE" }).status .. " " .. select(2, pcall(ls.http.get, url))'
      )
    )
    local result = box:run(('ls.from({ 1 }):to("%s")'):format(url))
    assert.same({ 1, "certificate" }, { result.status, result.err:match "certificate" })
  end)
end)
