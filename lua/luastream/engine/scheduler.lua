--- Runs this state's tasks: coroutines that wait for time, for each other, and for events from C.
local core = require "luastream.core"
local ffi = require "ffi"
local heap = require "luastream.heap"

local C, loop, activity = core.C, core.context.loop, core.context.activity

local SLICE_SECONDS = 0.002

local scheduler = {
  --- Grows whenever a task waits.
  turns = { count = 0 },
  --- Told when a task begins (1) or ceases (-1) to wait inside a step.
  ---@type fun(step: integer, change: integer)?
  on_wait = nil,
}

---@class luastream.Waiter
---@field task thread? nil once it is woken
---@field at number? when it is due
---@field is_scripts boolean? it is a script's own sleep
---@field reason string? why that was cut short

---@type thread[], thread[], thread?
local ready, paused, current = {}, {}, nil
---@type luastream.Waiter[] a binary heap
local timers = {}
---@type table<integer, fun(event: any)>
local listeners, last_token = {}, 0
---@type table<thread, integer> the step that each task was in when it last yielded
local steps = setmetatable({}, { __mode = "k" })
---@type table<thread, "sliced"|"cancelled">
local guests = setmetatable({}, { __mode = "k" })

---@param waiter luastream.Waiter
local function wake(waiter)
  ready[#ready + 1], waiter.task = waiter.task, nil
end

--- Suspends the running task until `waiter` is woken, or for `seconds` at most.
---@param waiter luastream.Waiter
---@param seconds? number
local function suspend(waiter, seconds)
  waiter.task = current
  if seconds then
    waiter.at = C.ls_clock() + seconds
    heap.add(timers, waiter)
  end
  coroutine.yield(suspend)
end

--- Starts a task. An error in it is a fault of ours, and ends the process.
---@param body function
function scheduler.spawn(body) ready[#ready + 1] = coroutine.create(body) end

--- As `spawn`, for a hot caller: LuaJIT does not compile a function that makes a closure.
---@param method function
---@param object table
---@param argument any
function scheduler.spawn_method(method, object, argument)
  scheduler.spawn(function() method(object, argument) end)
end

--- Starts a task whose code may never wait, and that others must not wait for. It runs interpreted,
--- in short slices.
---@param body function
---@return fun() cancel drops it wherever it stands
function scheduler.spawn_sliced(body)
  local task = coroutine.create(body)
  ready[#ready + 1], guests[task] = task, "sliced"
  return function() guests[task] = "cancelled" end
end

--- Lets events in, and other tasks run.
function scheduler.pause() coroutine.yield() end

--- The running task, if there is one.
---@return thread?
function scheduler.task() return current end

--- False while the script loads, in a coroutine of the script's own, and under a C function.
local function can_yield()
  ---@diagnostic disable-next-line: deprecated (LuaJIT 2.1 has isyieldable)
  return current and coroutine.running() == current and coroutine.isyieldable()
end

--- Pauses, where the caller can.
function scheduler.make_way()
  if can_yield() then coroutine.yield() end
end

--- Where the caller cannot yield, this blocks the thread instead.
---@param seconds number
---@param is_scripts? boolean
function scheduler.sleep(seconds, is_scripts)
  if not can_yield() then return C.ls_block(seconds) end
  local waiter = { is_scripts = is_scripts }
  suspend(waiter, seconds)
  if waiter.reason then error(waiter.reason, 0) end
end

--- Has each sleep of a script's raise.
---@param reason string
function scheduler.cancel_sleeps(reason)
  for _, waiter in ipairs(timers) do
    if waiter.is_scripts and waiter.task then
      waiter.reason = reason
      wake(waiter)
    end
  end
end

---@class luastream.Condition
---@field private waiters luastream.Waiter[]
local Condition = {}
Condition.__index = Condition

---@return luastream.Condition
function scheduler.condition() return setmetatable({ waiters = {} }, Condition) end

---@param seconds? number the longest to wait
function Condition:wait(seconds)
  local waiter, waiters = {}, self.waiters
  waiters[#waiters + 1] = waiter
  suspend(waiter, seconds)
  for i = 1, waiters == self.waiters and #waiters or 0 do -- after a time-out it is still listed
    if waiters[i] == waiter then return table.remove(waiters, i) and nil end
  end
end

--- Wakes every task that waits.
function Condition:notify()
  if #self.waiters == 0 then return end
  for _, waiter in ipairs(self.waiters) do
    wake(waiter)
  end
  self.waiters = {}
end

--- Given to waiting tasks in the order they came.
---@class luastream.Lock
---@field private held boolean
---@field private waiters luastream.Waiter[]
local Lock = {}
Lock.__index = Lock

---@return luastream.Lock
function scheduler.lock() return setmetatable({ held = false, waiters = {} }, Lock) end

function Lock:acquire()
  if self.held then
    self.waiters[#self.waiters + 1] = {}
    suspend(self.waiters[#self.waiters])
  end
  self.held = true
end

function Lock:release()
  self.held = #self.waiters > 0
  if self.held then wake(table.remove(self.waiters, 1)) end
end

--- A first-in, first-out queue between tasks.
---@class luastream.Queue
---@field private items any[]
---@field private first integer
---@field private last integer
---@field private filled luastream.Condition
local Queue = {}
Queue.__index = Queue

---@return luastream.Queue
function scheduler.queue()
  return setmetatable({ items = {}, first = 1, last = 0, filled = scheduler.condition() }, Queue)
end

function Queue:length() return self.last - self.first + 1 end

function Queue:oldest() return self.items[self.first] end

function Queue:newest() return self.items[self.last] end

function Queue:push(item)
  self.last = self.last + 1
  self.items[self.last] = item
  self.filled:notify()
end

--- Waits for the oldest item.
function Queue:pop()
  while self.first > self.last do
    self.filled:wait()
  end
  local item = self.items[self.first]
  self.items[self.first], self.first = nil, self.first + 1
  return item
end

--- Makes a port whose events go to `listener`, which must not wait or keep the event.
---@param listener fun(event: any)
---@param token? integer 0 for this state's inbox
---@return luastream.Port
function scheduler.listen(listener, token)
  if not token then
    repeat
      last_token = last_token % 0x7FFFFFFF + 1
    until not listeners[last_token]
    token = last_token
  end
  listeners[token] = listener
  return ffi.new("ls_port", loop, token)
end

---@param port luastream.Port
function scheduler.close(port) listeners[port.token] = nil end

---@param seconds number the longest to wait; negative for no limit
local function take_events(seconds)
  C.ls_loop_wait(loop, seconds)
  while true do
    local event = C.ls_loop_next(loop)
    if event == nil then break end
    local listener = listeners[event.token]
    if listener then listener(event) end
  end
end

--- Waits for a condition that a listener notifies. Where the caller cannot yield, only listeners run
--- meanwhile, and it may return sooner.
---@param condition luastream.Condition
function scheduler.await(condition)
  if can_yield() then return condition:wait() end
  take_events(-1)
end

local function wake_due()
  while timers[1] and (not timers[1].task or timers[1].at <= C.ls_clock()) do
    wake(heap.take(timers))
  end
end

local skips_time = false

--- For tests: the clock stands still, and jumps when every task waits for time.
function scheduler.skip_time()
  skips_time = true
  C.ls_pin_time(C.ls_now())
end

local function await_events()
  local busy = #ready > 0 or #paused > 0
  local seconds = busy and 0 or timers[1] and math.max(timers[1].at - C.ls_clock(), 0) or -1
  local skips = skips_time and seconds > 0
  take_events(skips and 0 or seconds)
  if skips and #ready == 0 then C.ls_pin_time(timers[1].at) end
  wake_due()
end

---@param task thread
local function resume_guest(task)
  if guests[task] == "cancelled" then return true, suspend end
  local set_slice = require "luastream.time_slice"
  jit.off()
  set_slice(task, SLICE_SECONDS)
  local ok, outcome = coroutine.resume(task)
  set_slice()
  jit.on()
  return ok, outcome
end

---@param task thread
local function resume(task)
  local step, on_wait = steps[task], scheduler.on_wait
  if step and on_wait then on_wait(step, -1) end
  current, scheduler.turns.count = task, scheduler.turns.count + 1
  activity.step, activity.beat = step or 0, activity.beat + 1
  local ok, outcome = (guests[task] and resume_guest or coroutine.resume)(task)
  if not ok then error(debug.traceback(task, outcome), 0) end
  local is_alive = coroutine.status(task) == "suspended"
  steps[task], activity.step = is_alive and activity.step > 0 and activity.step or nil, 0
  if steps[task] and on_wait then on_wait(steps[task], 1) end
  if is_alive and outcome ~= suspend then paused[#paused + 1] = task end
end

local function run_round()
  local tasks = table.move(paused, 1, #paused, #ready + 1, ready)
  ready, paused = {}, {}
  for _, task in ipairs(tasks) do
    resume(task)
  end
  current = nil
end

--- Runs tasks until `main` returns, and returns its result.
---@param main fun(): integer
---@return integer
function scheduler.run(main)
  local result
  scheduler.spawn(function() result = main() end)
  while true do
    run_round()
    if result then return result end
    await_events()
  end
end

--- Runs tasks until all of them wait. Returns when the first is due, if one waits for a time.
---@return number?
function scheduler.run_ready()
  repeat
    run_round()
    take_events(0)
    wake_due()
  until #ready == 0 and #paused == 0
  return timers[1] and timers[1].at
end

return scheduler
