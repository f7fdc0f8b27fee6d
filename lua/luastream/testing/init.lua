--- Runs an unmodified pipeline script inside a spec, on the real stages, with nothing outside it and
--- a clock that stands still until the spec advances it.
local Cache = require "luastream.library.cache"
local Channels = require "luastream.testing.channels"
local Headers = require "luastream.engine.headers"
local Job = require "luastream.engine.job"
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local files = require "luastream.files"
local key = require "luastream.key"
local loader = require "luastream.engine.loader"
local ls = require "luastream"
local lua_source = require "luastream.connectors.lua_source"
local outside = require "luastream.testing.outside"
local scheduler = require "luastream.engine.scheduler"
local schema = require "luastream.schema"
local shared = require "luastream.library.shared"
local tally = require "luastream.engine.tally"

local C = core.C

--- A run that has not ended after so much of its own time never will.
local LONGEST_FINISH = 400 * 86400

---@class luastream.TestOptions
---@field arg string[]?
---@field env table<string, string>?
---@field time number
---@field http function?
---@field redis function?
---@field tables table<string, any[]>?

local testing = {}

testing.options = {
  schema.table("arg", { doc = "the script's arguments" }),
  schema.table("env", { doc = "its whole environment; the real one is not seen" }),
  schema.number("time", { default = 1700000000, min = 1, doc = "epoch seconds at the start" }),
  schema.callback("http", { doc = "answers `ls.http`" }),
  schema.callback("redis", { doc = "answers `redis:call`, and gets its words" }),
  schema.table("tables", { doc = "by address, the lists that `ls.read` gives" }),
}

---@class luastream.TestRun
---@field logged string[]
---@field log string all that the script would have written to stderr
---@field status integer? once it has ended
---@field stores luastream.Store[]
---@field package now number
---@field package replacements table[]
---@field package channels luastream.Channels
---@field package job luastream.Job
---@field package counted table<string, number> totals from before it
local Run = {}

function Run.__index(run, name) return name == "log" and table.concat(run.logged) or Run[name] end

--- A state has one plan, so one run at a time.
---@type luastream.TestRun?
local current

--- Calls `body` in the script's world.
---@package
function Run:within(body, ...)
  outside.swap(self.replacements)
  C.ls_pin_time(self.now)
  local ok, result = pcall(body, ...)
  self.now = C.ls_now()
  C.ls_pin_time(0)
  outside.swap(self.replacements)
  if not ok then error(result, 0) end
  return result
end

--- Runs all that is due up to a time, or until the job ends.
---@package
---@param limit number
function Run:run_until(limit)
  self:within(function()
    local due = scheduler.run_ready()
    while due and due <= limit and not self.status do
      C.ls_pin_time(due)
      due = scheduler.run_ready()
    end
  end)
end

--- Lets time pass, and all happen that is due in it.
---@param duration number|string
---@return luastream.TestRun self
function Run:advance(duration)
  local limit = self.now
    + (schema.seconds(duration) or error('advance: expected seconds, or text such as "1h"', 2))
  self:run_until(limit)
  self.now = limit
  return self
end

--- Gives a source one record as it is, such as one that is not JSON.
---@param name string
---@param bytes string? nil for a tombstone
---@param with? { key: any, time: number?, headers: table?, object: string?, entry: string? } headers by name, or as `msg.headers:list()` gives them
---@return luastream.TestRun self
function Run:send_bytes(name, bytes, with)
  local channel, headers = self.channels:find(name), Headers.new {}
  if not channel.readers[1] then error(('no source reads "%s"'):format(name), 2) end
  if self.status then
    error(("the run has ended, with status %d:\n%s"):format(self.status, self.log), 2)
  end
  with = with or {}
  for field, value in pairs(with.headers or {}) do
    if type(field) == "number" then headers:add(value.name, value.value) end
    if type(field) ~= "number" then headers:add(field, value) end
  end
  Channels.append(channel, {
    bytes = bytes,
    key = key.text(with.key),
    headers = headers.pairs,
    time = with.time or self.now,
    object = with.object,
    entry = with.entry,
  })
  return self:advance(0)
