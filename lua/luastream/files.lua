--- Paths, globs and the identity of files.
local core = require "luastream.core"
local ffi = require "ffi"

local C = core.C

---@class luastream.FileStatus
---@field type integer an `ls_file_type`
---@field size number
---@field identity string? the same for every name of one file
---@field version string? changes when the file does
---@field problem string? why it is missing

local files = {}

local MOST_FOLDER_DEPTH, LONGEST_PATH, ENOENT = 32, 4096, 2

--- Looks at a path, or at an open descriptor.
---@param file string|integer
---@return luastream.FileStatus
function files.status(file)
  local status = ffi.new "ls_file_status" --[[@as any]]
  if (type(file) == "number" and C.ls_descriptor_stat or C.ls_file_stat)(file, status) ~= 0 then
    return { type = C.LS_MISSING, size = 0, problem = core.strerror() }
  end
  return {
    type = status.type,
    size = status.size,
    identity = ("%s:%s"):format(status.device, status.inode),
    version = ("%s:%s:%d:%.6f"):format(status.device, status.inode, status.size, status.changed),
  }
end

---@param path string
---@return string? text
---@return string? problem which begins with the path
function files.read(path)
  local file, problem = io.open(path, "rb")
  if not file then return nil, problem end
  local text, reason = file:read "*a"
  file:close()
  return text, reason and ("%s: %s"):format(path, reason)
end

--- Makes a file, whole or not at all, with the permissions of another. Returns why not, if not.
---@param path string
---@param text string
---@param like string
---@return string? problem
function files.write_like(path, text, like)
  local draft = path .. ".new"
  os.remove(draft)
  local descriptor = C.ls_file_create(draft, like)
  local is_made = descriptor >= 0
    and C.write(descriptor, text, #text) == #text
    and C.fsync(descriptor) == 0
    and C.ls_file_publish(draft, path) == 0
  local problem = not is_made and core.strerror() or nil
  C.close(descriptor)
  return problem
end

--- The path without links. It need not exist.
---@param path string
---@return string
function files.resolve(path)
  local resolved = C.realpath(path, nil)
  if resolved ~= nil then return core.take_text(resolved) end
  local is_missing, folder, name = ffi.errno() == ENOENT, files.split((path:gsub("(.)/+$", "%1")))
  local target = ffi.new("char[?]", LONGEST_PATH)
  local length = is_missing and tonumber(C.readlink(path, target, LONGEST_PATH)) or 0
  if length > 0 then -- a link to a file that is yet to be made
    local link = ffi.string(target, length)
    return files.resolve(link:find "^/" and link or folder .. "/" .. link)
  end
  return folder == path and path or files.resolve(folder):gsub("/$", "") .. "/" .. name
end

---@param path string
---@return string folder
---@return string name
function files.split(path)
  local folder, name = path:match "^(.*)/([^/]*)$"
  return folder == "" and "/" or folder or ".", name or path
end

--- The extension that says what a file holds, in lower case, and the one that compresses it.
---@param path string
---@return string? content
---@return string? compression
function files.extensions(path)
  local name = path:lower()
  local compression = name:match "%.(gz)$" or name:match "%.(zst)$"
  return name:sub(1, compression and -#compression - 2 or -1):match "%.(%w+)$", compression
end

---@param pattern string
---@return string[] paths folders end with a slash
local function glob_once(pattern)
  local length = ffi.new "uint32_t[1]"
  local text = C.ls_glob(pattern, length)
  if text == nil then
    error(("a folder of %s cannot be read: %s"):format(pattern, core.strerror()), 0)
  end
  local paths = {}
  for path in ffi.string(text, length[0]):gmatch "%Z+" do
    paths[#paths + 1] = path
  end
  C.free(text)
  return paths
end

--- Raises if a folder is also one of those above it. Two such links would double the paths at each depth.
---@param folder string ends with a slash
---@param identities table<string, string?> of the folders that were passed on the way down
local function refuse_loop(folder, identities)
  identities[folder] = files.status(folder).identity or folder
  for after in folder:gmatch "/()" do
    if after <= #folder and identities[folder:sub(1, after - 1)] == identities[folder] then
      error(("%s is in a loop of links"):format(folder), 0)
    end
  end
end

--- Adds the files that match to `found`. `**/` stands for any depth of folders.
---@param pattern string
---@param found table<string, true>
local function glob_into(pattern, found)
  local above, below = ("/" .. pattern):match "^(.-/)%*%*/(.*)$"
  if not above then
    for _, path in ipairs(glob_once(pattern)) do
      found[path] = path:sub(-1) ~= "/" or nil
    end
    return
  end
  local identities = {}
  above = above:sub(2)
  for _ = 0, MOST_FOLDER_DEPTH do
    glob_into(above .. below, found)
    above = above .. "*/"
    local folders = glob_once(above)
    if not folders[1] then return end
    for _, folder in ipairs(folders) do
      refuse_loop(folder, identities)
    end
  end
  error(("%s goes more than %d folders deep"):format(pattern, MOST_FOLDER_DEPTH), 0)
end

--- The files that match, in the order of their names' bytes.
---@param pattern string
---@return string[]
function files.glob(pattern)
  local found, paths = {}, {}
  glob_into((pattern:gsub("/%*%*$", "/**/*")), found)
  for path in pairs(found) do
    paths[#paths + 1] = path
  end
  table.sort(paths)
  return paths
end

return files
