--- A connector's calls to AWS. It waits out outages, follows a bucket to its region, and tells how
--- the service is doing.
local C = require("luastream.core").C
local Credentials = require "luastream.aws.credentials"
local Health = require "luastream.health"
local Places = require "luastream.aws.places"
local agent = require "luastream.connectors.agent"
local http = require "luastream.clients.http"
local request = require "luastream.aws.request"
local set = require "luastream.set"
local xml = require "luastream.aws.xml"

local MOST_REDIRECTS, LONGEST_PAUSE = 3, 60

--- Fresh keys may cure these.
local EXPIRED = set "ExpiredToken ExpiredTokenException TokenRefreshRequired"

---@class luastream.AwsOptions
---@field region string?
---@field endpoint string?
---@field credentials { id: string?, secret: string?, token: string? }
---@field profile string?
---@field role string?
---@field external_id string?
---@field anonymous boolean?
---@field ca_file string?
---@field timeout number

---@class luastream.AwsSession
---@field places luastream.Places
---@field timeout number
---@field on_hopeless fun() the job is failing, so the caller is to stop
---@field private credentials luastream.Credentials
---@field private has_worked table<string, true> by action
---@field private troubled table<luastream.AwsRequest, true> those that are being tried again
---@field private has_given_up boolean?
local Session = {}
Session.__index = Session

--- Nil, having failed the job, if a setting is wrong.
---@param options luastream.AwsOptions
---@return luastream.AwsSession?
function Session.new(options)
  local places, problem = Places.new(options)
  if not places then return agent.notify(C.LS_HOPELESS, problem) end
  return setmetatable({
    places = places,
    timeout = options.timeout,
    on_hopeless = function() end,
    credentials = Credentials.new(options, places, agent.warn),
    has_worked = {},
    troubled = {},
  }, Session)
end

--- Fails the job. Only the first reason is told.
---@param reason string
function Session:give_up(reason)
  if self.has_given_up then return end
  self.has_given_up = true
  agent.notify(C.LS_HOPELESS, reason)
  self.on_hopeless()
end

--- Notes that a request gets through. The service is back when all do.
---@param asked luastream.AwsRequest
function Session:relieve(asked)
  self.has_worked[asked.action] = true
  if not self.troubled[asked] then return end
  self.troubled[asked] = nil
  if not next(self.troubled) then agent.notify(C.LS_UP, "") end
end

--- The region that a reply asks for, if that is another.
---@param reply luastream.AwsReply
---@param place luastream.AwsPlace
---@return string?
local function other_region(reply, place)
  local status = reply.exchange.status
  if status ~= 301 and status ~= 307 and status ~= 400 then return nil end
  local region = http.headers(reply.exchange)["x-amz-bucket-region"]
    or reply.document and xml.text(reply.document, "Region")
  return Places.is_region(region) and region ~= place.region and region or nil
end

--- One try, in the right region. Nil if it was called off.
---@private
---@param asked luastream.AwsRequest
---@param errand luastream.Errand
---@return (luastream.AwsReply|luastream.Setback)?
function Session:attempt(asked, errand)
  local reply
  for _ = 0, MOST_REDIRECTS do
    local keys, setback = self.credentials:get()
    if errand.is_cancelled then return nil end
    if not keys then return setback end
    local place = asked.place()
    reply = request.interpret(errand:perform(request.prepare(asked, place, keys)), keys)
    if errand.is_cancelled and not reply.exchange.status then return nil end
    reply.is_passing = reply.is_passing or (EXPIRED[reply.code] and keys.expires ~= nil)
    local region = asked.bucket and other_region(reply, place)
    if not region then break end
    self.places.bucket_regions[asked.bucket] = region
  end
  return reply
end

--- A download that has got somewhere, or has brought other bytes than it asked for, is its caller's.
---@param asked luastream.AwsRequest
---@param reply luastream.AwsReply
---@return boolean
local function is_answer(asked, reply)
  local exchange, accepts = reply.exchange, asked.accepts or {}
  if not exchange then return false end
  local is_unasked = exchange.is_too_large and (http.verdict(exchange) or 300) < 300
  local has_streamed = asked.inlet and (exchange.streamed > 0 or is_unasked)
  return not reply.problem
    or accepts[reply.code]
    or accepts[exchange.status]
    or has_streamed
    or false
end

---@param asked luastream.AwsRequest
---@param reply luastream.AwsReply
---@return string
local function explain(asked, reply)
  local status = reply.exchange and reply.exchange.status
  if not status then return reply.problem end
  if reply.is_passing then return ("%s failed: %s"):format(asked.action, reply.problem) end
  local is_denied = status == 401 or status == 403 or (reply.code or ""):find "^AccessDenied"
  local hint = reply.code == "AccessDenied"
    and asked.inlet
    and " (without s3:ListBucket, a missing object is denied too)"
  return ("%s on %s %s: %s%s"):format(
    asked.action,
    asked.resource,
    is_denied and "is denied" or "failed",
    reply.problem,
    hint or ""
  )
end

--- Tries until there is an answer. A refusal is waited out as an outage is, unless the action has
--- never worked: then the job fails. Nil in that case, and if the errand was called off.
---@param asked luastream.AwsRequest
---@param errand luastream.Errand
---@return luastream.AwsReply?
function Session:call(asked, errand)
  for failures = 1, math.huge do
    local reply = self:attempt(asked, errand) --[[@as luastream.AwsReply?]]
    if not reply then break end
    if is_answer(asked, reply) then
      self:relieve(asked)
      return reply
    elseif not reply.is_passing and not self.has_worked[asked.action] then
      self:give_up(explain(asked, reply))
      break
    end
    if not reply.is_passing or EXPIRED[reply.code] then self.credentials:doubt() end
    self.troubled[asked] = true
    agent.notify(reply.is_passing and C.LS_DOWN or C.LS_DENIED, explain(asked, reply))
    local asked_for = reply.exchange and reply.exchange.retry_after or 0
    errand:sleep(math.max(Health.back_off(failures), math.min(asked_for, LONGEST_PAUSE)))
  end
  self.troubled[asked] = nil
end

return Session
