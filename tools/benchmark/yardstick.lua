-- What one would write without an engine: a LuaJIT loop over lua-cjson.
-- usage: luajit yardstick.lua filter|edit|reshape|aggregate < INPUT > OUTPUT
local cjson = require "cjson"

local jobs = {}

function jobs.filter(doc, line)
  if doc.request.status >= 400 then return line end
end

function jobs.edit(doc)
  doc.total, doc.user.email = doc.price * doc.quantity, nil
  return cjson.encode(doc)
end

function jobs.reshape(doc)
  return cjson.encode {
    id = doc.id,
    user = doc.user.id,
    path = doc.request.path,
    total = doc.price * doc.quantity,
  }
end

local totals = {}

function jobs.aggregate(doc)
  local total = totals[doc.user.id] or { count = 0, quantity = 0 }
  totals[doc.user.id] = total
  total.count, total.quantity = total.count + 1, total.quantity + doc.quantity
  return cjson.encode(total)
end

local job = jobs[arg[1]]
io.stdout:setvbuf("full", 2 ^ 16)
for line in io.lines() do
  local output = job(cjson.decode(line), line)
  if output then io.write(output, "\n") end
end
