-- The parts of the AWS clients that need no server. AWS's own hosts are only ever computed here.
local Places = require "luastream.aws.places"
local aws = require "aws"
local cjson = require "cjson"
local events = require "luastream.s3.events"
local serve = require "http"
local signature = require "luastream.aws.signature"
local xml = require "luastream.aws.xml"

describe("a signature", function()
  it("is that of AWS's published example", function()
    local request =
      { method = "GET", path = "/", query = "", headers = { host = "example.amazonaws.com" } }
    local keys = { id = "AKIDEXAMPLE", secret = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY" }
    signature.sign(request, keys, "service", "us-east-1", 1440938160)
    assert.equal(
      "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, SignedHeaders=host;x-amz-date, "
        .. "Signature=5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31",
      request.headers.authorization
    )
  end)

  it(
    "has its query sorted and encoded once",
    function()
      assert.equal("a=%2B%2F%20%3D~&uploads=", signature.query { uploads = "", a = "+/ =~" })
    end
  )
end)

describe("the places of AWS", function()
  local function place(environment, options, kind, name)
    local getenv = os.getenv
    environment.AWS_CONFIG_FILE, environment.AWS_SHARED_CREDENTIALS_FILE = "/dev/null", "/dev/null"
    rawset(os, "getenv", function(variable) return environment[variable] end)
    local places, problem = Places.new(options)
    local found = places and places[kind](places, name)
    rawset(os, "getenv", getenv)
    return found and found.url .. " " .. found.region or problem
  end

  local LOCAL, OTHER =
    { AWS_ENDPOINT_URL = "http://localhost:1/" }, { endpoint = "https://store:2/s3" }
  for expected, case in pairs {
    ["https://logs.s3.us-east-1.amazonaws.com us-east-1"] = { {}, {}, "bucket", "logs" },
    ["https://s3.eu-west-1.amazonaws.com/a.b eu-west-1"] = {
      { AWS_DEFAULT_REGION = "eu-west-1" },
      {},
      "bucket",
      "a.b",
    },
    ["https://s3.us-east-1.amazonaws.com/x%2F%40y us-east-1"] = { {}, {}, "bucket", "x/@y" },
    ["https://logs.s3.cn-north-1.amazonaws.com.cn cn-north-1"] = {
      { AWS_REGION = "x" },
      { region = "cn-north-1" },
      "bucket",
      "logs",
    },
    ["http://localhost:1/logs us-east-1"] = { LOCAL, {}, "bucket", "logs" },
    ["https://store:2/s3/logs us-east-1"] = { LOCAL, OTHER, "bucket", "logs" },
    ["https://sqs.ap-southeast-2.amazonaws.com ap-southeast-2"] = {
      {},
      OTHER,
      "queue",
      "https://sqs.ap-southeast-2.amazonaws.com/1/q",
    },
    ["https://eu-west-1.queue.amazonaws.com eu-west-1"] = {
      {},
      {},
      "queue",
      "https://eu-west-1.queue.amazonaws.com/1/q",
    },
    ["http://localhost:1 us-gov-west-1"] = {
      LOCAL,
      {},
      "queue",
      "https://sqs.us-gov-west-1.amazonaws.com/1/q",
    },
    ["https://sts.eu-west-1.amazonaws.com eu-west-1"] = {
      { AWS_REGION = "eu-west-1" },
      { endpoint = "https://s3.amazonaws.com" },
      "sts",
    },
    ["https://store:2/s3 us-east-1"] = { {}, OTHER, "sts" },
    ["AWS_REGION, or the profile's region, must be a name such as eu-west-1"] = {
      { AWS_REGION = "a.b/" },
      {},
    },
    ["AWS_ENDPOINT_URL, or the profile's endpoint_url, must be a URL such as http://localhost:9000"] = {
      { AWS_ENDPOINT_URL = "localhost:1" },
      {},
    },
  } do
    it("include " .. expected, function() assert.equal(expected, place(unpack(case))) end)
  end
end)

describe("XML", function()
  it("gives text with its entities, after white space", function()
    local root =
      xml.parse ' \n<?xml version="1.0"?><A x="1"><B><C>&lt;a&amp;&#233;&gt;</C><D/></B></A>'
    assert.same({ "A", "<a&é>", "" }, { root.name, xml.text(root, "C"), xml.text(root, "D") })
  end)

  it(
    "gives nothing of a document that is cut",
    function() assert.same({ name = "", text = "" }, xml.parse "<A><B>1</B>") end
  )
end)

describe("a notification", function()
  local function objects(body, key_path)
    local announced =
      events.parser("own", key_path)(type(body) == "table" and cjson.encode(body) or body)
    for i, each in ipairs(announced or {}) do
      announced[i] = table.concat(
        { each.object.bucket, each.object.key, each.object.version or each.other_key },
        "|"
      )
    end
    return announced
  end

  local function changed(field, value)
    local event = aws.event("b", "k")
    event.Records[1][field] = value
    return event
  end

  it("has its keys decoded once", function()
    local event = changed(
      "s3",
      { bucket = { name = "b" }, object = { key = "d%3D1/a+b%2Bc%25.gz%2541", versionId = "v" } }
    )
    assert.same({ "b|d=1/a b+c%.gz%41|v" }, objects(event))
  end)

  it("may be MinIO's, or of a later minor version", function()
    assert.same({ "b|k" }, objects(changed("eventName", "s3:ObjectCreated:Copy")))
    assert.same({ "b|k" }, objects(changed("eventVersion", "2.15")))
  end)

  it("from EventBridge gives both spellings of its key, and only new objects", function()
    local event = {
      source = "aws.s3",
      ["detail-type"] = "Object Created",
      detail = { bucket = { name = "b" }, object = { key = "a+b" } },
    }
    assert.same({ "b|a+b|a b" }, objects(event))
    event["detail-type"] = "Object Deleted"
    assert.same({}, objects(event))
  end)

  it("of another shape gives the key or the keys at a path, also inside SNS", function()
    assert.same({ "own|a+b" }, objects({ file = { key = "a+b" } }, "file.key"))
    assert.same(
      { "own|a", "own|b" },
      objects({ Type = "Notification", Message = '{"keys":["a","b"]}' }, "keys")
    )
  end)

  it("is no event if any of it cannot be understood", function()
    local mixed = aws.event("b", "k")
    mixed.Records[2] = 7
    for _, body in ipairs {
      "",
      "text",
      "null",
      "[]",
      '{"Records":[]}',
      '{"Records":"x"}',
      '{"Type":"Notification","Message":"{"}',
      '{"Type":"SubscriptionConfirmation"}',
      '{"source":"aws.s3","detail":3}',
      '{"keys":["a",null]}',
      '{"keys":{"a":"b"}}',
      mixed,
      changed("eventVersion", "3.0"),
      changed("eventName", cjson.null),
      changed("s3", { bucket = { name = "b" }, object = { key = 5 } }),
    } do
      assert.is_nil(objects(body, "keys"), cjson.encode(body))
    end
  end)
end)

describe("an s3:// address", function()
  local box = require "sandbox"()

  for code, complaint in pairs {
    ['ls.from("s3://localhost:9000/b"):to "-"'] = "must be s3://BUCKET/PREFIX",
    ['ls.from("s3://id:hush@b"):to "-"'] = "keys in `credentials`",
    ['ls.from("s3://b?credentials.secret=hush"):to "-"'] = "both an id and a secret",
    ['ls.from("s3://b", { endpoint = "https://u:hush@h" }):to "-"'] = "endpoint must be a URL",
    ['ls.from("s3://b", { sqs = "uploads" }):to "-"'] = "sqs must be a URL",
    ['ls.from("s3://b", { sqs = "https://sqs" }):to "-"'] = "must be a queue's URL",
    ['ls.from("s3://b", { sqs_key_path = "k" }):to "-"'] = "sqs_key_path needs sqs",
    ['ls.from("s3://b", { concurrency = 1000 }):to "-"'] = "from 1 to 256",
    ['ls.from("s3://b", { anonymous = true, role = "r" }):to "-"'] = "anonymous cannot go with",
    ['ls.from({}):to "s3://b/out.tar.gz"'] = ".tar files are not written",
    ['ls.from("s3://b/in"):to "s3://b/in/done"'] = "inside the input s3://b/in",
  } do
    it("is refused: " .. complaint, function()
      local result = box:run(code)
      assert.equal(2, result.status)
      assert.matches(complaint, result.err, 1, true)
      assert.is_nil(result.err:find "hush")
    end)
  end

  it("is inside an input only on the same server, which a profile may name", function()
    local named, other = serve(box), serve(box)
    box:write("config", ("[profile a]\nendpoint_url = %s/\n"):format(named))
    for server, complaint in pairs { [named] = "inside the input", [other] = "an S3 endpoint" } do
      box:script(
        ('ls.from("s3://b/in?profile=a&anonymous"):to("s3://b/in/done?anonymous&endpoint=%s")'):format(
          server
        )
      )
      local result = box:shell "env -u AWS_ENDPOINT_URL AWS_CONFIG_FILE=config luastream p.lua"
      assert.matches(complaint, result.err)
    end
  end)

  it("shows no secret in check, which asks no server", function()
    box:script 'ls.from("s3://b/a@b?credentials.id=hush&credentials.secret=hush"):to("s3://c/d/", { credentials = { id = "hush", secret = "hush" } })'
    local plan = box:output "luastream check p.lua"
    assert.matches("s3://b/a@b.*s3://c/d", plan)
    assert.is_nil(plan:find "hush")
  end)
end)

describe("pipelines/s3_archives.lua, in luastream.testing,", function()
  it("keys each document by its place, and dead-letters broken JSON", function()
    local run = require("luastream.testing").start("pipelines/s3_archives.lua", {
      arg = { "s3://uploads/in/", "https://sqs.invalid/1/q" },
      env = { KAFKA_BROKERS = "broker" },
    })
    run:send("s3://uploads/in", { n = 1 }, { object = "in/a.tar.gz", entry = "1.json" })
    run:send_bytes("s3://uploads/in", "{", { object = "in/b.gz" })
    assert.equal(0, run:finish())
    assert.equal("in/a.tar.gz:1.json:1", run:messages("documents")[1].key)
    assert.same(
      { path = "s3://uploads/in/b.gz", bucket = "uploads", object = "in/b.gz", line = 2 },
      run:output("documents_failed")[1].source
    )
  end)
end)
