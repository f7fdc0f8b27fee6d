--- Where keys come from, in the order in which AWS's own tools look.
local C = require("luastream.core").C
local codec = require "luastream.json.codec"
local http = require "luastream.clients.http"
local profiles = require "luastream.aws.profiles"
local request = require "luastream.aws.request"
local signature = require "luastream.aws.signature"
local time = require "luastream.library.time"
local xml = require "luastream.aws.xml"

local env = profiles.env

local STS_SECONDS, NEARBY_SECONDS, MOST_CHAINED_PROFILES = 10, 2, 8
local NOT_FOUND =
  "there are no credentials: give `credentials`, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or run with a role; a public bucket takes `anonymous = true`"

--- Without an `id`, requests are not signed.
---@class luastream.AwsKeys
---@field id string?
---@field secret string?
---@field token string?
---@field expires number? epoch seconds

--- What a provider raises.
---@class luastream.Setback
---@field problem string
---@field is_passing boolean?

---@param is_passing boolean?
---@param format string
---@return any never
local function fail(is_passing, format, ...)
  error({ problem = format:format(...), is_passing = is_passing }, 0)
end

---@param origin string what gave them
---@return luastream.AwsKeys
local function keys_of(origin, id, secret, token, expiration)
  local function is_word(text) return type(text) == "string" and text:find "^[!-~]+$" end
  token = token ~= "" and token ~= codec.null and token or nil
  if not is_word(id) or type(secret) ~= "string" or (token and not is_word(token)) then
    fail(false, "%s does not give both a key's id and its secret, as plain text", origin)
  end
  local has_time, expires = pcall(time.parse, expiration)
  return { id = id, secret = secret, token = token, expires = has_time and expires or nil }
end

---@param origin string
---@param text string
---@return luastream.AwsKeys
local function keys_in_json(origin, text)
  local fields = text:find "^%s*{" and codec.decode(text) or {}
  return keys_of(
    origin,
    fields.AccessKeyId,
    fields.SecretAccessKey,
    fields.Token or fields.SessionToken,
    fields.Expiration
  )
end

---@param path string
---@return string
local function token_in(path)
  local token, problem = profiles.read_file(path)
  return token or fail(false, "cannot read the token: %s", problem)
end

-- STS ---------------------------------------------------------------------------------------------

---@param places luastream.Places
---@param form table<string, string>
---@param keys luastream.AwsKeys those that ask
---@return luastream.AwsKeys
local function ask_sts(places, form, keys)
  form.Version = "2011-06-15"
  form.RoleSessionName = form.RoleSessionName
    or env "AWS_ROLE_SESSION_NAME"
    or ("luastream-%d"):format(C.ls_now())
  local asked = {
    action = "sts:" .. form.Action,
    resource = form.RoleArn,
    method = "POST",
    headers = { ["content-type"] = "application/x-www-form-urlencoded" },
    body = signature.query(form),
    timeout = STS_SECONDS,
  }
  local exchange = http.perform(request.prepare(asked, places:sts(), keys))
  local reply = request.interpret(exchange, keys.id and keys or { token = form.WebIdentityToken })
  if reply.problem then
    fail(reply.is_passing, "%s on %s failed: %s", asked.action, asked.resource, reply.problem)
  end
  local function field(name) return reply.document and xml.text(reply.document, name) end
  return keys_of(
    "STS",
    field "AccessKeyId",
    field "SecretAccessKey",
    field "SessionToken",
    field "Expiration"
  )
end

---@param places luastream.Places
---@param role table<string, string> as in a profile
---@param keys luastream.AwsKeys
local function assume_role(places, role, keys)
  return ask_sts(places, {
    Action = "AssumeRole",
    RoleArn = role.role_arn,
    RoleSessionName = role.role_session_name,
    ExternalId = role.external_id,
    DurationSeconds = role.duration_seconds,
  }, keys)
end

---@param places luastream.Places
---@param role table as in a profile
local function assume_web_identity(places, role)
  return ask_sts(places, {
    Action = "AssumeRoleWithWebIdentity",
    RoleArn = role.role_arn or fail(false, "a web identity token needs AWS_ROLE_ARN too"),
    RoleSessionName = role.role_session_name,
    WebIdentityToken = token_in(role.web_identity_token_file),
  }, {})
end

-- The machine -------------------------------------------------------------------------------------

--- The body of a reply from a service of this machine, or nil, why not, and the status.
---@param method string
---@param url string
---@param headers table<string, string?>
---@return string? body
---@return string? problem
---@return integer? status
local function ask_nearby(method, url, headers)
  local is_valid, lines = pcall(http.header_lines, headers)
  if not is_valid then return nil, "its token is not plain text", 400 end
  local exchange = http.perform {
    method = method,
    url = url,
    headers = lines,
    timeout = NEARBY_SECONDS,
    max_reply = 2 ^ 16,
    skips_proxy = true,
  }
  if exchange.status == 200 then return exchange.content end
  return nil, http.complaint(exchange), exchange.status
end

---@param status integer?
local function is_busy(status) return status ~= nil and (status >= 500 or status == 429) end

local CONTAINER_HOSTS =
  { "127%.%d+%.%d+%.%d+", "localhost", "%[::1%]", "169%.254%.170%.23?", "%[fd00:ec2::23%]" }

