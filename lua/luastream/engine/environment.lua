--- The globals of one version of a script. Its modules are loaded into them too, so that versions
--- share nothing but installed libraries.
local big_integer = require "luastream.json.big_integer"
local files = require "luastream.connectors.files"
local log = require "luastream.library.log"
local plan = require "luastream.plan"
local script = require "luastream.script"

--- These are loaded once: they may declare C types, which cannot be declared again.
local INSTALLED = "^/usr/[%w/]-/lua/5%.1/"

local environment = {}

---@type table<string, string> the text of the script that loads and of its modules, by path
local sources = {}
local names_given = {}
---@type table<string, string|false> by path: the version that it has read, or false if there was none
local files_read = {}

--- Notes that the script that loads depends on a file.
---@param path string
function environment.depend_on(path)
  if plan.sealed or files_read[path] ~= nil then return end
  files_read[path] = files.status(path).version or false
end

--- Returns the table that gets the files on which a script depends, from now on.
---@return table<string, string|false>
function environment.note_files()
  files_read = {}
  return files_read
end

--- What the script calls the value that its current line makes: the variable or field that it is
--- assigned to, if any, numbered to tell it from others.
---@return string
function environment.variable_name()
  local path, number = (script.where() or ""):match "^(.*):(%d+)$"
  local lines, line = ((sources[path] or "") .. "\n"):gmatch "(.-)\n", ""
  for _ = 1, tonumber(number) or 0 do
    line = lines() or ""
  end
  local name = line:match "([%w_]+)%s*=[^=]-cache%s*[(\"']" or ""
  names_given[name] = (names_given[name] or 0) + 1
  return ("%s %d"):format(name, names_given[name])
end

---@param globals table
---@param path string
---@param source string
---@return function? chunk
---@return string? problem
function environment.compile(globals, path, source)
  sources[path] = source
  return load(source, "@" .. path, "bt", globals)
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

---@param globals table
---@param folder string
local function add_loaders(globals, folder)
  local modules = {}
  function globals.loadfile(path, _, own)
    environment.depend_on(path)
    local source, problem = files.read(path)
    if not source then return nil, "cannot open " .. problem end
    return environment.compile(own or globals, path, source)
  end
  function globals.dofile(path) return assert(globals.loadfile(path))() end
  function globals.load(chunk, name, mode, own) return load(chunk, name, mode, own or globals) end
  globals.loadstring = globals.load

  function globals.require(name)
    if name == "ffi" then modules.ffi = modules.ffi or ffi_for_scripts() end
    if modules[name] == modules then script.fail('the module "%s" requires itself', name) end
    if modules[name] ~= nil then return modules[name] end
    local is_known = package.loaded[name] or package.preload[name]
    local path = not is_known and package.searchpath(name, package.path)
    if path == nil then
      environment.depend_on(("%s/%s.lua"):format(folder, name:gsub("%.", "/")))
    end
    if not path or path:find(INSTALLED) then return require(name) end
    local chunk, problem = globals.loadfile(path)
    if not chunk then error(problem, 0) end
    modules[name] = modules
    local module = chunk(name)
    if module == nil then module = package.loaded[name] or true end
    modules[name], package.loaded[name] = module, nil
    return module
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
  for _, values in ipairs { _G, environment.REPLACED } do
    for field, value in pairs(values) do
      globals[field] = value
    end
  end
  globals._G, globals.arg = globals, table.move(arguments, 1, #arguments, 1, { [0] = name })
  add_loaders(globals, (files.split(name)))
  sources, names_given = {}, {}
  return globals
end

return environment
