--- Integers beyond 2^53, which a Lua number would round. Each is a cdata, because only those
--- compare with numbers, and there is one for each value, so that they work as table keys.
local ffi = require "ffi"

local EXACT_LIMIT = 2 ^ 53
local tonumber = tonumber

---@type table<ffi.cdata*, string>
local digits_of = setmetatable({}, { __mode = "k" })
---@type table<string, ffi.cdata*>
local interned = setmetatable({}, { __mode = "v" })

local methods = {}
local BigInteger = ffi.typeof "struct { char unused; }"

local big_integer = {}

--- The exact value of an integer's digits: a number if that can hold it.
---@param digits string
---@return any
function big_integer.from_digits(digits)
  local big = interned[digits]
  if big then return big end
  if #digits <= 17 then
    local unsigned = digits:match "%d+"
    if #unsigned < 16 or (#unsigned == 16 and unsigned <= "9007199254740992") then
      return tonumber(digits)
    end
  end
  big = BigInteger()
  interned[digits], digits_of[big] = big, digits
  return big
end

--- The digits of a big integer or of the FFI's 64-bit integers; nil for anything else.
---@param value any
---@return string?
function big_integer.digits(value)
  if type(value) ~= "cdata" then return nil end
  return digits_of[value] or tostring(value):match "^(%-?%d+)U?LL$"
end

--- `tonumber`, which also knows big integers, and rounds them.
---@param value any
---@param base? integer
---@return number?
function big_integer.tonumber(value, base)
  if base then return tonumber(value, base) end
  return tonumber(type(value) == "cdata" and digits_of[value] or value)
end

---@param value any
---@return string? digits nil unless the value is a whole number
local function whole_digits(value)
  if type(value) ~= "number" then return big_integer.digits(value) end
  return value % 1 == 0 and ("%.0f"):format(value + 0) or nil
end

---@param value any
---@return number
local function float(value)
  return big_integer.tonumber(value)
    or error(("attempt to use a %s value as a number"):format(type(value)), 3)
end

--- Negative, zero or positive as `a` is less than, equal to or more than `b`; NaN if unordered.
local function compare(a, b)
  if type(a) == "string" or type(b) == "string" then
    error("attempt to compare number with string", 3)
  end
  local left, right = whole_digits(a), whole_digits(b)
  if not left or not right then return float(a) - float(b) end
  local sign = left:find "^%-" and -1 or 1
  if sign ~= (right:find "^%-" and -1 or 1) then return sign end
  if #left ~= #right then return sign * (#left - #right) end
  return left == right and 0 or left < right and -sign or sign
end

--- Splits digits at 10^10, so that both halves of a 64-bit value and of any sum are exact numbers.
local SPLIT, SPLIT_DIGITS, MOST_DIGITS = 1e10, 10, 25

local function halves(digits)
  local minus, unsigned = digits:match "^(%-?)(%d+)$"
  if #unsigned > MOST_DIGITS then
    error(("integers of more than %d digits cannot be added exactly"):format(MOST_DIGITS), 4)
  end
  local sign = minus == "" and 1 or -1
  return sign * (tonumber(unsigned:sub(1, -SPLIT_DIGITS - 1)) or 0),
    sign * tonumber(unsigned:sub(-SPLIT_DIGITS))
end

--- Lua adds text that is a number, so this does too.
local function operand(value)
  return type(value) == "string" and value:find "^%-?[1-9]%d*$" and big_integer.from_digits(value)
    or value
end

local function add(a, b, sign)
  a, b = operand(a), operand(b)
  local left, right = whole_digits(a), whole_digits(b)
  if not left or not right then return float(a) + sign * float(b) end
  local high, low = halves(left)
  local other_high, other_low = halves(right)
  high, low = high + sign * other_high, low + sign * other_low
  local rounded = high * SPLIT + low
  if math.abs(rounded) < EXACT_LIMIT / 2 then return rounded end
  if rounded < 0 then
    high, low = -high, -low
  end
  high, low = high + math.floor(low / SPLIT), low % SPLIT
  return big_integer.from_digits(("%s%.0f%010.0f"):format(rounded < 0 and "-" or "", high, low))
end

--- Exact for a divisor up to 10^14, which is what sharding by an id needs.
function methods.__mod(a, b)
  local digits = digits_of[a]
  if not digits or type(b) ~= "number" or b % 1 ~= 0 or math.abs(b) > 1e14 then
    if type(a) == "number" and a >= 0 and compare(a, b) < 0 then return a end
    error("the remainder of a big integer needs a whole divisor of at most 1e14", 2)
  end
  local remainder = 0
  for digit in digits:gmatch "%d" do
    remainder = (remainder * 10 + digit) % b
  end
  return digits:find "^%-" and -remainder % b or remainder
end

function methods.__add(a, b) return add(a, b, 1) end
function methods.__sub(a, b) return add(a, b, -1) end
function methods.__mul(a, b) return float(a) * float(b) end
function methods.__div(a, b) return float(a) / float(b) end
function methods.__pow(a, b) return float(a) ^ float(b) end
function methods.__lt(a, b) return compare(a, b) < 0 end
function methods.__le(a, b) return compare(a, b) <= 0 end
function methods.__eq(a, b) return whole_digits(a) == whole_digits(b) end
function methods.__tostring(a) return digits_of[a] end
function methods.__concat(a, b) return (digits_of[a] or a) .. (digits_of[b] or b) end

function methods.__unm(a)
  local digits = digits_of[a]
  return big_integer.from_digits(digits:match "^%-(.*)" or ("-" .. digits))
end

function methods.__index() error("attempt to index a number value", 2) end
function methods.__len() error("attempt to get length of a number value", 2) end
methods.__newindex = methods.__index

ffi.metatype(BigInteger, methods)

return big_integer
