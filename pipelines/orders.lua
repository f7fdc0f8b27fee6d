-- Prices the orders of a spreadsheet export. A row that cannot be priced is logged and left out.
-- usage: luastream orders.lua [INPUT [OUTPUT]]
local ls = require "luastream"

ls.from(arg[1] or (arg[0]:match "^.*/" or "") .. "data/orders.csv")
  :map(function(row, msg)
    local price, quantity = tonumber(row.price), tonumber(row.quantity)
    if not price or not quantity then return msg:reject "price and quantity must be numbers" end
    return { order = row.order, item = row.item, total = price * quantity }
  end)
  :catch("log")
  :to(arg[2] or "-")
