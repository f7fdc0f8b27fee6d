--- A `luastream serve` that lasts for one test, and curl to talk to it.
local cjson = require "cjson"

local Node = { TOKEN = "only-for-tests" }
Node.__index = Node

--- Starts it, or starts it again on its port and data.
function Node:start()
  self.box:write(self.name .. ".json", cjson.encode(self.config))
  self.process = self.box:spawn(
    ("env LUASTREAM_TOKEN=%s %s luastream serve %s.json"):format(
      self.token,
      self.wrapper,
      self.name
    )
  )
  self.process:await_log "serving at"
  self.url = self.process:log():match "serving at ([^,]+)"
  self.config.api.port = tonumber(self.url:match "%d+$")
  return self
end

--- Returns the status, the body and the head. A table is sent as JSON.
function Node:call(method, path, body, flags)
  self.box:write("../body", type(body) == "table" and cjson.encode(body) or body or "")
  local command =
    "curl -sS --path-as-is -g -X %s -H 'Authorization: Bearer %s' %s %s -D ../head -o ../answer -w '%%{http_code}' '%s%s'"
  self.box:write("../answer", "")
  local status = self.box:output(
    command:format(
      method,
      self.token,
      body and "--data-binary @../body" or "",
      flags or "",
      self.url,
      path
    )
  )
  return tonumber(status), self.box:read "../answer", self.box:read "../head"
end

--- The body of a call that must succeed.
function Node:text(method, path, body)
  local status, answer = self:call(method, path, body)
  assert(
    status == 200,
    ("%s %s: %d %s\n%s"):format(method, path, status, answer, self.process:log())
  )
  return (answer:gsub("\n$", ""))
end

function Node:get(path) return cjson.decode(self:text("GET", path)) end

function Node:post(path, body) return cjson.decode(self:text("POST", path, body)) end

--- The status and the message of a call that must fail.
function Node:refusal(method, path, body, flags)
  local status, answer = self:call(method, path, body, flags)
  assert(status >= 400, ("%s %s: %s"):format(method, path, answer))
  return status .. " " .. cjson.decode(answer).error
end

--- Waits until a stream has so many documents, and returns its first page as text.
function Node:await(stream, count)
  self:text("GET", ("/stream/%s/%d?wait=30"):format(stream, count - 1))
  return self:text("GET", ("/stream/%s/0-"):format(stream))
end

--- Waits until a service is in a state, and returns its description.
function Node:await_state(id, state)
  return self.box.eventually(function()
    local service = self:get("/service/" .. id)
    return service.state == state and service
  end)
end

--- Stores a script, and makes a service of it from the stream `in` to one named as it is.
function Node:host(id, service, script, more)
  local defined = more or {}
  self:post(("/script/%s.lua"):format(id), script)
  defined.id, defined.service, defined.type, defined.script = id, service, "lua", id .. ".lua"
  defined.input_stream, defined.output_stream =
    defined.input_stream or "in", defined.output_stream or id
  return self:post("/service/", defined)
end

--- `wrapper` is a command that runs it, such as prlimit.
return function(box, config, token, wrapper)
  local name = "node" .. #box.processes + 1
  config = config or {}
  config.api, config.streams = config.api or {}, { path = name }
  config.api.port = 0
  return setmetatable({
    box = box,
    name = name,
    config = config,
    token = token or Node.TOKEN,
    wrapper = wrapper or "",
  }, Node):start()
end
