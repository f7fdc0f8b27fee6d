--- The command line, as a request for a worker.
local files = require "luastream.connectors.files"
local schema = require "luastream.schema"

local arguments = {}

arguments.HELP = [[
usage: luastream [OPTION...] PIPELINE.lua [ARG...]     run a pipeline
       luastream [OPTION...] -e CODE [ADDRESS...]      edit each doc, to stdout
       luastream repl [ADDRESS]                        try steps on a sample of a source
       luastream check PIPELINE.lua [ARG...]           validate it and print its plan
       luastream test [SPEC...]                        run busted specs
       luastream streams [--data DIR]                  list streams, positions and state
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

local OPTIONS = {
  "--threads",
  "--until-end",
  "--data",
  "--watch",
  "--http",
  "--log-format",
  "--help",
  "--version",
  "-e",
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

--- Options with a value, and what each makes of it.
---@type table<string, fun(request: table, value: string?)>
local SETTERS = {
  ["--threads"] = function(request, value) request.threads = thread_count(value) end,
  ["--data"] = function(request, value)
    request.data = value ~= "" and value or error("--data needs a folder", 0)
  end,
  ["--http"] = function(request, value) request.http = http_address("--http", value) end,
  ["--log-format"] = function(request, value)
    request.log_format = (value == "text" or value == "json") and value
      or error("--log-format needs text or json", 0)
  end,
}

--- Raises a message if the words are wrong.
---@param words string[]
---@return luastream.Request|{ command: "help"|"version"|"repl" }
function arguments.parse(words)
  local request, code, rest, at = { command = "run" }, nil, {}, 0
  local function take()
    at = at + 1
    return words[at]
  end
  for word in take do
    if word == "--help" or word == "-h" then return { command = "help" } end
    if word == "--version" then return { command = "version" } end
    if SETTERS[word:match "^[^=]*"] then
      SETTERS[word:match "^[^=]*"](request, word:match "=(.*)" or take())
    elseif word == "-e" then
      code = code and error("-e may be given only once", 0)
        or take()
        or error("-e needs Lua code", 0)
    elseif word == "--watch" then
      request.watch = true
    elseif word == "--until-end" then
      request.until_end = true
    elseif word:find "^%-." and word ~= "--" then
      error(
        ("unknown option %s; %s"):format(
          word:match "^[^=]*",
          schema.suggest(word:match "^[^=]*", OPTIONS)
        ),
        0
      )
    elseif
      (word == "check" or word == "streams" or word == "serve")
      and request.command == "run"
      and not code
    then
      request.command = word
    elseif (word == "test" or word == "repl") and request.command == "run" and not code then
      return { command = word, arguments = { unpack(words, at + 1) } }
    elseif word == "top" and request.command == "run" and not code then
      return { command = word, http = http_address("top", take()) }
    else
      -- After a script's path, or `--`, nothing is an option of ours.
      if word ~= "--" then rest[#rest + 1] = word end
      if word == "--" or not (code or request.command == "serve") then
        table.move(words, at + 1, #words, #rest + 1, rest)
        break
      end
    end
  end

  if request.command == "streams" then
    return (rest[1] or code) and error("streams takes only --data", 0) or request
  end
  if request.command == "serve" then
    request.arguments = rest
    return (rest[2] or code or request.watch or request.threads)
        and error("serve takes one configuration, --data, --http and --log-format", 0)
      or request
  end
  request.name = code and "-e"
    or table.remove(rest, 1)
    or error("give a pipeline script, or -e CODE", 0)
  local syntax_error = code and select(2, loadstring(code, "=-e"))
  if syntax_error then error(syntax_error, 0) end
  if code and request.watch then error("--watch needs a script", 0) end
  request.source_version = not code and files.status(request.name).version or nil
  request.source = code and ONE_LINER:format(code) or read_script(request.name)
  request.arguments = rest
  return request
end

return arguments
