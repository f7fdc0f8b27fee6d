--- The command line: the project's root, then what tools/bench was given.
local documents = require "documents"

local options, workloads = { documents = "plain", runs = 5 }, {}
local words = { unpack(arg, 2) }
while words[1] do
  local word = table.remove(words, 1)
  local option = word:match "^%-%-(.*)"
  if option then options[option] = table.remove(words, 1) end
  if not option then workloads[#workloads + 1] = word end
end
local kind = assert(documents.kinds[options.documents], "unknown --documents")

--- tools/bench has left the folder in which it was called.
local function from_caller(path) return path:find "^/" and path or os.getenv "OLDPWD" .. "/" .. path end

return {
  root = arg[1],
  workloads = workloads,
  documents = options.documents,
  count = tonumber(options.count) or math.floor(500000 / kind.weight),
  runs = tonumber(options.runs),
  chart = options.chart and from_caller(options.chart),
}
