--- The globals of one version of a script. Its modules are loaded into them too, so that versions
--- share nothing but installed libraries.
local C = require("luastream.core").C
local big_integer = require "luastream.json.big_integer"
local files = require "luastream.files"
local log = require "luastream.library.log"
local plan = require "luastream.plan"
local script = require "luastream.script"

--- These are loaded once: they may declare C types, which cannot be declared again.
local INSTALLED = "^/usr/[%w/]-/lua/5%.1/"

--- What a process that runs several scripts does for each.
---@class luastream.Host
---@field read fun(path: string): string? a script that it stores
---@field prepare fun(source: string): string
---@field globals table

local environment = {
  ---@type luastream.Host?
  host = nil,
}

---@type table<string, string> the text of the script that loads and of its modules, by path
local sources = {}
local names_given = {}
---@type table<string, true> what scripts have put in `package.loaded`
local own_modules = {}
---@type table<string, string|false> by path: the version that it has read, or false if there was none
local files_read = {}

--- What changes when a file does, or the files that a glob matches. False if there is none.
---@param path string
---@return string|false
function environment.version_of(path)
  local status = files.status(path)
  if status.type == C.LS_SPECIAL then return "" end
  if status.version or not path:find "[*?[{]" then return status.version or false end
  local is_readable, paths = pcall(files.glob, path)
  return is_readable and table.concat(paths, "\0")
end

--- Notes that the script that loads depends on a file.
---@param path string
function environment.depend_on(path)
  if plan.sealed or files_read[path] ~= nil then return end
  files_read[path] = environment.version_of(path)
end

--- Returns the table that gets the files on which a script depends, from now on.
---@return table<string, string|false>
function environment.note_files()
  files_read = {}
  return files_read
end

---@param name string
---@return integer how often it has been asked for during this load, this time included
local function count(name)
  names_given[name] = (names_given[name] or 0) + 1
  return names_given[name]
end

--- What the script calls the cache that it is making: the variable or field that it is assigned to, or
--- else the step that gets it, with its key. A number tells it from others of that name.
---@return string
function environment.cache_name()
  local where = script.where() or ""
  local path, number = where:match "^(.*):(%d+)$"
  local lines, line = ((sources[path] or "") .. "\n"):gmatch "(.-)\n", ""
  for _ = 1, tonumber(number) or 0 do
    line = lines() or ""
  end
  local calls, name = line:gmatch "()%.cache%f[%W]()", ""
  for _ = 1, count(where) do
    local start, stop = calls()
    if not start then break end
    local before, after = line:sub(1, start - 1), line:sub(stop):gsub("%s", "")
    name = before:match "([%w_]+)%s*=%s*[%w_]*$"
      or (before:match "([%w_]+)%s*%(%s*[%w_]*$" or "")
        .. (after:gsub("^%b()", ""):match ",[^,)]*" or "")
  end
  return ("%s %d"):format(name, count(name))
end

--- As `load`.
local function load_prepared(source, name, mode, globals)
  local chunk, problem = load(source, name, mode, globals)
  if not (chunk and environment.host and type(source) == "string") then return chunk, problem end
  return load(environment.host.prepare(source), name or source, "t", globals)
end

---@param path string
---@return string?
local function stored(path)
  return environment.host and environment.host.read((path:gsub("^%./", "")))
end

---@param globals table
---@param path string
---@param source string
---@return function? chunk
---@return string? problem
function environment.compile(globals, path, source)
  sources[path] = source
  return load_prepared(source, "@" .. path, "bt", globals)
end

-- C types outlast a version, so the next one finds its own declared.
local declared = {}

local function ffi_for_scripts()
  local ffi, copy = require "ffi", {}
  for name, value in pairs(ffi) do
    copy[name] = value
  end
  function copy.cdef(text, ...)
    if not declared[text] then ffi.cdef(text, ...) end
    declared[text] = select("#", ...) == 0
  end
  return copy
end

---@param folder string the script's
---@param name string
---@return string? path
local function find_module(folder, name)
  local file = name:gsub("%.", "/")
  local beside = ("%s/%s.lua"):format(folder, file)
  for _, path in ipairs { beside, file .. ".lua", ("%s/%s/init.lua"):format(folder, file) } do
    if stored(path) then return (path:gsub("^%./", "")) end
  end
  local path = package.searchpath(name, package.path)
  if not path then environment.depend_on(beside) end
  return path
end

---@param globals table
---@param folder string
local function add_loaders(globals, folder)
  local modules = {}
  function globals.loadfile(path, _, own)
    environment.depend_on(path)
    local source, problem = stored(path), nil
    if not source then
      source, problem = files.read(path)
    end
    if not source then return nil, "cannot open " .. problem end
    return environment.compile(own or globals, path, source)
  end
  function globals.dofile(path) return assert(globals.loadfile(path))() end
  function globals.load(chunk, name, mode, own)
    return load_prepared(chunk, name, mode, own or globals)
  end
  globals.loadstring = globals.load

  function globals.require(name)
    if name == "ffi" then modules.ffi = modules.ffi or ffi_for_scripts() end
    if modules[name] == modules then script.fail('the module "%s" requires itself', name) end
    if modules[name] ~= nil then return modules[name] end
    local is_known = package.loaded[name] or package.preload[name]
    local path = not is_known and find_module(folder, name)
    if not path or path:find(INSTALLED) then return require(name) end
    local chunk, problem = globals.loadfile(path)
    if not chunk then error(problem, 0) end
    modules[name] = modules
    local module = chunk(name)
    if module == nil then module = package.loaded[name] or true end
    modules[name], package.loaded[name], own_modules[name] = module, module, true
    return module
  end

  function globals.module(name, ...)
    local module = globals
    for part in name:gmatch "[^.]+" do
      module[part] = rawget(module, part) or {}
      module = module[part]
    end
    module._M, module._NAME, module._PACKAGE = module, name, name:match "^.*%." or ""
    package.loaded[name], own_modules[name] = module, true
    setfenv(2, module)
    for _, option in ipairs { ... } do
      if option == package.seeall then
        setmetatable(module, { __index = globals })
      else
        option(module)
      end
    end
  end
end

--- What a script has instead of Lua's own, as do the libraries that it calls.
environment.REPLACED = { print = log.print, tonumber = big_integer.tonumber }

--- The module paths of a script.
---@param name string its path
---@return { path: string, cpath: string }
function environment.paths(name)
  local folder = files.split(name)
  return {
    path = ("%s/?.lua;%s/?/init.lua;%s"):format(folder, folder, package.path),
    cpath = ("%s/?.so;%s"):format(folder, package.cpath),
  }
end

---@param name string the script's path
---@param arguments string[]
---@return table globals
function environment.new(name, arguments)
  local globals = {}
  for _, values in ipairs { _G, environment.REPLACED, environment.host and environment.host.globals } do
    for field, value in pairs(values) do
      globals[field] = value
    end
  end
  globals._G, globals.arg = globals, table.move(arguments, 1, #arguments, 1, { [0] = name })
  add_loaders(globals, (files.split(name)))
  for module in pairs(own_modules) do
    package.loaded[module] = nil
  end
  sources, names_given, own_modules = {}, {}, {}
  return globals
end

return environment
