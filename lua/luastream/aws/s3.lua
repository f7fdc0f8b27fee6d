--- The calls of S3. Each gives nil if its errand was called off, or the job has failed.
local address = require "luastream.address"
local http = require "luastream.clients.http"
local set = require "luastream.set"
local xml = require "luastream.aws.xml"

--- An upload's time limit allows for this.
local SLOWEST_BYTES_PER_SECOND = 50e3

--- These blame the object. Anything else is an outage, or a matter of access.
local UNREADABLE =
  set "NoSuchKey NoSuchVersion InvalidObjectState PreconditionFailed InvalidRange InvalidArgument MethodNotAllowed KeyTooLongError InvalidURI XMinioInvalidObjectName XMinioInvalidResourceName"

---@class luastream.S3Object
---@field bucket string
---@field key string
---@field version string?
---@field etag string? of what was read

---@class luastream.S3
---@field session luastream.AwsSession
---@field errand luastream.Errand
local S3 = {}
S3.__index = S3

---@param session luastream.AwsSession
---@param errand luastream.Errand
---@return luastream.S3
function S3.new(session, errand) return setmetatable({ session = session, errand = errand }, S3) end

--- A key as listings and events spell it, where + is a space.
---@param text string
---@return string
function S3.decode_key(text) return address.unescape((text:gsub("%+", " "))) end

---@param object { bucket: string, key: string? }
---@param asked table a request, but for where it goes
---@return luastream.AwsRequest
function S3:request(object, asked)
  local bucket, key = object.bucket, object.key
  asked.bucket, asked.path = bucket, key and "/" .. key:gsub("[^/]+", http.encode)
  asked.resource = "arn:aws:s3:::" .. bucket .. (key and "/" .. key or "")
  asked.timeout = self.session.timeout + #(asked.body or "") / SLOWEST_BYTES_PER_SECOND
  function asked.place() return self.session.places:bucket(bucket) end
  return asked
end

---@private
---@param object { bucket: string, key: string? }
---@param asked table
---@return luastream.AwsReply?
function S3:call(object, asked) return self.session:call(self:request(object, asked), self.errand) end

--- The root of a reply. A server that gives another is no S3, and fails the job.
---@private
---@param reply luastream.AwsReply?
---@param name string
---@return luastream.Element?
function S3:result(reply, name)
  if not reply then return nil end
  if reply.document and reply.document.name == name then return reply.document end
  self.session:give_up(("the server's reply is no %s; is it an S3 endpoint?"):format(name))
end

