local kafka = require "kafka"
local serve = require "http"
local servers = require "servers"

describe("HTTP calls behind Kafka #integration", function()
  local box = require "sandbox"()
  before_each(function() servers.start "kafka" end)

  for _, status in ipairs { 401, 403 } do
    it(
      ("commit up to the record that a sink answers with %d, and go on there"):format(status),
      function()
        local from = kafka.topic():send { "1", "2", "3" }
        local server = serve(
          box,
          ('return { status = doc == 2 and not io.open "mended" and %d or 200 }'):format(status)
        )
        local script = ('ls.configure { drain_timeout = 2 } ls.from("%s?group=g"):to("%s"):catch("log")'):format(
          from,
          server
        )
        local process = box:start(script)
        process:await_log("waiting for [^\n]*status " .. status)
        assert.same({ 1, 1 }, { process:stop(), from:committed "g" })
        box:write("mended", "")
        box:lines(script, "--until-end")
        assert.matches("^12+3$", table.concat(server:each "body"))
        assert.equal(3, from:committed "g")
      end
    )
  end

  local CALLER =
    'ls.configure { drain_timeout = %d } ls.from("%s?group=g"):map(function(doc) ls.http.post("%s", doc) return doc end, { %s }):to("out")'

  for how, at_once in pairs {
    [""] = 1,
    ["concurrency = 8"] = 8,
    ["concurrency = 3, blocking = true"] = 3,
  } do
    it("are waited for on SIGTERM, and none is made twice: { " .. how .. " }", function()
      local from, server =
        kafka.topic():send_numbered(1, 40),
        serve(box, 'return { delay = io.open "quick" and 0 or 0.5 }')
      local records = {}
      for n, value in ipairs(from:values()) do
        records[n] = value -- without keys
      end
      local script = CALLER:format(25, kafka.topic():send(records), server, how)
      local process = box:start(script)
      box.eventually(function() return #server:requests() >= at_once end)
      assert.equal(0, process:stop())
      assert.same({ #server:requests(), true }, { #box:documents "out", #box:documents "out" < 40 })
      box:write("quick", "")
      box:lines(script, "--until-end")
      assert.same(
        { records, 40, at_once },
        { box.split(box:read "out"), #server:requests(), server:most_at_once() }
      )
    end)
  end

  it("that the deadline cuts off are not acknowledged", function()
    local from, server =
      kafka.topic():send { "1", "2", "3" },
      serve(box, 'return { fault = doc == 1 and "silence" or nil }')
    local process = box:start(CALLER:format(1, from, server, "concurrency = 4, ordered = false"))
    box.eventually(function() return #box:documents "out" == 2 end)
    assert.same({ 1, 0 }, { process:stop(), from:committed "g" })
  end)
end)
