--- Shares fused loops out among a job's Lua threads. The first thread owns the graph and lends a
--- cursor to whichever thread, itself included, has the least to do.
local buffer = require "string.buffer"
local clients = require "luastream.clients"
local core = require "luastream.core"
local ffi = require "ffi"
local message = require "luastream.engine.message"
local scheduler = require "luastream.engine.scheduler"
local writes = require "luastream.engine.writes"

local C, context = core.C, core.context

--- After work that took less than this, the reasons for which the next was sent ahead still hold.
local QUICK_SECONDS = 0.0002

---@alias luastream.PoolThread { port: luastream.Port, load: integer, is_own: boolean? }
---@alias luastream.Loan { thread: luastream.PoolThread, cursor: luastream.Cursor, on_back: function }

---@class luastream.Pool
---@field size integer
---@field package threads luastream.PoolThread[]
---@field package lent table<number, luastream.Loan> by the address of the cursor
---@field package port luastream.Port where they answer
---@field package changed luastream.Condition
---@field package is_stopping boolean?
---@field package running integer helpers that have not ended
local Pool = {}
Pool.__index = Pool

local function identity(cursor) return tonumber(ffi.cast("intptr_t", cursor)) end

---@param loop luastream.Loop
---@param cursor luastream.Cursor
local function advance(loop, cursor)
  local run = loop:advance(cursor)
  cursor.out = writes.confirm(run, cursor.out)
  if run.notes[0] ~= nil then
    message.store(cursor.out, cursor.note, buffer.encode(run.notes[0]))
  end
end

--- Starts a task that runs loops for the first thread, and returns the function that queues one.
---@param stages luastream.Stage[]
---@param reply luastream.Port
---@return fun(event: any)
function Pool.serve(stages, reply)
  local queue = scheduler.queue()
  scheduler.spawn(function()
    local may_go_ahead = false
    while true do
      local work = queue:pop()
      local cursor, began, is_quick = work.cursor, C.ls_clock(), true
      cursor.out = nil
      if may_go_ahead or not work.is_ahead then
        advance(work.loop, cursor)
        is_quick = C.ls_clock() < began + QUICK_SECONDS
        may_go_ahead = is_quick and (cursor.guarded or cursor.out.failures == 0)
      end
      C.ls_port_send(reply, C.LS_WORK_DONE, 0, cursor)
      if not is_quick then scheduler.pause() end
    end
  end)
  return function(event)
    queue:push {
      loop = stages[math.abs(event.value)].loop,
      cursor = ffi.cast("ls_cursor *", event.pointer),
      is_ahead = event.value < 0,
    }
  end
end

--- Starts the other threads, and waits until each has loaded the script.
---@param helpers integer how many
---@param stages luastream.Stage[]? if this thread is to work too
---@param argument string for each new worker
---@return luastream.Pool
---@return boolean loaded whether all did
function Pool.start(helpers, stages, argument)
  local own = stages and 1 or 0
  local size = helpers + own
  local self =
    setmetatable({ size = size, lent = {}, running = 0, changed = scheduler.condition() }, Pool)
  local answered, loaded = own, true
  local port = scheduler.listen(function(event)
    if event.kind == C.LS_WORK_DONE then return self:take_back(event.pointer) end
    if event.kind == C.LS_FAILED then return clients.on_hopeless(core.take_text(event.pointer)) end
    answered = answered + 1
    if event.kind == C.LS_ENDED then
      self.running, loaded = self.running - 1, false
    end
    self.changed:notify()
  end)
  self.port = port
  self.threads =
    { stages and { port = scheduler.listen(Pool.serve(stages, port)), load = 0, is_own = true } }
  -- One at a time, so that a script which fails there says so once.
  while #self.threads < size and loaded do
    local loop = C.ls_job_add_worker(context.job, port, argument, #argument)
    self.threads[#self.threads + 1] = { port = ffi.new("ls_port", loop, 0), load = 0 }
    self.running = self.running + 1
    while answered < #self.threads do
      self.changed:wait()
    end
  end
  return self, loaded
end

--- Has a stage's loop advance a cursor. Work that is sent ahead comes back without an `out`, unless
--- that before it on its thread was done, was quick, and has not stopped the run.
---@param stage luastream.Stage
---@param cursor luastream.Cursor
---@param on_back fun(cursor: luastream.Cursor) it must not wait
---@param is_ahead? boolean
function Pool:send(stage, cursor, on_back, is_ahead)
  local thread = self.threads[#self.threads]
  for i = #self.threads - 1, 1, -1 do
    if self.threads[i].load < thread.load then thread = self.threads[i] end
  end
  thread.load = thread.load + 1
  self.lent[identity(cursor)] = { thread = thread, cursor = cursor, on_back = on_back }
  C.ls_port_send(thread.port, C.LS_WORK, is_ahead and -stage.number or stage.number, cursor)
end

---@package
---@param pointer any
function Pool:take_back(pointer)
  local loan = self.lent[identity(pointer)]
  self.lent[identity(pointer)], loan.thread.load = nil, loan.thread.load - 1
  loan.on_back(loan.cursor)
end

--- As `send`, and returns the function that waits for the cursor.
---@param stage luastream.Stage
---@param cursor luastream.Cursor
---@return fun()
function Pool:lend(stage, cursor)
  local back = false
  self:send(stage, cursor, function()
    back = true
    self.changed:notify()
  end)
  return function()
    while not back do
      self.changed:wait()
    end
  end
end

--- Ends what scripts wait for on the other threads.
---@param reason string
function Pool:cancel(reason)
  for _, thread in ipairs(self.is_stopping and {} or self.threads) do
    if not thread.is_own then C.ls_port_send(thread.port, C.LS_FAILED, 0, C.strdup(reason)) end
  end
end

--- Ends the other threads.
function Pool:stop()
  self.is_stopping = true
  for _, thread in ipairs(self.threads) do
    if not thread.is_own then C.ls_port_send(thread.port, C.LS_DRAIN, 0, nil) end
  end
  while self.running > 0 do
    self.changed:wait()
  end
  for _, thread in ipairs(self.threads) do
    if thread.is_own then scheduler.close(thread.port) end
    if not thread.is_own then C.ls_job_remove_worker(context.job, thread.port.loop) end
  end
  scheduler.close(self.port)
end

return Pool
