--- The fold behind `window`. Times are whole microseconds.
local Clock = require "luastream.folds.clock"
local Relay = require "luastream.folds.relay"
local batches = require "luastream.engine.batches"
local calls = require "luastream.folds.calls"
local core = require "luastream.core"
local event_time = require "luastream.folds.event_time"
local failures = require "luastream.engine.failures"
local operation = require "luastream.fusion.operation"
local panes = require "luastream.folds.panes"
local runtime = require "luastream.fusion.runtime"
local shapes = require "luastream.fusion.shapes"
local time = require "luastream.library.time"

local C, lane_of = core.C, Relay.lane_of

local MICROS = 1e6
--- A message from further ahead would close every window, and make all that follow it late.
local MOST_SECONDS_AHEAD = 86400
--- Windows that a retry keeps open are looked at this often.
local HELD_SECONDS = 0.05
--- The state's entry for the clock and the shape.
local CLOCK = false

---@param seconds number?
---@return number
local function micros(seconds) return math.floor((seconds or 0) * MICROS + 0.5) end

---@class luastream.Windows: luastream.Folder
---@field job luastream.Job
---@field stage luastream.Stage
---@field node luastream.Node
---@field gets_retries boolean? a retry may bring it a message after later ones
---@field holds table<{ time: number }, true> for failures that a retry may bring back
---@field began_at number the clock, before the batch at hand
---@field held_at number? the closing time then, if there were holds
---@field look_at number? when to see whether they are gone
---@field args table
---@field size number
---@field slide number
---@field gap number?
---@field shape string
---@field relaying table<integer, luastream.Node>?
---@field clock luastream.Clock
---@field seconds number? the time of the message at hand, if the script gives one
---@field copies_doc boolean each of a message's windows needs a doc of its own
---@field prefixes table<number, string> by start
---@field earliest_due number no window stops before it
---@field write function
---@field late luastream.Batch?
---@field late_writer luastream.Writer?
---@field taker luastream.Taker
---@field verdicts luastream.Verdicts
local Windows = { is_silent = true }
Windows.__index = Windows

