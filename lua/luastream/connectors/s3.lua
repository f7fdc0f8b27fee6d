--- What the S3 source and sink share: their addresses, and the options that say where and as whom.
local Places = require "luastream.aws.places"
local schema = require "luastream.schema"
local script = require "luastream.script"

local s3 = {}

s3.url = schema.predicate("a URL, without a user or a query", Places.is_url)

s3.options = {
  schema.predicate("the name of a region", Places.is_region)("region", {
    doc = "by default `AWS_REGION` or the profile's; a bucket that is elsewhere is followed there",
  }),
  s3.url("endpoint", { doc = "of a store other than AWS's; by default `AWS_ENDPOINT_URL`" }),
  schema.group("credentials", {
    schema.name("id", { doc = "of an access key; by default one is [found](s3.md#credentials)" }),
    schema.name("secret", { doc = "of that key" }),
    schema.name("token", { doc = "of its session" }),
  }),
  schema.name(
    "profile",
    { doc = "in `~/.aws`, instead of `AWS_PROFILE` and the environment's keys" }
  ),
  schema.name("role", { doc = "the ARN of a role to assume with the credentials" }),
  schema.name("external_id", { doc = "for that role" }),
  schema.boolean("anonymous", { default = false, doc = "sign nothing, as for a public bucket" }),
  schema.name(
    "ca_file",
    { doc = "the certificates to trust; by default `AWS_CA_BUNDLE`, else the system's" }
  ),
  schema.duration("timeout", {
    default = 30,
    min = 1,
    max = "1h",
    doc = "a call that is stuck for this long is tried again",
  }),
}

--- The bucket and the prefix of an address. Raises if it, or the choice of credentials, is wrong.
---@param owner string
---@param address luastream.Address
---@param options table
---@return string bucket
---@return string prefix
function s3.place(owner, address, options)
  local host, keys = address.hosts[1], options.credentials
  if address.hosts[2] or host.port or address.password or host.name:find "%.amazonaws%.com$" then
    script.fail(
      "%s: the address must be s3://BUCKET/PREFIX; a server goes in `endpoint`, and keys in `credentials`",
      owner
    )
  elseif next(keys) and not (keys.id and keys.secret) then
    script.fail("%s: credentials needs both an id and a secret", owner)
  elseif options.anonymous and (keys.id or options.role or options.sqs) then
    script.fail("%s: anonymous cannot go with credentials, role or sqs", owner)
  elseif options.external_id and not options.role then
    script.fail("%s: external_id needs a role", owner)
  end
  return host.name, address.path .. (address.is_folder and address.path ~= "" and "/" or "")
end

--- One name for each place where objects may be. It begins with that of any place that holds it.
---@param endpoint luastream.Endpoint
---@param prefix string
---@return string
function s3.claim(endpoint, prefix)
  local places = Places.new(endpoint.options) -- if a setting is wrong, the run says so
  return ("s3 %s %s/%s"):format(
    (places and places:store() or ""):gsub("/+$", ""),
    endpoint.address.hosts[1].name,
    prefix
  )
end

return s3