end

--- Gives a source a doc, and runs all that takes no time.
---@param name string
---@param doc any
---@param with? table as for `send_bytes`
---@return luastream.TestRun self
function Run:send(name, doc, with)
  if rawequal(doc, codec.tombstone) then return self:send_bytes(name, nil, with) end
  return self:send_bytes(name, ls.json.encode(doc), with)
end

--- What has been written to an address, each with `doc`, `bytes`, `key`, `time` and `headers`.
---@param name string
---@return table[]
function Run:messages(name)
  local messages = {}
  for i, sent in ipairs(self.channels:find(name).messages) do
    messages[i] = {
      doc = Channels.doc_of(sent),
      bytes = sent.bytes,
      key = sent.key,
      time = sent.time,
      headers = Headers.new(sent.headers),
    }
  end
  return messages
end

--- The docs that have been written to an address.
---@param name string
---@return any[]
function Run:output(name)
  local docs = {}
  for i, written in ipairs(self:messages(name)) do
    docs[i] = written.doc
  end
  return docs
end

--- The nth cache that the script made.
---@param number? integer by default the first
---@return luastream.Cache
function Run:cache(number)
  local store = self.stores[number or 1] or error("the script has no such cache", 2)
  local cache = setmetatable({ store = store }, Cache)
  return setmetatable({}, {
    __index = function(_, method)
      return function(_, ...) return self:within(cache[method], cache, ...) end
    end,
  })
end

--- What this run has added to an `ls.counter`.
---@param name string
---@return number
function Run:counter(name) return ls.counter(name):get() - (self.counted[name] or 0) end

--- Ends the sources, lets as much time pass as the pipelines need, and returns the exit status.
---@return integer
function Run:finish()
  for node, feed in pairs(self.job.feeds) do
    if node.source.endless and not node.source.is_queue then feed:stop() end
  end
  self:run_until(self.now + LONGEST_FINISH)
  return self.status
    or error("the run does not end; has it a function source that never returns nil?", 2)
end

---@return table<string, number>
local function counter_totals()
  local totals = {}
  for _, counter in ipairs(tally.of_scripts()) do
    totals[counter.name] = counter.total
  end
  return totals
end

---@param path string
---@param arguments string[]
---@return luastream.Version
local function load_afresh(path, arguments)
  shared.reset()
  return loader.load(path, assert(files.read(path)), arguments)
end

--- Loads a script, raising if it is wrong, and starts it. The run before it is stopped.
---@param path string
---@param given? table
---@return luastream.TestRun
function testing.start(path, given)
  local options = schema.options("testing.start", testing.options, given)
  if current and not current.status then
    current:within(current.job.abort, current.job, "another run has started")
    current:run_until(current.now + LONGEST_FINISH)
    C.ls_job_free_connectors(core.context.job)
  end
  local run = setmetatable({
    logged = {},
    stores = {},
    now = options.time,
    channels = Channels.new(),
    counted = counter_totals(),
  }, Run)
  run.replacements, current = outside.replacements(path, options, run), nil
  local version = run:within(load_afresh, path, options.arg or {})
  run.job = Job.new()
  for _, node in ipairs(version.nodes) do
    local is_lua = node.source and node.source.connector == lua_source
    if node.source and not is_lua then run.channels:replace_source(node.source) end
    if node.sink then run.channels:replace_sink(node.sink) end
  end
  C.ls_job_set_budget(core.context.job, 2 ^ 50) -- so that no other thread has a say in what runs when
  scheduler.spawn(function() run.status = run.job:run(version) end)
  current = run
  return run:advance(0)
end

--- Starts a script, gives its sources their docs, and finishes it.
---@param path string
---@param inputs table<string, any[]> by address, which are sent in the order of their names
---@param options? table
---@return luastream.TestRun
function testing.run(path, inputs, options)
  local run, names = testing.start(path, options), {}
  for name in pairs(inputs) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    for _, doc in ipairs(inputs[name]) do
      if not run.status then run:send(name, doc) end
    end
  end
  run:finish()
  return run
end

return testing
