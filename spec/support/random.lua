--- Seeded generators for property tests.
local random = {}

local KEYS = { "a", "b", "c", "d" }
local SCALARS = {
  "0",
  "-0",
  "1",
  "2",
  "2.0",
  "-7.25",
  "1e2",
  "0.1234567890123456789",
  "1e400",
  "9007199254740993",
  "-18446744073709551615",
  "true",
  "false",
  "null",
  '""',
  '"x"',
  '"2"',
  '"\\u0078"',
  '"\\ud83d"',
  '"é\\n\\"/"',
  '"a text that is longer than one or two vectors of the scanner, and then some more"',
}

--- Runs `check` on `count` cases. A failure names the seed that repeats it.
function random.cases(count, check)
  local first = tonumber(os.getenv "LUASTREAM_SEED") or 1
  for seed = first, first + count - 1 do
    math.randomseed(seed)
    local ok, problem = pcall(check)
    if not ok then
      error(
        ("LUASTREAM_SEED=%d: %s"):format(
          seed,
          type(problem) == "table" and problem.message or problem
        ),
        0
      )
    end
  end
end

function random.pick(list) return list[math.random(#list)] end

function random.chance(share) return math.random() < share end

function random.key() return random.pick(KEYS) end

function random.shuffle(list)
  for i = #list, 2, -1 do
    local other = math.random(i)
    list[i], list[other] = list[other], list[i]
  end
  return list
end

local function value(depth, space)
  local kind = depth == 0 and (random.chance(0.9) and 1 or math.random(6))
    or depth > 3 and 6
    or math.random(6)
  if kind > 3 then return random.pick(SCALARS) end
  local items, keys = {}, random.shuffle { unpack(KEYS) }
  for i = 1, math.random(depth == 0 and 2 or 0, 4) do
    local key = random.chance(0.04) and random.key() or keys[i]
    key = random.chance(0.04) and ("\\u%04x"):format(key:byte()) or key
    items[i] = (kind < 3 and ('"%s"%s:%s'):format(key, space(), space()) or "")
      .. value(depth + 1, space)
  end
  local text = space() .. table.concat(items, space() .. "," .. space()) .. space()
  return kind < 3 and "{" .. text .. "}" or "[" .. text .. "]"
end

--- JSON over a few keys, with all that is awkward: repeated and escaped keys, odd numbers, white space.
function random.document()
  local spaces = random.chance(0.75) and { "" } or { "", " ", random.pick { " ", "\n" } }
  return value(0, function() return random.pick(spaces) end)
end

return random
