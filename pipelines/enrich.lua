-- Prices orders with a customer service, scores them in bulk, and signs them with a blocking call.
-- It needs KAFKA_BROKERS, and SERVICE_URL with GET /customers/ID and POST /scores.
local ls = require "luastream"

local kafka, service = "kafka://" .. ls.env "KAFKA_BROKERS" .. "/", ls.env "SERVICE_URL"

local function add_customer(order)
  local customer = ls.http.get(service .. "/customers/" .. ls.http.escape(order.customer)):json()
  order.account, order.total = customer.account, order.amount * (1 - customer.discount)
  return order
end

-- The service answers a list of orders with a list of scores, or null where it has none.
local function add_scores(orders, msg)
  for i, score in ipairs(ls.http.post(service .. "/scores", orders):json()) do
    if ls.is_null(score) then msg.parts[i]:reject "the service has no score for it" end
    orders[i].score = score
  end
  return orders
end

-- Only digits reach the command.
local function sign(order)
  local pipe = assert(io.popen(("echo %d | cksum"):format(order.id)))
  order.signature = pipe:read "*n"
  pipe:close()
  return order
end

ls
  .from(kafka .. "orders?group=enrich")
  :filter(function(order) return order.amount > 0 end)
  :key_by("customer")
  :map(add_customer, { concurrency = 64 }) -- many customers at once, each one's orders in turn
  :retry({ attempts = 3, delay = "100ms" })
  :batch({ count = 50, period = "200ms", rails = tonumber(ls.env("RAILS", 4)) })
  :flat_map(add_scores, { concurrency = 4 })
  :map(sign, { blocking = true, concurrency = 2 })
  :to(kafka .. "orders_enriched", { key = "account" })
  :dead_letter(kafka .. "orders_failed")
