--- Buckets in the benchmark's own MinIO, which starts when the first one is made.
local process = require "process"
local services = require "services"

local Bucket = {}
Bucket.__index = Bucket

--- Makes a bucket, and an empty folder of the same name.
function Bucket.new(name)
  local function exported(variable) return services.start("minio", variable) end
  local url, id, secret =
    exported "MINIO_URL", exported "AWS_ACCESS_KEY_ID", exported "AWS_SECRET_ACCESS_KEY"
  local bucket = setmetatable({
    url = url .. "/" .. name,
    address = ("s3://%s?endpoint=%s&credentials.id=%s&credentials.secret=%s"):format(
      name,
      url,
      id,
      secret
    ),
    curl = ("curl -sSf --aws-sigv4 aws:amz:us-east-1:s3 -u %s:%s -H x-amz-content-sha256:UNSIGNED-PAYLOAD "):format(
      id,
      secret
    ),
  }, Bucket)
  process.run(("rm -rf %s; mkdir %s; %s -X PUT %s"):format(name, name, bucket.curl, bucket.url))
  return bucket
end

--- `files` is a pattern of curl's.
function Bucket:upload(files) process.run(("%s -T '%s' %s/"):format(self.curl, files, self.url)) end

return Bucket
