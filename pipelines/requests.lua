-- Counts the requests and the server errors of each minute in a web server's log, in the common or
-- combined format.
-- usage: luastream requests.lua [LOG]      or: tail -F access.log | luastream requests.lua -
local ls = require "luastream"

ls
  .from(arg[1] or (arg[0]:match "^.*/" or "") .. "data/access.log", { format = "text" })
  :map(function(line, msg)
    local time, status = line:match '%[(.-)%] ".-" (%d%d%d) '
    if not time then return msg:reject "this is no line of an access log" end
    return { time = ls.time.parse(time, "%d/%b/%Y:%H:%M:%S %z"), failed = tonumber(status) >= 500 }
  end)
  -- A request is logged when it ends, with the time at which it began.
  :window(
    function(minute, request)
      minute = minute or { requests = 0, errors = 0 }
      minute.requests, minute.errors =
        minute.requests + 1, minute.errors + (request.failed and 1 or 0)
      return minute
    end,
    { size = "1m", time = "time", lateness = "30s" }
  )
  :map(function(window)
    window.value.minute = ls.time.format(window.start)
    return window.value
  end)
  :catch("log")
  :to("-")
