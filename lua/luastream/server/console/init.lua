--- The console: one page, whose policy lets it run only its own script and talk only to this server.
local base64 = require "luastream.library.base64"
local hash = require "luastream.library.hash"

local script = require "luastream.server.console.script_js"
local style = require "luastream.server.console.style_css"

---@param text string
---@return string
local function allowing(text)
  local digest = hash
    .sha256(text)
    :gsub("..", function(hex) return string.char(tonumber(hex, 16)) end)
  return ("'sha256-%s'"):format(base64.encode(digest))
end

local POLICY = "default-src 'none'; connect-src 'self'; img-src data:; script-src %s; style-src %s; "
  .. "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

return {
  page = require("luastream.server.console.page_html"):gsub("<(%a+)></%1>", {
    style = "<style>" .. style .. "</style>",
    script = "<script>" .. script .. "</script>",
  }),
  policy = POLICY:format(allowing(script), allowing(style)),
}
