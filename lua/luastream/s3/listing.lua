--- The objects under a prefix, in the order of their keys, a page at a time.
local Errand = require "luastream.aws.errand"
local S3 = require "luastream.aws.s3"
local scheduler = require "luastream.engine.scheduler"

---@class luastream.Listing: luastream.ObjectSupply
---@field private source luastream.S3Source
---@field private s3 luastream.S3
local Listing = {}
Listing.__index = Listing

---@param source luastream.S3Source
---@return luastream.Listing
function Listing.new(source)
  return setmetatable({ source = source, s3 = S3.new(source.session, Errand.new()) }, Listing)
end

--- Asks for a page in the background, so that the readers need not wait for it later.
---@private
---@param token string?
---@return luastream.Queue gets the results of `S3:list`
function Listing:ask(token)
  local answer, options = scheduler.queue(), self.source.task.options
  scheduler.spawn(
    function() answer:push { self.s3:list(options.bucket, options.prefix, token) } end
  )
  return answer
end

function Listing:run()
  local source, bucket, prefix =
    self.source, self.source.task.options.bucket, self.source.task.options.prefix
  local function on_verdict(assignment) source:dispose_of(assignment) end
  -- Once `users.csv` has been deleted, the next run must not take `users.csv.old` for what it means.
  local names_a_file = source.task.options.delete and prefix:find "%.%w+$"
  local wanted, has_any, page = names_a_file and prefix .. "/" or prefix, false, self:ask()
  repeat
    local entries, token = unpack(page:pop())
    if not entries then return end
    if token then page = self:ask(token) end
    for _, entry in ipairs(entries) do
      local is_folder = entry.size == 0 and entry.key:sub(-1) == "/"
      if not is_folder and (entry.key == prefix or entry.key:sub(1, #wanted) == wanted) then
        if source:await_room() == 0 then return end
        source.readers:add { object = { bucket = bucket, key = entry.key }, on_verdict = on_verdict }
      end
      -- An address that names `users.csv` does not mean `users.csv.old` too.
      wanted, has_any = entry.key == prefix and prefix:gsub("/?$", "/", 1) or wanted, true
    end
  until not token
  -- It may well be mistyped, unless earlier runs have deleted what they read.
  if not has_any and not source.task.options.delete then
    source.session:give_up "it has no objects"
  end
end

function Listing:stop() self.s3.errand:cancel() end

function Listing.close() end

return Listing
