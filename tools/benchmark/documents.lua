--- Seeded inputs for benchmarks and specs: the same count gives the same bytes.
local documents = {}

local random = math.random

local function words_of(text)
  local words = {}
  for word in text:gmatch "%S+" do
    words[#words + 1] = word
  end
  return words
end

local WORDS = words_of [[
  parcel invoice ledger basket refund coupon courier depot pallet barcode margin supplier receipt
  a an by from at or but not if so we you they über crème 大阪 año]]
local FOREIGN =
  words_of "посылка счёт 荷物の配達 請求書 παραγγελία 배송 완료 طلبية Größe 🚚"
local ESCAPED =
  words_of [[\"id\": \"parcel\", C:\\depot\\in a\tb line\n https:\/\/shop\/x \u00fcber \u5927\u962a \ud83d\ude9a]]
local AGENTS = {
  "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:133.0) Gecko/20100101 Firefox/133.0",
  "Mozilla/5.0 (Linux; Android 14; Pixel 8) AppleWebKit/537.36 Mobile",
  "Wget/1.21.3",
}

local function pick(list) return list[random(#list)] end

local function repeated(count, separator, make)
  local parts = {}
  for i = 1, count do
    parts[i] = make(i)
  end
  return table.concat(parts, separator)
end

local function sentence(least, most, words)
  local text = repeated(random(least, most), " ", function() return pick(words or WORDS) end)
  return random() < 0.05 and text .. [[ \"as is\"\n]] or text
end

local function any_value(depth)
  local kind = random(depth > 2 and 5 or 7)
  if kind <= 2 then return ('"%s"'):format(sentence(1, 4)) end
  if kind == 3 then return tostring(random(1e6)) end
  if kind == 4 then return tostring(random(1e5) / 100) end
  if kind == 5 then return pick { "true", "false", "null" } end
  if kind == 6 then
    return "[" .. repeated(random(0, 4), ",", function() return any_value(depth + 1) end) .. "]"
  end
  return "{"
    .. repeated(
      random(0, 4),
      ",",
      function(i) return ('"k%d_%d":%s'):format(i, random(40), any_value(depth + 1)) end
    )
    .. "}"
end

local function body(least, most, words)
  return function() return (',"body":"%s"'):format(sentence(least, most, words)) end
end

local function shortened(event)
  local id, user, path, status, amounts = event:match(
    '^({"id":%d+).-("user":{"id":"u%d+").-(/%d+"),("status":%d+).-(},"price":.-"quantity":%d+)'
  )
  return ('%s,%s,"email":"a@b.c"},"request":{"path":"%s,%s%s}'):format(
    id,
    user,
    path,
    status,
    amounts
  )
end

--- What each kind of event has beyond the usual fields, how it is then rewritten, and how much larger
--- that makes it.
documents.kinds = {
  plain = {
    weight = 1,
    extra = function()
      return random() < 0.2 and ',"coupon":' .. pick { "null", '"SPRING"', '"RETURNING"' } or ""
    end,
  },
  wide = {
    weight = 6,
    extra = function()
      return repeated(
        100,
        "",
        function(i)
          return (',"metric_%d":%s'):format(
            i,
            i % 2 == 0 and random(1e4) or '"' .. pick(WORDS) .. '"'
          )
        end
      )
    end,
  },
  nested = {
    weight = 2,
    extra = function()
      return repeated(12, "", function(i) return (',"child":{"level":%d,"ok":true'):format(i) end)
        .. ("}"):rep(12)
    end,
  },
  large = { weight = 15, extra = body(700, 900) },
  huge = { weight = 300, extra = body(16000, 20000) },
  escaped = { weight = 3, extra = body(30, 70, ESCAPED) },
  irregular = {
    weight = 2,
    extra = function()
      return repeated(
        random(0, 14),
        "",
        function(i) return (',"%s_%d":%s'):format(pick(WORDS), i, any_value(1)) end
      )
    end,
  },
  foreign = { weight = 3, extra = body(30, 70, FOREIGN) },
  spaced = {
    weight = 1,
    rewrite = function(event) return (event:gsub('":', '": '):gsub(',"', ', "')) end,
  },
  tiny = { weight = 0.5, rewrite = shortened },
}

local EVENT = '{"id":%d,"ts":%d,"type":"%s","user":{"id":"u%d","country":"%s","email":"user%d@example.com"},'
  .. '"request":{"path":"/shop/%s/%d","status":%d,"agent":"%s"},"price":%s,"quantity":%d,"tags":[%s],"note":"%s"%s}'

--- Calls `emit` with each event's JSON.
function documents.events(count, kind_name, emit)
  local kind = documents.kinds[kind_name]
  math.randomseed(1)
  for id = 0, count - 1 do
    local event = EVENT:format(
      id,
      1750000000000 + id * 11,
      pick { "view", "view", "click", "purchase" },
      random(1e5),
      pick { "fr", "ca", "kr", "mx", "za" },
      random(1e5),
      pick(WORDS),
      random(1e4),
      random() < 0.2 and pick { 404, 500 } or 200,
      pick(AGENTS),
      random(100, 5e4) / 100,
      random(5),
      repeated(random(0, 3), ",", function() return '"' .. pick(WORDS) .. '"' end),
      sentence(3, 12),
      kind.extra and kind.extra() or ""
    )
    emit(kind.rewrite and kind.rewrite(event) or event, id)
  end
end

--- Calls `emit` with the JSON of articles a1 to aCOUNT.
function documents.articles(count, emit)
  math.randomseed(2)
  for i = 1, count do
    emit(
      ('{"type":"article","article":{"id":"a%d","title":"%s","content":"%s"},"user":{"id":"u%d"}}'):format(
        i,
        sentence(3, 8),
        sentence(20, 60),
        random(1e3)
      )
    )
  end
end

--- Calls `emit` with each comment's JSON and its root article's id. Three in ten answer an earlier one.
function documents.comments(count, articles, emit)
  math.randomseed(3)
  local roots = {}
  for i = 1, count do
    local answers = i > 1 and random() < 0.3 and random(math.max(1, i - 50), i - 1)
    roots[i] = answers and roots[answers] or "a" .. random(articles)
    local parent = answers and "c" .. answers or roots[i]
    emit(
      ('{"type":"comment","comment":{"id":"c%d","parent_id":"%s","content":"%s"},"user":{"id":"u%d"}}'):format(
        i,
        parent,
        sentence(5, 30),
        random(1e5)
      ),
      roots[i]
    )
  end
end

--- One regular file of a ustar archive.
function documents.tar_entry(name, body)
  local function field(text, size) return text .. ("\0"):rep(size - #text) end
  local before = field(name, 100)
    .. ("%07o\0%07o\0%07o\0%011o\0%011o\0"):format(420, 0, 0, #body, 0)
  local after = field("0", 101) .. field("ustar\0" .. "00", 255)
  local sum = 8 * 32
  for _, part in ipairs { before, after } do
    for i = 1, #part do
      sum = sum + part:byte(i)
    end
  end
  return before .. ("%06o\0 "):format(sum) .. after .. body .. ("\0"):rep(-#body % 512)
end

documents.TAR_END = ("\0"):rep(1024)

return documents
