--- The command line, as a request for a worker.
local files = require "luastream.files"
local schema = require "luastream.schema"
local set = require "luastream.set"

local arguments = {}

arguments.HELP = [[
usage: luastream [OPTION...] PIPELINE.lua [ARG...]     run a pipeline
       luastream [OPTION...] -e CODE [ADDRESS...]      edit each doc, to stdout
       luastream repl [--data DIR] [ADDRESS]           try steps on a sample of a source
       luastream check PIPELINE.lua [ARG...]           validate it and print its plan
       luastream test [SPEC...]                        run busted specs
       luastream streams [--data DIR]                  list streams, positions and state
       luastream streams [--data DIR] --delete STATE   delete a fold's state, or a cache
       luastream serve [CONFIG]                        host streams and services over HTTP
       luastream top [HOST:]PORT                       watch a pipeline that has --http

  -e CODE        Lua that changes `doc`; `return ls.drop` drops it, and `return VALUE`
                 replaces it. An ADDRESS is a file, a glob, kafka://HOST/TOPIC,
                 s3://BUCKET/PREFIX, or - for stdin (the default).
  --threads N    Lua threads (default 1); the order of the output is kept
  --until-end    end once the sources have given what they hold now, as files always do
  --data DIR     the folder of streams and stored state (default ./streamdata)
  --watch        reload when the script, or a file that it has read, changes
  --http ADDR    serve /metrics, /healthz and /ready at [HOST:]PORT; by default on loopback
  --log-format F text (the default), or json for one object a line on stderr
  --help, --version

SIGHUP reloads. SIGINT and SIGTERM finish what is in flight; a second one ends at once.
Exit status: 0 done, 1 a message or a connector failed, 2 the command or script is wrong.
]]

local RUN_OPTIONS = "--threads --until-end --data --watch --http --log-format -e"

--- The options that each takes and, if it is limited, how many other words.
---@type table<string, { options: string, most_words: integer? }>
local COMMANDS = {
  run = { options = RUN_OPTIONS },
  check = { options = RUN_OPTIONS },
  repl = { options = "--data", most_words = 1 },
  test = { options = "" },
  streams = { options = "--data --delete --log-format", most_words = 0 },
  serve = { options = "--data --http --log-format", most_words = 1 },
  top = { options = "--log-format", most_words = 1 },
}

--- The code starts on the first line, so that errors name its own lines.
local ONE_LINER = 'local ls = require "luastream" require "luastream.cli.edit"({ ... }, '
  .. "function(doc, msg) do %s\nend return doc end)"

---@param path string
---@return string
local function read_script(path)
  local source, problem = files.read(path)
  if source then return source end
  local hint = path:find "^%a+$" and "; the commands are repl, check, test, serve, streams and top"
    or ""
  error(("cannot read the script %s%s"):format(problem, hint), 0)
end

---@param text string?
---@return integer
local function thread_count(text)
  local count = text and text:find "^%d+$" and tonumber(text) or 0
  return count >= 1 and count <= 256 and count or error("--threads needs a number from 1 to 256", 0)
end

---@param owner string
---@param text string?
---@return string[] address the host and the port
local function http_address(owner, text)
  local address = { require("luastream.server.listener").parse_address(text or "") }
  return address[1] and address or error(owner .. " needs a port, or HOST:PORT", 0)
end

--- What each option makes of a request. One that has a value gets it from `take`.
---@type table<string, fun(request: table, take: fun(): string?)>
local OPTIONS = {
  ["--threads"] = function(request, take) request.threads = thread_count(take()) end,
  ["--until-end"] = function(request) request.until_end = true end,
  ["--watch"] = function(request) request.watch = true end,
  ["--data"] = function(request, take)
    local value = take()
    request.data = value ~= "" and value or error("--data needs a folder", 0)
  end,
  ["--delete"] = function(request, take)
    request.doomed = take() or ""
    if not set "reduce window cache"[request.doomed:match "^(%a+):."] then
      error("--delete needs a name as it is listed: reduce:NAME, window:NAME or cache:NAME", 0)
    end
  end,
  ["--http"] = function(request, take) request.http = http_address("--http", take()) end,
  ["--log-format"] = function(request, take)
    local value = take()
    request.log_format = (value == "text" or value == "json") and value
      or error("--log-format needs text or json", 0)
  end,
  ["-e"] = function(request, take)
    if request.code then error("-e may be given only once", 0) end
    request.code = take() or error("-e needs Lua code", 0)
  end,
}

---@param name string
local function refuse_unknown(name)
  local known = { "--help", "--version" }
  for option in pairs(OPTIONS) do
    known[#known + 1] = option
  end
  table.sort(known)
  error(("unknown option %s; %s"):format(name, schema.suggest(name, known)), 0)
end

--- Sorts the words into a command, its options and its `arguments`.
---@param words string[]
---@return table request
---@return string[] options the names of those that were given
local function read_words(words)
  local request, given, at = { command = "run", arguments = {} }, {}, 0
  local function take()
    at = at + 1
    return words[at]
  end
  for word in take do
    if word == "--help" or word == "-h" then return { command = "help" }, {} end
    if word == "--version" then return { command = "version" }, {} end
    if word:find "^%-." and word ~= "--" then
      local name, value = word:match "^[^=]*", word:match "=(.*)"
      local read = OPTIONS[name] or refuse_unknown(name)
      read(request, function()
        local taken = value or take()
        value = nil
        return taken
      end)
      if value then error(name .. " takes no value", 0) end
      given[#given + 1] = name
    elseif COMMANDS[word] and word ~= "run" and request.command == "run" and not request.code then
      request.command = word
    elseif word ~= "--" then
      table.insert(request.arguments, word)
    end
    -- After a script's path, `test` or `--`, nothing is an option of ours.
    local is_path = request.arguments[1]
      and not (request.code or COMMANDS[request.command].most_words)
    if is_path or word == "--" or request.command == "test" then
      table.move(words, at + 1, #words, #request.arguments + 1, request.arguments)
      break
    end
  end
  return request, given
end

--- Gives a request the script that it names, or that its code makes.
---@param request table
local function add_script(request)
  local code = request.code
  request.name = code and "-e"
    or table.remove(request.arguments, 1)
    or error("give a pipeline script, or -e CODE", 0)
  local syntax_error = code and select(2, loadstring(code, "=-e"))
  if syntax_error then error(syntax_error, 0) end
  if code and request.watch then error("--watch needs a script", 0) end
  request.source_version = not code and files.status(request.name).version or nil
  request.source = code and ONE_LINER:format(code) or read_script(request.name)
end

---@class luastream.CommandLine: luastream.Request
---@field command string
---@field doomed string? the state that `--delete` names

--- Raises a message if the words are wrong.
---@param words string[]
---@return luastream.CommandLine
function arguments.parse(words)
  local request, given = read_words(words)
  local name, command = request.command, COMMANDS[request.command]
  if not command then return request end
  for _, option in ipairs(given) do
    if not set(command.options)[option] then
      error(("%s does not go with %s"):format(option, name == "run" and "a pipeline" or name), 0)
    end
  end
  if #request.arguments > (command.most_words or math.huge) then
    error(("%s has too many arguments"):format(name), 0)
  end
  if name == "top" then request.http = http_address("top", request.arguments[1]) end
  if name == "run" or name == "check" then add_script(request) end
  return request
end

--- What follows a complaint about a command line that begins with a word.
---@param word string
---@return string
function arguments.hint(word)
  local usage = COMMANDS[word] and arguments.HELP:match("(luastream " .. word .. " .-)  ")
  return usage and "usage: " .. usage or "Try luastream --help."
end

return arguments
