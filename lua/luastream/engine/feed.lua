--- A running source: queues what its connector sends, and pushes that into the pipeline.
local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local ffi = require "ffi"
local log = require "luastream.library.log"
local scheduler = require "luastream.engine.scheduler"

---@class luastream.Feed
---@field stop fun() asks the source to end; safe to repeat
---@field package job luastream.Job
---@field head luastream.Stage
---@field package node luastream.Node
---@field package handle any `ls_source *`
---@field package events luastream.Queue
local Feed = {}
Feed.__index = Feed

local STALLED = { kind = C.LS_STALLED }

---@param job luastream.Job
---@param head luastream.Stage the source's own
---@param push luastream.Emit
---@return luastream.Feed
function Feed.start(job, head, push)
  local node, events = assert(head.reads), scheduler.queue()
  local self = setmetatable({ job = job, head = head, node = node, events = events }, Feed)
  local port = scheduler.listen(function(event)
    events:push {
      kind = event.kind,
      outcome = event.value,
      batch = ffi.cast("ls_batch *", event.pointer),
    }
    -- Any pipeline may be the one that holds the budget.
    for _, other in pairs(event.kind == C.LS_STALLED and job.feeds or {}) do
      if other.events:length() == 0 then other.events:push(STALLED) end
    end
  end)
  self.handle, self.stop = node.source.connector.start(node, port, job)
  scheduler.spawn(function() self:pump(push) end)
  return self
end

---@package
---@param outcome integer an `ls_source_outcome`
function Feed:note_end(outcome)
  local job, source = self.job, assert(self.node.source)
  if outcome == C.LS_EXHAUSTED or self.head.unwanted then return end
  if source.replayable then
    job.cut_short[self.node] = true
  elseif outcome == C.LS_STOPPED_MID_MESSAGE and not job.failed then
    log.warn(source.label .. " was stopped in the middle of a message, which is not read")
  end
end

---@package
---@param push luastream.Emit
function Feed:pump(push)
  local event = self.events:pop()
  while event.kind ~= C.LS_ENDED do
    if event.kind == C.LS_STALLED then
      push(batches.marker(C.LS_FLUSH, self.node.id))
    elseif self.job:gives_up(self.head, event.batch) then
      C.ls_source_taken(self.handle)
      self.job:discard(self.head, event.batch)
    else
      C.ls_source_taken(self.handle)
      push(event.batch)
      scheduler.pause()
    end
    event = self.events:pop()
  end
  self:note_end(event.outcome)
  push(batches.marker(C.LS_END, self.node.id))
end

return Feed
