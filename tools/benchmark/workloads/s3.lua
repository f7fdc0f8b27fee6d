--- Objects in MinIO, which shares the machine. A time is that of the whole process.
local Bucket = require "bucket"
local documents = require "documents"
local events = require "events"
local measure = require "measure"
local process = require "process"
local report = require "report"
local settings = require "settings"

local ARCHIVES, SMALL_OBJECTS, EXPANDED_BYTES, BUDGET_MEGABYTES = 16, 5000, 2e9, 64

--- Fails unless our output is what jq makes of the input, in any order.
local function verify(command, input)
  process.run(
    ("%s | %s | sort >expected.ndjson && test -s expected.ndjson"):format(input, events.jq "edit")
  )
  process.run(command .. " && jq -c . out.ndjson | sort | cmp - expected.ndjson")
end

local function remove_output() os.remove "out.ndjson" end

local function archives(name)
  local bucket = Bucket.new "archives"
  local function as_entry(json, id) return documents.tar_entry(("events/%d.json"):format(id), json) end
  events.pipe_to(
    "gzip >archives/1.tar.gz",
    math.ceil(settings.count * 2 / ARCHIVES),
    as_entry,
    documents.TAR_END
  )
  process.run(
    ("for n in $(seq 2 %d); do cp archives/1.tar.gz archives/$n.tar.gz; done"):format(ARCHIVES)
  )
  bucket:upload(("archives/[1-%d].tar.gz"):format(ARCHIVES))

  local ours = events.luastream("edit", bucket.address, "out.ndjson")
  verify(ours, "cat archives/* | tar -xziO")
  local times = measure.commands(
    { ours = ours, other = events.luastream("edit", "archives/*", "out.ndjson") },
    remove_output
  )
  for _, clock in ipairs { "wall", "cpu" } do
    report.race(name, {
      ours = times.ours,
      other = times.other,
      against = "the same on disk",
      clock = clock,
      target = 0.8,
    })
  end
  local stalled = "%s "
    .. events.luastream("edit", bucket.address, "-")
    .. " | (sleep 2; cat >/dev/null)"
  report.at_most(
    name,
    measure.megabytes(stalled),
    "8 at once, sink stalled 2 s",
    nil,
    BUDGET_MEGABYTES,
    "MB"
  )
end

local function small(name)
  local bucket = Bucket.new "small"
  documents.events(SMALL_OBJECTS, settings.documents, function(json, id)
    local file = assert(io.open(("small/%d.json"):format(id % SMALL_OBJECTS), "w"))
    assert(file:write(json, "\n"))
    file:close()
  end)
  local all = ("[0-%d].json"):format(SMALL_OBJECTS - 1)
  bucket:upload("small/" .. all)

  local ours = events.luastream("edit", bucket.address, "out.ndjson")
  verify(ours, "cat small/*")
  local fetch = ("%s --no-progress-meter -Z --parallel-max 8 '%s/%s' >out.ndjson"):format(
    bucket.curl,
    bucket.url,
    all
  )
  local times = measure.commands({ ours = ours, curl = fetch }, remove_output)
  report.rate(
    name,
    SMALL_OBJECTS / times.ours.wall,
    "curl, 8 at once, no listing",
    SMALL_OBJECTS / times.curl.wall
  )
end

local function memory(name)
  local bucket, file = Bucket.new "large", assert(io.open(events.file()))
  local copies = math.ceil(EXPANDED_BYTES / file:seek "end")
  file:close()
  process.run(
    ("tar c %s | gzip -1 >large/part; for _ in $(seq %d); do cat large/part; done >large/all.tar.gz"):format(
      events.file(),
      copies
    )
  )
  bucket:upload "large/all.tar.gz"
  process.run "rm -r large"
  local count = " | wc -l | grep -qx " .. copies * settings.count
  local megabytes =
    measure.megabytes("%s " .. events.luastream("edit", bucket.address, "-") .. count)
  report.at_most(name, megabytes, "an archive of 2 GB", nil, BUDGET_MEGABYTES, "MB")
end

return { { "s3", archives }, { "s3-small", small }, { "s3-memory", memory } }
