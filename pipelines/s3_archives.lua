-- Sends the documents in a bucket's archives to Kafka, as an SQS queue announces them. Start as many
-- instances as you like: they share the queue.
-- usage: luastream s3_archives.lua s3://BUCKET/PREFIX QUEUE_URL [TOPIC], with KAFKA_BROKERS set
local ls = require "luastream"

local bucket = assert(arg[1], "give the bucket, as s3://BUCKET/PREFIX")
local queue = assert(arg[2], "give the URL of the queue")
local topic = ("kafka://%s/%s"):format(ls.env "KAFKA_BROKERS", arg[3] or "documents")

-- After a crash an archive is read again. Its documents get the same keys, so a reader can tell.
local function place(_, msg)
  local source = msg.source
  return ("%s:%s:%d"):format(source.object, source.entry or "", source.line)
end

ls.from(bucket, { sqs = queue })
  :to(topic, { key = place, compression = "lz4", batch = { count = 5000, period = "50ms" } })
  :dead_letter(topic .. "_failed")
