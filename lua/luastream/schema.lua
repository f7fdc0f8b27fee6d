--- Arguments and options, declared once for validation, defaults and the reference.
local script = require "luastream.script"

---@class luastream.Field
---@field name string
---@field expects string what a valid value is, in words
---@field convert fun(value: any): any the value to use, or nil if it is not valid
---@field doc string
---@field default any
---@field fields luastream.Field[]? it is a table of these

---@class luastream.FieldSpec
---@field doc string
---@field default any
---@field min (number|string)?
---@field max (number|string)?
---@field values string[]?

local schema = {}

---@param a string
---@param b string
local function edit_distance(a, b)
  local above = {}
  for j = 0, #b do
    above[j] = j
  end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      local change = above[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1)
      row[j] = math.min(change, above[j] + 1, row[j - 1] + 1)
    end
    above = row
  end
  return above[#b]
end

---@param name any
---@param known string[]
---@return string? nearest
---@return number distance
function schema.nearest(name, known)
  local nearest, least = nil, math.huge
  name = tostring(name):lower():sub(1, 64)
  for _, candidate in ipairs(known) do
    local distance = edit_distance(name, candidate)
    if distance < least then
      nearest, least = candidate, distance
    end
  end
  return nearest, least
end

--- The end of a message about a name that is not one of `known`.
---@param name any
---@param known string[]
---@return string
function schema.suggest(name, known)
  local nearest, least = schema.nearest(name, known)
  if not nearest then return "there are none" end
  local question = ('did you mean "%s"?'):format(nearest)
  if least <= 2 or #known == 1 then return question end
  return ("%s (known: %s)"):format(question, table.concat(known, ", "))
end

---@param expects string
---@param convert fun(value: any, spec: luastream.FieldSpec): any
---@return fun(name: string, spec: luastream.FieldSpec): luastream.Field
function schema.type(expects, convert)
  return function(name, spec)
    local range = spec.max and (" from %s to %s"):format(spec.min, spec.max)
      or spec.min and (" of at least %s"):format(spec.min)
    return {
      name = name,
      expects = spec.values and ('"%s"'):format(table.concat(spec.values, '", "'))
        or expects .. (range or ""),
      doc = spec.doc,
      default = spec.default,
      convert = function(value)
        value = convert(value, spec)
        if value == nil or not range then return value end
        local low, high = convert(spec.min, spec), spec.max and convert(spec.max, spec) or math.huge
        return value >= low and value <= high and value or nil
      end,
    }
  end
end

---@param expects string
---@param accepts fun(value: any, spec: luastream.FieldSpec): any
function schema.predicate(expects, accepts)
  return schema.type(expects, function(value, spec)
    if accepts(value, spec) then return value end
  end)
end

--- Numbers may come as text, as they do from the environment.
---@param value any
---@return number?
local function finite(value)
  local number = (type(value) == "number" or type(value) == "string") and tonumber(value)
  return number and number - number == 0 and number or nil
end

--- Reads a number that is not negative, or text such as "1h30m".
---@param units table<string, number>
local function with_units(units)
  return function(value)
    local number = finite(value)
    if number or type(value) ~= "string" then return number and number >= 0 and number or nil end
    local total, valid = 0, value ~= ""
    local rest = value:lower():gsub("([%d.]+) *(%a+) *", function(amount, unit)
      valid = valid and tonumber(amount) ~= nil and units[unit] ~= nil
      total = valid and total + tonumber(amount) * units[unit] or 0
      return ""
    end)
    return valid and rest == "" and total or nil
  end
end

schema.seconds = with_units { us = 1e-6, ms = 1e-3, s = 1, m = 60, h = 3600, d = 86400 }
schema.bytes =
  with_units { b = 1, kb = 1e3, mb = 1e6, gb = 1e9, kib = 2 ^ 10, mib = 2 ^ 20, gib = 2 ^ 30 }

schema.duration = schema.type('a duration (seconds, or text such as "500ms")', schema.seconds)
schema.size = schema.type('a size (bytes, or text such as "64MiB")', schema.bytes)
schema.number = schema.type("a number", finite)
schema.count = schema.type("a whole number", function(value)
  local number = finite(value)
  return number and number % 1 == 0 and number or nil
end)
local TRUTHS = { [true] = true, [false] = false, ["true"] = true, ["false"] = false }
schema.boolean = schema.type(
  "true or false",
  function(value) return TRUTHS[type(value) == "string" and value:lower() or value] end
)
schema.table = schema.predicate("a table", function(value) return type(value) == "table" end)
schema.name = schema.predicate(
  "a name",
  function(value) return type(value) == "string" and value:find "^%Z+$" end
)
schema.text = schema.predicate("text", function(value) return type(value) == "string" end)
schema.callback = schema.predicate(
  "a function",
  function(value) return type(value) == "function" end
)
schema.character = schema.predicate(
  "one character",
  function(value) return type(value) == "string" and value:find '^[^%z"\r\n\128-\255]$' end
)
schema.key = schema.predicate('a dotted path such as "user.id", or a function', function(value)
  if type(value) == "function" then return true end
  return type(value) == "string" and not ("." .. value .. "."):find("..", 1, true)
end)
schema.choice = schema.predicate("", function(value, spec)
  for _, allowed in ipairs(spec.values) do
    if value == allowed then return true end
  end
end)
schema.names = schema.predicate("a list of different names", function(value)
  local seen = {}
  for _, name in ipairs(type(value) == "table" and value or {}) do
    if type(name) ~= "string" or seen[name] then return false end
    seen[name] = true
  end
  return next(seen)
end)

--- An option that is a table of options.
---@param name string
---@param fields luastream.Field[]
---@return luastream.Field
function schema.group(name, fields)
  local field = schema.table(name, { doc = "", default = {} })
  field.fields = fields
  return field
end

--- Names only the type of a wrong value, since text may be a secret.
---@param owner string
---@param field luastream.Field
---@param value any
local function check(owner, field, value)
  if value == nil then value = field.default end
  if field.fields then
    return schema.options(("%s: %s"):format(owner, field.name), field.fields, value)
  end
  local converted = field.convert(value)
  if converted ~= nil then return converted end
  local found = type(value) == "number" and ", not " .. value
    or type(value) == "string" and ""
    or value == nil and ", but it is missing"
    or ", not a " .. type(value)
  local one_of = field.expects:find '^".*"$' and "one of " or ""
  script.fail("%s: %s must be %s%s%s", owner, field.name, one_of, field.expects, found)
end

--- Checks a table of options, and returns it converted and with its defaults.
---@param owner string what to call the options' owner in errors
---@param fields luastream.Field[]
---@param given any
---@return table
function schema.options(owner, fields, given)
  if given == nil then given = {} end
  if type(given) ~= "table" then script.fail("%s: options must be a table", owner) end
  local names, known, options = {}, {}, {}
  for i, field in ipairs(fields) do
    names[i], known[field.name] = field.name, true
  end
  for name in pairs(given) do
    if not known[name] then
      script.fail('%s: unknown option "%s"; %s', owner, tostring(name), schema.suggest(name, names))
    end
  end
  for _, field in ipairs(fields) do
    if given[field.name] ~= nil or field.default ~= nil then
      options[field.name] = check(owner, field, given[field.name])
    end
  end
  return options
end

--- Checks a call's arguments and then its options, and returns all of them by name.
---@param owner string
---@param arguments luastream.Field[]
---@param options luastream.Field[]
---@return table
function schema.call(owner, arguments, options, ...)
  local checked = {}
  for i, field in ipairs(arguments) do
    checked[field.name] = check(owner, field, (select(i, ...)))
  end
  local given, surplus = select(#arguments + 1, ...)
  if surplus ~= nil then script.fail("%s: too many arguments", owner) end
  for name, value in pairs(schema.options(owner, options, given)) do
    checked[name] = value
  end
  return checked
end

--- Joins lists of fields.
---@param ... luastream.Field[]
---@return luastream.Field[]
function schema.join(...)
  local joined = {}
  for _, fields in ipairs { ... } do
    table.move(fields, 1, #fields, #joined + 1, joined)
  end
  return joined
end

return schema
