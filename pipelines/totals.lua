-- Keeps each user's number of orders and their sum, and emits them whenever they change.
--
-- With no arguments it reads the sample beside it. From a source with a group, as in
-- `totals.lua 'stream:orders?group=totals' stream:totals`, each run goes on where the last one ended.
local ls = require "luastream"

ls.from(arg[1] or (arg[0]:match "^.*/" or "") .. "data/purchases.ndjson")
  :reduce(function(total, order)
    total = total or { user = order.user, orders = 0, cents = 0 }
    total.orders, total.cents = total.orders + 1, total.cents + order.cents
    return total
  end, { name = "totals", key = "user" })
  :catch("log")
  :to(arg[2] or "-")
