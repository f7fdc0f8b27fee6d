local secrets = require "luastream.repl.secrets"

describe("the REPL's history", function()
  for typed, kept in pairs {
    ['{ password = "a", user = "b" }'] = '{ password = "***", user = "b" }',
    ['{ ["sasl.jaas.config"] = "x password=\\"a\\";", n = 1 }'] = '{ ["sasl.jaas.config"] = "***", n = 1 }',
    ["token = 'a\\\\' .. rest"] = 'token = "***" .. rest',
    ["pem = [=[a]]\nb]=] n = 1"] = 'pem = "***" n = 1',
    ['secret = "unfinished'] = 'secret = "***"',
    ['token = tokens[1] author = "a"'] = 'token = tokens[1] author = "a"',
  } do
    it("keeps " .. kept, function() assert.equal(kept, secrets.masked(typed)) end)
  end
end)
