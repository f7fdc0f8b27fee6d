--- Stops a script that shares its process with others, when it loops or holds too much memory. No hook
--- reaches compiled code, so the script's own text gets a check wherever it could go on for ever.
local clients = require "luastream.clients"
local core = require "luastream.core"

local C, job = core.C, core.context.job

local alarm = {
  --- The global that checks call.
  NAME = "__check_alarm",
}

local function raise()
  if C.ls_job_alarm(job) == C.LS_OVER_CAP then collectgarbage() end
  local cause = C.ls_job_alarm(job)
  if cause == C.LS_NO_ALARM then return end
  local report = cause == C.LS_OVER_CAP and "the script holds more memory than a service may"
    or "it was interrupted"
  C.ls_job_interrupt(job)
  clients.on_hopeless(report)
  error(report, 0)
end

--- Raises if the script must stop, having failed the job: no handler may take that error.
function alarm.check()
  if C.ls_job_alarm(job) ~= 0 then raise() end
end

--- Where the token, string or comment that begins at a position ends.
---@param source string
---@param at integer
---@return integer
local function token_end(source, at)
  local level = source:match("^%-%-%[(=*)%[", at) or source:match("^%[(=*)%[", at)
  if level then return select(2, source:find("]" .. level .. "]", at, true)) or #source end
  local quote = source:match("^['\"]", at)
  if not quote then
    local word = source:match("^%-%-[^\r\n]*", at) or source:match("^[%w_\128-\255]+", at)
    return at + #(word or ".") - 1
  end
  at = at + 1
  while at < #source and source:sub(at, at) ~= quote do
    at = at + (source:sub(at, at) == "\\" and 2 or 1)
  end
  return at
end

--- Adds a check to each loop, jump and function of valid Lua. Lines keep their numbers.
---@param source string
---@return string
function alarm.instrument(source)
  local check, pieces, at = (" %s();"):format(alarm.NAME), {}, 1
  local is_in_head = false
  while at <= #source do
    local stop = token_end(source, at)
    local token = source:sub(at, stop)
    local opens = token == "do" or token == "repeat" or (token == ")" and is_in_head)
    -- `goto` may also be a name.
    local jumps = token == "goto"
      and not source:sub(at - 1, at - 1):find "[.:]"
      and source:find("^%s+[%a_]", stop + 1)
    pieces[#pieces + 1] = opens and token .. check or jumps and check .. token or token
    at, is_in_head = stop + 1, token == "function" or (is_in_head and not opens)
  end
  return table.concat(pieces)
end

return alarm
