-- pipelines/s3_archives.lua, from real S3 events to a real broker.
local aws = require "aws"
local documents = require "documents"
local kafka = require "kafka"
local servers = require "servers"

local ARCHIVES, DOCUMENTS, KILLS = 200, 100, 8

describe("pipelines/s3_archives.lua #integration", function()
  local box = require "sandbox"()

  it("gets every document to Kafka while two instances are killed and downloads are cut", function()
    servers.start "kafka"
    math.randomseed(tonumber(os.getenv "LUASTREAM_SEED") or 1)
    local queue, topic, names = aws.queue(box), kafka.topic(4), {}
    local bucket = aws.bucket(box, "aws"):notify_to("Queue", queue.arn)
    for archive = 1, ARCHIVES do
      local entries = {}
      for n = 1, DOCUMENTS do
        entries[n] = documents.tar_entry(n .. ".json", ('{"archive":%d,"n":%d}'):format(archive, n))
      end
      box:write(archive .. ".tar", table.concat(entries) .. documents.TAR_END)
      names[archive] = archive .. ".tar.gz"
    end
    box:output "gzip *.tar"
    bucket:upload(names)

    local proxy = aws.proxy(
      box,
      bucket.endpoint,
      "",
      "reply.cut_after = math.random() < 0.5 and math.random(#reply.body) - 1 or nil"
    )
    local function start()
      local command =
        "luastream '%s/pipelines/s3_archives.lua' 's3://%s?endpoint=%s&visibility=3' %s %s"
      return box:spawn(command:format(box.root, bucket.name, proxy.url, queue.url, topic.name))
    end
    local instances = { start(), start() }
    for kill = 1, KILLS do
      box.eventually(function() return queue:size() <= ARCHIVES * (1 - kill / (KILLS + 2)) end, 60)
      box.sleep(math.random() * 0.1)
      local victim = math.random(2)
      assert.equal(137, instances[victim]:stop "KILL", instances[victim]:log())
      instances[victim] = start()
    end
    box.eventually(function() return queue:size() == 0 end, 60)
    assert.same({ 0, 0 }, { instances[1]:stop(), instances[2]:stop() })

    local seen, distinct, resumed = {}, 0, 0
    for key, value in topic:kcat("-f '%k %s\\n'"):gmatch "(%S+) (%S+)" do
      assert.equal(("%s.tar.gz:%s.json:1"):format(value:match '^{"archive":(%d+),"n":(%d+)}$'), key)
      distinct, seen[key] = distinct + (seen[key] and 0 or 1), true
    end
    for _, headers in ipairs(proxy:each "headers") do
      resumed = resumed + (headers.range and 1 or 0)
    end
    assert.equal(ARCHIVES * DOCUMENTS, distinct)
    assert.is_true(resumed > ARCHIVES / 4, resumed)
  end)
end)
