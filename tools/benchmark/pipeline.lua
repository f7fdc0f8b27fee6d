-- The workloads, as a user would write them.
-- usage: luastream pipeline.lua WORKLOAD INPUT OUTPUT
local ls = require "luastream"

local workloads = {}

function workloads.copy(events) return events end

function workloads.filter(events)
  return events:filter(function(doc) return doc.request.status >= 400 end)
end

function workloads.edit(events)
  return events:map(function(doc)
    doc.total = doc.price * doc.quantity
    doc.user.email = nil
    return doc
  end)
end

function workloads.reshape(events)
  return events:map(
    function(doc)
      return {
        id = doc.id,
        user = doc.user.id,
        path = doc.request.path,
        total = doc.price * doc.quantity,
      }
    end
  )
end

function workloads.whole(events)
  return events:map(function(doc)
    for name in pairs(doc) do
      if name == "" then return ls.drop end
    end
    doc.total = doc.price * doc.quantity
    doc.user.email = nil
    return doc
  end)
end

local function total_of(doc) return doc.price * doc.quantity end

local function anonymise(user) user.email = nil end

local function edit(doc)
  doc.total = total_of(doc)
  anonymise(doc.user)
  return doc
end

function workloads.helper(events)
  return events:map(function(doc) return edit(doc) end)
end

-- The doc chooses the function, which the bytecode pass cannot follow, so all of it is built and
-- encoded again.
function workloads.opaque(events)
  local editors = {}
  return events:map(function(doc) return (editors[doc.type] or edit)(doc) end)
end

function workloads.rejects(events)
  return events
    :map(function(doc, msg)
      if doc.id % 10 == 0 then return msg:reject "one in ten" end
      doc.total = doc.price * doc.quantity
      doc.user.email = nil
      return doc
    end)
    :dead_letter "dead.ndjson"
end

function workloads.aggregate(events)
  return events:reduce(function(total, doc)
    total = total or { count = 0, quantity = 0 }
    total.count, total.quantity = total.count + 1, total.quantity + doc.quantity
    return total
  end, { key = "user.id" })
end

function workloads.keys(events)
  ls.configure { memory = "256MB" }
  return events:reduce(
    function(total) return { count = (total and total.count or 0) + 1 } end,
    { key = "id", emit = "end" }
  )
end

workloads[arg[1]](ls.from(arg[2])):to(arg[3])
