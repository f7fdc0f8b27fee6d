--- Draws ratios as bars in SVG. A row is `{ job, peer, cpu, wall, target }`.
local WIDTH, ROW_HEIGHT, BAR_HEIGHT = 640, 32, 12
local MARGIN, PEER_LEFT, BARS_LEFT, BARS_TOP, LONGEST_BAR = 16, 96, 170, 64, 410
local INK = "#24292f"

local CLOCKS = {
  { key = "cpu", label = "by CPU time", colour = "#1f5fa8" },
  { key = "wall", label = "by wall time", colour = "#8fbce8" },
}

local FRAME = [[
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12" fill="%s">
<rect width="100%%" height="100%%" fill="white"/>
%s
</svg>
]]

local function text(x, y, words) return ('<text x="%d" y="%d">%s</text>'):format(x, y, words) end

local function box(x, y, width, height, colour)
  local shape = '<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>'
  return shape:format(x, y, width, height, colour)
end

local function legend()
  local shapes = { text(MARGIN, 24, "How many times faster luastream is than each peer") }
  local x, y = BARS_LEFT, BARS_TOP - 26
  local function explain(width, colour, label)
    shapes[#shapes + 1] = box(x, y, width, BAR_HEIGHT, colour) .. text(x + width + 6, y + 10, label)
    x = x + 120
  end
  for _, clock in ipairs(CLOCKS) do
    explain(BAR_HEIGHT, clock.colour, clock.label)
  end
  explain(2, INK, "target")
  return table.concat(shapes, "\n")
end

--- `scale` is the length of a bar whose ratio is 1.
local function bars(row, top, scale)
  local shapes = { text(PEER_LEFT, top + 16, row.peer) }
  for i, clock in ipairs(CLOCKS) do
    local ratio, y = row[clock.key], top + (i - 1) * BAR_HEIGHT
    local label_left = BARS_LEFT + math.max(ratio, row.target) * scale + 6
    shapes[#shapes + 1] = box(BARS_LEFT, y, ratio * scale, BAR_HEIGHT, clock.colour)
      .. text(label_left, y + 10, ("%.1f×"):format(ratio))
  end
  shapes[#shapes + 1] =
    box(BARS_LEFT + row.target * scale, top - 2, 2, #CLOCKS * BAR_HEIGHT + 4, INK)
  return table.concat(shapes, "\n")
end

return function(rows)
  local most = 0
  for _, row in ipairs(rows) do
    most = math.max(most, row.cpu, row.wall, row.target)
  end
  local shapes = { legend() }
  for i, row in ipairs(rows) do
    local top = BARS_TOP + (i - 1) * ROW_HEIGHT
    if i == 1 or row.job ~= rows[i - 1].job then
      shapes[#shapes + 1] = text(MARGIN, top + 16, row.job)
    end
    shapes[#shapes + 1] = bars(row, top, LONGEST_BAR / most)
  end
  local height = BARS_TOP + #rows * ROW_HEIGHT + MARGIN
  return FRAME:format(WIDTH, height, INK, table.concat(shapes, "\n"))
end
