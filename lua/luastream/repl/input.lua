--- Lines from a terminal, with editing and history, or else from a pipe, without prompts.
local C = require("luastream.core").C
local secrets = require "luastream.repl.secrets"

---@class luastream.Input
--- Returns false after Ctrl-C, and nil at the end.
---@field read fun(prompt: string): string|false|nil
---@field remember fun(text: string)
---@field is_terminal boolean

--- Nil if none is to be kept.
---@return string?
local function history_path()
  local home = os.getenv "HOME"
  local path = os.getenv "LUASTREAM_HISTORY" or home and home .. "/.luastream_history"
  return path ~= "" and path or nil
end

---@param complete fun(line: string): string?, string?
---@return luastream.Input
local function from_terminal(complete)
  local editor, path = require "luastream.repl.editor", history_path()
  if path then editor.load(path) end
  return {
    is_terminal = true,
    read = function(prompt)
      local line = editor.read(prompt, complete)
      if not line then io.stdout:write "\n" end
      return line and (line:gsub("\n$", ""))
    end,
    remember = function(text)
      editor.remember(text)
      if path then editor.store(path, secrets.masked(text)) end
    end,
  }
end

---@param complete fun(line: string): string?, string?
---@return luastream.Input
return function(complete)
  if C.isatty(0) == 1 and C.isatty(1) == 1 then return from_terminal(complete) end
  return {
    is_terminal = false,
    read = function() return (io.stdin:read()) end,
    remember = function() end,
  }
end
