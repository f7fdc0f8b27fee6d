--- Headless Chromium for one test, through ChromeDriver. It can reach only loopback.
local base64 = require "luastream.library.base64"
local cjson = require "cjson"

local FLAGS = {
  "--headless",
  "--disable-quic",
  "--disable-sync",
  "--disable-gpu",
  "--disable-dev-shm-usage",
  "--disable-background-networking",
  "--disable-component-update",
  "--no-first-run",
  "--no-proxy-server",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  "--window-size=1280,760",
}

local Browser = {}
Browser.__index = Browser

--- Returns the value, or nil and the error.
function Browser:try(method, path, body)
  self.box:write("../command", cjson.encode(body or {}))
  local command = "curl -sS -X %s %s '%s%s'"
  local value = cjson.decode(
    self.box:output(
      command:format(method, method == "POST" and "--data-binary @../command" or "", self.url, path)
    )
  ).value
  if type(value) == "table" and value.error then return nil, value.message end
  return value
end

function Browser:call(...) return (assert(self:try(...))) end

function Browser:open(url) self:call("POST", "/url", { url = url }) end

function Browser:evaluate(expression)
  return self:call("POST", "/execute/sync", { script = "return " .. expression, args = { 0 } })
end

--- Does something to an element, once it is there to be used.
function Browser:act(selector, action, body)
  self.box.eventually(function()
    local found = self:try("POST", "/element", { using = "css selector", value = selector })
    return found
      and self:try("POST", ("/element/%s/%s"):format(select(2, next(found)), action), body)
  end)
end

function Browser:click(selector) self:act(selector, "click") end

function Browser:fill(selector, text)
  self:act(selector, "clear")
  self:act(selector, "value", { text = text })
end

function Browser:confirm() self:call("POST", "/alert/accept") end

--- Waits until the page shows some text.
function Browser:await(pattern)
  local function text() return self:evaluate "document.body.innerText" end
  if not pcall(self.box.eventually, function() return text():find(pattern) end) then
    error(("the page lacks %q:\n%s"):format(pattern, text()), 2)
  end
end

--- Saves a picture in the folder that LUASTREAM_SCREENSHOTS names, if it names one.
function Browser:photograph(name)
  local folder = os.getenv "LUASTREAM_SCREENSHOTS"
  if folder then
    self.box:write(
      ("%s/%s.png"):format(folder, name),
      base64.decode(self:call("GET", "/screenshot"))
    )
  end
end

--- What scripts have raised, and what the page's policy has blocked.
function Browser:complaints()
  local messages = {}
  for _, entry in ipairs(self:call("POST", "/se/log", { type = "browser" })) do
    messages[#messages + 1] = entry.source ~= "network" and entry.message or nil
  end
  return messages
end

return function(box)
  local driver = box:spawn(("env HOME='%s' TMPDIR=/tmp chromedriver --port=0"):format(box.folder))
  local port = box.eventually(
    function() return (driver:output() or ""):match "successfully on port (%d+)" end
  )
  local self = setmetatable({ box = box, url = "http://127.0.0.1:" .. port }, Browser)
  -- Chromium will not start its own sandbox as root.
  local flags =
    { box:output "id -u" == "0\n" and "--no-sandbox" or "--no-first-run", unpack(FLAGS) }
  local wanted =
    { ["goog:chromeOptions"] = { args = flags }, ["goog:loggingPrefs"] = { browser = "WARNING" } }
  self.url = self.url
    .. "/session/"
    .. self:call("POST", "/session", { capabilities = { alwaysMatch = wanted } }).sessionId
  function self.close() self:call("DELETE", "") end
  return self
end
