-- For tools/check-definitions: lua-language-server must flag the marked lines, and no others.
local ls = require "luastream"
local testing = require "luastream.testing"

local orders = ls.from("kafka://localhost/orders", { group = "g", start = "latest" })

orders:mapp(function(doc) return doc end) -- flagged
orders:map("price") -- flagged
orders:map(function(_, msg) return msg.kee end) -- flagged
orders:catch(function(err) return err.mesage end) -- flagged
orders:retry { when = function(err) return err.knid end } -- flagged
orders:to("kafka://localhost/out", { compression = "rar" }) -- flagged
orders:to("kafka://localhost/out", { batch = { count = {} } }) -- flagged
orders:to("kafka://localhost/out", { compression = "zstd", batch = { count = 10 } })
ls.cache("memory:"):fetch "key" -- flagged
ls.http.get("http://localhost", { timeout = true }) -- flagged
print(ls.http.get("http://localhost", { timeout = "1s" }):json())
testing.start("orders.lua"):advanse "1h" -- flagged
testing.start("orders.lua", { env = { A = "a" } }):advance("1h"):output "out"
