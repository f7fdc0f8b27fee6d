--- The sources and sinks that spec/integration/conformance_spec.lua runs. A new connector adds one
--- fixture here, and gets every scenario that its abilities allow.
local aws = require "aws"
local kafka = require "kafka"
local serve = require "http"
local servers = require "servers"

--- What a source is to give: messages 1 to `count`. Those of one lane must stay in order.
---@class spec.Messages
---@field count integer
---@field lanes integer
---@field padding integer
---@field lines string[] each as JSON

---@class spec.SourceFixture
---@field name string
---@field open fun(box: table, messages: spec.Messages): spec.Input
---@field lanes integer? how many files or partitions it spreads messages over
---@field server string? for tools/services
---@field replays boolean? a new run gets what was not delivered
---@field remembers boolean? a new run does not get what was acknowledged
---@field repeats boolean? but it gets all of an object that a drain left unfinished

---@class spec.Input
---@field code string the arguments of `ls.from`
---@field redirect (fun(): string)? prepares a run, and gives the end of its command
---@field taken (fun(): integer)? unless it replays: how many messages a stopped run took
---@field acknowledged (fun(): integer)? if it remembers

---@class spec.SinkFixture
---@field name string
---@field open fun(box: table): spec.Output
---@field server string? for tools/services
---@field crashes boolean? it has a server of its own instead
---@field replaces boolean? it shows nothing before a clean end
---@field stalls boolean? its reader can hold it up

---@class spec.Output
---@field code string the arguments of `:to`
---@field redirect (fun(): string)? prepares a run, and gives the end of its command
---@field lines fun(): string[] all that has arrived, once no run is left
---@field stall function? if it stalls
---@field resume function? if it stalls
---@field own_server { crash: function, start: function }? if it crashes

local function quoted(text) return ("%q"):format(text) end

local function new_pipe(box)
  local pipe = servers.unique "pipe"
  box:output("mkfifo " .. pipe)
  return pipe
end

local function write_lane(box, path, messages, lane)
  local file = assert(io.open(box:path(path), "wb"))
  for n = lane + 1, messages.count, messages.lanes do
    assert(file:write(messages.lines[n], "\n"))
  end
  assert(file:close())
end

local function file_output(box, options)
  local path = servers.unique "out"
  return {
    code = quoted(path) .. ", " .. options,
    lines = function() return box.split(box:read(path) or "") end,
  }
end

--- A bucket in MinIO, with an object for each lane.
local function bucket_of(box, messages)
  local bucket, keys = aws.bucket(box, "minio"), {}
  for lane = 0, messages.lanes - 1 do
    keys[lane + 1] = bucket.name .. "." .. lane
    write_lane(box, keys[lane + 1], messages, lane)
  end
  return bucket:upload(keys), keys
end

