--- Events enriched by a service that takes 20 ms, with 256 calls at once. A rate is that of the
--- whole process, and the service shares the machine.
local documents = require "documents"
local measure = require "measure"
local process = require "process"
local report = require "report"
local services = require "services"
local settings = require "settings"

local DELAY, CONCURRENCY = 0.02, 256

local SERVICE = [[return function(request)
  return { delay = %s, body = '{"id":"' .. request.path:sub(8) .. '","tier":"gold"}' }
end]]

local PIPELINE = [[local ls = require "luastream"
ls.from("calls.ndjson"):map(function(doc)
  doc.account = ls.http.get(arg[1] .. "/users/" .. doc.user.id):json()
  return doc
end, { concurrency = %d }):to("out.ndjson")]]

local CHECK =
  [[jq -c '.account = {id: (.user.id | tostring), tier: "gold"}' calls.ndjson >expected.ndjson &&
  test -s expected.ndjson && jq -c . out.ndjson | cmp - expected.ndjson]]

local function http(name)
  local count, lines = math.ceil(settings.count * 0.2), {}
  documents.events(count, settings.documents, function(json) lines[#lines + 1] = json .. "\n" end)
  process.write("calls.ndjson", table.concat(lines))
  process.write("calls.lua", PIPELINE:format(CONCURRENCY))
  local service, url = services.http(SERVICE:format(DELAY))

  local ours = ("'%s/build/luastream' calls.lua %s"):format(settings.root, url)
  process.run(ours .. " && " .. CHECK)
  local times = measure.commands({ ours = ours }, function() os.remove "out.ndjson" end)
  service:stop()
  report.share(name, count / times.ours.wall, "256 calls every 20 ms", CONCURRENCY / DELAY, 85)
end

return { { "http", http } }
