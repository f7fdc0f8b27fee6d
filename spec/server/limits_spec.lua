local start_node = require "node"

local MIB = 2 ^ 20

describe("a server with 800 MB of memory #memory", function()
  local box, node = require "sandbox"(), nil

  before_each(function() node = start_node(box, nil, nil, "prlimit --data=800000000") end)

  local function text(bytes) return '"' .. ("x"):rep(bytes - 2) .. '"' end
  local function ones(count) return ("1\n"):rep(count) end
  local function messages(count) return ('{"json":"1"}\n'):rep(count) end
  local function nested(depth) return "1 " .. ("["):rep(depth) .. ("]"):rep(depth) end
  local function spaces(bytes) return (" "):rep(bytes) end
  local function service(bytes)
    local defined =
      '{"service":"filter","type":"sample","sample_rate":1,"input_stream":"a","output_stream":"b","lag":[%s0]}'
    return defined:format(("{},"):rep((bytes - #defined) / 3))
  end

  for _, limit in ipairs {
    { "a body", "/stream/s", text, 16 * MIB, 100 * MIB, "413 a body may have 16777216 bytes" },
    { "documents", "/stream/s", ones, 1e6, 8e6, "413 a POST may have 1000000 documents" },
    { "messages", "/stream/s?format=messages", messages, 1e6, 1.2e6, "413 a POST may have" },
    { "nesting", "/stream/s", nested, 512, 1e6, "400 .*limit of 512" },
    { "a script", "/script/s", spaces, MIB, 16 * MIB, "413 a script may have 1048576 bytes" },
    { "a definition", "/service/", service, MIB, 16 * MIB, "413 .*definition may have 1048576" },
  } do
    local what, path, make, at, past, words = unpack(limit)
    it(("reaches the limit on %s, and refuses what is past it"):format(what), function()
      assert.matches(words, node:refusal("POST", path, make(past)))
      assert.equal("[]", node:text("GET", "/stream/"))
      node:text("POST", path, make(at))
    end)
  end

  it("takes a head of 10 KiB, and no larger one", function()
    for bytes, statuses in pairs { [10000] = { 200, 200 }, [100000] = { 431, 414 } } do
      local padding = ("a"):rep(bytes)
      assert.same(statuses, {
        (node:call("GET", "/stream/", nil, "-H X:" .. padding)),
        (node:call("GET", "/stream/?" .. padding)),
      })
    end
  end)

  --- Sends so many POSTs but for their last byte, and then that of each. Returns how many had each status.
  local function post_at_once(count, body)
    box:write("body", body)
    local script = [[
      for _ in {1..%d}; do
        exec {open}<>/dev/tcp/127.0.0.1/%d; all="$all $open"
        printf 'POST /stream/s HTTP/1.1\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n' >&$open
        cat body >&$open
      done
      kill -STOP %d; for open in $all; do echo >&$open; done; kill -CONT %d
      for open in $all; do head -n 1 <&$open; done | cut -c 10-12 | sort | uniq -c | xargs]]
    local pid = node.process.pid
    return box:output(script:format(count, node.config.api.port, node.token, #body + 1, pid, pid))
  end

  it("takes 16 of the largest bodies at once, and refuses one more", function()
    assert.equal("16 200 1 503\n", post_at_once(17, text(16 * MIB - 1)))
    assert.equal(16, node:get("/stream/s").count)
  end)

  it("takes 16 POSTs of the most documents at once", function()
    assert.equal("16 200\n", post_at_once(16, ones(1e6)))
    assert.equal(16e6, node:get("/stream/s").count)
  end)
end)

describe("a server's limit on open files", function()
  local box = require "sandbox"()

  --- Creates services, and returns the refusal that ends that, if one does.
  local function create(node, count)
    for number = 1, count do
      local status, answer = node:call("POST", "/service/", {
        service = "filter",
        type = "sample",
        sample_rate = 1,
        input_stream = "in",
        output_stream = "out" .. number,
      })
      if status ~= 200 then return status .. " " .. answer end
    end
  end

  it("is raised, if it is only the soft one", function()
    local node = start_node(box, nil, nil, "prlimit --nofile=128:1024")
    assert.is_nil(create(node, 12))
    node:post("/stream/in", "7")
    assert.equal("[7]", node:await("out12", 1))
  end)

  it("otherwise limits its services", function()
    local node = start_node(box, nil, nil, "prlimit --nofile=400")
    assert.matches("409 .*may have 4 services; for more, raise", create(node, 50))
    node:post("/stream/in", "7")
    assert.equal("[7]", node:await("out4", 1))
  end)
end)
