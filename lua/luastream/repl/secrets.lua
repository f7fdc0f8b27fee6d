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

--- The text without the passwords and keys of its addresses, and without the text that it assigns to
--- names such as `password`.
---@param text string
---@return string
function secrets.masked(text)
  text = text:gsub("(%a[%w+]*)://([^%s\"']+)", mask_address)
  return (
    text:gsub("([%w_.-]+)([\"']?%]?%s*=%s*)([\"'])(.-)%3", function(name, equals, quote)
      if is_secret(name) then return name .. equals .. quote .. MASK .. quote end
    end)
  )
end

---@param text string
---@return boolean
function secrets.are_in(text) return secrets.masked(text) ~= text end

return secrets
