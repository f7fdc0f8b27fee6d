-- The jobs, for Fluent Bit's Lua filter, which finds them among the globals.
-- luacheck: globals filter edit reshape aggregate
local DROP, KEEP, REPLACE = -1, 0, 2

function filter(_, time, doc) return doc.request.status >= 400 and KEEP or DROP, time, doc end

function edit(_, time, doc)
  doc.total, doc.user.email = doc.price * doc.quantity, nil
  return REPLACE, time, doc
end

function reshape(_, time, doc)
  local total = doc.price * doc.quantity
  return REPLACE, time, { id = doc.id, user = doc.user.id, path = doc.request.path, total = total }
end

local totals = {}

function aggregate(_, time, doc)
  local total = totals[doc.user.id] or { count = 0, quantity = 0 }
  totals[doc.user.id] = total
  total.count, total.quantity = total.count + 1, total.quantity + doc.quantity
  return REPLACE, time, total
end
