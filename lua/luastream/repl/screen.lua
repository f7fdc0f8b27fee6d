--- What the REPL writes. Text from documents must not steer the terminal.
local C = require("luastream.core").C
local log = require "luastream.library.log"

local COLOURS = {
  key = "34",
  string = "32",
  number = "36",
  word = "35",
  note = "2",
  added = "32",
  removed = "31",
  failure = "31",
}

--- C0 and C1 controls but for tabs and line ends, and what changes the direction of text.
local CONTROLS =
  { "[%z\1-\8\11-\31\127]", "\194[\128-\159]", "\226\128[\168-\174]", "\226\129[\166-\169]" }

local screen = {
  has_colours = C.isatty(1) == 1
    and (os.getenv "NO_COLOR" or "") == ""
    and os.getenv "TERM" ~= "dumb",
}

---@param character string of at most three bytes
---@return string
local function escape(character)
  local code = character:byte() % ({ 128, 32, 16 })[#character]
  for i = 2, #character do
    code = code * 64 + character:byte(i) % 64
  end
  return ("\\u%04x"):format(code)
end

--- The text with controls, and bytes that are not UTF-8, as escapes.
---@param text string
---@return string
function screen.printable(text)
  if C.ls_utf8_prefix(text, #text) < #text then
    text = text:gsub("[\128-\255]", function(byte) return ("\\x%02x"):format(byte:byte()) end)
  end
  for _, pattern in ipairs(CONTROLS) do
    text = text:gsub(pattern, escape)
  end
  return text
end

--- Makes text printable, in the colour of a role.
---@param role string?
---@param text string
---@return string
function screen.paint(role, text)
  text = screen.printable(text)
  return role and screen.has_colours and ("\27[%sm%s\27[0m"):format(COLOURS[role], text) or text
end

--- Such as "1 message" and "2 messages".
---@param count integer
---@param noun string
---@return string
function screen.counted(count, noun)
  return ("%d %s%s"):format(count, noun, count == 1 and "" or "s")
end

---@param line string painted
function screen.write(line)
  io.stdout:write(line, "\n")
  io.stdout:flush()
end

--- A remark of the REPL's own.
---@param format string
function screen.note(format, ...) screen.write(screen.paint("note", "-- " .. format:format(...))) end

--- Has all that goes to stderr made printable too.
function screen.guard_log()
  local write = log.write
  rawset(log, "write", function(text) write(screen.printable(text)) end)
end

return screen