--- A container's token travels in the clear only to its own machine.
---@param url string
local function may_carry_token(url)
  local host = (url:match "^http://([^/?#]*)" or ""):gsub(":%d+$", "")
  for _, pattern in ipairs(CONTAINER_HOSTS) do
    if host:find("^" .. pattern .. "$") then return true end
  end
  return url:find "^https://" ~= nil
end

---@return luastream.AwsKeys?
local function from_container()
  local path = env "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"
  local url = path and "http://169.254.170.2" .. path or env "AWS_CONTAINER_CREDENTIALS_FULL_URI"
  if not url then return nil end
  if not may_carry_token(url) then
    fail(false, "AWS_CONTAINER_CREDENTIALS_FULL_URI must use https, or name this machine")
  end
  local file = env "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"
  local token = file and token_in(file) or env "AWS_CONTAINER_AUTHORIZATION_TOKEN"
  local body, problem, status = ask_nearby("GET", url, { Authorization = token })
  if not body then
    fail(not status or is_busy(status), "the container gives no credentials: %s", problem)
  end
  return keys_in_json("the container", body --[[@as string]])
end

--- Nil off EC2, and on an instance without a role.
---@return luastream.AwsKeys?
local function from_instance()
  if (env "AWS_EC2_METADATA_DISABLED" or ""):lower() == "true" then return nil end
  local base = (env "AWS_EC2_METADATA_SERVICE_ENDPOINT" or "http://169.254.169.254"):gsub("/+$", "")
  local function ask(method, path, headers)
    local body, problem, status = ask_nearby(method, base .. "/latest/" .. path, headers)
    if is_busy(status) then fail(true, "the instance gives no credentials: %s", problem) end
    return body
  end
  local token = ask("PUT", "api/token", { ["X-aws-ec2-metadata-token-ttl-seconds"] = "60" })
  local folder, headers =
    "meta-data/iam/security-credentials/", { ["X-aws-ec2-metadata-token"] = token }
  local role = token and (ask("GET", folder, headers) or ""):match "^[!-~]+"
  local body = role and ask("GET", folder .. role, headers)
  return body and keys_in_json("the instance", body) or nil
end

---@return luastream.AwsKeys?
local function from_environment()
  local id, secret = env "AWS_ACCESS_KEY_ID", env "AWS_SECRET_ACCESS_KEY"
  if id or secret then return keys_of("the environment", id, secret, env "AWS_SESSION_TOKEN") end
end

-- Profiles ----------------------------------------------------------------------------------------

local SOURCES = {
  Environment = from_environment,
  EcsContainer = from_container,
  Ec2InstanceMetadata = from_instance,
}

--- Those that a profile holds, or that its program prints.
---@param origin string
---@param profile table<string, string>
---@return luastream.AwsKeys?
local function own_keys(origin, profile)
  local id, secret = profile.aws_access_key_id, profile.aws_secret_access_key
  if id or secret then return keys_of(origin, id, secret, profile.aws_session_token) end
  if profile.credential_process then
    local output = assert(io.popen(("exec </dev/null; %s"):format(profile.credential_process)))
    local text = output:read "*a"
    output:close()
    return keys_in_json("the credential_process of " .. origin, text or "")
  elseif profile.sso_session or profile.sso_start_url then
    fail(
      false,
      '%s uses SSO; run `eval "$(aws configure export-credentials --format env)"` first',
      origin
    )
  end
end

---@param places luastream.Places
---@param all table<string, table<string, string>>
---@param name string
---@param depth integer how many profiles have led here
---@return luastream.AwsKeys?
local function from_profile(places, all, name, depth)
  local origin = ("the profile %q"):format(name)
  local profile = all[name] or fail(false, "%s is not in AWS's config or credentials file", origin)
  if depth > MOST_CHAINED_PROFILES then fail(false, "%s is in a loop of source_profile", origin) end
  if not profile.role_arn or (depth > 0 and profile.aws_access_key_id) then
    return own_keys(origin, profile)
  end
  if profile.web_identity_token_file then return assume_web_identity(places, profile) end
  local source, keys = profile.source_profile, nil
  if source then
    keys = from_profile(places, all, source, depth + 1)
  elseif SOURCES[profile.credential_source] then
    keys = SOURCES[profile.credential_source]()
  end
  keys = keys or fail(false, "%s has no source of keys for its role", origin)
  return assume_role(places, profile, keys)
end

---@param options luastream.AwsOptions
---@param places luastream.Places
---@return luastream.AwsKeys?
local function search(options, places)
  local given = options.credentials
  if given.id then return keys_of("`credentials`", given.id, given.secret, given.token) end
  local keys = not options.profile and from_environment()
  if keys then return keys end
  local all, name, is_chosen = profiles.all(), profiles.name(options)
  local token_file = not options.profile and env "AWS_WEB_IDENTITY_TOKEN_FILE"
  if token_file and not (all[name] and all[name].role_arn) then
    return assume_web_identity(
      places,
      { role_arn = env "AWS_ROLE_ARN", web_identity_token_file = token_file }
    )
  end
  return (is_chosen or all[name]) and from_profile(places, all, name, 0)
    or from_container()
    or from_instance()
end

--- Fresh keys. Raises a `luastream.Setback` if there are none.
---@param options luastream.AwsOptions
---@param places luastream.Places
---@return luastream.AwsKeys
return function(options, places)
  if options.anonymous then return {} end
  local keys = search(options, places) or fail(false, NOT_FOUND)
  local role = { role_arn = options.role, external_id = options.external_id }
  return options.role and assume_role(places, role, keys) or keys
end
