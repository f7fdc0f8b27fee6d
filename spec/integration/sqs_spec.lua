-- The S3 source with a queue. moto sends the events; a proxy adds the faults that it cannot show.
local aws = require "aws"
local cjson = require "cjson"
local servers = require "servers"

describe("the S3 source with SQS #integration", function()
  local box, bucket, queue = require "sandbox"(), nil, nil

  before_each(function()
    bucket, queue = aws.bucket(box, "aws"), aws.queue(box, { VisibilityTimeout = "2" })
  end)

  local function address(query, prefix)
    return ("s3://%s/%s?sqs=%s&%s"):format(bucket.name, prefix or "", queue.url, query or "")
  end

  local function read_all(query, prefix)
    local messages, letters = box:messages(address(query, prefix), "{ until_end = true }")
    table.sort(messages)
    return messages, letters
  end

  local function fill(count)
    local keys = {}
    for n = 1, count do
      keys[n] = tostring(n)
      box:write(keys[n], keys[n])
    end
    queue:announce(bucket:upload(keys), keys)
  end

  --- It waits for less than the default visibility, so no lease can have run out meanwhile.
  local function await_counts(visible, hidden)
    local function is_reached()
      return cjson.encode(queue:counts()) == cjson.encode { visible, hidden }
    end
    if not pcall(box.eventually, is_reached, 25) then
      assert.same({ visible, hidden }, queue:counts())
    end
  end

  it(
    "with delete, keeps an object whose letter is cut, passes over a repeat, and refuses a fold",
    function()
      bucket:put("large", ('"%s"'):format(("x"):rep(5000))):put("once", "1")
      queue:announce(bucket, { "large", "once", "gone" })
      local _, letters = box:messages(
        address "delete=true",
        "{ until_end = true }",
        "ls.configure { max_message = 2000 }"
      )
      assert.same({ 1, { "large" }, 0 }, { #letters, bucket:keys(), queue:size() })
      local result =
        box:run(("ls.from(%q):reduce(math.max, { name = 'n' }):to '-'"):format(address()))
      assert.equal(2, result.status)
      assert.matches("may give a message twice", result.err)
    end
  )

  it("with delete, never takes a key's neighbours for it", function()
    bucket:put("data.json", "1"):put("data.json.bak", "2")
    local command = ("luastream -e '' 's3://%s/data.json?delete=true';"):format(bucket.name)
    assert.same({ "1\n", { "data.json.bak" } }, { box:output(command:rep(2)), bucket:keys() })
  end)

  it("reads what S3 announces, and deletes test and removal events", function()
    bucket:put("old", "0"):notify_to("Queue", queue.arn):put("d=1/a b+c%.gz", "1"):put("empty", "")
    bucket:remove "old"
    queue:send { aws.event(bucket:put("x", "2"):put("y", "3").name, "x", "y") }
    assert.equal(7, queue:size())
    assert.same({ { "1", "2", "2", "3", "3" }, {} }, { read_all() })
    assert.equal(0, queue:size())
  end)

  it("unwraps what comes through SNS", function()
    local topic = aws
      .form(box, "sns", { Action = "CreateTopic", Name = servers.unique "t" })
      :match "<TopicArn>(.-)<"
    aws.form(
      box,
      "sns",
      { Action = "Subscribe", TopicArn = topic, Protocol = "sqs", Endpoint = queue.arn }
    )
    bucket:notify_to("Topic", topic):put("a b", "1")
    assert.same({ { "1" }, {} }, { read_all() })
    assert.equal(0, queue:size())
  end)

  it("reads what comes through EventBridge, with its key encoded or not", function()
    local rule, pattern =
      servers.unique "r",
      { source = { "aws.s3" }, detail = { bucket = { name = { bucket.name } } } }
    bucket:put("c d", "2")
    aws.json(
      box,
      "events",
      "AWSEvents.PutRule",
      { Name = rule, EventPattern = cjson.encode(pattern) }
    )
    aws.json(
      box,
      "events",
      "AWSEvents.PutTargets",
      { Rule = rule, Targets = { { Id = "q", Arn = queue.arn } } }
    )
    bucket:notify("<EventBridgeConfiguration/>"):put("a+b", "1")
    local detail = { bucket = { name = bucket.name }, object = { key = "c+d" } }
    queue:send { { source = "aws.s3", ["detail-type"] = "Object Created", detail = detail } }
    assert.same({ { "1", "2" }, {} }, { read_all() })
  end)

  it("reads the version that is announced", function()
    box:write("on", "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>")
    bucket:curl("-T on", "?versioning=")
    local event = aws.event(bucket:put("a", "1").name, "a")
    event.Records[1].s3.object.versionId = bucket:curl("-I", "/a"):match "version%-id: (%S+)"
    bucket:put("a", "2")
    queue:send { event }
    assert.same({ "1" }, (read_all()))
  end)

  it("takes keys from sqs_key_path, and deletes the objects if asked", function()
    bucket:put("a", "1"):put("b", "2"):put("c", "3")
    queue:send { { job = { files = { "a", "b" } } } }
    assert.same({ "1", "2" }, (read_all "sqs_key_path=job.files&delete=true"))
    assert.same({ 0, { "c" } }, { queue:size(), bucket:keys() })
  end)

  for name, case in pairs {
    ["a body that is no event"] = {
      body = "hello",
      complaint = "the notification %S+ is no S3 event",
    },
    ["a missing object"] = { key = "in/gone", complaint = "the object does not exist" },
    ["an object outside the address"] = { key = "other", complaint = "it is outside the address" },
  } do
    it(("keeps the notification of %s, unless a handler takes the failure"):format(name), function()
      queue:send { case.body or aws.event(bucket.name, case.key) }
      local result = box:run(("ls.from(%q):to '-'"):format(address("", "in/")))
      assert.same({ 1, { 1, 0 } }, { result.status, queue:counts() })
      assert.matches(case.key and bucket.name .. "/" .. case.key or queue.url, result.err, 1, true)
      assert.matches(case.complaint, result.err)

      local _, letters = read_all("", "in/")
      assert.same({ 1, 0, case.key }, { #letters, queue:size(), letters[1].source.object })
      if case.body then assert.equal(case.body, letters[1].record) end
    end)
  end

  it("skips or reads what is outside the address, if told to", function()
    local other = aws.bucket(box, "aws"):put("a", "1")
    for outside, expected in pairs { skip = {}, read = { "1" } } do
      queue:announce(other, { "a" })
      assert.same({ expected, {} }, { read_all("outside=" .. outside) })
      assert.equal(0, queue:size())
    end
  end)

  it(
    "keeps a notification if any of its objects is not all delivered, and reads it again on restart",
    function()
      queue:send { aws.event(bucket:put("a", "1"):put("b", "2 3").name, "a", "b") }
      local process = box:start(
        ([[ls.configure { restart = 0.1 }
      ls.from(%q):map(function(n) return (n < 3 or io.open "mended") and n or error "three" end):to "-"]]):format(
          address "concurrency=1"
        )
      )
      process:await_log "restarting"
      assert.equal(1, queue:size())
      box:write("mended", "")
      await_counts(0, 0)
      assert.matches("^1\n2\n.*1\n2\n3\n$", process:output())
      assert.equal(0, process:stop("TERM", 5))
    end
  )

  it("reads each object once while a step blocks for five times the visibility", function()
    fill(10)
    local script =
      "ls.from(%q):map(function(n) if not begun then os.execute 'sleep %d' end begun = true return n end):to '-'"
    local slow = box:start(script:format(address "visibility=2&concurrency=10", 10))
    await_counts(0, 10)
    local rival = box:start(script:format(address(), 0))
    box.eventually(function() return queue:size() == 0 end)
    assert.same(
      { 10, "" },
      { #box.split(slow:output()), rival:output(), slow:log():match "[^\n]*s3:.*" }
    )
  end)

  it("takes no more notifications than it can begin, and hands them back on SIGTERM", function()
    box:numbered("big", 30000)
    queue:announce(bucket:upload { "big" }, { "big", "big", "big", "big", "big" })
    local process = box:start(("ls.from(%q):throttle(10):to '-'"):format(address "concurrency=2"))
    await_counts(3, 2)
    assert.same({ 0, { 5, 0 } }, { process:stop("TERM", 5), queue:counts() })
  end)

  it("passes its queue on, and keeps no thread, when reloads change its options", function()
    local function script(concurrency)
      return ("ls.from(%q):throttle(50):to '-'"):format(address("concurrency=" .. concurrency))
    end
    fill(80)
    local process = box:start(script(8))
    box.eventually(function() return (process:output() or "") ~= "" end)
    for concurrency = 5, 1, -1 do
      process:reload(script(concurrency))
    end
    await_counts(0, 0)
    local threads = tonumber(box:output(("ls /proc/%d/task | wc -l"):format(process.pid)))
    assert.same(
      { 0, "80\n" },
      { process:stop(), box:output(("sort -u %s.out | wc -l"):format(process.name)) }
    )
    assert.is_true(threads < 9, threads)
  end)

  it("consumes nothing for ls.read", function()
    fill(3)
    assert.same(
      { "3" },
      box:lines(("ls.from({ #ls.read(%q) }):to '-'"):format(address "delete=true"))
    )
    assert.same({ { 3, 0 }, 3 }, { queue:counts(), #bucket:keys() })
  end)

  it("consumes nothing for the REPL, which may stop in the middle of an object", function()
    box:numbered("big", 5000)
    queue:announce(bucket:upload { "big" }, { "big", "big" })
    local result = require "repl"(box, address "delete=true", "msg.source.object")
    assert.matches("100 messages", result.sampled)
    assert.same({ '"big"\n', { 2, 0 }, { "big" } }, { result.out, queue:counts(), bucket:keys() })
  end)

  it("waits with --until-end for what a crashed instance had taken", function()
    fill(1)
    queue:call("ReceiveMessage", {})
    assert.equal("1\n", box:output(("luastream --until-end -e '' '%s'"):format(address())))
  end)

  it("fails if there is no such queue", function()
    local result = box:shell(("luastream -e '' '%s'"):format(address():gsub("/q%-", "/absent-")))
    assert.equal(1, result.status)
    assert.matches("sqs:ReceiveMessage on %S+/absent%S+ failed: QueueDoesNotExist", result.err)
  end)

  describe("through a proxy,", function()
    local function start(before, steps, flags)
      fill(1)
      local proxy = aws.proxy(
        box,
        aws.url "aws",
        'local action = request.headers["x-amz-target"]:sub(11) ' .. before
      )
      local script = ("ls.from(%q)%s:to '-'"):format(address "visibility=1", steps or "")
      return box:start(script, flags, "AWS_ENDPOINT_URL_SQS=" .. proxy.url), proxy
    end

    it("polls long only while the queue is idle, and stops at once then", function()
      local process, proxy =
        start 'if doc.WaitTimeSeconds == 20 then return { fault = "silence" } end'
      box.eventually(function() return box:read(proxy.log):find 'WaitTimeSeconds\\":20' end)
      assert.equal(1, cjson.decode(proxy:requests()[1].body).WaitTimeSeconds)
      assert.same({ 0, "1\n", 0 }, { process:stop("TERM", 1), process:output(), queue:size() })
    end)

    it("deletes again what a reply of 200 lists as failed", function()
      local process = start(
        [[if action == "DeleteMessageBatch" and not state.failed then
          state.failed = true
          return { body = { Failed = { { Id = "1", Code = "InternalError", SenderFault = false } } } }
        end]],
        "",
        "--until-end"
      )
      assert.same({ 0, "1\n", 0 }, { process:await(), process:output(), queue:size() })
    end)

    it(
      "says that a lease is lost, and does not read what comes back while it is at work",
      function()
        local process = start(
          [[if action == "ChangeMessageVisibilityBatch" then
          return { body = { Failed = { { Id = "1", Code = "MessageNotInflight", SenderFault = true } } } }
        end]],
          ":map(function(n) ls.sleep(3) return n end)"
        )
        await_counts(0, 0)
        assert.same({ 0, "1\n" }, { process:stop(), process:output() })
        assert.matches("is no longer hidden (MessageNotInflight)", process:log(), 1, true)
      end
    )

    it("names the action that is denied, and no secret that the reply repeats", function()
      local process = start [[if action == "DeleteMessageBatch" then
        local headers = request.headers
        return { status = 400, body = { __type = "a#AccessDeniedException", message = "no " .. headers.authorization .. "\nmore" } }
      end]]
      assert.equal(1, process:await())
      assert.matches(
        "sqs:DeleteMessage on http%S+ is denied: AccessDeniedException: no %S+ Credential=%(hidden%)\n$",
        process:log()
      )
    end)

    it("exits with 1 if a drain cannot delete what was delivered", function()
      local process = start 'if action == "DeleteMessageBatch" then return { status = 503 } end'
      process:await_log "WARN waiting for"
      assert.same({ 1, 1 }, { process:stop(), queue:size() })
      assert.matches("will be read again", process:log())
    end)
  end)

  it("signs its calls as SQS wants", function()
    local user = servers.unique "u"
    local policy =
      '{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"*","Resource":"*"}]}'
    aws.form(box, "iam", { Action = "CreateUser", UserName = user })
    aws.form(
      box,
      "iam",
      { Action = "PutUserPolicy", UserName = user, PolicyName = "all", PolicyDocument = policy }
    )
    local key = aws.form(box, "iam", { Action = "CreateAccessKey", UserName = user })
    local function check_after(calls)
      box:output(
        ("curl -sSf -H Content-Type:text/plain -d %s $AWS_ENDPOINT_URL/moto-api/reset-auth"):format(
          calls
        )
      )
    end
    local function run(secret)
      local command =
        "AWS_ACCESS_KEY_ID=%s AWS_SECRET_ACCESS_KEY=%s luastream --until-end -e '' '%s'"
      return box:shell(command:format(key:match "<AccessKeyId>(.-)<", secret, address())).status
    end
    queue:send { { Event = "s3:TestEvent" } }
    check_after "0"
    local statuses = { run "wrong", run(key:match "<SecretAccessKey>(.-)<") }
    check_after "inf"
    assert.same({ 1, 0, 0 }, { statuses[1], statuses[2], queue:size() })
  end)
end)
