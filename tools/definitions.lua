-- Writes the part of the LuaLS definitions that the schemas give: streams and option tables. The build
-- runs it, and definitions/ has the rest.
-- usage: luastream definitions.lua OUTPUT
local connectors = require "luastream.connectors"
local ls = require "luastream"
local steps = require "luastream.steps"

--- By words in what a field expects. Numbers may come as text, as they do from the environment.
local TYPES = {
  { "^a dotted path", "luastream.Key" },
  { "^a duration", "luastream.Duration" },
  { "^a size", "luastream.Size" },
  { "^a cache", "luastream.Cache" },
  { "^a table", "table" },
  { "^a status", "integer|integer[]" },
  { "^a list of .*names", "string[]" },
  { "^true or false", "boolean|string" },
  { "number", "number|string" },
  { "seconds", "number|string" },
  { "text", "string" },
  { "name", "string" },
  { "character", "string" },
}
local PARAMETER_TYPES = { msg = "luastream.Message", err = "luastream.Error" }

local lines = { "---@meta", "-- Written by the build, from the schemas that check scripts." }

local function add(format, ...) lines[#lines + 1] = format:format(...) end

--- A function's parameters are those that its description shows, as in `fn(doc, msg)`.
local function function_type(field)
  local shown, parameters = field.doc:match "`[%w_]+%((.-)%)`", {}
  for name in (shown or ""):gmatch "[%w_]+" do
    parameters[#parameters + 1] = ("%s: %s"):format(name, PARAMETER_TYPES[name] or "any")
  end
  return shown and ("(fun(%s): any)"):format(table.concat(parameters, ", ")) or "function"
end

--- The types that a field takes. What cannot be told is `any`, which flags nothing that works.
local function types_of(field)
  local words, types = field.expects:gsub('"[^"]*"', ""), {}
  for _, rule in ipairs(TYPES) do
    types[1] = types[1] or words:find(rule[1]) and rule[2] or nil
  end
  if types[1] and types[1]:find "^luastream" then return types end
  for literal in field.expects:gmatch '"[^"]*"' do
    types[#types + 1] = literal
  end
  if words:find "function" then types[#types + 1] = function_type(field) end
  return types[1] and types or { "any" }
end

--- Adds a value to a list that lacks it.
local function add_once(list, value)
  list[#list + 1], list[value] = not list[value] and value or nil, true
end

local function description_of(field)
  local default = field.default ~= nil and not field.fields and ls.json.encode(field.default)
  return field.doc .. (default and (" (default: `%s`)"):format(default) or "")
end

--- Declares a table of options. Where several connectors have one of the same name, it takes what any
--- of them does.
---@param class string
---@param owners table<string, luastream.Field[]> by connector; "" for all of them
---@return string class
local function add_options(class, owners)
  local labels, names, merged = {}, {}, {}
  for label in pairs(owners) do
    labels[#labels + 1] = label
  end
  table.sort(labels)
  for _, label in ipairs(labels) do
    for _, field in ipairs(owners[label]) do
      local option = merged[field.name] or { types = {}, docs = {}, inner = {} }
      merged[field.name], option.inner[label] = option, field.fields
      add_once(names, field.name)
      for _, each in ipairs(field.fields and {} or types_of(field)) do
        add_once(option.types, each)
      end
      local prefix = label == "" and "" or label .. ": "
      option.docs[#option.docs + 1] = field.doc ~= "" and prefix .. description_of(field) or nil
    end
  end
  for _, name in ipairs(names) do
    local option = merged[name]
    if next(option.inner) then
      table.insert(option.types, add_options(class .. "." .. name, option.inner))
    end
  end
  add("\n---@class %s", class)
  for _, name in ipairs(names) do
    add(
      "---@field %s? %s # %s",
      name,
      table.concat(merged[name].types, "|"),
      table.concat(merged[name].docs, ". ")
    )
  end
  return class
end

--- One list of options from each connector of a side, by its name.
---@param side "source"|"sink"
---@param list string
local function connector_options(side, list)
  local owners = {}
  for _, connector in ipairs(connectors.all(side)) do
    owners[connector.kind.name] = connector.module[list]
  end
  return owners
end

---@param step luastream.Step
---@return string? class
local function add_step_options(step)
  if not step.options then return nil end
  -- A step that parses its own call takes the options of its address too.
  local owners = step.parse
      and connector_options("sink", step.handler and "letter_options" or "options")
    or {}
  owners[""] = step.options
  return add_options("luastream.options." .. step.name, owners)
end

---@param step luastream.Step
local function add_step(step)
  local options, parameters = add_step_options(step), {}
  add("\n--- %s", step.doc)
  for i, field in ipairs(step.arguments or {}) do
    parameters[i] = field.name
    add(
      "---@param %s%s %s # %s",
      field.name,
      field.default ~= nil and "?" or "",
      table.concat(types_of(field), "|"),
      description_of(field)
    )
  end
  if options then
    parameters[#parameters + 1] = "options"
    add("---@param options? %s", options)
  end
  add(
    "---@return luastream.Stream\nfunction Stream:%s(%s) end",
    step.name,
    table.concat(parameters, ", ")
  )
end

add_options("luastream.SourceOptions", connector_options("source", "options"))
for _, each in ipairs {
  { "Settings", require("luastream.settings").fields },
  { "CacheOptions", require("luastream.library.cache").options },
  { "RedisOptions", require("luastream.clients.redis").OPTIONS },
  { "HttpOptions", require("luastream.library.http").options },
  { "TestOptions", require("luastream.testing").options },
} do
  add_options("luastream." .. each[1], { [""] = each[2] })
end
add "\n--- Using one twice fans out; each branch has its own copy.\n---@class luastream.Stream\nlocal Stream = {}"
for _, name in ipairs(steps.names) do
  add_step(assert(steps.find(name)))
end

ls.from(lines):to(arg[1], { format = "text" })
