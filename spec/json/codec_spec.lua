local cjson = require "cjson"
local ls = require "luastream"
local public = require "public"
local random = require "random"

local decode, encode = ls.json.decode, ls.json.encode

local function failure_of(value) return select(2, pcall(encode, value)) end

describe("the codec", function()
  local box = require "sandbox"()

  public("accepts and refuses what JSONTestSuite says", "json/[yn]_*.json", function(paths)
    for _, path in ipairs(paths) do
      assert.equal(path:find "/y_[^/]*$" ~= nil, (pcall(decode, box:read(path))), path)
    end
  end)

  it("agrees with lua-cjson where that is exact", function()
    local function text()
      local characters = {}
      for i = 1, math.random(0, 90) do
        characters[i] = random.chance(0.8) and string.char(math.random(0, 127))
          or random.pick { "é", "東", "🚀" }
      end
      return table.concat(characters)
    end
    local function value(depth)
      local kind = math.random(depth > 3 and 4 or 6)
      if kind <= 4 then
        return ({ text(), math.random(-1e9, 1e9) / 1000, random.chance(0.5), cjson.null })[kind]
      end
      local items = {}
      for i = 1, math.random(random.pick { 3, 3, 3, 40 } / depth + 1) do
        items[kind == 5 and i or text()] = value(depth + 1)
      end
      return items
    end
    random.cases(400, function()
      local original = value(1)
      assert.same(original, decode(cjson.encode(original)))
      assert.same(original, cjson.decode(encode(original)))
    end)
  end)

  it("gives back a decoded table as it was written, less white space and repeated keys", function()
    random.cases(1000, function()
      local text = random.document()
      local once = encode(decode("[" .. text .. "]"))
      assert.equal(once, encode(decode(once)))
    end)
    local text =
      '{"z":2.0,"\\u0061":[1e2,-0,"\\/"],"e":{},"l":[],"big":123456789012345678901234567890}'
    assert.equal(text, encode(decode(text)))
  end)

  it("reads every number as strtod does, and writes the shortest text that reads back", function()
    random.cases(20000, function()
      local number = random.pick {
        math.random() * 10 ^ math.random(-8, 17),
        math.random(1e5) / 100 * math.random(9),
        2 ^ math.random(-20, 50) * random.pick { 1, 1.5, 1 + 2 ^ -52, 1 - 2 ^ -53 },
        -math.random() * 2 ^ math.random(-1070, 1020),
      }
      local text = encode(number)
      assert(tonumber(text) == number, text)
      assert(decode(text) == number, text)
      local digits = #text:gsub("e.*", ""):gsub("%D", ""):gsub("^0+", "")
      assert(
        number % 1 == 0
          or digits == 1
          or tonumber(("%." .. digits - 1 .. "g"):format(number)) ~= number,
        text
      )
      local long = ("%d.%09d%d"):format(
        math.random(0, 999),
        math.random(0, 1e9 - 1),
        math.random(1e7)
      )
      assert(decode(long) == tonumber(long), long)
    end)
    assert.equal(
      "[0.30000000000000004,1e+21,5e-324,100,0.00001]",
      encode { 0.1 + 0.2, 1e21, 5e-324, 100, 1e-5 }
    )
  end)

  it("accepts exactly the UTF-8 that is well-formed, wherever it stands in a string", function()
    local WELL_FORMED = {
      "[\194-\223][\128-\191]",
      "\224[\160-\191][\128-\191]",
      "[\225-\236\238\239][\128-\191][\128-\191]",
      "\237[\128-\159][\128-\191]",
      "\240[\144-\191][\128-\191][\128-\191]",
      "[\241-\243][\128-\191][\128-\191][\128-\191]",
      "\244[\128-\143][\128-\191][\128-\191]",
    }
    local EDGES = {
      0x41,
      0x80,
      0x8F,
      0x90,
      0x9F,
      0xA0,
      0xBF,
      0xC0,
      0xC1,
      0xC2,
      0xDF,
      0xE0,
      0xED,
      0xEF,
      0xF0,
      0xF4,
      0xF5,
    }
    random.cases(30000, function()
      local bytes = string.char(random.pick(EDGES))
      for _ = 1, math.random(0, 3) do
        bytes = bytes .. string.char(EDGES[math.random(random.chance(0.8) and 7 or #EDGES)])
      end
      local rest = bytes
      for _, pattern in ipairs(WELL_FORMED) do
        rest = rest:gsub(pattern, "A")
      end
      local text = random.pick({ "x", "é" }):rep(math.random(0, 1) * math.random(70)) .. bytes
      assert(pcall(decode, '"' .. text .. '"') == not rest:find "[\128-\255]", ("%q"):format(bytes))
      assert((decode(encode(text)) == text) == not rest:find "[\128-\255]")
    end)
  end)

  it("remembers a table's text for as long as the table lives, wherever it goes", function()
    local kept = decode('{"inner":{"z":2.0,"a":[]}}').inner
    for _ = 1, 3 do
      decode '{"other":{"a":1}}'
      collectgarbage()
    end
    assert.is_nil(getmetatable(kept))
    assert.equal('{"moved":[{"z":2.0,"a":[]}]}', encode { moved = { kept } })
  end)

  it("keeps each element's own text when a long list is reordered", function()
    local forward, backward = {}, {}
    for i = 1, 500 do
      forward[i] = ('{"z":%d.0,"a":0}'):format(i)
      backward[501 - i] = forward[i]
    end
    local list = decode("[" .. table.concat(forward, ",") .. "]")
    table.sort(list, function(a, b) return a.z > b.z end)
    assert.equal("[" .. table.concat(backward, ",") .. "]", encode(list))
  end)

  it("tells lists from objects", function()
    assert.equal(
      '[{},[],[1,null,3],{"1000":1},{"1":1,"x":2}]',
      encode { {}, ls.array(), { 1, nil, 3 }, { [1000] = 1 }, { 1, x = 2 } }
    )
    assert.equal("[]", encode(ls.array(decode "{}")))
  end)

  it("names the field that JSON cannot hold", function()
    local cycle = { a = {} }
    cycle.a.b = cycle
    local list = decode "[1]"
    list.total = 1
    assert.matches('"a.2" is NaN', failure_of { a = { 1, 0 / 0 } }, 1, true)
    assert.matches('"a" is infinite', failure_of { a = math.huge }, 1, true)
    assert.matches('"f" is a function', failure_of { f = print }, 1, true)
    assert.matches('^the field "a.b.a.b.*holds a cycle', failure_of(cycle))
    assert.matches('"total" is a name in a list', failure_of(list), 1, true)
    assert.matches('"1" is there twice', failure_of { [1] = 1, ["1"] = 2 }, 1, true)
  end)

  it("takes a nesting of 512, and no more", function()
    local deepest = ("["):rep(512) .. ("]"):rep(512)
    assert.equal(deepest, encode(decode(deepest)))
    assert.error_matches(function() decode("[" .. deepest .. "]") end, "limit of 512")
    assert.matches("limit of 512", failure_of { decode(deepest) })
  end)

  it("has cjson's null", function()
    assert.is_true(rawequal(ls.null, cjson.null))
    assert.same(
      { true, true, false },
      { ls.is_null(nil), ls.is_null(decode "null"), ls.is_null(false) }
    )
  end)
end)
