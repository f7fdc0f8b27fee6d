-- Writes the C file that holds the Lua library as bytecode, with three modules made here: the cdef
-- from ffi.h and the C files, the version, and LuaJIT's opcode names. Any other file, such as page.html, is
-- a module page_html that returns its text.
-- usage: luajit embed.lua OUTPUT VERSION CORE_ROOT LUA_ROOT FILE...
local output, version, core, root = unpack(arg, 1, 4)

local function read(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read "*a"
  file:close()
  return text
end

local function returning(text) return ("return %q"):format(text) end

local declarations = {}
for part in read(core .. "/ffi.h"):gmatch '#include "(.-)"' do
  declarations[#declarations + 1] = read(core .. "/" .. part)
end
local modules = {
  { "luastream.version", returning(version) },
  { "luastream.opcodes", returning(require("jit.vmdef").bcnames) },
}
for i = 5, #arg do
  local text, path = read(arg[i]), arg[i]:sub(#root + 2)
  if path:find "%.[ch]$" then
    declarations[#declarations + 1] = text:match "/%* ffi: begin %*/(.-)/%* ffi: end %*/"
  else
    local name = path:gsub("%.lua$", ""):gsub("%.", "_"):gsub("/init$", ""):gsub("/", ".")
    modules[#modules + 1] = { name, path:find "%.lua$" and text or returning(text) }
  end
end
local cdef = table.concat(declarations):gsub("/%*.-%*/", ""):gsub("#[^\n]*", ""):gsub("%s+", " ")
modules[#modules + 1] = { "luastream.cdef", returning(cdef) }

local file = assert(io.open(output, "w"))
file:write '#include "lua/state.h"\n'
for i, module in ipairs(modules) do
  local bytecode = string.dump(assert(loadstring(module[2], "=" .. module[1])))
  local numbers = bytecode:gsub(".", function(byte) return byte:byte() .. "," end)
  file:write(("static const unsigned char module_%d[] = {%s};\n"):format(i, numbers))
end
file:write "const ls_embedded_module ls_embedded_modules[] = {\n"
for i, module in ipairs(modules) do
  file:write(('{"%s", module_%d, sizeof module_%d},\n'):format(module[1], i, i))
end
file:write "{0}};\n"
assert(file:close())
