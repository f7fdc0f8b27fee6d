-- Tells a service about each event, one call at a time, and keeps a digest of them. There is no sink:
-- an event is done when its call has returned. After an error it subscribes again, at that event.
-- It needs KAFKA_BROKERS, and SERVICE_URL with POST /hooks and POST /digests.
local ls = require "luastream"

local events, service = "kafka://" .. ls.env "KAFKA_BROKERS" .. "/events", ls.env "SERVICE_URL"

ls.configure { restart = ls.env("RESTART", "20s") }

ls.from(events, { group = "hooks" }):throttle(50, { key = "tenant" }):consume(
  function(event) ls.http.post(service .. "/hooks", event, { query = { tenant = event.tenant } }) end
)

-- Ten events or a second, whichever comes first. The service answers with a line for each tenant, and
-- those go to a program that blocks.
ls.from(events, { group = "digests" })
  :batch({ count = 10, period = "1s" })
  :flat_map(function(list) return ls.http.post(service .. "/digests", list):json() end)
  :consume(function(line)
    local notifier = assert(io.popen(ls.env("NOTIFY_COMMAND", "cat"), "w"))
    assert(notifier:write(line, "\n"))
    notifier:close()
  end, { blocking = true })