---@type spec.SourceFixture[]
local sources = {
  {
    name = "files",
    lanes = 2,
    replays = true,
    open = function(box, messages)
      local prefix = servers.unique "in"
      for lane = 0, messages.lanes - 1 do
        write_lane(box, prefix .. "." .. lane, messages, lane)
      end
      return { code = quoted(prefix .. ".*") }
    end,
  },
  {
    name = "stdin",
    open = function(box, messages)
      local path, pipe = servers.unique "in", new_pipe(box)
      write_lane(box, path, messages, 0)
      return {
        code = quoted "-",
        redirect = function()
          -- The writer holds both ends, so what a run leaves in the pipe can be counted.
          box:spawn(("cat %s 1<>%s"):format(path, pipe))
          return "<" .. pipe
        end,
        taken = function() return messages.count - tonumber(box:output("wc -l <" .. pipe)) end,
      }
    end,
  },
  {
    name = "a Lua list",
    replays = true,
    open = function(_, messages)
      local code = [[(function()
        local list, pad = {}, ("x"):rep(%d)
        for n = 1, %d do list[n] = { lane = 0, n = n, pad = pad } end
        return list
      end)()]]
      return { code = code:format(messages.padding, messages.count) }
    end,
  },
  {
    name = "a Lua function",
    open = function(box, messages)
      local tally = servers.unique "tally"
      local code = [[(function()
        local n, pad, tally = 0, ("x"):rep(%d), io.open(%q, "a")
        tally:setvbuf "no"
        return function()
          if n == %d then return nil end
          n = n + 1
          tally:write "."
          return { lane = 0, n = n, pad = pad }
        end
      end)()]]
      return {
        code = code:format(messages.padding, tally, messages.count),
        taken = function() return #box:read(tally) end,
      }
    end,
  },
  {
    name = "Kafka",
    lanes = 3,
    server = "kafka",
    replays = true,
    remembers = true,
    open = function(_, messages)
      local topic, group, records = kafka.topic(messages.lanes), servers.unique "group", {}
      for n, line in ipairs(messages.lines) do
        records[n] = { value = line, partition = (n - 1) % messages.lanes }
      end
      topic:send(records)
      return {
        code = quoted(("%s?group=%s&rdkafka.session.timeout.ms=3000"):format(topic, group)),
        acknowledged = function() return topic:committed(group) end,
      }
    end,
  },
  {
    name = "a stream",
    replays = true,
    remembers = true,
    open = function(box, messages)
      local name = servers.unique "in"
      write_lane(box, name, messages, 0)
      box:lines(("ls.from(%q):to 'stream:%s'"):format(name, name))
      return {
        code = quoted(("stream:%s?group=g"):format(name)),
        acknowledged = function()
          return tonumber(box:output("luastream streams"):match " g +(%d+)")
        end,
      }
    end,
  },
  {
    name = "S3",
    lanes = 50,
    server = "minio",
    replays = true,
    open = function(box, messages) return { code = quoted(bucket_of(box, messages):address()) } end,
  },
  {
    name = "S3 through SQS",
    lanes = 50,
    server = "minio",
    replays = true,
    remembers = true,
    repeats = true,
    open = function(box, messages)
      local bucket, keys = bucket_of(box, messages)
      local queue = aws.queue(box):announce(bucket, keys)
      return {
        code = quoted(bucket:address("", "visibility=2&sqs=" .. queue.url)),
        acknowledged = function() return #keys - queue:size() end,
      }
    end,
  },
}

---@type spec.SinkFixture[]
local sinks = {
  {
    name = "a replaced file",
    replaces = true,
    open = function(box) return file_output(box, "{}") end,
  },
  {
    name = "an appended file",
    open = function(box) return file_output(box, "{ append = true }") end,
  },
  {
    name = "stdout",
    stalls = true,
    open = function(box)
      local readers = {}
      return {
        code = quoted "-",
        redirect = function()
          local pipe = new_pipe(box)
          readers[#readers + 1] = box:spawn("cat " .. pipe)
          return ">" .. pipe
        end,
        lines = function()
          local lines = {}
          for _, reader in ipairs(readers) do
            reader:await()
            for _, line in ipairs(box.split(box:read(reader.name .. ".out"))) do
              lines[#lines + 1] = line
            end
          end
          return lines
        end,
        stall = function() readers[#readers]:signal "STOP" end,
        resume = function() readers[#readers]:signal "CONT" end,
      }
    end,
  },
  {
    name = "Kafka",
    server = "kafka",
    stalls = true,
    open = function()
      local topic = kafka.topic(3)
      return {
        code = quoted(topic.address) .. ', { key = "lane" }',
        lines = function() return topic:values() end,
        stall = function() servers.freeze "kafka" end,
        resume = function() servers.thaw "kafka" end,
      }
    end,
  },
  {
    name = "a stream",
    open = function(box)
      local address = "stream:" .. servers.unique "out"
      return {
        code = quoted(address),
        lines = function() return box:lines(("ls.from %q:to '-'"):format(address), "--until-end") end,
      }
    end,
  },
  {
    name = "HTTP",
    crashes = true,
    stalls = true,
    open = function(box)
      local server = serve(box)
      return {
        code = quoted(server.url)
          .. ', { format = "lines", batch = { count = 200, period = "10ms" } }',
        lines = function() return box.split(table.concat(server:each "body")) end,
        stall = function() server.process:signal "STOP" end,
        resume = function() server.process:signal "CONT" end,
        own_server = server,
      }
    end,
  },
  {
    name = "S3",
    server = "minio",
    stalls = true,
    open = function(box)
      local bucket = aws.bucket(box, "minio")
      return {
        code = quoted(bucket:address("", "batch.count=200")),
        lines = function() return box.split(bucket:contents "zcat") end,
        stall = function() servers.freeze "minio" end,
        resume = function() servers.thaw "minio" end,
      }
    end,
  },
}

local function finder(fixtures)
  return function(name)
    for _, fixture in ipairs(fixtures) do
      if fixture.name == name then return fixture end
    end
    error("no fixture is named " .. name)
  end
end

return { sources = sources, sinks = sinks, source = finder(sources), sink = finder(sinks) }
