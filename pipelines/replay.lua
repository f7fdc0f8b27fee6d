-- Sends dead letters back to the topics that they came from, with their keys and headers, and ends.
-- Its group remembers what was sent, so the next run takes only newer letters.
-- usage: luastream replay.lua [TOPIC], with KAFKA_BROKERS set
local ls = require "luastream"

local kafka = "kafka://" .. ls.env "KAFKA_BROKERS" .. "/"

ls.from(
  kafka .. (arg[1] or "failed_record_topic"),
  { group = "replay", format = "dead_letter", until_end = true }
)
  :to(kafka, { topic = function(_, msg) return msg.source.topic end })
  :catch "log" -- a letter that was cut stays where it is
