--- The rivals that move records from topic to topic, each in a consumer group of its own.
--- A relay is a `function(input, output)` that starts one and returns it, as `process.start` does.
local events = require "events"
local process = require "process"
local services = require "services"
local settings = require "settings"

local relays = {}

local function group_for(output) return "to-" .. output.name end

function relays.luastream(job)
  return function(input, output)
    local source = input.address .. "?group=" .. group_for(output)
    return process.start(events.luastream(job, source, output.address))
  end
end

function relays.bare_loop(input, output)
  local command = "'%s/build/bare_loop' %s %s %s %s"
  return process.start(
    command:format(settings.root, input.brokers, group_for(output), input.name, output.name)
  )
end

local function start_jvm(brokers, job)
  services.need("javac", "default-jdk-headless")
  local classes = ("'%s/build/kafka/*:streams'"):format(settings.root)
  process.run "rm -rf streams && mkdir streams && mkfifo streams/orders streams/answers"
  local source = ("'%s/tools/benchmark/StreamsPeer.java'"):format(settings.root)
  process.run(("javac -proc:none -cp %s -d streams %s"):format(classes, source))
  local command = "java -Xms1g -Xmx1g -XX:+UseParallelGC"
    .. " -Dorg.slf4j.simpleLogger.defaultLogLevel=error"
    .. " -cp %s StreamsPeer %s %s <streams/orders >streams/answers"
  return process.start(command:format(classes, brokers, job))
end

--- Returns a relay whose runs share one JVM, and a function that ends that JVM.
function relays.kafka_streams(brokers, job)
  local jvm = start_jvm(brokers, job)
  local orders = assert(io.open("streams/orders", "w"))
  local answers = assert(io.open "streams/answers")
  local function order(...)
    jvm:assert_running()
    orders:write(table.concat({ ... }, " "), "\n")
    orders:flush()
  end

  local run = setmetatable({}, { __index = jvm })
  function run.stop()
    order "stop"
    assert(answers:read() == "stopped", "Kafka Streams failed")
  end

  local function relay(input, output)
    order(group_for(output), input.name, output.name)
    return run
  end
  local function close()
    jvm:stop()
    orders:close()
    answers:close()
  end
  return relay, close
end

return relays
