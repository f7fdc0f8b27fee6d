-- Doubles `field`. A record without a number there is on failed_record_topic before its offset is
-- committed; replay.lua sends those again. It needs KAFKA_BROKERS.
local ls = require "luastream"

local kafka = "kafka://" .. ls.env "KAFKA_BROKERS" .. "/"

ls.from(kafka .. "numbers?group=doubler")
  :map(function(doc, msg)
    if type(doc.field) ~= "number" then return msg:reject "field must be a number" end
    doc.field = doc.field * 2
    return doc
  end)
  :to(kafka .. "doubled")
  :dead_letter(kafka .. "failed_record_topic")
