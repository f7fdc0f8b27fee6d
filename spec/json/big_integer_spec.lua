local ffi = require "ffi"
local ls = require "luastream"
local random = require "random"

local big = ls.json.decode

describe("an integer beyond 2^53", function()
  it("begins just after 2^53", function()
    assert.equal("number", type(big "9007199254740992"))
    assert.equal("id 9007199254740993", "id " .. big "9007199254740993")
    assert.equal("-9007199254740993!", big "-9007199254740993" .. "!")
  end)

  it("compares with numbers exactly", function()
    local value = big "9007199254740993"
    assert.is_true(value > 2 ^ 53 and value ~= 2 ^ 53 and 0.5 < value and value < math.huge)
    assert.is_true(big "18446744073709551616" == 2 ^ 64 and -value < -1 and value >= value)
    assert.is_false(value == nil or value == "9007199254740993")
  end)

  it("works as a table key", function()
    local counts = { [big "18446744073709551615"] = 1 }
    collectgarbage()
    assert.equal(1, counts[big "18446744073709551614" + 1])
    assert.equal('{"18446744073709551615":1}', ls.json.encode(counts))
  end)

  it("adds, subtracts and takes remainders as 64-bit integers do", function()
    local function integer()
      return (ffi.new("int64_t", math.random(-2 ^ 30, 2 ^ 30)) * 2 ^ 31 + math.random(2 ^ 31))
        / random.pick { 1, 1, 128, 1e6 }
    end
    random.cases(3000, function()
      local a, b = integer() + 2 ^ 61 + 2 ^ 54, integer()
      local left, right = big(ls.json.encode(a)), big(ls.json.encode(b))
      local expected = ls.json.encode { a + b, a - b, b - a, a % 1000, a < b }
      assert(
        expected
          == ls.json.encode { left + right, left - right, right - left, left % 1000, left < right }
      )
    end)
    assert.equal(2, big "9007199254740995" - big "9007199254740993")
  end)

  it(
    "divides to a float",
    function() assert.equal(1700000000.5, big "1700000000500000000" / 1e9) end
  )
end)
