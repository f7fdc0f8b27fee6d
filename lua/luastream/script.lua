--- Tells the user's code from ours, so that errors point at the user's line.
local script = {}

---@param info debuginfo
local function is_users(info) return info.currentline > 0 and not info.source:find "^=luastream" end

--- Whether a function is the user's own.
---@param fn function
---@return boolean
function script.owns(fn)
  local info = debug.getinfo(fn, "S")
  return info.what ~= "C" and not info.source:find "^=luastream"
end

--- The innermost line of the user's code on the stack, as "file:line".
---@return string?
function script.where()
  for level = 2, math.huge do
    local info = debug.getinfo(level, "Sl")
    if not info then return nil end
    if is_users(info) then
      return (info.source:match "^[@=](.*)" or info.short_src) .. ":" .. info.currentline
    end
  end
end

--- Raises an error about a line of the script.
---@param where string?
---@param format string
function script.fail_at(where, format, ...)
  error((where and where .. ": " or "") .. format:format(...), 0)
end

--- Raises an error at the user's line that led here.
---@param format string
---@return any never
function script.fail(format, ...) return script.fail_at(script.where(), format, ...) end

---@param problem any
---@return string
local function message_of(problem)
  if type(problem) ~= "table" or getmetatable(problem) then return tostring(problem) end
  if type(problem.message) == "string" then return problem.message end
  return require("luastream.json.codec").encode(problem) or "a table was raised as an error"
end

--- An xpcall handler that parts an error into its message and the user's line.
---@param problem any
---@return { message: string, where: string? }
function script.trap(problem)
  local message, where = message_of(problem), script.where()
  local file, line, rest = message:match "^(.-):(%d+): (.*)"
  if file and (file:find "^luastream%." or file .. ":" .. line == where) then
    return { message = rest, where = where }
  end
  for level = 2, file and 100 or 0 do
    local info = debug.getinfo(level, "S")
    if not info then break end
    if info.short_src == file then
      return { message = rest, where = (info.source:match "^[@=](.*)" or file) .. ":" .. line }
    end
  end
  return { message = message, where = where }
end

--- What xpcall returned under `trap`, which is plain text if there was no stack or memory to run it.
---@param trapped any
---@return string message
---@return string? where
function script.untrap(trapped)
  if type(trapped) == "table" then return trapped.message, trapped.where end
  return tostring(trapped), nil
end

--- Runs `body`. Returns its result, or nil and its error, placed in the script.
---@param body function
---@return any result
---@return string? problem
function script.try(body, ...)
  local ok, result = xpcall(body, script.trap, ...)
  if ok then return result end
  local text, where = script.untrap(result)
  local is_placed = not where or text:find "^[^\n]-:%d+: "
  return nil, is_placed and text or ("%s: %s"):format(where, text)
end

return script
