--- Makes a script of a chain, from the text of its entry and of those that it depends on.
local set = require "luastream.set"
local steps = require "luastream.steps"

--- The stream that was made last.
---@class luastream.Current
---@field entry luastream.Typed
---@field call luastream.Call
---@field variable string? that the entry assigned it to
---@field previous luastream.Current? the one before, or the one that it goes on from

local LIST_USES = { "#%s*docs", "docs%s*%[", "pairs%s*%(%s*docs", "from%s*%(%s*docs" }

--- Raises unless an entry uses the sample only as a stream, which is what a script can give it.
---@param user luastream.Typed
---@param name string
local function check_use_of_sample(user, name)
  local passes_it_on = user.makes_stream
  for _, pattern in ipairs(LIST_USES) do
    passes_it_on = passes_it_on and not user.text:find(pattern)
  end
  if name == "docs" and (passes_it_on or not user.looks_into.docs) then return end
  error(("a script has no sample, but this looks into `%s`:\n  %s"):format(name, user.text), 0)
end

--- The names that a definition begins with, and its text without `local`.
---@param entry luastream.Typed
---@return string[] names
---@return string text
local function head_of(entry)
  local text, names = entry.text:gsub("^local%s+", ""), {}
  local head = text:match "^function%s+([%w_]+)%s*%(" or text:match "^([%w_,%s]+)=[^=]"
  if not head or head:find "[%w_]%s+[%w_]" then return names, entry.text end
  for name in head:gmatch "[%w_]+" do
    names[#names + 1] = name
  end
  return names, text
end

--- The entries that gave a variable the value that it had before a position.
---@param entries luastream.Typed[]
---@param name string
---@param time integer
---@return luastream.Typed[]
local function makers_of(entries, name, time)
  local makers = {}
  for position = time - 1, 1, -1 do
    local entry = entries[position]
    if entry.is_sample and entry.assigns[name] then return { entry } end
    makers[#makers + 1] = entry.changes[name] and entry or nil
    -- An assignment further inside an entry may not have happened.
    if entry.changes[name] and set(table.concat((head_of(entry)), " "))[name] then break end
  end
  return makers
end

--- The entries that make a chain, in order.
---@param entries luastream.Typed[]
---@param last luastream.Typed
---@return luastream.Typed[]
local function dependencies(entries, last)
  local needed, visited, at_the_end = {}, {}, #entries + 1
  local function include(entry, time)
    if not visited[entry] then
      needed[#needed + 1], visited[entry] = entry, {}
    end
    if visited[entry][time] then return end
    visited[entry][time] = true
    local function need(name, moment)
      for _, maker in ipairs(makers_of(entries, name, moment)) do
        if maker.is_sample then check_use_of_sample(entry, name) end
        include(maker, moment)
      end
    end
    for name in pairs(entry.reads) do
      need(name, entry.position)
    end
    -- A function may be called where it is made, where it is used, or once data flows.
    for name in pairs(entry.reads_later) do
      need(name, entry.position)
      need(name, time)
      need(name, at_the_end)
    end
    if entry == last then need("ls", at_the_end) end -- for its settings
  end
  include(last, at_the_end)
  table.sort(needed, function(a, b) return a.position < b.position end)
  return needed
end

--- At the prompt a name is one variable, however often it is declared. So in the script, it is
--- declared once: where it is defined if nothing has used it before, else at the top.
---@param needed luastream.Typed[]
---@param last luastream.Typed
---@param ending string what follows the text of `last`
---@return string[] statements
local function statements_of(needed, last, ending)
  local statements, declared, used, early = {}, { ls = true }, {}, {}
  for _, entry in ipairs(needed) do
    local names, text = head_of(entry)
    local is_first = names[1] ~= nil
    for _, name in ipairs(names) do
      local is_recursive = entry.reads_later[name] and not text:find "^function%s"
      is_first = is_first and not (used[name] or declared[name] or is_recursive)
    end
    for _, name in ipairs(names) do
      early[#early + 1], declared[name] = not (is_first or declared[name]) and name or nil, true
    end
    for _, mentioned in ipairs { entry.reads, entry.reads_later, entry.changes } do
      for name in pairs(mentioned) do
        used[name] = true
      end
    end
    if entry == last then text = text .. ending end
    local prefix = is_first and "local " or not loadstring(text) and "local _ = " or ""
    if not text:find "^ls%s*=%s*require%W+luastream%W+$" then
      statements[#statements + 1] = prefix .. text
    end
  end
  if early[1] then table.insert(statements, 1, "local " .. table.concat(early, ", ")) end
  return statements
end

---@param call luastream.Call
---@return boolean
local function has_end(call)
  local step = steps.find(call.name)
  return step ~= nil and (step.ends or step.handler and has_end(call.inputs[1])) or false
end

--- Raises if the chain needs what only the prompt has.
---@param entries luastream.Typed[]
---@param current luastream.Current
---@return string script
return function(entries, current)
  local ending = has_end(current.call) and "" or ('\n%s:to("-")'):format(current.variable or "  ")
  local statements = statements_of(dependencies(entries, current.entry), current.entry, ending)
  return ('local ls = require "luastream"\n\n%s\n'):format(table.concat(statements, "\n"))
end
