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

---@class luastream.Pool
---@field size integer
---@field package threads { port: luastream.Port, load: integer, is_own: boolean? }[]
---@field package lent table<string, fun()> what to do when each cursor comes back
---@field package port luastream.Port where they answer
---@field package changed luastream.Condition
---@field package is_stopping boolean?
---@field package running integer helpers that have not ended
local Pool = {}
Pool.__index = Pool

local function identity(cursor) return tonumber(ffi.cast("intptr_t", cursor)) end

--- Starts a task that runs loops for the first thread, and returns the function that queues one.
---@param stages luastream.Stage[]
---@param reply luastream.Port
---@return fun(event: any)
function Pool.serve(stages, reply)
  local queue = scheduler.queue()
  scheduler.spawn(function()
    while true do
      local work = queue:pop()
      local run = work.loop:advance(work.cursor)
      work.cursor.out = writes.confirm(run, work.cursor.out)
      if run.notes[0] ~= nil then
        message.store(work.cursor.out, work.cursor.note, buffer.encode(run.notes[0]))
      end
      C.ls_port_send(reply, C.LS_WORK_DONE, 0, work.cursor)
      scheduler.pause()
    end
  end)
  return function(event)
    queue:push { loop = stages[event.value].loop, cursor = ffi.cast("ls_cursor *", event.pointer) }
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
    if event.kind == C.LS_WORK_DONE then return self.lent[identity(event.pointer)]() end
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

--- Has a stage's loop advance a cursor, and returns the function that waits for that.
---@param stage luastream.Stage
---@param cursor luastream.Cursor
---@return fun()
function Pool:lend(stage, cursor)
  local thread = self.threads[#self.threads]
  for i = #self.threads - 1, 1, -1 do
    if self.threads[i].load < thread.load then thread = self.threads[i] end
  end
  local id, back = identity(cursor), false
  thread.load = thread.load + 1
  self.lent[id] = function()
    thread.load, self.lent[id], back = thread.load - 1, nil, true
    self.changed:notify()
  end
  C.ls_port_send(thread.port, C.LS_WORK, stage.number, cursor)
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
