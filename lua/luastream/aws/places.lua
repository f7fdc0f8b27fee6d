--- Where AWS's services are: regions, endpoints, and the URLs of buckets and queues.
local http = require "luastream.clients.http"
local profiles = require "luastream.aws.profiles"

--- What a request is sent to, and signed for.
---@class luastream.AwsPlace
---@field service "s3"|"sqs"|"sts"
---@field region string
---@field url string without a slash at its end
---@field ca_file string?

---@class luastream.Places
---@field private options luastream.AwsOptions
---@field private profile table<string, string>
---@field private region string
---@field bucket_regions table<string, string> as S3 has corrected them
local Places = {}
Places.__index = Places

--- It becomes part of a host name.
---@param text any
---@return boolean
function Places.is_region(text) return type(text) == "string" and text:find "^[%w_-]+$" ~= nil end

--- Whether it is a URL for HTTP, without a user or a query.
---@param text any
---@return boolean
function Places.is_url(text)
  return type(text) == "string" and text:find "^https?://[%w[]" and not text:find "[%c%s@?#]"
    or false
end

--- Nil, and why, if a setting is wrong.
---@param options luastream.AwsOptions
---@return luastream.Places?
---@return string? problem
function Places.new(options)
  local profile = profiles.all()[profiles.name(options)] or {}
  local self = setmetatable({ options = options, profile = profile, bucket_regions = {} }, Places)
  self.region = options.region
    or profiles.env "AWS_REGION"
    or profiles.env "AWS_DEFAULT_REGION"
    or profile.region
    or "us-east-1"
  if not Places.is_region(self.region) then
    return nil, "AWS_REGION, or the profile's region, must be a name such as eu-west-1"
  end
  for _, service in ipairs { "s3", "sqs", "sts" } do
    if not Places.is_url(self:place(service, self.region).url) then
      return nil,
        "AWS_ENDPOINT_URL, or the profile's endpoint_url, must be a URL such as http://localhost:9000"
    end
  end
  return self
end

--- What the environment or the profile puts in the place of AWS.
---@private
---@param service string
---@return string?
function Places:configured(service)
  return profiles.env("AWS_ENDPOINT_URL_" .. service:upper())
    or profiles.env "AWS_ENDPOINT_URL"
    or self.profile.endpoint_url
end

---@private
---@param service "s3"|"sqs"|"sts"
---@param region string
---@param url string? by default the configured one, or AWS's
---@return luastream.AwsPlace
function Places:place(service, region, url)
  url = url
    or self:configured(service)
    or ("https://%s.%s.amazonaws.com%s"):format(
      service,
      region,
      region:find "^cn%-" and ".cn" or ""
    )
  return {
    service = service,
    region = region,
    url = url:gsub("/+$", ""),
    ca_file = self.options.ca_file or profiles.env "AWS_CA_BUNDLE" or self.profile.ca_bundle,
  }
end

--- The URL of the store, unless that is AWS's.
---@return string?
function Places:store() return self.options.endpoint or self:configured "s3" end

--- At AWS a bucket is part of the host name, unless its name would not match the certificate there.
---@param bucket string
---@return luastream.AwsPlace
function Places:bucket(bucket)
  local place = self:place("s3", self.bucket_regions[bucket] or self.region, self.options.endpoint)
  place.url = not self:store()
      and bucket:find "^[%l%d][%l%d-]*$"
      and place.url:gsub("//", "%0" .. bucket .. ".")
    or place.url .. "/" .. http.encode(bucket)
  return place
end

--- A queue's URL says where it is.
---@param url string
---@return luastream.AwsPlace
function Places:queue(url)
  local origin = url:match "^.-//[^/]*"
  local region = origin:match "[/.]sqs[%l-]*%.(%l%l%-[%l-]+%d+)%."
    or origin:match "//(%l%l%-[%l-]+%d+)%.queue%."
  return self:place("sqs", region or self.region, self:configured "sqs" or origin)
end

--- Another vendor's store has its own roles, so its keys do not go to AWS.
---@return luastream.AwsPlace
function Places:sts()
  local endpoint = self.options.endpoint
  local store = endpoint and not endpoint:find "%.amazonaws%.com" and endpoint or nil
  return self:place("sts", self.region, profiles.env "AWS_ENDPOINT_URL_STS" or store)
end

return Places
