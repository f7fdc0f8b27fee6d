--- Other tools that can do the jobs of pipeline.lua. Their configurations are in peers/.
---
--- A peer has a `name`, the `program` that must be on PATH, and a `version` command, which may
--- need `build` to have run. `command(job, input)` writes out.ndjson, or is nil if the peer
--- has no fair way to do that job.
local events = require "events"
local settings = require "settings"

local function quoted_path(name)
  return ("'%s/tools/benchmark/peers/%s'"):format(settings.root, name)
end

--- For a peer that reads only lines of JSON, from stdin.
local function fed(input, command)
  if input:find "%.tar%.gz$" then return ("tar -xzOf %s | %s"):format(input, command) end
  return ("%s <%s"):format(command, input)
end

local benthos = {
  name = "Benthos",
  program = "go",
  build = ('go build -C %s -o "$PWD/benthos"'):format(quoted_path "benthos"),
  version = "go version -m benthos | grep redpanda-data/benthos",
  command = function(job, input)
    local threads = job == "aggregate" and 1 or -1 -- one for each core
    local command = "GOGC=400 JOB=%s INPUT=%s THREADS=%d ./benthos run %s"
    return command:format(job, input, threads, quoted_path "benthos/jobs.yaml")
  end,
}

local jq = {
  name = "jq",
  program = "jq",
  version = "jq --version",
  command = function(job, input) return fed(input, events.jq(job) .. " >out.ndjson") end,
}

local fluent_bit = {
  name = "Fluent Bit",
  program = "fluent-bit",
  version = "fluent-bit --version",
  command = function(job, input)
    return fed(
      input,
      ("JOB=%s fluent-bit -q -c %s"):format(job, quoted_path "fluent-bit/jobs.yaml")
    )
  end,
}

local vector = {
  name = "Vector",
  program = "vector",
  version = "vector --version",
  command = function(job, input)
    if job == "aggregate" then return nil end -- its `reduce` emits only when a group ends
    local ends, transform = quoted_path "vector/ends.yaml", quoted_path("vector/" .. job .. ".yaml")
    return fed(input, ("vector -q --config %s --config %s >out.ndjson"):format(ends, transform))
  end,
}

return { benthos, jq, fluent_bit, vector }
