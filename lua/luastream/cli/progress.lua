--- The progress line and the closing summary, for a person at a terminal.
local C = require("luastream.core").C
local grouped = require("luastream.cli.numbers").grouped
local log = require "luastream.library.log"
local tally = require "luastream.engine.tally"

--- A run that is over sooner gets only its summary.
local QUIET_SECONDS = 0.15

---@class luastream.Progress
---@field private job any
---@field private started number
local Progress = {}
Progress.__index = Progress

---@param job any
---@return luastream.Progress
function Progress.new(job) return setmetatable({ job = job, started = C.ls_clock() }, Progress) end

---@private
---@param name luastream.Tally
---@return number
function Progress:count(name) return tally.add(name, 0, self.job) end

---@private
---@return string
function Progress:rate()
  return grouped(math.floor(self:count "read" / (C.ls_clock() - self.started))) .. "/s"
end

function Progress:show()
  -- Data that goes to or comes from the terminal would run into the line.
  if self:count "terminals" > 0 or C.ls_clock() - self.started < QUIET_SECONDS then return end
  local total = self:count "bytes_total"
  local percent = total > 0
    and total < math.huge
    and ("%d%%, "):format(math.min(self:count "bytes_done" / total, 1) * 100)
  io.stderr:write(
    ("%s%s%s read, %s, %s failed"):format(
      log.CLEAR_LINE,
      percent or "",
      grouped(self:count "read"),
      self:rate(),
      grouped(self:count "failed")
    )
  )
end

function Progress:summarise()
  local letters = self:count "dead_lettered"
  log.report(
    ("%s read, %s delivered, %s failed%s in %.2f s (%s)"):format(
      grouped(self:count "read"),
      grouped(self:count "delivered"),
      grouped(self:count "failed"),
      letters > 0 and (" (%s dead-lettered)"):format(grouped(letters)) or "",
      C.ls_clock() - self.started,
      self:rate()
    )
  )
  for _, counter in ipairs(tally.of_scripts(self.job)) do
    log.report(("%s: %s"):format(counter.name, grouped(counter.total)))
  end
end

return Progress
