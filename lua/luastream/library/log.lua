--- Everything that goes to stderr. Each call is one write, so threads do not mix their lines.
local C = require("luastream.core").C

local LEVELS = { debug = 1, info = 2, warn = 3, error = 4 }
local threshold = LEVELS[os.getenv "LUASTREAM_LOG" or ""] or LEVELS.info

local log = { on_terminal = C.isatty(2) == 1 }

--- On a terminal, text replaces the progress line.
log.CLEAR_LINE = log.on_terminal and "\r\27[K" or ""

--- Text from documents must not steer a terminal, or pass for a line of ours.
---@param text string
---@param controls string a pattern
local function escape(text, controls)
  return (
    text:gsub(
      controls,
      function(byte) return byte == "\n" and "\\n" or ("\\x%02X"):format(byte:byte()) end
    )
  )
end

local as_json, prefix, on_report = false, "", nil

--- For a service, whose lines stand among others'.
---@param name string
---@param listener? fun(report: string) gets what `report` does
function log.speak_as(name, listener)
  prefix, on_report = ("[%s] "):format(name), listener
end

--- With "json", each entry is one line `{ time, level, message }`, and there is no progress line.
---@param format "text"|"json"?
function log.use_format(format)
  if format ~= "json" then return end
  as_json, log.on_terminal, log.CLEAR_LINE = true, false, ""
end

---@param text string
function log.write(text) io.stderr:write(log.CLEAR_LINE .. text) end

---@param level string
---@param text string
local function write_json(level, text)
  local time, codec = require "luastream.library.time", require "luastream.json.codec"
  local message = codec.encode(prefix .. text):gsub("\127", "\\u007f")
  log.write(
    ('{"time":"%s","level":"%s","message":%s}\n'):format(
      time.format(math.floor(C.ls_now() * 1000) / 1000),
      level,
      message
    )
  )
end

---@param text string
local function write_lines(text) log.write(escape(text, "[%z\1-\8\11-\31\127]") .. "\n") end

--- Writes lines for people, whatever the level.
---@param text string
function log.report(text)
  if on_report then on_report(text) end
  if as_json then return write_json("error", text) end
  write_lines(prefix .. text)
end

--- Scripts' `print`.
function log.print(...)
  local words = {}
  for i = 1, select("#", ...) do
    words[i] = tostring((select(i, ...)))
  end
  if as_json then return write_json("info", table.concat(words, "\t")) end
  log.write(prefix .. table.concat(words, "\t") .. "\n")
end

---@param value any
---@return string
local function show(value)
  local is_data = type(value) == "table" or type(value) == "userdata" or type(value) == "number"
  return is_data and require("luastream.json.codec").encode(value) or tostring(value)
end

---@param level string
---@return fun(...)
local function at_level(level)
  return function(...)
    if LEVELS[level] < threshold then return end
    local words = { os.date "!%Y-%m-%dT%H:%M:%SZ", level:upper() }
    for i = 1, select("#", ...) do
      words[#words + 1] = show((select(i, ...)))
    end
    if as_json then return write_json(level, table.concat(words, " ", 3)) end
    write_lines(
      escape(("%s %s %s%s"):format(words[1], words[2], prefix, table.concat(words, " ", 3)), "\n")
    )
  end
end

log.debug, log.info, log.warn, log.error =
  at_level "debug", at_level "info", at_level "warn", at_level "error"

local last_said = setmetatable({}, { __mode = "k" })

--- Logs, but at most once a second for one subject.
---@param subject table
---@param level string
---@param text string
function log.limited(subject, level, text)
  if last_said[subject] == os.time() then return end
  last_said[subject] = os.time()
  log[level](text)
end

return log
