--- Runs a chain's real stages over samples of its sources, with nothing at its ends.
local Channels = require "luastream.testing.channels"
local Job = require "luastream.engine.job"
local Sample = require "luastream.repl.sample"
local caches = require "luastream.repl.caches"
local chain = require "luastream.repl.chain"
local codec = require "luastream.json.codec"
local compile = require "luastream.plan.compile"
local connectors = require "luastream.connectors"
local core = require "luastream.core"
local interrupt = require "luastream.repl.interrupt"
local plan = require "luastream.plan"
local set = require "luastream.set"
local settings = require "luastream.settings"
local steps = require "luastream.steps"
local stream = require "luastream.plan.stream"

local C = core.C

--- A message as it was at one place in the chain.
---@class luastream.Snapshot
---@field doc any
---@field msg { key: string?, headers: luastream.Pair[], time: number, source: luastream.Position }
---@field before luastream.Snapshot? as it entered the last step, if that is a map
---@field err luastream.Error? why it failed

---@class luastream.Preview
---@field samples luastream.Sample[]
---@field count_in integer
---@field results luastream.Snapshot[] the first ones
---@field count_out integer
---@field failures luastream.Snapshot[] the first ones
---@field count_failed integer
---@field channels luastream.Channels what steps would have written aside, such as dead letters
---@field spared string? what the results were kept from
---@field package entered luastream.Snapshot[]

local MOST_RESULTS = 10000
--- The field of `msg.meta` by which a result finds what it was made of.
local MARK = "luastream.preview"
local MAPS, ENDS = set "map lookup", set "to consume"

---@param doc any
---@param msg luastream.Message
---@return luastream.Snapshot
local function snapshot(doc, msg)
  return {
    doc = type(doc) == "table" and codec.decode(msg:bytes()) or doc,
    msg = { key = msg.key, headers = msg.headers:list(), time = msg.time, source = msg.source },
  }
end

---@type table<function, any[]> the first values of each function, which gives them only once
local drawn = setmetatable({}, { __mode = "k" })

---@param address table|function
---@return any[]
local function first_values(address)
  if drawn[address] then return drawn[address] end
  local values = {}
  for value in connectors.source("ls.from", address).connector.iterator(address) do
    values[#values + 1] = value
    if #values == Sample.MOST_MESSAGES then break end
  end
  if type(address) == "function" then drawn[address] = values end
  return values
end

--- What stands in for the calls that would read, write or wait for something outside.
---@type table<string, fun(preview: luastream.Preview, args: any[], input: luastream.Stream): luastream.Stream>
local stand_ins = {}

function stand_ins.from(preview, args)
  if type(args[1]) ~= "string" then
    local values = first_values(args[1])
    preview.count_in = preview.count_in + #values
    return stream.from(connectors.source("ls.from", values))
  end
  local sample = Sample.of(args[1], args[2])
  preview.samples[#preview.samples + 1], preview.count_in =
    sample, preview.count_in + sample.batch.count
  return stream.from(sample:replay())
end

function stand_ins.to(preview, args, input)
  preview.spared = "nothing was written to " .. connectors.sink("to", args[1], args[2]).label
  return input
end

function stand_ins.consume(preview, _, input)
  preview.spared = "the function of :consume was not called"
  return input
end

function stand_ins.retry(_, args, input)
  local given = args[1] or {}
  return input:retry { attempts = given.attempts, when = given.when, delay = 0 }
end

--- The last call that is neither an end nor a handler.
---@param call luastream.Call
---@return luastream.Call
local function last_step(call)
  local step = steps.find(call.name)
  return (ENDS[call.name] or step and step.handler) and last_step(call.inputs[1]) or call
end

---@param preview luastream.Preview
---@param last luastream.Call
local function declare(preview, last)
  local function mark(doc, msg)
    if #preview.entered == MOST_RESULTS then return true end
    table.insert(preview.entered, snapshot(doc, msg))
    msg.meta[MARK] = #preview.entered
    return true
  end
  local function collect(doc, msg)
    preview.count_out = preview.count_out + 1
    if preview.count_out > MOST_RESULTS then return end
    local result = snapshot(doc, msg)
    preview.results[preview.count_out], result.before = result, preview.entered[msg.meta[MARK]]
  end
  local function collect_failure(err, doc, msg)
    preview.count_failed = preview.count_failed + 1
    if preview.count_failed > MOST_RESULTS then return codec.drop end
    local failure = snapshot(doc, msg)
    if doc == nil then failure.doc = msg:bytes() end
    preview.failures[preview.count_failed], failure.err = failure, err
    return codec.drop
  end

  local compared = last_step(last)
  chain
    .declare(last, function(call, inputs)
      if stand_ins[call.name] then return stand_ins[call.name](preview, call.args, inputs[1]) end
      if call == compared and MAPS[call.name] then inputs = { inputs[1]:filter(mark) } end
      return chain.declare_as_typed(call, inputs)
    end)
    :consume(collect)
    :catch(collect_failure)
  for _, node in ipairs(plan.nodes) do
    if node.sink then preview.channels:replace_sink(node.sink) end
  end
end

--- Runs the plan to its end, and returns the exit status.
---@return integer
local function run_plan()
  plan.seal "the preview"
  local job = Job.new()
  function interrupt.on_signal()
    job.failed = true -- so that the prompt alone says so
    job:abort(interrupt.REASON)
  end
  C.ls_job_set_budget(core.context.job, 2 ^ 50)
  return job:run {
    source = "",
    nodes = plan.nodes,
    stages = compile(plan.nodes),
    settings = settings,
    connections = {},
    pools = {},
  }
end

--- Raises if a source cannot be sampled, or the run is stopped.
---@param last luastream.Call
---@return luastream.Preview
return function(last)
  local preview = {
    samples = {},
    count_in = 0,
    count_out = 0,
    count_failed = 0,
    results = {},
    failures = {},
    entered = {},
    channels = Channels.new(),
  }
  declare(preview, last)
  caches.set_previewing(true)
  local ok, status = pcall(run_plan)
  caches.set_previewing(false)
  interrupt.on_signal = nil
  plan.reset()
  C.ls_job_free_connectors(core.context.job)
  interrupt.check()
  if status ~= 0 then error(ok and "the preview failed" or status, 0) end
  return preview
end
