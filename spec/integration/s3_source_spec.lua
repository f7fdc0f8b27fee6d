-- Listing and reading. MinIO checks each signature; a mock or a proxy adds the faults.
local aws = require "aws"
local serve = require "http"

local function sorted(list)
  table.sort(list)
  return list
end

describe("the S3 source #integration", function()
  if aws.lacks_minio() then return end
  local box, bucket = require "sandbox"(), nil

  before_each(function() bucket = aws.bucket(box, "minio") end)

  local function keys_read(address)
    return box:lines(
      ("ls.from(%q):map(function(_, msg) return msg.source.object end):to '-'"):format(address)
    )
  end

  local function through(proxy) return ("s3://%s?endpoint=%s"):format(bucket.name, proxy.url) end

  it("lists and fetches odd keys", function()
    local keys =
      sorted { "d=1/a b+c%.gz", "d=1/é😀", "d=1/!*'()&?#:@,;$~", "d=1/%41", "d=1/<a>\1" }
    box:write("doc", "{}")
    bucket:upload(keys, "doc")
    assert.same(keys, keys_read(bucket:address("d=1/", "concurrency=1")))
    assert.same({ "d=1/a b+c%.gz" }, keys_read(bucket:address "d=1/a b+"))
  end)

  it("leaves dots and doubled slashes in a key as they are", function()
    local lenient = aws.bucket(box, "aws"):put("plain", '"wrong"')
    box:output(
      ([[for key in x/../plain x//y; do curl -sSf --path-as-is -X PUT -H Content-Type:text/plain -d '"right"' \
      -H 'x-amz-acl: public-read' "%s/%s/$key"; done]]):format(lenient.endpoint, lenient.name)
    )
    assert.same({ '"right"', '"right"' }, (box:messages(lenient:address "x/")))
  end)

  it("follows a listing over its pages, and has a batch let go of thousands of objects", function()
    local keys = {}
    for n = 1, 4100 do
      keys[n] = ("a+b/%04d"):format(n)
    end
    box:write("doc", "{}")
    assert.same(keys, sorted(keys_read(bucket:upload(keys, "doc"):address())))
    local script = "ls.from(%q):batch({ count = 1e6 }):map(function(list) return #list end):to '-'"
    local first = tonumber(box:lines(script:format(bucket:address()))[1])
    assert.is_true(first > 4000 and first <= 4096, first)
  end)

  it("takes a prefix as it is, but a whole key for that object", function()
    box:write("doc", "{}")
    bucket:upload({ "logs/1", "logs-old/1", "users", "users.old" }, "doc")
    assert.same({ "logs-old/1", "logs/1" }, sorted(keys_read(bucket:address "logs")))
    assert.same({ "logs/1" }, keys_read(bucket:address "logs/"))
    assert.same({ "users" }, keys_read(bucket:address "users"))
  end)

  it("fails, and keeps an old output, if there is no such bucket or prefix", function()
    box:write("out", "old")
    for address, complaint in pairs {
      [bucket:address "typo"] = "typo: it has no objects",
      ["s3://absent?endpoint=" .. bucket.endpoint] = "s3:ListBucket on arn:aws:s3:::absent failed: NoSuchBucket",
    } do
      local result = box:run(("ls.from(%q):to 'out'"):format(address))
      assert.same({ 1, "old" }, { result.status, box:read "out" })
      assert.matches(complaint, result.err, 1, true)
    end
  end)

  it("decodes as the file source does, whatever Content-Encoding says", function()
    box:output [[printf 'a;b\n1;2\n' | gzip >rows.csv.gz; echo '[1,2]' >list.json; : >empty
      echo 3 | gzip >joined.gz; echo 4 | gzip >>joined.gz
      mkdir d; echo 5 >d/a.json; echo junk >d/._a.json; ln -s a.json d/link; tar czf one.tgz d
      echo 6 >b; tar cz b | cat one.tgz - >joined.tgz; echo 7 >c; zip -q c.zip c; echo 8 | zstd -q >n.zst]]
    bucket:upload { "list.json", "empty", "joined.gz", "joined.tgz", "c.zip", "n.zst" }
    bucket:curl("-T rows.csv.gz -H 'Content-Encoding: gzip'", "/rows.csv.gz")
    local messages, letters = box:messages(bucket:address())
    assert.same({ "1", "2", "3", "4", "5", "6", "7", "8", '{"a":"1","b":"2"}' }, sorted(messages))
    assert.same({}, letters)
  end)

  it("fails a damaged object by bucket, key and entry, and does not delete it", function()
    box:numbered("a.json", 2000)
    box:output [[echo '{"n":' >b.json; tar czf broken-entry a.json b.json; gzip -k a.json; head -c -12 a.json.gz >cut-gzip
      echo 1 >c.json; tar c c.json a.json | head -c 1024 >cut-tar || true]]
    local packed = box:read "a.json.gz"
    box:write(
      "flipped",
      packed:sub(1, -7) .. string.char(bit.bxor(packed:byte(-6), 1)) .. packed:sub(-5)
    )
    bucket:upload { "broken-entry", "cut-gzip", "cut-tar", "flipped" }

    local result = box:run(("ls.from(%q):to '/dev/null'"):format(bucket:address "broken"))
    assert.equal(1, result.status)
    assert.matches(
      ("cannot decode s3://%s/broken-entry entry b.json line 1"):format(bucket.name),
      result.err,
      1,
      true
    )

    local _, letters = box:messages(bucket:address("", "delete=true&concurrency=1"))
    for i, letter in ipairs(letters) do
      assert.equal(bucket.name, letter.source.bucket)
      letters[i] = letter.source.object .. " " .. (letter.source.entry or letter.error)
    end
    assert.same({
      "broken-entry b.json",
      "cut-gzip the gzip data is cut short",
      "cut-tar the tar data is cut short",
      "flipped the gzip data is damaged: its checksum does not match",
    }, letters)
    assert.same({ "cut-gzip", "cut-tar", "flipped" }, bucket:keys())
  end)

  it(
    "with delete, appends to a file, and keeps what has failed or was replaced meanwhile",
    function()
      bucket:put("1", "1"):put("2", "2"):put("3", "3")
      box:write("out", "0\n")
      local process = box:start(([[ls.from(%q):map(function(n)
      if n == 2 then print "at 2" os.execute "until [ -e go ]; do sleep 0.01; done" end
      return n < 3 and n or error "three"
    end):to "out"]]):format(bucket:address("", "delete=true&concurrency=1")))
      process:await_log "at 2"
      bucket:put("2", "22")
      box:write("go", "")
      assert.same(
        { 1, "0\n1\n2\n", { "2", "3" } },
        { process:await(), box:read "out", bucket:keys() }
      )
    end
  )

  it("does not delete an object of which take has left some", function()
    bucket:put("a", "1"):put("b", "2 3"):put("c", "4")
    local address = bucket:address("", "delete=true&concurrency=1")
    assert.same({ "1", "2" }, box:lines(("ls.from(%q):take(2):to '-'"):format(address)))
    assert.same({ "b", "c" }, bucket:keys())
  end)

  it("serves ls.read in the order of keys, deleting nothing and keeping no descriptor", function()
    bucket:put("a.csv", "n\n1\n"):put("b.csv", "n\n2\n")
    local lines = box:lines(
      ([[local function descriptors() return io.popen("ls /proc/$PPID/fd | grep -c ."):read "*n" end
      local rows, before = ls.read(%q), descriptors()
      for _ = 1, 20 do rows = ls.read(%q) end
      ls.from({ rows, descriptors() - before < 5 }):to "-"]]):format(
        bucket:address(),
        bucket:address("", "delete=true")
      )
    )
    assert.same({ '[{"n":"1"},{"n":"2"}]', "true" }, lines)
    assert.equal(2, #bucket:keys())
  end)

  it("resumes a download that is cut again and again, in silence", function()
    box:numbered("in", 3000)
    bucket:upload { "in" }
    local proxy =
      aws.proxy(box, bucket.endpoint, "", 'reply.cut_after = request.path:find "/in$" and 100000')
    box:output(("luastream -e '' '%s' 2>log | cmp - in; test ! -s log"):format(through(proxy)))
    assert.equal("bytes=900000-", proxy:each("headers")[11].range)
  end)

  it("fails an object that is replaced, or sent from its start, while it is resumed", function()
    box:numbered("in", 100)
    bucket:upload { "in" }
    for reply, complaint in pairs {
      [aws.error(412, "PreconditionFailed")] = "the object was replaced while it was read",
      ['{ body = "1" }'] = "the server does not send the bytes that were asked for",
    } do
      local before = ('if request.headers["if-match"] then return %s end'):format(reply)
      local proxy = aws.proxy(
        box,
        bucket.endpoint,
        before,
        'reply.cut_after = request.path:find "/in$" and 1000'
      )
      local messages, letters = box:messages(through(proxy))
      assert.same({ 3, 1, complaint }, { #messages, #letters, letters[1].error })
    end
  end)

  it("waits out throttling, resets and silence, and says so once", function()
    bucket:put("a", "1")
    local faults = ('local faults = { [2] = %s, [3] = { fault = "reset" }, [4] = { fault = "silence" }, [5] = { status = 500 } }'):format(
      aws.error(503, "SlowDown")
    )
    local proxy =
      aws.proxy(box, bucket.endpoint, faults .. " if faults[number] then return faults[number] end")
    local result = box:shell(("luastream -e '' '%s&timeout=1'"):format(through(proxy)))
    assert.same({ 0, "1\n" }, { result.status, result.out })
    assert.matches(
      "^%S+ WARN waiting for %S+ s3:GetObject failed: SlowDown: so it is\n%S+ INFO %S+ is back[^\n]*\n$",
      result.err
    )
  end)

  it("never takes denied access for a bad object", function()
    bucket:put("a", "1"):put("b", "2")
    local function start(key)
      local denial = ('if request.path:find "/%s$" and not io.open "allowed" then return %s end'):format(
        key,
        aws.error(403, "AccessDenied")
      )
      return box:start(
        ("ls.from(%q, { concurrency = 1 }):catch('log'):to '-'"):format(
          through(aws.proxy(box, bucket.endpoint, denial))
        )
      )
    end
    local at_first = start "a"
    assert.equal(1, at_first:await())
    assert.matches(
      ("s3:GetObject on arn:aws:s3:::%s/a is denied: AccessDenied"):format(bucket.name),
      at_first:log(),
      1,
      true
    )
    local later = start "b"
    later:await_log "WARN waiting for .*/b is denied"
    box:write("allowed", "")
    assert.same({ 0, "1\n2\n" }, { later:await(), later:output() })
  end)

  it("follows a bucket to its region, once", function()
    bucket:put("a", "1")
    for _, reply in ipairs {
      '{ status = 301, headers = { "x-amz-bucket-region: eu-north-1" } }',
      aws.error(400, "AuthorizationHeaderMalformed", "<Region>eu-north-1</Region>"),
    } do
      local before = ('if not request.headers.authorization:find "/eu%%-north%%-1/" then return %s end'):format(
        reply
      )
      local proxy = aws.proxy(box, bucket.endpoint, before)
      assert.same({ "1" }, (box:messages(through(proxy))))
      assert.equal(3, #proxy:requests())
    end
  end)

  it("does not take another server's reply for an empty bucket", function()
    local result = box:shell(
      ("luastream -e '' '%s&delete=true'"):format(
        through(serve(box, 'return { body = "<html/>" }'))
      )
    )
    assert.equal(1, result.status)
    assert.matches("is it an S3 endpoint?", result.err, 1, true)
  end)

  it("holds up no exit for an ls.read that a reload has left behind", function()
    local silent = serve(box, 'return { fault = "silence" }')
    local IDLE = "ls.from(function() ls.sleep(0.05) return ls.drop end):to '-' print 'loaded' "
    local process = box:start(IDLE)
    process:await_log "loaded"
    for reads = 1, 2 do -- the first is overtaken by an edit, and the second by the signal
      process:edit(IDLE .. ("ls.read %q"):format(through(silent)))
      process:signal "HUP"
      box.eventually(function() return silent:requests()[reads] end)
    end
    assert.equal(0, process:stop("TERM", 5))
  end)

  it("stops at once on SIGTERM while its server is silent", function()
    local silent = serve(box, 'return { fault = "silence" }')
    local process = box:start(("ls.from(%q):to '-'"):format(through(silent)))
    box.eventually(function() return silent:requests()[1] end)
    assert.equal(0, process:stop("TERM", 3))
  end)

  it(
    "loses and repeats nothing over reloads, and goes on with a failed message after an edit",
    function()
      box:numbered("in", 3000)
      bucket:upload({ "1", "2", "3" }, "in")
      local function script(step)
        return ("ls.from(%q):throttle(6000):map(function(doc, msg) %s return msg.source.object .. ':' .. doc.n end):to '-'"):format(
          bucket:address(),
          step
        )
      end
      local process = box:start(script "assert(doc.n < 500)", "--watch")
      process:await_log "waits for the next edit"
      for version = 1, 3 do
        process:reload(script("local version = " .. version))
      end
      assert.equal(0, process:await(), process:log())
      local last = {}
      for key, n in process:output():gmatch "(%d):(%d+)" do
        assert.equal((last[key] or 0) + 1, tonumber(n))
        last[key] = tonumber(n)
      end
      assert.same({ ["1"] = 3000, ["2"] = 3000, ["3"] = 3000 }, last)
    end
  )

  it("reads an archive that expands to 2 GB in flat memory, into a slow sink #memory", function()
    box:numbered("part.json", 100000)
    box:output "tar czf part.tgz part.json; for _ in $(seq 64); do cat part.tgz; done >big.tgz"
    bucket:upload { "big.tgz" }
    local megabytes, bytes =
      box:peak(("PEAK luastream -e '' '%s' | (sleep 1; wc -c)"):format(bucket:address()))
    assert.equal(#box:read "part.json" * 64, tonumber(bytes))
    assert.is_true(tonumber(bytes) > 2e9 and megabytes < 64, megabytes)
  end)
end)
