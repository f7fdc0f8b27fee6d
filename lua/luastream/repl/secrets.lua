--- Finds the secrets in what is typed, so that no file keeps them unasked.
local secrets = {}

local MASK = "***"
local WORDS = { "pass", "secret", "token", "auth", "pem", "jaas", "api.?key", "cookie" }

---@param name string
---@return boolean
local function is_secret(name)
  for _, word in ipairs(WORDS) do
    if name:lower():find(word) and not name:lower():find "author%f[^%a]" then return true end
  end
  return false
end

--- A server's options have known names. In a URL's query, any value may be a key.
---@param scheme string
---@param rest string
---@return string
local function mask_address(scheme, rest)
  local is_url = scheme:lower():find "^https?$"
  rest = rest:gsub("^.*@", MASK .. "@"):gsub("([?&][^=&]*=)[^&]+", function(name)
    if is_url or is_secret(name) then return name .. MASK end
  end)
  return scheme .. "://" .. rest
end

--- Where a Lua string that begins at a position ends, if one does.
---@param text string
---@param at integer
---@return integer?
local function string_end(text, at)
  local level, quote = text:match("^%[(=*)%[", at), text:match("^[\"']", at)
  if level then return select(2, text:find("]" .. level .. "]", at, true)) or #text end
  if not quote then return nil end
  repeat
    at = at + (text:sub(at, at) == "\\" and 2 or 1)
  until at >= #text or text:sub(at, at) == quote
  return math.min(at, #text)
end

--- The text without the passwords and keys of its addresses, and without the text that it assigns to
--- names such as `password`.
---@param text string
---@return string
function secrets.masked(text)
  text = text:gsub("(%a[%w+]*)://([^%s\"']+)", mask_address)
  local parts, kept = {}, 1
  for name, at in text:gmatch "([%w_.-]+)[\"']?%]?%s*=%s*()" do
    local last = at >= kept and is_secret(name) and string_end(text, at)
    if last then
      parts[#parts + 1], kept = ('%s"%s"'):format(text:sub(kept, at - 1), MASK), last + 1
    end
  end
  return table.concat(parts) .. text:sub(kept)
end

---@param text string
---@return boolean
function secrets.are_in(text) return secrets.masked(text) ~= text end

return secrets
