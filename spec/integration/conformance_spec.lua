-- What every source and sink must do. Their fixtures are in spec/support/connectors.lua.
local connectors = require "connectors"
local servers = require "servers"

local COUNT, BUDGET = 10000, "1MiB"
--- Bytes in each message: for several budgets, for more than a client prefetches, and for more
--- than the process may hold.
local SMALL, LARGE, HUGE = 600, 4000, 20000
local MOST_MEGABYTES, MOST_OUTAGE_LINES = 100, 10
local PATIENCE_SECONDS = 120

--- The step notes each message. A quarter of the way in, it waits while the gate is there.
--- It blocks, because a drain may leave messages that are behind an `ls.sleep` for the next run.
local SCRIPT = [[
  ls.configure { memory = "$budget" }
  local seen, calls = io.open("$seen", "a"), 0
  seen:setvbuf "no"
  ls.from($from):map(function(doc)
    seen:write(doc.n .. "\n")
    calls = calls + 1
    if calls == $gate_at then os.execute "while [ -e $gate ]; do sleep 0.01; done" end
    return doc
  end):to($to)
]]
local GATE_AT = COUNT / 4

---@return spec.Messages
local function new_messages(lanes, padding)
  local lines, pad = {}, ("x"):rep(padding)
  for n = 1, COUNT do
    lines[n] = ('{"lane":%d,"n":%d,"pad":"%s"}'):format((n - 1) % lanes, n, pad)
  end
  return { count = COUNT, lanes = lanes, padding = padding, lines = lines }
end

local function occurrences(text, pattern) return select(2, text:gsub(pattern, "")) end

local function repeated_line(log)
  local said = {}
  for text in log:gmatch "%S+ ([^\n]*)\n" do
    if said[text] then return text end
    said[text] = true
  end
end

--- One source joined to one sink, over one or more runs.
local Trial = {}
Trial.__index = Trial

function Trial.new(box, source, sink, padding)
  for _, fixture in ipairs { source, sink } do
    if fixture.server then servers.start(fixture.server) end
  end
  local messages = new_messages(source.lanes or 1, padding or SMALL)
  return setmetatable({
    box = box,
    messages = messages,
    input = source.open(box, messages),
    output = sink.open(box),
    gate = servers.unique "gate",
    seen_path = servers.unique "seen",
  }, Trial)
end

