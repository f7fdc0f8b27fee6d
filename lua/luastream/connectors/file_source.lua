--- Files, globs and standard input.
local codec = require "luastream.json.codec"
local core = require "luastream.core"
local files = require "luastream.files"
local formats = require "luastream.formats.read"
local schema = require "luastream.schema"
local script = require "luastream.script"
local tally = require "luastream.engine.tally"

local C = core.C

local file_source = {
  options = schema.join(formats.options(), {
    schema.boolean(
      "until_end",
      { doc = "files always end; this lets one script take other addresses too" }
    ),
  }),
}

---@param address string
---@param options table
---@return luastream.Endpoint
function file_source.declare(_, address, options)
  formats.to_c(options)
  return {
    connector = file_source,
    address = address,
    options = options,
    label = address == "-" and "stdin" or address,
  }
end

--- A name that exists is a file, even if it looks like a pattern.
---@param address string
---@param where string?
---@return string[]
local function find(address, where)
  local status = files.status(address)
  if address == "-" or status.type == C.LS_REGULAR or status.type == C.LS_SPECIAL then
    return { address }
  end
  if status.type == C.LS_DIRECTORY then
    script.fail_at(
      where,
      '%s is a folder; to read its files, write "%s/*"',
      address,
      (address:gsub("/$", ""))
    )
  end
  if not address:find "[*?[{]" then
    script.fail_at(where, "cannot read %s: %s", address, status.problem)
  end
  local ok, paths = pcall(files.glob, address)
  if not ok then script.fail_at(where, "%s", paths) end
  return paths[1] and paths or script.fail_at(where, "no file matches %s", address)
end

---@param path string
---@param claims { inputs: table<string, string>, stdin: string? }
---@param advice string for whoever wants stdin too
---@return luastream.FileStatus
local function claim(path, claims, advice)
  local status = files.status(path == "-" and 0 or path)
  if status.type == C.LS_REGULAR then
    claims.inputs[status.identity] = path == "-" and "stdin" or path
  end
  if path == "-" then claims.stdin = advice end
  return status
end

--- Finds the files, and notes them as inputs.
---@param endpoint luastream.Endpoint
---@param where string?
---@param claims { inputs: table<string, string>, stdin: string?, gone: table? }
function file_source.check(endpoint, where, claims)
  endpoint.files, endpoint.replayable, endpoint.size = {}, true, 0
  for _, address in ipairs(endpoint.addresses or { endpoint.address }) do
    local found = find(address, where)
    table.move(found, 1, #found, #endpoint.files + 1, endpoint.files)
  end
  for _, path in ipairs(endpoint.files) do
    if path == "-" and claims.stdin then
      script.fail_at(where, "stdin can be read only once; %s", claims.stdin)
    end
    if path == "-" and claims.gone and claims.gone[path] then
      script.fail_at(
        where,
        "stdin can be read only once, and an earlier version has stopped reading it"
      )
    end
    local status = claim(path, claims, "use one stream twice instead")
    endpoint.replayable = endpoint.replayable and status.type ~= C.LS_SPECIAL
    endpoint.size = endpoint.size + status.size
  end
end

--- Notes the inputs of a source that runs already.
---@param endpoint luastream.Endpoint
---@param claims { inputs: table<string, string>, stdin: string? }
function file_source.claim(endpoint, claims)
  for _, path in ipairs(endpoint.files) do
    claim(path, claims, "its options cannot change while it is read")
  end
end

---@param endpoint luastream.Endpoint
---@param gone table<string, true>
function file_source.leave(endpoint, gone) gone["-"] = gone["-"] or endpoint.address == "-" or nil end

---@param endpoint luastream.Endpoint
---@param job any the budget to charge, or nil
---@return any reader
function file_source.reader(endpoint, job)
  return C.ls_reader_of_files(
    job,
    formats.to_c(endpoint.options),
    core.strings(endpoint.files),
    #endpoint.files
  )
end

---@param endpoint luastream.Endpoint
---@param lane integer
---@param port luastream.Port
---@return luastream.Reading
function file_source.start(endpoint, lane, port)
  local job = core.context.job
  tally.add("bytes_total", endpoint.replayable and endpoint.size or math.huge)
  tally.add("terminals", endpoint.files[1] == "-" and C.isatty(0) or 0)
  local handle = C.ls_file_source(job, port, lane, file_source.reader(endpoint, job))
  return {
    stop = function() C.ls_source_stop(handle) end,
    free = function() C.ls_job_free_sources(job, port) end,
  }
end

--- The columns of a CSV file, and its separator.
---@param path string
---@return string[] names
---@return string separator
function file_source.csv_header(path)
  local endpoint = file_source.declare("to", path, { format = "csv" })
  endpoint.files = { path }
  local reader, names = file_source.reader(endpoint, nil), {}
  local batch = C.ls_reader_next(reader)
  if batch ~= nil then C.ls_batch_settle(batch) end
  while C.ls_reader_column(reader, #names) ~= nil do
    local name = codec.decode(assert(core.text(C.ls_reader_column(reader, #names))):sub(1, -2))
    names[#names + 1] = name:match "^'([-=+@].*)" or name -- as the CSV sink guards a name
  end
  local separator = string.char(C.ls_reader_separator(reader))
  C.ls_reader_free(reader)
  return names, separator
end

return file_source
