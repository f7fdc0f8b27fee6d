--- Times are seconds since the epoch, and their text is in UTC unless it says otherwise.
local C = require("luastream.core").C
local ffi = require "ffi"

local time = {}

local seconds_out, ROOM = ffi.new "double[1]", 1024
local text_out = ffi.new("char[?]", ROOM)

--- Longer text is no time, and would be slow to match.
local LONGEST_TEXT = 256

local DAYS_BEFORE_MONTH = { 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365 }
local FIRST_SECOND, LAST_SECOND = -62167219200, 253402300799 -- of the years 0 to 9999

---@return number? days since the epoch; nil if there is no such date
local function days_of(year, month, day)
  if month < 1 or month > 12 then return nil end
  local leap = (year % 4 == 0 and (year % 100 ~= 0 or year % 400 == 0)) and 1 or 0
  local length = DAYS_BEFORE_MONTH[month + 1]
    - DAYS_BEFORE_MONTH[month]
    + (month == 2 and leap or 0)
  if day < 1 or day > length then return nil end
  local before = year - 1
  local leap_days = math.floor(before / 4)
    - math.floor(before / 100)
    + math.floor(before / 400)
    - 477
  return (year - 1970) * 365
    + leap_days
    + DAYS_BEFORE_MONTH[month]
    + (month > 2 and leap or 0)
    + day
    - 1
end

---@param zone string
---@return number? seconds east of UTC
local function offset_of(zone)
  if zone == "" or zone == "Z" or zone == "z" or zone == "UTC" then return 0 end
  local sign, hours, minutes = zone:match "^([+-])([01]%d):?([0-5]%d)$"
  if not sign then
    sign, hours, minutes = zone:match "^([+-])(2[0-3]):?([0-5]%d)$"
  end
  if not sign then
    sign, hours = zone:match "^([+-])([01]%d)$"
  end
  return sign and (sign == "-" and -1 or 1) * (hours * 3600 + (minutes or 0) * 60)
end

---@param text string
---@return number?
local function parse_rfc3339(text)
  local year, month, day, rest = text:match "^%s*(%d%d%d%d)[-/](%d%d)[-/](%d%d)(.-)%s*$"
  local days = year and days_of(tonumber(year), tonumber(month), tonumber(day))
  if not days or rest == "" then return days and days * 86400 end
  local hour, minute, second, zone = rest:match "^[Tt ](%d%d):([0-5]%d):([0-6]%d[.,]?%d*) ?(.*)$"
  if not hour then
    hour, minute, zone = rest:match "^[Tt ](%d%d):([0-5]%d) ?(.*)$"
  end
  local offset, seconds = hour and offset_of(zone), tonumber(((second or "0"):gsub(",", ".")))
  if not offset or tonumber(hour) > 23 or seconds >= 61 then return nil end
  return days * 86400 + hour * 3600 + minute * 60 - offset + seconds
end

--- strptime passes over the name of a zone, so `%Z` alone may only stand for UTC.
---@param text string
---@param pattern string
---@return number?
local function parse_by(text, pattern)
  if text:find("\0", 1, true) then return nil end
  if not pattern:find("%Z", 1, true) or pattern:find("%z", 1, true) then
    return C.ls_time_parse(text, pattern, seconds_out) and seconds_out[0] or nil
  end
  for _, name in ipairs { "UTC", "GMT", "Z" } do
    if C.ls_time_parse(text, pattern:gsub("%%(.)", { Z = name }), seconds_out) then
      return seconds_out[0]
    end
  end
end

--- Reads RFC 3339, or text in a strptime pattern. Raises if it is no such time.
---@param text string
---@param pattern? string
---@return number
function time.parse(text, pattern)
  if type(text) ~= "string" then
    error(("ls.time.parse: expected text, not %s"):format(type(text)), 0)
  end
  local seconds
  if #text <= LONGEST_TEXT then
    seconds = pattern and parse_by(text, pattern) or not pattern and parse_rfc3339(text)
  end
  return seconds
    or error(
      ("ls.time.parse: %q is no time like %s"):format(
        text:sub(1, 64),
        pattern and ("%q"):format(pattern)
          or '2024-05-31T12:00:00Z; for another form, give a pattern such as "%d/%m/%Y"'
      ),
      0
    )
end

--- Writes RFC 3339, with milliseconds or microseconds where there are any, or a strftime pattern.
---@param seconds number
---@param pattern? string
---@return string
function time.format(seconds, pattern)
  if type(seconds) ~= "number" or not (FIRST_SECOND <= seconds and seconds <= LAST_SECOND) then
    error("ls.time.format: expected seconds since the epoch, up to the year 9999", 0)
  end
  local whole = math.floor(seconds)
  local micros = math.floor((seconds - whole) * 1e6 + 0.5)
  whole, micros = whole + math.floor(micros / 1e6), micros % 1e6
  if pattern and pattern:find("%s", 1, true) then -- strftime would take the time for a local one
    pattern = pattern:gsub("%%(.)", { s = ("%d"):format(whole) })
  end
  local length = C.ls_time_format(whole, pattern or "%04Y-%m-%dT%H:%M:%S", text_out, ROOM)
  if length == 0 and pattern ~= "" then error("ls.time.format: the text would be too long", 0) end
  local text = ffi.string(text_out, length)
  if pattern then return text end
  if micros == 0 then return text .. "Z" end
  return micros % 1000 == 0 and ("%s.%03dZ"):format(text, micros / 1000)
    or ("%s.%06dZ"):format(text, micros)
end

return time