function Trial:start(flags)
  local script = SCRIPT:gsub("%$([%l_]+)", {
    budget = BUDGET,
    seen = self.seen_path,
    gate = self.gate,
    gate_at = GATE_AT,
    from = self.input.code,
    to = self.output.code,
  })
  local words = { "--until-end", flags }
  for _, side in ipairs { self.input, self.output } do
    words[#words + 1] = side.redirect and side.redirect()
  end
  self.process = self.box:start(script, table.concat(words, " "))
  return self
end

--- The numbers of the messages that reached the step.
function Trial:seen() return self.box.split(self.box:read(self.seen_path) or "") end

function Trial:run_to_gate()
  self.box:write(self.gate, "")
  self:start()
  self.box.eventually(function()
    assert(not self.process:status(), self.process:log())
    return #self:seen() >= GATE_AT
  end, PATIENCE_SECONDS)
  return self
end

function Trial:open_gate() assert(os.remove(self.box:path(self.gate))) end

--- Stalls the sink in mid-run, and waits until the step gets no more.
function Trial:run_to_standstill()
  self:run_to_gate()
  self.output.stall()
  self:open_gate()
  repeat
    local before = #self:seen()
    self.box.sleep(0.5)
  until #self:seen() == before
end

function Trial:finish()
  assert.equal(0, self.process:await(PATIENCE_SECONDS), self.process:log())
  return self
end

--- Counts what is wrong with the output, which should hold these `numbers`, or else all.
function Trial:faults(numbers)
  local faults = { lost = 0, repeated = 0, foreign = 0, out_of_order = 0 }
  local arrived, latest = {}, {}
  for _, line in ipairs(self.output.lines()) do
    local lane, digits = line:match '^{"lane":(%d+),"n":(%d+),'
    local n = tonumber(digits)
    if line ~= self.messages.lines[n] then
      faults.foreign = faults.foreign + 1
    elseif arrived[n] then
      faults.repeated = faults.repeated + 1
    else
      if n < (latest[lane] or 0) then faults.out_of_order = faults.out_of_order + 1 end
      arrived[n], latest[lane] = true, n
    end
  end
  for i = 1, numbers and #numbers or COUNT do
    if not arrived[numbers and tonumber(numbers[i]) or i] then faults.lost = faults.lost + 1 end
  end
  return faults
end

function Trial:assert_exactly_once(numbers)
  assert.same({ lost = 0, repeated = 0, foreign = 0, out_of_order = 0 }, self:faults(numbers))
end

function Trial:assert_at_least_once()
  local faults = self:faults()
  faults.repeated = nil
  assert.same({ lost = 0, foreign = 0, out_of_order = 0 }, faults)
end

--- Each connector with a plain partner. `resumable` is a source that makes a restart show whether
--- the sink confirmed too early.
local pairings = {}
for _, source in ipairs(connectors.sources) do
  pairings[#pairings + 1] = {
    name = "the source " .. source.name,
    server = source.server,
    source = source,
    resumable = source.replays and source,
    sink = connectors.sink "stdout",
  }
end
for _, sink in ipairs(connectors.sinks) do
  pairings[#pairings + 1] = {
    name = "the sink " .. sink.name,
    server = sink.server,
    crashes = sink.crashes,
    source = connectors.source "files",
    resumable = connectors.source(sink.replaces and "files" or "Kafka"),
    sink = sink,
  }
end

describe("conformance #integration:", function()
  local box = require "sandbox"()

  for _, pairing in ipairs(pairings) do
    local source, sink = pairing.source, pairing.sink

    describe(pairing.name, function()
      if not servers.can_start(pairing.server) then return pending("needs " .. pairing.server) end

      for threads = 1, 2 do
        it("carries each message once, intact and in order, with --threads " .. threads, function()
          local trial = Trial.new(box, source, sink):start("--threads " .. threads):finish()
          trial:assert_exactly_once()
          assert.equal("", trial.process:log())
        end)
      end

      if sink.stalls then
        it("waits while the sink is stalled, and then goes on", function()
          local trial = Trial.new(box, source, sink)
          finally(trial.output.resume)
          trial:run_to_standstill()
          assert.is_true(#trial:seen() < COUNT, "all was read")
          trial.output.resume()
          trial:finish():assert_exactly_once()
        end)

        it("holds little of a backlog while the sink is stalled #memory", function()
          local trial = Trial.new(box, source, sink, HUGE)
          finally(trial.output.resume)
          trial:run_to_standstill()
          local megabytes = trial.process:peak()
          assert.is_true(megabytes < MOST_MEGABYTES, megabytes)
        end)
      end

      it("drains on SIGTERM", function()
        local trial = Trial.new(box, source, sink):run_to_gate()
        trial.process:signal "TERM"
        box.sleep(0.3)
        trial:open_gate()
        trial:finish()
        assert.is_true(#trial:seen() < COUNT, "it read on to the end")
        if sink.replaces then return assert.same({}, trial.output.lines()) end
        trial:assert_exactly_once(trial:seen())
        if not source.replays then assert.equal(trial.input.taken(), #trial.output.lines()) end
        if not source.remembers then return end
        trial:start():finish()
        if source.repeats then return trial:assert_at_least_once() end
        trial:assert_exactly_once()
      end)

      if pairing.resumable then
        it("loses nothing to kill -9 and a restart", function()
          local trial = Trial.new(box, pairing.resumable, sink):run_to_gate()
          if pairing.resumable.remembers then
            box.eventually(function() return (trial.input.acknowledged() or 0) > 0 end)
          end
          trial.process:stop "KILL"
          if sink.replaces then assert.same({}, trial.output.lines()) end
          trial:open_gate()
          trial:start():finish():assert_at_least_once()
        end)
      end
    end)
  end

  -- Servers are slow to start, so all connectors share one outage.
  it("each connector with a server waits out its crash, says so once, and loses nothing", function()
    local trials, names = {}, {}
    for _, pairing in ipairs(pairings) do
      if (pairing.server or pairing.crashes) and servers.can_start(pairing.server) then
        trials[pairing.name] = Trial.new(box, pairing.source, pairing.sink, LARGE):run_to_gate()
        names[#names + 1] = pairing.server
      end
    end
    local crashed = table.concat(names, " ")
    servers.crash(crashed)
    for _, trial in pairs(trials) do
      if trial.output.own_server then trial.output.own_server:crash() end
      trial:open_gate()
    end
    for _, trial in pairs(trials) do
      trial.process:await_log "WARN waiting for"
    end
    for _, trial in pairs(trials) do
      trial.log_while_down = trial.process:log()
      if trial.output.own_server then trial.output.own_server:start() end
    end
    servers.start(crashed)

    for _, trial in pairs(trials) do
      trial:finish():assert_at_least_once()
    end
    for name, trial in pairs(trials) do
      local log = trial.process:log()
      local context = name .. " logged:\n" .. log
      assert.is_nil(trial.log_while_down:match "is back", context)
      assert.equal(1, occurrences(log, "WARN waiting for %S+: %S"), context)
      assert.equal(1, occurrences(log, "INFO %S+ is back"), context)
      assert.is_nil(repeated_line(log), context)
      assert.is_true(occurrences(log, "\n") <= MOST_OUTAGE_LINES, context)
    end
  end)
end)
