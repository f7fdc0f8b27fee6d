--- What a notification announces. S3's own events, SNS's envelope and EventBridge's are known by
--- their shapes.
local S3 = require "luastream.aws.s3"
local codec = require "luastream.json.codec"
local key = require "luastream.key"

---@alias luastream.Announced { object: luastream.S3Object, other_key: string? }

local events = {}

local in_record = {
  bucket = key.getter "s3.bucket.name",
  key = key.getter "s3.object.key",
  version = key.getter "s3.object.versionId",
}
local in_bridge_event = {
  bucket = key.getter "detail.bucket.name",
  key = key.getter "detail.object.key",
  version = key.getter "detail.object.version-id",
}

---@param value any
---@return string?
local function name_in(value) return type(value) == "string" and value ~= "" and value or nil end

---@param event any
---@param getters table<string, function>
---@return luastream.S3Object?
local function object_in(event, getters)
  local object = {}
  for field, get in pairs(getters) do
    object[field] = name_in(get(event))
  end
  object.version = object.version ~= "null" and object.version or nil
  return object.bucket and object.key and object or nil
end

---@param records any
---@return luastream.Announced[]?
local function from_s3(records)
  if type(records) ~= "table" or not records[1] then return nil end
  local announced = {}
  for _, record in ipairs(records) do
    local object = object_in(record, in_record)
    local name = object and name_in(record.eventName)
    if not object or not name or not tostring(record.eventVersion or 2):find "^2%f[%D]" then
      return nil
    end
    object.key = S3.decode_key(object.key)
    announced[#announced + 1] = name:find "ObjectCreated:" and { object = object } or nil
  end
  return announced
end

--- It is not documented whether these keys are encoded, so both spellings are given.
---@param event table
---@return luastream.Announced[]?
local function from_bridge(event)
  if event.source ~= "aws.s3" then return nil end
  local object = object_in(event, in_bridge_event)
  if not object then return nil end
  if event["detail-type"] ~= "Object Created" then return {} end
  local decoded = S3.decode_key(object.key)
  return { { object = object, other_key = decoded ~= object.key and decoded or nil } }
end

---@param keys any one, or a list
---@param bucket string
---@return luastream.Announced[]?
local function from_keys(keys, bucket)
  local announced = {}
  for i, each in ipairs(type(keys) == "table" and keys or { keys }) do
    if not name_in(each) then return nil end
    announced[i] = { object = { bucket = bucket, key = each } }
  end
  return announced[1] and announced or nil
end

--- Makes the function that finds the new objects in a body. A test event, or one about anything but
--- a new object, has none. What is no event gives nil.
---@param bucket string of the keys at `key_path`
---@param key_path string? where other bodies have them
---@return fun(body: string): luastream.Announced[]?
function events.parser(bucket, key_path)
  local keys_in = key_path and key.getter(key_path)
  return function(body)
    local event = codec.decode(body)
    if type(event) == "table" and event.Type == "Notification" and name_in(event.Message) then
      event = codec.decode(event.Message)
    end
    if type(event) ~= "table" then return nil end
    if event.Event == "s3:TestEvent" then return {} end
    return from_s3(event.Records)
      or from_bridge(event)
      or keys_in and from_keys(keys_in(event), bucket)
  end
end

return events
