--- Buckets and queues on the test servers, as others see them: curl makes and signs every call.
local cjson = require "cjson"
local serve = require "http"
local servers = require "servers"

local aws = { ACCOUNT = "123456789012" }

local URLS = { aws = "AWS_ENDPOINT_URL", minio = "MINIO_URL" }

local started = {}

--- Starts "aws" or "minio", unless that was done, and gives its URL.
function aws.url(server)
  if not started[server] then servers.start(server) end
  started[server] = true
  return os.getenv(URLS[server])
end

--- As in a path. With `is_form`, as in an event.
function aws.encode(key, is_form)
  return (
    key:gsub(
      "[^%w/._~-]",
      function(byte) return is_form and byte == " " and "+" or ("%%%02X"):format(byte:byte()) end
    )
  )
end

local function curl(box, service, arguments)
  local command =
    [[curl -sS --fail-with-body --aws-sigv4 aws:amz:us-east-1:%s -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" %s %s]]
  local unsigned = service == "s3" and "-H 'x-amz-content-sha256: UNSIGNED-PAYLOAD'" or ""
  return box:output(command:format(service, unsigned, arguments), 120)
end

local function post(box, service, url, body, headers)
  box:write("../body", body)
  return curl(box, service, ("--data-binary @../body %s '%s/'"):format(headers or "", url))
end

--- A call of a service that takes forms, such as SNS. Returns its XML.
function aws.form(box, service, fields, server)
  local encoded = {}
  for name, value in pairs(fields) do
    encoded[#encoded + 1] = name .. "=" .. aws.encode(value)
  end
  return post(box, service, aws.url(server or "aws"), table.concat(encoded, "&"))
end

--- A call of a service that takes JSON.
function aws.json(box, service, target, fields)
  local headers = "-H 'Content-Type: application/x-amz-json-1.0' -H 'X-Amz-Target: %s'"
  local reply = post(box, service, aws.url "aws", cjson.encode(fields), headers:format(target))
  return cjson.decode(reply == "" and "{}" or reply)
end

-- Buckets -----------------------------------------------------------------------------------------

local Bucket = {}
Bucket.__index = Bucket

--- Makes a bucket on "minio", or on "aws", which also sends events.
function aws.bucket(box, server)
  local bucket =
    setmetatable({ box = box, name = servers.unique "b", endpoint = aws.url(server) }, Bucket)
  bucket:curl("-X PUT", "")
  return bucket
end

--- `target` is a path or a query, as it is sent.
function Bucket:curl(flags, target)
  return curl(self.box, "s3", ("%s '%s/%s%s'"):format(flags, self.endpoint, self.name, target))
end

function Bucket:address(prefix, query)
  return ("s3://%s/%s?endpoint=%s%s"):format(
    self.name,
    prefix or "",
    self.endpoint,
    query and "&" .. query or ""
  )
end

--- Runs a line of curl's configuration for each key, in one process.
function Bucket:for_each(keys, line, flags)
  local lines = {}
  for i, key in ipairs(keys) do
    lines[i] = ('url = "%s/%s/%s"\n%s\n'):format(
      self.endpoint,
      self.name,
      aws.encode(key),
      line(key, i)
    )
  end
  self.box:write("../transfers", table.concat(lines))
  if keys[1] then curl(self.box, "s3", "--fail-early -K ../transfers " .. (flags or "")) end
end

--- Stores files of the sandbox under their names, or one file under each of the names.
function Bucket:upload(keys, file)
  self:for_each(
    keys,
    function(key) return ('upload-file = "%s"'):format(file or key) end,
    "-Z --parallel-max 4 --no-progress-meter"
  )
  return self
end

function Bucket:put(key, bytes)
  self.box:write("../object", bytes)
  return self:upload({ key }, "../object")
end

function Bucket:remove(key) self:curl("-X DELETE", "/" .. aws.encode(key)) end

--- The first thousand keys.
function Bucket:keys()
  local keys = {}
  for key in self:curl("", "?list-type=2"):gmatch "<Key>(.-)</Key>" do
    keys[#keys + 1] = key
  end
  return keys
end

--- What a command prints of all objects, in the order of their keys.
function Bucket:contents(command)
  local keys = self:keys()
  self.box:output "rm -rf ../objects; mkdir ../objects"
  self:for_each(keys, function(_, i) return ('output = "../objects/%04d"'):format(i) end)
  return keys[1] and self.box:output((command or "cat") .. " ../objects/*") or ""
end

--- `configuration` is the XML inside a NotificationConfiguration.
function Bucket:notify(configuration)
  self.box:write(
    "../body",
    ("<NotificationConfiguration>%s</NotificationConfiguration>"):format(configuration)
  )
  self:curl("-T ../body", "?notification=")
  return self
end

--- Has new and removed objects announced to a queue or a topic. That begins with a test event.
function Bucket:notify_to(kind, arn)
  local events = "<Event>s3:ObjectCreated:*</Event><Event>s3:ObjectRemoved:*</Event>"
  return self:notify(
    ("<%sConfiguration><%s>%s</%s>%s</%sConfiguration>"):format(kind, kind, arn, kind, events, kind)
  )
end

-- Queues ------------------------------------------------------------------------------------------

local Queue = {}
Queue.__index = Queue

function aws.queue(box, attributes)
  local name = servers.unique "q"
  local url = aws.json(
    box,
    "sqs",
    "AmazonSQS.CreateQueue",
    { QueueName = name, Attributes = attributes }
  ).QueueUrl
  return setmetatable(
    { box = box, url = url, arn = ("arn:aws:sqs:us-east-1:%s:%s"):format(aws.ACCOUNT, name) },
    Queue
  )
end

function Queue:call(action, fields)
  fields.QueueUrl = self.url
  return aws.json(self.box, "sqs", "AmazonSQS." .. action, fields)
end

--- Each body is text, or a table for JSON.
function Queue:send(bodies)
  for first = 1, #bodies, 10 do
    local entries = {}
    for i = first, math.min(first + 9, #bodies) do
      local body = bodies[i]
      entries[#entries + 1] =
        { Id = tostring(i), MessageBody = type(body) == "table" and cjson.encode(body) or body }
    end
    self:call("SendMessageBatch", { Entries = entries })
  end
  return self
end

--- An event of S3 about new objects.
function aws.event(bucket_name, ...)
  local records = {}
  for i, key in ipairs { ... } do
    records[i] = {
      eventVersion = "2.1",
      eventName = "ObjectCreated:Put",
      s3 = { bucket = { name = bucket_name }, object = { key = aws.encode(key, true) } },
    }
  end
  return { Records = records }
end

--- Sends an event for each key.
function Queue:announce(bucket, keys)
  local bodies = {}
  for i, key in ipairs(keys) do
    bodies[i] = aws.event(bucket.name, key)
  end
  return self:send(bodies)
end

--- How many messages are visible, and how many hidden.
function Queue:counts()
  local attributes = self:call("GetQueueAttributes", { AttributeNames = { "All" } }).Attributes
  return {
    tonumber(attributes.ApproximateNumberOfMessages),
    tonumber(attributes.ApproximateNumberOfMessagesNotVisible),
  }
end

function Queue:size()
  local counts = self:counts()
  return counts[1] + counts[2]
end

-- Faults ------------------------------------------------------------------------------------------

--- A mock that passes each request on to a real server, signature and all. `before` is the start of
--- a handler, and may answer instead. `after` may change the server's `reply`.
function aws.proxy(box, url, before, after)
  return serve(
    box,
    ([[%s
    local config = { ("url = %%q"):format(%q .. request.target), "request = " .. request.method }
    config[3] = request.method == "HEAD" and "head" or request.body ~= "" and 'data-binary = "@proxied"' or nil
    for name, value in pairs(request.headers) do
      config[#config + 1] = ("header = %%q"):format(name .. ": " .. value)
    end
    for name, text in pairs { proxied = request.body, proxying = table.concat(config, "\n") } do
      local file = io.open(name, "wb")
      file:write(text)
      file:close()
    end
    local pipe = io.popen "curl -si -H Expect: -K proxying"
    local status, head, body = pipe:read("*a"):match "^%%S+ (%%d+)(.-\r\n)\r\n(.*)"
    pipe:close()
    local reply = { status = tonumber(status), body = body, headers = { "Via: proxy" } }
    for line in head:gmatch "\n([^\r]+)" do
      reply.headers[#reply.headers + 1] = line:lower():find "^etag" and line or nil
    end
    %s
    return reply]]):format(before or "", url, after or "")
  )
end

--- The reply of a mock S3 that fails, as code for a handler.
function aws.error(status, code, more)
  return ("{ status = %d, body = %q }"):format(
    status,
    ("<Error><Code>%s</Code><Message>so it is</Message>%s</Error>"):format(code, more or "")
  )
end

--- Skips a describe block that needs MinIO, where that cannot be had. Returns true if so.
function aws.lacks_minio()
  if servers.can_start "minio" then return false end
  require("busted").pending "needs MinIO"
  return true
end

return aws
