--- How windows lie in a fold's state. Times are whole microseconds.
---
--- A tumbling or sliding window is an entry of its own, whose key holds its bounds. All the sessions of
--- a key are one entry: a list of panes, in order.
local calls = require "luastream.folds.calls"

---@class luastream.Pane
---@field start number
---@field stop number
---@field value any
---@field messages luastream.Packed[]? those of a session that an earlier one may yet swallow

local panes = {}

---@param key string?
local function suffix(key) return key and ":" .. key or "" end

--- The options that cut time into windows, in words. State fits only the shape that made it.
---@param args table
---@return string
function panes.shape(args)
  if args.gap then return ("gap %.14gs"):format(args.gap) end
  local slides = args.slide and args.slide ~= args.size
  return ("size %.14gs"):format(args.size)
    .. (slides and (" and slide %.14gs"):format(args.slide) or "")
end

--- What the state keys of one window begin with.
---@param start number
---@param stop number
---@return string
function panes.prefix(start, stop) return ("w%d %d"):format(start, stop) end

---@param prefix string
---@param key string?
---@return string
function panes.window_key(prefix, key) return prefix .. suffix(key) end

---@param key string?
---@return string
function panes.session_key(key) return "s" .. suffix(key) end

---@param name string
local function is_sessions(name) return name:sub(1, 1) == "s" end

--- The key of an entry's messages, and its panes.
---@param name string
---@param value any
---@return string? key
---@return luastream.Pane[]
function panes.of(name, value)
  if is_sessions(name) then return name ~= "s" and name:sub(3) or nil, value end
  local start, stop = name:match "^w(%-?%d+) (%-?%d+)"
  return name:match ":(.*)", { { start = tonumber(start), stop = tonumber(stop), value = value } }
end

--- When an entry's first pane stops.
---@param name string
---@param value any
---@return number
function panes.due(name, value)
  return is_sessions(name) and value[1].stop or assert(tonumber(name:match "^w%S+ (%-?%d+)"))
end

--- Whether a time lies within a session that is open at `now`.
---@param sessions luastream.Pane[]?
---@param time number
---@param now number
---@return boolean
function panes.is_within(sessions, time, now)
  for _, session in ipairs(sessions or {}) do
    if session.start <= time and time < session.stop then return session.stop > now end
  end
  return false
end

--- Adds a message to a key's sessions. Accumulators cannot be merged, so where it joins two sessions,
--- the messages of the later one are folded again, into the earlier.
---@param args table
---@param sessions luastream.Pane[]
---@param at { time: number, now: number, gap: number }
---@param record luastream.Record
---@param doc any
---@param msg luastream.Message?
---@return luastream.Pane[] sessions
function panes.join_session(args, sessions, at, record, doc, msg)
  local time, stop, place = at.time, at.time + at.gap, #sessions + 1
  while place > 1 and sessions[place - 1].stop > time do
    place = place - 1
  end
  if not sessions[place] or sessions[place].start >= stop then
    local messages = time > at.now and {} or nil
    table.insert(sessions, place, { start = time, stop = stop, messages = messages })
  end
  local session, later = sessions[place], sessions[place + 1]
  session.start, session.stop = math.min(session.start, time), math.max(session.stop, stop)
  local messages = session.start > at.now and session.messages or nil
  if messages then messages[#messages + 1] = calls.pack(record) end
  session.value, session.messages = calls.fold(args, session.value, doc, msg), messages
  if later and later.start < session.stop then
    session.value, session.stop = calls.fold_packed(args, session.value, later.messages), later.stop
    if messages then table.move(later.messages, 1, #later.messages, #messages + 1, messages) end
    table.remove(sessions, place + 1)
  end
  return sessions
end

return panes
