--- What routes answer with. A route that cannot do as asked raises a refusal.
local codec = require "luastream.json.codec"

local replies = { JSON = "application/json", LINES = "application/x-ndjson" }

---@param json string
---@param status? integer
---@return luastream.ServerReply
function replies.text(json, status)
  return { status = status or 200, type = replies.JSON, body = json .. "\n" }
end

---@param value any
---@param status? integer
---@return luastream.ServerReply
function replies.json(value, status) return replies.text(assert(codec.encode(value)), status) end

---@param list table
---@return luastream.ServerReply
function replies.list(list) return replies.json(codec.mark_list(list)) end

--- JSON texts as lines, or between two brackets.
---@param texts string[]
---@param brackets string? such as "[]"
---@param next_page string? its path
---@return luastream.ServerReply
function replies.page(texts, brackets, next_page)
  local reply = brackets
      and replies.text(brackets:sub(1, 1) .. table.concat(texts, ",") .. brackets:sub(2))
    or {
      status = 200,
      type = replies.LINES,
      body = table.concat(texts, "\n") .. (texts[1] and "\n" or ""),
    }
  reply.headers = next_page and { "Link", ('<%s>; rel="next"'):format(next_page) } or nil
  return reply
end

---@param status integer
---@param format string
---@return any never
function replies.refuse(status, format, ...)
  error({ status = status, message = format:format(...) }, 0)
end

--- Calls a check that raises text, and refuses the request with that.
---@param check function
---@return any
function replies.checking(check, ...)
  local ok, result = pcall(check, ...)
  if not ok then replies.refuse(400, "%s", result) end
  return result
end

return replies