--- One page of keys, with their sizes, and the token of the next if there is one.
---@param bucket string
---@param prefix string
---@param token string?
---@return { key: string, size: number? }[]?
---@return string? token
function S3:list(bucket, prefix, token)
  local query = {
    ["list-type"] = "2",
    ["encoding-type"] = "url",
    prefix = prefix,
    ["continuation-token"] = token,
  }
  local reply = self:call(
    { bucket = bucket },
    { action = "s3:ListBucket", method = "GET", query = query }
  )
  local page = self:result(reply, "ListBucketResult")
  if not page then return nil end
  local entries, is_encoded = {}, xml.text(page, "EncodingType") == "url"
  for _, child in ipairs(page) do
    local key = child.name == "Contents" and xml.text(child, "Key")
    entries[#entries + 1] = key
        and {
          key = is_encoded and S3.decode_key(key) or key,
          size = tonumber(xml.text(child, "Size")),
        }
      or nil
  end
  if xml.text(page, "IsTruncated") ~= "true" then return entries end
  token = xml.text(page, "NextContinuationToken")
  if token and token ~= query["continuation-token"] then return entries, token end
  self.session:give_up "its listing goes on, but does not say where"
end

--- The request for an object's bytes from `offset` on, as they were when its `etag` was noted.
---@param object luastream.S3Object
---@param offset number
---@param inlet any
---@return luastream.AwsRequest
function S3:get(object, offset, inlet)
  return self:request(object, {
    action = object.version and "s3:GetObjectVersion" or "s3:GetObject",
    method = "GET",
    query = object.version and { versionId = object.version },
    headers = offset > 0 and { range = ("bytes=%d-"):format(offset), ["if-match"] = object.etag }
      or nil,
    inlet = inlet,
    inlet_status = offset > 0 and 206 or 200,
    accepts = UNREADABLE,
  })
end

--- Whether an object is there and, if it has an `etag`, unchanged. What cannot be seen is not there.
---@param object luastream.S3Object
---@return boolean
function S3:has(object)
  local reply = self:call(
    object,
    { action = "s3:GetObject", method = "HEAD", accepts = { [403] = true, [404] = true } }
  )
  if not reply or reply.problem then return false end
  return not object.etag or http.headers(reply.exchange).etag == object.etag
end

--- Deletes an object, unless it was replaced after it was read. Not every store heeds If-Match, so
--- this looks first.
---@param object luastream.S3Object
function S3:delete(object)
  local function delete(headers, accepts)
    return self:call(
      object,
      { action = "s3:DeleteObject", method = "DELETE", headers = headers, accepts = accepts }
    )
  end
  if not self:has(object) then return end
  local reply = delete({ ["if-match"] = object.etag }, { [404] = true, [412] = true, [501] = true })
  if reply and reply.exchange.status == 501 then delete() end
end

---@private
---@param object luastream.S3Object
---@param method string
---@param content_type string
---@param asked table
function S3:write(object, method, content_type, asked)
  asked.action, asked.method, asked.headers =
    "s3:PutObject", method, { ["content-type"] = content_type }
  return self:call(object, asked)
end

---@param object luastream.S3Object
---@param content_type string
---@param body string|string.buffer
---@return boolean
function S3:put(object, content_type, body)
  return self:write(object, "PUT", content_type, { body = body }) ~= nil
end

---@param object luastream.S3Object
---@param content_type string
---@return string? upload
function S3:begin_upload(object, content_type)
  local reply = self:write(object, "POST", content_type, { query = { uploads = "" }, body = "" })
  local result = self:result(reply, "InitiateMultipartUploadResult")
  return result and (xml.text(result, "UploadId") or "")
end

--- An upload that the store has dropped cannot go on: its parts are no longer here.
local DROPPED = set "NoSuchUpload InvalidPart"

---@private
---@param object luastream.S3Object
---@param reply luastream.AwsReply
function S3:lose_upload(object, reply)
  self.session:give_up(("the upload of %s was dropped: %s"):format(object.key, reply.problem))
end

---@param object luastream.S3Object
---@param upload string
---@param number integer from 1
---@param body string|string.buffer
---@return string? etag
function S3:put_part(object, upload, number, body)
  local query = { partNumber = tostring(number), uploadId = upload }
  local reply = self:write(
    object,
    "PUT",
    "application/octet-stream",
    { query = query, body = body, accepts = DROPPED }
  )
  if reply and reply.problem then return self:lose_upload(object, reply) end
  return reply and (http.headers(reply.exchange).etag or "")
end

---@param object luastream.S3Object
---@param upload string
---@param etags string[]
---@return boolean
function S3:complete_upload(object, upload, etags)
  local parts = {}
  for number, etag in ipairs(etags) do
    parts[number] = ("<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>"):format(
      number,
      xml.escape(etag)
    )
  end
  local reply = self:write(object, "POST", "application/xml", {
    query = { uploadId = upload },
    body = ("<CompleteMultipartUpload>%s</CompleteMultipartUpload>"):format(table.concat(parts)),
    accepts = DROPPED,
  })
  if not (reply and reply.problem) then
    return self:result(reply, "CompleteMultipartUploadResult") ~= nil
  end
  if self:has(object) then return true end -- an earlier try worked, and only its reply was lost
  self:lose_upload(object, reply)
  return false
end

---@param object luastream.S3Object
---@param upload string
function S3:abort_upload(object, upload)
  self:call(object, {
    action = "s3:AbortMultipartUpload",
    method = "DELETE",
    query = { uploadId = upload },
    accepts = DROPPED,
  })
end

return S3
