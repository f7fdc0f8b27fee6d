--- Tab completion. It looks into tables, and runs none of the user's code.
local chain = require "luastream.repl.chain"
local screen = require "luastream.repl.screen"
local steps = require "luastream.steps"

local MOST_SHOWN, LINE_WIDTH = 200, 80
local MESSAGE_NAMES = { key = 1, time = 1, headers = 1, meta = 1, source = 1, attempt = 1 }
local METHODS = {
  msg = { "bytes", "reject" },
  ["msg.headers"] = { "get", "set", "add", "remove", "list" },
}

--- A table, and those that it inherits from.
---@param value any
---@return table[]
local function lineage(value)
  local tables = {}
  while type(value) == "table" and #tables < 8 do
    tables[#tables + 1] = value
    value = rawget(debug.getmetatable(value) or {}, "__index")
  end
  return tables
end

--- The values that a path such as "doc.items[1]" leads to. `doc`, and any name that is no variable
--- and so probably a step's parameter, stands for each doc of the sample.
---@param path string
---@param variables table
---@return any[]
local function values_at(path, variables)
  local root, values = path:match "^[%w_]*", { variables }
  if root == "msg" then
    values = { { msg = MESSAGE_NAMES }, variables }
  elseif root ~= "" and (root == "doc" or variables[root] == nil) then
    for _, doc in ipairs(type(variables.docs) == "table" and variables.docs or {}) do
      values[#values + 1] = { [root] = doc }
    end
  end
  for name in path:gmatch "[%w_]+" do
    local inner = {}
    for _, value in ipairs(values) do
      for _, holder in ipairs(lineage(value)) do
        inner[#inner + 1] = rawget(holder, tonumber(name) or name)
      end
    end
    values = inner
  end
  return values
end

---@param values any[]
---@param accepts fun(name: string, value: any): any
---@return string[]
local function names_in(values, accepts)
  local names = {}
  for _, value in ipairs(values) do
    for _, holder in ipairs(lineage(value)) do
      for name, item in next, holder do
        if type(name) == "string" and accepts(name, item) then names[#names + 1] = name end
      end
    end
  end
  return names
end

local function is_word(name) return name:find "^[%a_][%w_]*$" and not name:find "^__" end

local function is_quotable(name) return screen.printable(name) == name and not name:find '["\\\n\t]' end

local function is_method(_, value)
  return type(value) == "function" and debug.getlocal(value, 1) == "self"
end

--- The names that could stand where the line ends, and how they must begin.
---@param line string
---@param variables table
---@param commands string[]
---@return string[] names
---@return string start
local function candidates(line, variables, commands)
  if line:find "^%.%a*$" then return commands, line:sub(2) end
  local holder, quoted = line:match '([%a_][%w_.%[%]]*)%["([^"]*)$'
  if holder then return names_in(values_at(holder, variables), is_quotable), quoted end
  local before, start = line:match "^(.-)([%w_]*)$"
  local path, joint = before:gsub("%.%.", " "):match "([%w_.%[%]]*)([.:])$"
  if not joint then return names_in({ variables }, is_word), start end
  path = path:match "[%a_].*" or ""
  local values = path == "" and {} or values_at(path, variables)
  if joint == "." then return names_in(values, is_word), start end
  if path == "" or chain.call_of(values[1]) then return steps.names, start end
  return METHODS[path] or names_in(values, is_method), start
end

---@param names string[] in order
---@return string
local function listing(names)
  local lines = { "" }
  for i = 1, math.min(#names, MOST_SHOWN) do
    if #lines[#lines] + #names[i] > LINE_WIDTH then lines[#lines + 1] = "" end
    lines[#lines] = lines[#lines] .. names[i] .. "  "
  end
  return table.concat(lines, "\n") .. (#names > MOST_SHOWN and "..." or "")
end

--- What to insert at the cursor or, if the names that fit have no more in common, a list of them.
---@param line string up to the cursor
---@param variables table
---@param commands string[]
---@return string? insertion
---@return string? listing
return function(line, variables, commands)
  if not line:find "%S" then return "  " end
  local names, start = candidates(line, variables, commands)
  local fitting, seen = {}, {}
  for _, name in ipairs(names) do
    if name:sub(1, #start) == start and not seen[name] then
      fitting[#fitting + 1], seen[name] = name, true
    end
  end
  if not fitting[1] then return nil end
  table.sort(fitting)
  local common = ""
  for character in fitting[1]:gmatch ".[\128-\191]*" do
    if fitting[#fitting]:sub(1, #common + #character) ~= common .. character then break end
    common = common .. character
  end
  if #common > #start then return common:sub(#start + 1) end
  return nil, fitting[2] and listing(fitting)
end
