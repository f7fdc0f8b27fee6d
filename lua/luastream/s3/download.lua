--- An object's bytes into an inlet. A download that is cut goes on where it was, so the reader
--- notices nothing.
local Errand = require "luastream.aws.errand"
local S3 = require "luastream.aws.s3"
local http = require "luastream.clients.http"

local EXPLANATIONS = {
  NoSuchKey = "the object does not exist",
  NoSuchVersion = "that version of the object does not exist",
  PreconditionFailed = "the object was replaced while it was read",
}

---@class luastream.Download
---@field private s3 luastream.S3
---@field private request luastream.AwsRequest?
local Download = {}
Download.__index = Download
Download.MISSING = EXPLANATIONS.NoSuchKey

---@param session luastream.AwsSession
---@return luastream.Download
function Download.new(session) return setmetatable({ s3 = S3.new(session, Errand.new()) }, Download) end

--- The inlet has room again. So bytes have come, which ends any outage.
function Download:resume()
  if self.request then self.s3.session:relieve(self.request) end
  self.s3.errand:resume()
end

function Download:cancel() self.s3.errand:cancel() end

---@param object luastream.S3Object
---@return boolean
function Download:is_missing(object) return not self.s3:has(object) end

--- Notes the object's `etag`. Returns false if it was called off.
---@param object luastream.S3Object
---@param inlet any
---@return boolean has_ended
---@return string? problem why the object cannot be read, or no further
function Download:run(object, inlet)
  local received, size = 0, nil
  repeat
    self.request = self.s3:get(object, received, inlet)
    local reply = self.s3.session:call(self.request, self.s3.errand)
    if not reply then return false end
    local exchange = reply.exchange
    if reply.code then return true, EXPLANATIONS[reply.code] or reply.problem end
    if
      exchange.is_too_large or (exchange.status and exchange.status ~= self.request.inlet_status)
    then
      return true, "the server does not send the bytes that were asked for"
    end
    if received == 0 then
      local headers = http.headers(exchange)
      object.etag, size = headers.etag, tonumber(headers["content-length"])
    end
    received = received + exchange.streamed
    local is_complete = size and received >= size or not size and exchange.status
    if not is_complete and not object.etag then
      return true, "the download was cut, and without an ETag it cannot be resumed"
    end
  until is_complete
  return true
end

return Download