--- The reduces above a stage that have a retry on the way down. What that brings back into one of them
--- leaves it behind later results.
---@param stage luastream.Stage
---@param found luastream.Stage[]
---@param is_past_retry? boolean
---@return luastream.Stage[] found
local function retried_reduces(stage, found, is_past_retry)
  for _, input in ipairs(stage.inputs) do
    local relays = input.folds and input.node.relays
    if relays and is_past_retry and input.awaits_retry then found[#found + 1] = input end
    if relays or not input.folds then
      retried_reduces(input, found, is_past_retry or input.retries_in_place)
    end
  end
  return found
end

---@param stage luastream.Stage
---@param job luastream.Job
---@param verdicts luastream.Verdicts
---@return luastream.Windows
function Windows.new(stage, job, verdicts)
  local node = assert(stage.node)
  local args = node.args
  local function fail_on_refusal(refused)
    job:fail(
      ("%s: late_to refused %s:\n  %s"):format(
        node.where,
        failures.place_of(refused.records),
        core.text(refused.records[0].failure.message)
      )
    )
    C.ls_batch_abandon(refused, 0)
  end
  local reduces = retried_reduces(stage, {})
  local self = setmetatable({
    job = job,
    stage = stage,
    node = node,
    gets_retries = stage.awaits_retry or reduces[1] ~= nil,
    holds = {},
    args = args,
    size = micros(args.size),
    slide = micros(args.slide or args.size),
    gap = args.gap and micros(args.gap),
    shape = panes.shape(args),
    relaying = Relay.among(node.fold_inputs),
    clock = Clock.new(job, node.fold_inputs, micros(args.lateness), args.idle),
    copies_doc = args.slide ~= nil
      and operation.may_change_doc(stage.operations[#stage.operations]),
    prefixes = {},
    earliest_due = -math.huge,
    write = calls.writer(shapes(runtime.emit)),
    late_writer = job.writers[node],
    taker = { take = fail_on_refusal },
    verdicts = verdicts,
  }, Windows)
  for _, reduce in ipairs(reduces) do
    table.insert(
      reduce.failure_listeners,
      function(batch) self:hold_for(batch, C.LS_UNTIL_DELIVERED, self.clock.time) end
    )
  end
  return self
end

function Windows:open(state)
  self.state, state.due_of = state, panes.due
  local saved = state:get(CLOCK) or { shape = self.shape }
  if saved.shape ~= self.shape then
    error(
      ("its state has windows of %s, not %s; set that back, or start empty: give it another name, or run `luastream streams --delete %s`"):format(
        saved.shape,
        self.shape,
        state.space
      ),
      0
    )
  end
  self.clock.time = saved.time or -math.huge
  for hold in pairs(self.holds) do
    hold.time = self.clock.time
  end
end

-- Folding -----------------------------------------------------------------------------------------

--- The time up to which windows close. It stays behind the clock while a retry may bring a message back.
---@return number
function Windows:closing_time()
  local now = self.clock.time
  for hold in pairs(self.holds) do
    now = math.min(now, hold.time)
  end
  return now
end

function Windows:before_batch()
  self.clock:look(true)
  self.began_at, self.held_at = self.clock.time, next(self.holds) and self:closing_time()
end

function Windows:step(value, doc, msg, at, record)
  if at then return panes.join_session(self.args, value or {}, at, record, doc, msg) end
  return calls.fold(self.args, value, doc, msg)
end

--- Returns the reason to fail the message, unless `late_to` takes it.
---@param cursor luastream.Cursor
---@param seconds number
---@return string?
function Windows:turn_away(cursor, seconds)
  if self.late_writer then
    self.late = self.late or C.ls_batch_derive(cursor["in"])
    C.ls_batch_add(self.late, cursor.record)
    return nil
  end
  if seconds > self.state.now + MOST_SECONDS_AHEAD then
    return ("its time, %.14g, is more than a day ahead; a time is in seconds"):format(seconds)
  end
  return ("it is late: its time is %s, and windows are closed up to %s. Allow more lateness, or give late_to"):format(
    time.format(seconds),
    time.format((self.held_at or self.clock.time) / MICROS)
  )
end

--- Folds a message into each of its windows.
---@param run luastream.Run
---@param key string?
---@param doc any
---@param msg luastream.Message?
---@param at number its time
---@param first number the start of its earliest window
---@return string? problem
function Windows:fold_windows(run, key, doc, msg, at, first)
  local state = self.state
  for start = first, at, self.slide do
    local prefix = self.prefixes[start] or panes.prefix(start, start + self.size)
    self.prefixes[start] = prefix
    local own = self.copies_doc and type(doc) == "table" and runtime.copy(doc) or doc
    local acc = calls.fold(self.args, state:take(panes.window_key(prefix, key)), own, msg)
    local problem = not run.rejected and state:offer(acc)
    if problem or run.rejected then return problem or nil end
  end
end

--- A problem names a field as the script knows it, without the list of sessions.
---@param run luastream.Run
---@param key string?
---@param doc any
---@param msg luastream.Message?
---@param at number
---@param lane luastream.Lane
---@return string? problem
function Windows:fold_session(run, key, doc, msg, at, lane)
  local now = self.gets_retries and (self.held_at or self.began_at)
    or self.clock:time_after(lane, at)
  local note = { time = at, now = now, gap = self.gap }
  local sessions = self.state:take(panes.session_key(key), note)
  local problem = self.state:offer(self:step(sessions, doc, msg, note, run.cursor.record))
  return problem
    and (problem:gsub('^the field "%d+%.value"', "the result"):gsub('"%d+%.value%.', '"'))
end

function Windows:fold(run, key, doc, msg)
  local state, cursor, now = self.state, run.cursor, self.held_at or self.clock.time
  if state.touched_count > 0 then state:undo() end
  local seconds = self.seconds or event_time(cursor.envelope.time, "msg.time")
  if seconds > state.now + MOST_SECONDS_AHEAD then return self:turn_away(cursor, seconds) end
  local at, lane = micros(seconds), lane_of(self.relaying, cursor["in"], cursor.record)
  local stop, problem
  if self.gap then
    stop = at + self.gap
    if at < now and not panes.is_within(state:get(panes.session_key(key)), at, now) then
      return self:turn_away(cursor, seconds)
    end
    problem = self:fold_session(run, key, doc, msg, at, lane)
  else
    local first = (math.floor((at - self.size) / self.slide) + 1) * self.slide
    stop = first + self.size
    if stop <= now then return self:turn_away(cursor, seconds) end
    problem = self:fold_windows(run, key, doc, msg, at, first)
  end
  if problem or run.rejected then return problem end
  C.ls_cursor_keep(cursor)
  state:accept(cursor.out)
  self.earliest_due = math.min(self.earliest_due, stop)
  self.clock:note(lane, at)
end

--- Keeps open the windows that were at a time, until the retries of some messages are over.
---@param failed luastream.Batch
---@param goal integer the `ls_watch` by which they are
---@param since number
function Windows:hold_for(failed, goal, since)
  local hold = { time = since }
  self.holds[hold], self.look_at = true, C.ls_clock() + HELD_SECONDS
  batches.watch(failed, goal, function(has_arrived)
    -- What a drain or a reload gives up comes again, and must not be late then.
    local comes_again = not has_arrived and (self.job.draining or self.stage.version.retired)
    self.holds[hold] = comes_again and true or nil
  end)
end

--- The clock is saved with the messages that have moved it.
function Windows:results(out)
  local failed = calls.only_failures(out)
  if self.stage.awaits_retry and failed.count > 0 then
    self:hold_for(failed, C.LS_UNTIL_RETRIED, self.began_at)
  end
  self:save_clock()
  return failed
end

function Windows:save_clock()
  local now = self:closing_time()
  self.state:set(CLOCK, { time = now > -math.huge and now or nil, shape = self.shape })
end

function Windows:after_batch()
  local late, writer = self.late, self.late_writer
  if not (late and writer) then return end
  self.late, late = nil, C.ls_batch_let_go(late, C.LS_UNTIL_HANDLED)
  writer:refuse_to(late.lane, self.taker)
  writer:write(writer.refuses_late and self.verdicts:watch(late) or late, "dead_lettered")
end

function Windows:flush()
  if self.late_writer then self.late_writer:flush() end
end

-- Closing -----------------------------------------------------------------------------------------

function Windows:next_look()
  local look = self.clock:next_look()
  return self.look_at and math.min(self.look_at, look or math.huge) or look
end

---@param a table
---@param b table
local function closes_first(a, b)
  if a.stop ~= b.stop then return a.stop < b.stop end
  return b.key ~= nil and (a.key == nil or a.key < b.key)
end

--- An entry's place in that order.
---@param saved luastream.Saved
---@return { key: string?, stop: number }
local function place_of(saved)
  local key, list = panes.of(saved.key --[[@as string]], saved.value)
  return { key = key, stop = list[1].stop }
end

--- Windows leave by their stops and then their keys, however the messages were cut into batches.
function Windows:take_due(batch, is_end, checkpoint)
  if self.clock:next_look() then self.clock:look() end
  local state, closed = self.state, {}
  if is_end then self.holds = {} end
  self.look_at = next(self.holds) and C.ls_clock() + HELD_SECONDS
  local now = is_end and not state.is_durable and 2 ^ 63 or self:closing_time()
  if self.earliest_due > now then return false end
  checkpoint()
  local page, following = state:page_due(now)
  self.earliest_due, self.prefixes = following or math.huge, {}
  local last = page[1] and place_of(page[#page])
  --- Whether a key's later session is due, and closes before all that the page has left out.
  local function is_next(key, stop)
    if stop < (following or math.huge) then return stop <= now end
    return closes_first({ key = key, stop = stop }, last)
  end
  for _, saved in ipairs(page) do
    local key, list = panes.of(saved.key --[[@as string]], saved.value)
    repeat
      local pane = table.remove(list, 1)
      local start, stop = pane.start / MICROS, pane.stop / MICROS
      closed[#closed + 1] = { key = key, start = start, stop = stop, value = pane.value }
    until not (list[1] and is_next(key, list[1].stop))
    state:set(saved.key, list[1] and list)
    self.earliest_due = math.min(self.earliest_due, list[1] and list[1].stop or math.huge)
  end
  if #closed > #page then table.sort(closed, closes_first) end
  for _, result in ipairs(closed) do
    self.write(batch, nil, result.key, result).time = result.start
  end
  if page[1] or self.clock.time > -math.huge then self:save_clock() end
  return page[1] ~= nil
end

return Windows
