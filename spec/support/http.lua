--- A local HTTP server that lasts for one test, and notes each request.
local Server = {}
Server.__index = Server

function Server:__tostring() return self.url end

function Server:requests() return self.box:documents(self.log) end

--- One field of each request so far.
function Server:each(field)
  local values = {}
  for i, request in ipairs(self:requests()) do
    values[i] = request[field]
  end
  return values
end

function Server:most_at_once() return math.max(0, unpack(self:each "in_flight")) end

function Server:start()
  self.process = self.box:spawn(
    ("luajit '%s/tools/servers/http.lua' %s %s"):format(
      self.box.root,
      self.handler,
      self.port or ""
    )
  )
  self.port = self.box.eventually(
    function() return (self.process:output() or ""):match "(%d+)\n" end
  )
  self.url = "http://127.0.0.1:" .. self.port
  return self
end

function Server:crash() self.process:stop "KILL" end

--- `code` is the body of a handler, as tools/servers/http.lua takes them. It sees `request`, its
--- `number`, its body decoded as `doc`, and a table `state`.
return function(box, code)
  local name = "server" .. #box.processes + 1
  box:write(
    name .. ".lua",
    ([[local cjson, log, state, number = require "cjson.safe", io.open(%q, "a"), {}, 0
    return function(request)
      log:write(cjson.encode(request), "\n")
      log:flush()
      number = number + 1
      local doc = cjson.decode(request.body)
      %s
    end]]):format(name .. ".log", code or "")
  )
  return setmetatable({ box = box, handler = name .. ".lua", log = name .. ".log" }, Server):start()
end
