--- The agent of an S3 source: finds objects, has them read, and tidies up after their delivery.
local Backlog = require "luastream.s3.backlog"
local C = require("luastream.core").C
local Errand = require "luastream.aws.errand"
local Readers = require "luastream.s3.readers"
local S3 = require "luastream.aws.s3"
local Session = require "luastream.aws.session"
local agent = require "luastream.connectors.agent"
local scheduler = require "luastream.engine.scheduler"

local MOST_UNDELETED = 1000
--- After a stop, and the last verdict, deletions get this long.
local PATIENCE_SECONDS = 10

---@class luastream.S3SourceTask
---@field options table the script's, with its `bucket` and `prefix`
---@field read_options string the bytes of an `ls_read_options`
---@field lane integer for its flushes
---@field concurrency integer
---@field endless boolean?
---@field peeks boolean? it deletes nothing

--- Where objects are found.
---@class luastream.ObjectSupply
---@field run fun(self: luastream.ObjectSupply) adds them to the readers, until there are no more or it is stopped
---@field stop fun(self: luastream.ObjectSupply)
---@field close fun(self: luastream.ObjectSupply) after the last verdict

---@class luastream.S3Source
---@field task luastream.S3SourceTask
---@field session luastream.AwsSession
---@field readers luastream.Readers
---@field tidying luastream.Errand of the deletions
---@field package supply luastream.ObjectSupply
---@field package removals luastream.Backlog
local Source = {}
Source.__index = Source

--- Waits until an object could begin, and returns how many could. 0 after the stop.
---@return integer
function Source:await_room()
  self.removals:await(MOST_UNDELETED)
  return self.readers:await_room()
end

--- Deletes a delivered object, if that was asked for. A damaged one stays: its dead letter only
--- names it.
---@param assignment luastream.Assignment
function Source:dispose_of(assignment)
  local is_spent = assignment.object and assignment.is_delivered and assignment.is_whole
  if is_spent and self.task.options.delete and not self.task.peeks then
    self.removals:add(assignment.object)
  end
end

---@package
function Source:stop()
  if self.readers.is_stopped then return end
  self.readers:stop()
  self.supply:stop()
  scheduler.spawn(function()
    self.readers:await_verdicts()
    scheduler.sleep(PATIENCE_SECONDS)
    self.session:give_up "it is down, and the run must end; what was delivered last will be read again"
    self.tidying:cancel()
  end)
end

---@package
function Source:run()
  self.supply:run()
  self.readers:close()
  agent.tell(C.LS_ENDED, self.readers.is_stopped and C.LS_STOPPED or C.LS_EXHAUSTED)
  self.readers:await_verdicts()
  self.supply:close()
  self.removals:await(0)
end

return agent.main(function(task)
  local session = Session.new(task.options)
  if not session then return agent.tell(C.LS_ENDED, C.LS_STOPPED) end
  local self = setmetatable(
    { task = task, session = session, readers = Readers.new(session, task), tidying = Errand.new() },
    Source
  )
  local s3 = S3.new(session, self.tidying)
  self.removals = Backlog.new(task.concurrency, 1, function(objects) s3:delete(objects[1]) end)
  self.supply =
    require(task.options.sqs and "luastream.s3.notifications" or "luastream.s3.listing").new(self)
  function session.on_hopeless() self:stop() end
  scheduler.listen(session.on_hopeless, 0)
  self:run()
end)
