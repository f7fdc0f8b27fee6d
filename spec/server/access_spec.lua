local start_node = require "node"

describe("access to a server", function()
  local box = require "sandbox"()

  local function status_of(node, flags, path)
    return box:output(
      ("curl -s -o /dev/null -w '%%{http_code}' %s %s%s"):format(flags, node.url, path)
    )
  end

  --- A shell that has a connection to the node as descriptor 3.
  local function connected(node, commands)
    return ("exec 3<>/dev/tcp/127.0.0.1/%d; %s"):format(node.config.api.port, commands)
  end

  it("needs the token for all but health and metrics", function()
    local node = start_node(box)
    for _, header in ipairs {
      "",
      "Bearer wrong",
      "Bearer " .. node.token .. "x",
      "Basic " .. node.token,
    } do
      local flags = ("-H 'Authorization: %s' "):format(header)
      for _, path in ipairs {
        "/",
        "/stream/",
        "/stream/s",
        "/script/",
        "/service/",
        "/aggregates/a",
        "/try/s",
        "/x",
      } do
        assert.same(
          { "401", "401" },
          { status_of(node, flags, path), status_of(node, flags .. "-d 1", path) }
        )
      end
    end
    for _, path in ipairs { "/healthz", "/ready", "/metrics" } do
      assert.equal("200", status_of(node, "", path))
    end
    assert.equal("[]", node:text("GET", "/stream/"))
    assert.matches(
      "^403",
      node:refusal("POST", "/stream/s", "1", "-H 'Origin: http://127.0.0.1:1'")
    )
    assert.equal(200, (node:call("POST", "/stream/s", "1", ("-H 'Origin: %s'"):format(node.url))))
  end)

  it("is by a private token that it makes once, and shows only on a terminal", function()
    local plain = box:spawn "luastream serve --http 0"
    plain:await_log "with the token in ./streamdata/token"
    assert.equal(0, plain:stop())
    local token = box:read("streamdata/token"):match "^%x+"
    assert.same({ 64, "600\n" }, { #token, box:output "stat -c %a streamdata/token" })
    assert.is_nil(plain:log():find(token))
    local terminal = box:spawn "script -qfec 'exec luastream serve --http 0' /dev/null"
    box.eventually(
      function()
        return (terminal:output() or ""):find("Sign in at http://127.0.0.1:%d+/#token=" .. token)
      end
    )
    terminal:stop()
  end)

  it("can be by TLS", function()
    box:output [[openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1 \
      -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem 2>/dev/null]]
    local node = start_node(box, { api = { certificate = "cert.pem", key = "key.pem" } })
    assert.matches("^https://", node.url)
    assert.equal(200, (node:call("POST", "/stream/s", "7", "--cacert cert.pem")))
    local address = ("'%s/stream/s?token=%s&ca_file=cert.pem'"):format(node.url, node.token)
    assert.equal("7\n", box:output("luastream --until-end -e '' " .. address))
  end)

  it("is refused past the limits on bodies, connections and time", function()
    local node =
      start_node(box, { api = { max_body = 1000, max_connections = 2, request_timeout = 2 } })
    assert.equal(200, (node:call("POST", "/stream/s", ("1"):rep(1000))))
    for _, flags in ipairs { "", "-H 'Transfer-Encoding: chunked'", "-H 'Expect: 100-continue'" } do
      assert.matches(
        "413 a body may have 1000 bytes",
        node:refusal("POST", "/stream/s", ("1"):rep(1001), flags)
      )
    end
    local crowded =
      connected(node, "exec 4<&3; " .. connected(node, ("curl -s %s/healthz"):format(node.url)))
    assert.matches("the server takes 2 connections", box:output(crowded))
    for _ = 1, 2 do
      box:shell(
        ("curl -m 0.2 -H 'Authorization: Bearer %s' '%s/stream/s/9?wait=60'"):format(
          node.token,
          node.url
        )
      )
    end
    box.eventually(function() return status_of(node, "", "/healthz") == "200" end, 10)
    local dribble =
      [[{ printf 'POST /stream/s HTTP/1.1\r\n'; while printf 'A: b\r\n'; do sleep 0.3; done; } >&3 2>/dev/null & head -n 1 <&3]]
    assert.equal("HTTP/1.1 408 Request Timeout\r\n", box:shell(connected(node, dribble)).out)
    assert.equal(1, node:get("/stream/s").count)
  end)

  it("is not given on a wrong configuration, or on a folder or port that is taken", function()
    local node = start_node(box)
    for config, complaint in pairs {
      ["{"] = "c.json is not JSON",
      ['{"api":{"prot":1}}'] = 'did you mean "port"',
      ['{"api":{"key":"c.json"}}'] = "TLS needs both",
      ['{"api":{"port":0,"key":"c.json","certificate":"c.json"}}'] = "not a pair in PEM",
      ['{"streams":{"path":"node1"}}'] = "another process is writing",
      [('{"api":{"port":%d}}'):format(node.config.api.port)] = "Address already in use",
    } do
      box:write("c.json", config)
      local result = box:shell "luastream serve c.json"
      assert.equal(2, result.status)
      assert.matches(complaint, result.err)
    end
  end)
end)
