--- The settings that AWS's tools share: the environment, and the profiles of its two files.
local files = require "luastream.files"

local profiles = {}

--- A variable without white space around it. An empty one is not set.
---@param name string
---@return string?
function profiles.env(name) return (os.getenv(name) or ""):match "^%s*(.*%S)" end

--- A small file without white space around it, or nil and why not.
---@param path string
---@return string? text
---@return string? problem
function profiles.read_file(path)
  local text, problem = files.read(path)
  return text and text:match "^%s*(.*%S)", problem or path .. " is empty"
end

--- Adds a file's settings to `found`. Those that are nested under another are left out.
---@param found table<string, table<string, string>>
---@param variable string may name the file
---@param name string else this does, in ~/.aws
local function load(found, variable, name)
  local home = profiles.env "HOME" or ""
  local path = (profiles.env(variable) or ("~/.aws/" .. name)):gsub(
    "^~",
    function() return home end
  )
  local section, nested_below = nil, math.huge
  for indent, line in (profiles.read_file(path) or ""):gmatch "([ \t]*)([^\r\n]*%S)" do
    local title = line:match "^%[%s*(.-)%s*%]" or line:match "^\239\187\191%[%s*(.-)%s*%]"
    local setting, value = line:match "^([%w_]+)%s*=%s*(.*)$"
    if title then
      title = title:match '^profile%s+"?(.-)"?$' or title
      found[title], nested_below = found[title] or {}, math.huge
      section = found[title]
    elseif section and setting and #indent <= nested_below then
      section[setting:lower()] = value ~= "" and value or nil
      nested_below = value == "" and #indent or math.huge
    end
  end
end

--- Every profile by name, as the files are now.
---@return table<string, table<string, string>>
function profiles.all()
  local found = {}
  load(found, "AWS_CONFIG_FILE", "config")
  load(found, "AWS_SHARED_CREDENTIALS_FILE", "credentials")
  return found
end

--- The name of the profile in use, and whether someone asked for it.
---@param options luastream.AwsOptions
---@return string name
---@return boolean is_chosen
function profiles.name(options)
  local chosen = options.profile or profiles.env "AWS_PROFILE"
  return chosen or "default", chosen ~= nil
end

return profiles
