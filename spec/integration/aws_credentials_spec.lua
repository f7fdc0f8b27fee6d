-- Where keys come from. Each metadata service here is a mock on loopback.
local aws = require "aws"
local serve = require "http"

local BARE =
  "env -u AWS_ACCESS_KEY_ID -u AWS_SECRET_ACCESS_KEY -u AWS_REGION -u AWS_DEFAULT_REGION "
local ROLE = "arn:aws:iam::" .. aws.ACCOUNT .. ":role/reader"

describe("AWS credentials #integration", function()
  local box, store = require "sandbox"(), nil

  before_each(function()
    aws.url "aws"
    store = serve(box, 'return { body = "<ListBucketResult/>" }')
  end)

  local function run(environment, query)
    local command = "%s AWS_ENDPOINT_URL_S3=%s %s luastream -e '' 's3://b?delete=true&%s'"
    return box:shell(command:format(BARE, store.url, environment, query or ""))
  end

  --- The key, the region and the token of the last request.
  local function signer(environment, query)
    local result = run(environment, query)
    assert.same({ 0, "" }, { result.status, result.err })
    local headers = table.remove(store:each "headers")
    local id, region = (headers.authorization or ""):match "Credential=(.-)/%d+/(.-)/"
    return table.concat({ id or "nobody", region, headers["x-amz-security-token"] }, " ")
  end

  local function files(config, credentials)
    box:output "mkdir -p .aws"
    box:write(".aws/config", config)
    box:write(".aws/credentials", credentials or "")
    return "AWS_CONFIG_FILE= AWS_SHARED_CREDENTIALS_FILE= HOME=$PWD "
  end

  local KEYS = "AWS_ACCESS_KEY_ID=env AWS_SECRET_ACCESS_KEY=hush AWS_SESSION_TOKEN=t "

  it("come from the options, else the environment, else a profile", function()
    local home = files(
      "[default]\r\nregion = eu-west-1\r\ns3 =\r\n  region = nested\r\n# [no]\r\n[profile work] # mine\r\nregion=sa-east-1",
      "[default]\naws_access_key_id = default\naws_secret_access_key = s\n\n[work]\n  AWS_ACCESS_KEY_ID=work\n  aws_secret_access_key=s\n  aws_session_token=a=="
    )
    assert.equal(
      "own eu-west-1 o",
      signer(home .. KEYS, "credentials.id=own&credentials.secret=s&credentials.token=o")
    )
    assert.equal("work sa-east-1 a==", signer(home .. KEYS, "profile=work"))
    assert.equal("env us-west-2 t", signer(home .. KEYS .. "AWS_REGION=us-west-2"))
    assert.equal("work sa-east-1 a==", signer(home .. "AWS_PROFILE=work"))
    assert.equal("default eu-west-1", signer(home))
    assert.equal("nobody", signer(home, "anonymous=true"))
  end)

  it("come from a profile's program, or from its role", function()
    box:write("keys.json", '{"Version":1,"AccessKeyId":"program","SecretAccessKey":"s"}')
    local home = files(
      ("[default]\ncredential_process = cat keys.json\n[profile r]\nrole_arn = %s\nsource_profile = default"):format(
        ROLE
      )
    )
    assert.equal("program us-east-1", signer(home))
    assert.matches("^ASIA%w+ us%-east%-1 %S+$", signer(home, "profile=r"))
  end)

  it("come from a web identity", function()
    box:write("token", "a.web.token\n")
    local sts = aws.proxy(box, aws.url "aws")
    local environment = "AWS_WEB_IDENTITY_TOKEN_FILE=token AWS_ROLE_ARN=%s AWS_ENDPOINT_URL_STS=%s"
    assert.matches("^ASIA%w+ us%-east%-1 %S+$", signer(environment:format(ROLE, sts.url)))
    assert.matches("&WebIdentityToken=a.web.token$", sts:requests()[1].body)
  end)

  it("come from the container's service", function()
    box:write("token", "let-me-in\n")
    local service = serve(
      box,
      [[if request.headers.authorization ~= "let-me-in" then return { status = 401 } end
      return { body = { AccessKeyId = "container", SecretAccessKey = "s", Token = "t" } }]]
    )
    local environment = "AWS_CONTAINER_CREDENTIALS_FULL_URI=" .. service.url
    assert.equal(
      "container us-east-1 t",
      signer(environment .. " AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=token")
    )
    assert.matches("the container gives no credentials: status 401", run(environment).err)
  end)

  describe("of an instance", function()
    local function instance(seconds, fault)
      local service = serve(
        box,
        ([[
        if request.method == "PUT" then return { body = "pass" } end
        if request.headers["x-aws-ec2-metadata-token"] ~= "pass" then return { status = 401 } end
        if request.path:find "/$" then return { body = "reader\n" } end
        state.n = (state.n or 0) + 1
        %s
        local expires = os.date("!%%Y-%%m-%%dT%%H:%%M:%%S.5Z", os.time() + %d)
        return { body = { AccessKeyId = "i" .. state.n, SecretAccessKey = "s", Token = expires, Expiration = expires } }]]):format(
          fault or "",
          seconds
        )
      )
      return "AWS_EC2_METADATA_SERVICE_ENDPOINT=" .. service.url, service
    end

    it("are not asked for if that is disabled", function()
      local environment, service = instance(3600)
      local result = run(environment)
      assert.same({ 1, {} }, { result.status, service:requests() })
      assert.matches("there are no credentials", result.err)
    end)

    it("are renewed before they expire, also if that fails once", function()
      local environment = instance(4, "if state.n == 2 then return { status = 503 } end")
      store = serve(
        box,
        [[local now = os.date "!%Y-%m-%dT%H:%M:%S"
        return { status = request.headers["x-amz-security-token"] < now and 403 or 200 }]]
      )
      box:script(
        ("ls.from(function() ls.sleep(0.1) return 1 end):to 's3://b?batch.count=1&endpoint=%s'"):format(
          store.url
        )
      )
      local process = box:spawn(
        ("%s %s AWS_EC2_METADATA_DISABLED=false luastream p.lua"):format(BARE, environment)
      )
      box.eventually(function() return (box:read(store.log) or ""):find "Credential=i3" end, 10)
      assert.matches(
        "^%S+ WARN s3://b: cannot renew the credentials yet: [^\n]*503[^\n]*\n$",
        process:log()
      )
    end)
  end)

  it("that are wrong get a message without them", function()
    local home =
      files "[profile sso]\nsso_session = x\n[profile loop]\nrole_arn = r\nsource_profile = loop"
    local sts = serve(
      box,
      [[return { status = 403, body = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>bad hush</Message></Error></ErrorResponse>" }]]
    )
    for complaint, case in pairs {
      ["the environment does not give both"] = { "AWS_SECRET_ACCESS_KEY=hush" },
      ["`credentials` does not give both"] = {
        "",
        "credentials.id=a%0Ahush&credentials.secret=hush",
      },
      ['the profile "typo" is not in'] = { home .. "AWS_PROFILE=typo" },
      ['the profile "sso" uses SSO'] = { home, "profile=sso" },
      ["a loop of source_profile"] = { home, "profile=loop" },
      ["cannot read the token"] = { "AWS_WEB_IDENTITY_TOKEN_FILE=absent AWS_ROLE_ARN=r" },
      ["must use https, or name this machine"] = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI=" .. store.url:gsub("//", "//hush@"),
      },
      ["sts:AssumeRole on r failed: AccessDenied: bad (hidden)"] = {
        KEYS:gsub("=t ", "=token ") .. "AWS_ENDPOINT_URL_STS=" .. sts.url,
        "role=r",
      },
    } do
      local result = run(unpack(case))
      assert.equal(1, result.status)
      assert.matches(complaint, result.err, 1, true)
      assert.is_nil(result.err:find "hush")
    end
    assert.same({}, store:requests())
  end)

  describe("at MinIO", function()
    if aws.lacks_minio() then return end

    it("pass with a session token or a role, and not with a wrong token", function()
      local bucket = aws.bucket(box, "minio"):put("a b+c", "1")
      local session =
        aws.form(box, "sts", { Action = "AssumeRole", Version = "2011-06-15" }, "minio")
      local function read(token)
        local command =
          "AWS_ACCESS_KEY_ID=%s AWS_SECRET_ACCESS_KEY=%s AWS_SESSION_TOKEN=%s luastream -e '' '%s'"
        return box:shell(
          command:format(
            session:match "<AccessKeyId>(.-)<",
            session:match "<SecretAccessKey>(.-)<",
            token,
            bucket:address()
          )
        )
      end
      assert.same(
        { "1\n", 1 },
        { read(session:match "<SessionToken>(.-)<").out, read("wrong").status }
      )

      local proxy = aws.proxy(box, bucket.endpoint)
      assert.same(
        { "1" },
        (box:messages(("s3://%s?endpoint=%s&role=%s"):format(bucket.name, proxy.url, ROLE)))
      )
      assert.is_string(proxy:each("headers")[3]["x-amz-security-token"])
    end)
  end)

  it("travel over TLS, but only to a server that is trusted", function()
    local tls = '-c "$SERVICES_CERTIFICATE" -k "$LUASTREAM_SERVICES/key.pem"'
    local server = box:spawn(
      ("'%s/build/moto/bin/python' -m moto.server -H 127.0.0.1 -p 0 %s"):format(box.root, tls)
    )
    local url = box.eventually(function() return server:log():match "https://[%d.:]+" end)
    local address = "s3://bucket/out.ndjson?endpoint=" .. url
    box:numbered("in", 30000)
    box:script(
      ("ls.from('in'):to(%q, { ca_file = ls.env 'SERVICES_CERTIFICATE' })"):format(address)
    )
    box:output(
      ('curl -sSf --cacert "$SERVICES_CERTIFICATE" -X PUT %s/bucket; luastream p.lua'):format(url)
    )
    local read = ("luastream -e '' 's3://bucket?endpoint=%s' | (sleep 0.3; cmp - in)"):format(url)
    assert.equal(0, box:shell("AWS_CA_BUNDLE=$SERVICES_CERTIFICATE " .. read).status)
    assert.matches("cannot use s3://bucket: SSL certificate", box:shell(read).err)
  end)
end)
