local Windows = require "luastream.folds.windows"
local calls = require "luastream.folds.calls"
local connectors = require "luastream.connectors"
local event_time = require "luastream.folds.event_time"
local key = require "luastream.key"
local panes = require "luastream.folds.panes"
local schema = require "luastream.schema"
local script = require "luastream.script"

local MOST_WINDOWS_A_MESSAGE = 10000

---@param name string
---@param doc string
local function length(name, doc)
  return schema.duration(name, { min = "1ms", max = "36500d", doc = doc })
end

---@param node luastream.Node
local function declare(node)
  local args = node.args
  if (args.size == nil) == (args.gap == nil) then
    script.fail "window: give it a size, or a gap for sessions"
  elseif args.slide and (args.gap or args.slide > args.size) then
    script.fail "window: slide needs a size that is at least as long"
  elseif args.slide and args.size / args.slide > MOST_WINDOWS_A_MESSAGE then
    script.fail("window: size may be at most %d times slide", MOST_WINDOWS_A_MESSAGE)
  end
  node.reads_docs = true
  node.sink = args.late_to and connectors.letter_sink("window: late_to", args.late_to, nil, {})
end

---@param node luastream.Node
---@param running luastream.Node
local function check_reload(node, running)
  local before, after = panes.shape(running.args), panes.shape(node.args)
  if before == after then return end
  script.fail_at(
    node.where,
    "window: its open windows have %s, not %s; set that back, or give it another name to start empty",
    before,
    after
  )
end

---@param args table
---@return table[]
local function operations(args)
  local list = calls.operations(args)
  if not args.time then return list end
  local name = type(args.time) == "string" and ('the field "%s"'):format(args.time)
    or "the time function's result"
  local function note(value, run) run.given.seconds = event_time(value, name) end
  return { { role = "fetch", fn = key.getter(args.time), after = note }, unpack(list) }
end

---@type luastream.Step
return {
  name = "window",
  doc = "As `reduce`, for each key and window of event time. Emits `{ key, start, stop, value }` when a window closes. See [state](state.md#windows).",
  arguments = calls.arguments,
  options = schema.join(calls.options, {
    length("size", "of tumbling or sliding windows"),
    length("slide", "a window starts this often; by default its `size`"),
    length("gap", "sessions instead, each ended by this long a silence"),
    schema.key("time", { doc = "epoch seconds or RFC 3339 text; by default `msg.time`" }),
    schema.duration(
      "lateness",
      { default = 0, doc = "how far a message may lag behind the newest" }
    ),
    schema.duration("idle", {
      default = "1m",
      min = "1ms",
      doc = "a partition or source that is silent for this long holds no window open",
    }),
    schema.text(
      "late_to",
      { doc = "an address for messages that are late or from the future; else they fail" }
    ),
  }),
  folds = true,
  stateful = true,
  operations = operations,
  declare = declare,
  check_reload = check_reload,
  build = require "luastream.folds.stage"(Windows.new),
}
