--- Whether calling a function of the user's could leave a trace, so that it must not be called twice
--- for one message. The time counts as one: a step may make a deadline of it.
local bytecode = require "luastream.fusion.bytecode"
local ls = require "luastream"
local script = require "luastream.script"
local shared = require "luastream.library.shared"

local HARMLESS = {}
local BASICS =
  "assert error getmetatable ipairs next pairs pcall rawequal rawget rawset select setmetatable tonumber tostring type unpack xpcall"
for name in BASICS:gmatch "%S+" do
  HARMLESS[_G[name]] = true
end
for _, values in ipairs {
  string,
  table,
  math,
  bit,
  ls.json,
  ls.hash,
  ls.base64,
  ls.time,
  { ls.array, ls.is_null, ls.sleep, ls.uuid, ls.env, ls.null, ls.drop, ls.tombstone },
  { ls.http.escape, getmetatable(ls).__index, require("luastream.engine.alarm").check },
} do
  for _, value in pairs(values) do
    HARMLESS[value] = true
  end
end

---@param value any
---@return boolean
local function has_effects(value)
  if type(value) == "table" then return shared.is_object(value) end
  return not (HARMLESS[value] or type(value) == "function" and script.owns(value))
end

--- It errs towards yes.
---@param fn function
---@return boolean
return function(fn)
  local is_path = debug.getinfo(fn, "S").source == "=luastream.key"
  return not is_path and bytecode.reaches(fn, has_effects)
end
