local aws = require "aws"
local documents = require "documents"
local serve = require "http"

describe("the S3 sink #integration", function()
  if aws.lacks_minio() then return end
  local box, bucket = require "sandbox"(), nil

  before_each(function() bucket = aws.bucket(box, "minio") end)

  local function copy(from, address, options)
    return box:run(("ls.from(%s):to(%q, %s)"):format(from, address, options or "{}"))
  end

  local function through(proxy)
    return ("s3://%s/out.ndjson?endpoint=%s"):format(bucket.name, proxy.url)
  end

  --- The keys, with a star for the time and the random part.
  local function shapes()
    local keys = bucket:keys()
    for i, key in ipairs(keys) do
      keys[i] = key:gsub("%d+T%d+%.%d%d%dZ%-%x+", "*")
    end
    return keys
  end

  it("rolls gzip objects by count, and never takes a name twice", function()
    for _ = 1, 2 do
      assert.equal(0, copy("{ 1, 2, 3, 4, 5 }", bucket:address("a b.com", "batch.count=2")).status)
    end
    assert.same({ "a b.com/*.ndjson.gz", 6 }, { shapes()[1], #shapes() })
    assert.equal(
      ("1 2\n3 4\n5\n"):rep(2),
      bucket:contents [[each() { for f; do zcat $f | xargs; done; }; each]]
    )
  end)

  it("rolls by bytes, and lets a larger message go alone", function()
    copy(
      '{ "aaa", "bbb", "cccccccccccc", "d" }',
      bucket:address("", "compression=none&batch.bytes=8")
    )
    assert.equal(
      "aaa bbb\ncccccccccccc\nd\n",
      bucket:contents [[each() { for f; do xargs <$f; done; }; each]]
    )
  end)

  it("takes the format from an extension, and gives each CSV object its header", function()
    copy(
      "{ { a = 1, b = 'x' }, { a = 2, b = 'y' } }",
      bucket:address("day/rows.csv.zst", "batch.count=1")
    )
    assert.same({ "day/rows-*.csv.zst", "day/rows-*.csv.zst" }, shapes())
    assert.equal("a,b\n1,x\na,b\n2,y\n", bucket:contents("zstd -dc"):gsub("\r", ""))
  end)

  it("writes bytes as they are, and nothing without messages", function()
    copy("{}", bucket:address "none")
    copy('{ "a\\0", "b" }', bucket:address("raw.bin", "format=bytes&batch.count=1"))
    assert.same({ 2, "a\0b" }, { #bucket:keys(), bucket:contents() })
  end)

  it("rolls by period, and on SIGTERM", function()
    local endless =
      "ls.from(function() if n then ls.sleep(60) end n = 1 return n end):map(function(n) print 'read' return n end):to(%q)"
    box:start(endless:format(bucket:address("a", "batch.period=100ms")))
    box.eventually(function() return bucket:keys()[1] end, 5)
    local process = box:start(endless:format(bucket:address "b"))
    process:await_log "read"
    assert.same({ 1, 0, 2 }, { #bucket:keys(), process:stop(), #bucket:keys() })
  end)

  it("sends a large object in parts, in flat memory #memory", function()
    box:numbered("in", 100000)
    box:script(("ls.from('-'):to(%q)"):format(bucket:address("out.ndjson", "batch.bytes=1GiB")))
    local megabytes = box:peak "cat in in in in in | PEAK luastream p.lua"
    assert.equal(1, #bucket:keys())
    assert.equal(box:output "cat in in in in in | cksum", bucket:contents "cksum <")
    assert.is_true(megabytes < 64, megabytes)
  end)

  it("copies eight archives at once in under 64 MB, also while it is stalled #memory", function()
    local input, entries = aws.bucket(box, "minio"), {}
    for n = 1, 30000 do
      entries[n] =
        documents.tar_entry(n .. ".json", ('{"n":%d,"pad":"%s"}'):format(n, ("x"):rep(300)))
    end
    box:write("in", table.concat(entries) .. documents.TAR_END)
    box:output "gzip -1 in"
    input:upload({ "1", "2", "3", "4", "5", "6", "7", "8" }, "in.gz")
    local silent = serve(box, 'return { fault = "silence" }')
    local script = "ls.from(%q):map(function(doc) doc.n = -doc.n return doc end):to(%q)"
    box:script(script:format(input:address(), bucket:address "out.ndjson"))
    local stalled = box:start(script:format(input:address(), through(silent)))
    local megabytes = box:peak "PEAK luastream p.lua"
    assert.equal(240000, tonumber(bucket:contents 'each() { cat "$@" | wc -l; }; each'))
    assert.is_not_nil(silent:requests()[1])
    assert.is_true(
      math.max(megabytes, stalled:peak()) * 1.024 < 64,
      megabytes .. " " .. stalled:peak()
    )
  end)

  it("takes dead letters, which can be replayed from there", function()
    local letters = bucket:address "failed"
    local script =
      "ls.from({ 1, 2 }):map(function(n) return n == 1 and n or error 'no' end):dead_letter(%q, { when = next }):to '-'"
    assert.same({ "1" }, box:lines(script:format(letters)))
    assert.same({ "2" }, (box:messages(letters, "{ format = 'dead_letter' }")))
  end)

  it("has its source acknowledged only after the upload, which it tries until it works", function()
    local input = aws.bucket(box, "minio"):put("a", "1")
    local proxy = aws.proxy(
      box,
      bucket.endpoint,
      ('if not io.open "up" then return %s end'):format(aws.error(200, "InternalError"))
    )
    local process =
      box:start(("ls.from(%q):to(%q)"):format(input:address("", "delete=true"), through(proxy)))
    box.eventually(function() return proxy:requests()[3] end)
    assert.same({ "a" }, input:keys())
    box:write("up", "")
    assert.same({ 0, {}, "1\n" }, { process:await(), input:keys(), bucket:contents() })
  end)

  it("fails, acknowledging nothing, if it may not write", function()
    local input = aws.bucket(box, "minio"):put("a", "1")
    local result =
      copy(("%q"):format(input:address("", "delete=true")), bucket:address("out", "anonymous=true"))
    assert.same({ 1, { "a" } }, { result.status, input:keys() })
    assert.matches("s3:PutObject on arn:aws:s3:::%S+/out/%S+ is denied: AccessDenied", result.err)
  end)

  it("gives its messages to the new code under --watch, if it is down and replaced", function()
    local script =
      "local n = 0 ls.from(function() n = n + 1 ls.sleep(n > 3 and 60 or 0) return n end):to(%q, { batch = { count = 1 } })"
    local process =
      box:start(script:format(through(serve(box, "return { status = 503 }"))), "--watch")
    process:await_log "WARN waiting for"
    process:reload(script:format(bucket:address "out.ndjson"))
    box.eventually(function() return bucket:keys()[3] end, 10)
    assert.equal("1\n2\n3\n", bucket:contents())
  end)

  describe("in a multipart upload", function()
    local function upload(handler)
      box:numbered("in", 20000)
      local mock = serve(
        box,
        handler
          .. [[
        if request.target:find "?uploads=" then
          return { body = "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>" }
        end
        return { headers = { "ETag: \"e\"" }, body = request.method == "POST" and " <CompleteMultipartUploadResult/>" or "" }]]
      )
      local result = copy("'in'", through(mock))
      return result, table.concat(mock:each "method", " ")
    end

    it("does not take an error that follows status 200 for success", function()
      local result, calls =
        upload(("if number == 4 then return %s end"):format(aws.error(200, "InternalError")))
      assert.same({ 0, "POST PUT PUT POST POST" }, { result.status, calls })
    end)

    it("sees that an upload was completed whose reply was lost", function()
      local result, calls = upload(
        ("if number == 4 then return { status = 502 } elseif number == 5 then return %s end"):format(
          aws.error(404, "NoSuchUpload")
        )
      )
      assert.same({ 0, "POST PUT PUT POST POST HEAD" }, { result.status, calls })
    end)

    it("aborts and fails if the store has dropped a part", function()
      local result, calls =
        upload(("if number == 3 then return %s end"):format(aws.error(404, "NoSuchUpload")))
      assert.same({ 1, "POST PUT PUT DELETE" }, { result.status, calls })
      assert.matches("the upload of out%S+ was dropped", result.err)
    end)
  end)
end)
