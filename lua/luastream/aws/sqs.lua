--- The calls of one SQS queue. Each gives nil if its errand was called off, or the job has failed.
local codec = require "luastream.json.codec"
local http = require "luastream.clients.http"
local request = require "luastream.aws.request"
local time = require "luastream.library.time"

---@class luastream.SqsMessage
---@field id string
---@field handle string
---@field body string
---@field sent_at number epoch seconds, by the server's clock

---@class luastream.Sqs
---@field private session luastream.AwsSession
---@field url string
local Sqs = { MOST_AT_ONCE = 10, LONGEST_POLL = 20 }
Sqs.__index = Sqs

---@param session luastream.AwsSession
---@param url string
---@return luastream.Sqs
function Sqs.new(session, url) return setmetatable({ session = session, url = url }, Sqs) end

--- The fields of the reply.
---@private
---@param operation string
---@param fields table
---@param errand luastream.Errand
---@param how { timeout: number?, accepts: table? }
---@return table?
---@return any exchange
function Sqs:call(operation, fields, errand, how)
  fields.QueueUrl = self.url
  local reply = self.session:call({
    action = "sqs:" .. operation:gsub("Batch$", ""),
    resource = self.url,
    place = function() return self.session.places:queue(self.url) end,
    method = "POST",
    headers = {
      ["content-type"] = "application/x-amz-json-1.0",
      ["x-amz-target"] = "AmazonSQS." .. operation,
    },
    body = codec.encode(fields),
    timeout = how.timeout or self.session.timeout,
    accepts = how.accepts,
  }, errand)
  if not reply or reply.problem then return end
  local answer = request.fields(reply)
  if answer then return answer, reply.exchange end
  self.session:give_up(("the reply of %s is not JSON; is it an SQS queue?"):format(self.url))
end

---@param value any
---@return table
local function table_in(value) return type(value) == "table" and value or {} end

--- Takes messages, and hides them from others.
---@param how { most: integer, wait: integer, visibility: integer }
---@param errand luastream.Errand
---@return luastream.SqsMessage[]?
---@return number? now by the server's clock, to the second
function Sqs:receive(how, errand)
  local answer, exchange = self:call("ReceiveMessage", {
    MaxNumberOfMessages = how.most,
    WaitTimeSeconds = how.wait,
    VisibilityTimeout = how.visibility,
    AttributeNames = { "SentTimestamp" },
  }, errand, { timeout = how.wait + self.session.timeout })
  if not answer then return nil end
  local messages = {}
  for i, each in ipairs(table_in(answer.Messages)) do
    local sent = tonumber(table_in(each.Attributes).SentTimestamp) or 0
    messages[i] = {
      id = each.MessageId,
      handle = each.ReceiptHandle,
      body = each.Body or "",
      sent_at = sent / 1000,
    }
  end
  local has_date, now = pcall(time.parse, http.headers(exchange).date, "%a, %d %b %Y %H:%M:%S GMT")
  return messages, has_date and now or os.time()
end

--- Those that failed, by their place in `messages`: why, and whether another try may do better.
---@private
---@param operation string
---@param messages { handle: string }[]
---@param visibility integer?
---@param errand luastream.Errand
---@param timeout number?
---@return table<integer, luastream.Setback>?
function Sqs:call_for_each(operation, messages, visibility, errand, timeout)
  local entries = {}
  for i, message in ipairs(messages) do
    entries[i] =
      { Id = tostring(i), ReceiptHandle = message.handle, VisibilityTimeout = visibility }
  end
  local answer = self:call(operation, { Entries = entries }, errand, { timeout = timeout })
  if not answer then return nil end
  local setbacks = {}
  for _, failed in ipairs(table_in(answer.Failed)) do
    setbacks[tonumber(failed.Id) or 0] =
      { problem = tostring(failed.Code), is_passing = failed.SenderFault == false }
  end
  return setbacks
end

--- Hides messages for so long from now on. A stuck call is tried again while that can still help.
---@param messages { handle: string }[]
---@param seconds integer 0 hands them back
---@param errand luastream.Errand
function Sqs:hide(messages, seconds, errand)
  local timeout = math.min(math.max(seconds / 4, 2), self.session.timeout)
  return self:call_for_each("ChangeMessageVisibilityBatch", messages, seconds, errand, timeout)
end

---@param messages { handle: string }[]
---@param errand luastream.Errand
function Sqs:delete(messages, errand)
  return self:call_for_each("DeleteMessageBatch", messages, nil, errand)
end

--- About how many messages there are, hidden or not. 0 if we may not ask.
---@param errand luastream.Errand
---@return number
function Sqs:count(errand)
  local names, count = { "ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible" }, 0
  local denials = { [400] = true, [403] = true }
  local answer = self:call(
    "GetQueueAttributes",
    { AttributeNames = names },
    errand,
    { accepts = denials }
  )
  for _, name in ipairs(names) do
    count = count + (answer and tonumber(table_in(answer.Attributes)[name]) or 0)
  end
  return count
end

return Sqs
