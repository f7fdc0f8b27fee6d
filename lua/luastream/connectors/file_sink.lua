--- Files and standard output.
local Writer = require "luastream.engine.writer"
local core = require "luastream.core"
local ffi = require "ffi"
local file_formats = require "luastream.formats.by_name"
local files = require "luastream.files"
local log = require "luastream.library.log"
local schema = require "luastream.schema"
local script = require "luastream.script"
local tally = require "luastream.engine.tally"

local C = core.C

local STDOUT, STDERR, EPIPE = 1, 2, 32

--- Nodes that write to one file share one of these.
---@class luastream.Destination
---@field path string
---@field status luastream.FileStatus
---@field descriptor integer? stdout or stderr, if it is one of those
---@field options table
---@field manner string? how it is written
---@field must_arrive boolean? it takes dead letters, so a reader that leaves is a failure
---@field lacks_newline boolean?
---@field follows luastream.Writer? an earlier version's
---@field writer luastream.Writer?

local file_sink = {
  options = schema.join(file_formats.options, {
    schema.boolean("append", {
      default = false,
      doc = "add to the file, syncing before a message counts as done, instead of replacing it at the end; always so for a source that is endless or has a `group`",
    }),
  }),
}

---@param owner string
---@param address string
---@param options table
---@return luastream.Endpoint
function file_sink.declare(owner, address, options)
  options.append = options.append or options.takes_letters
  file_formats.choose(owner, address, options)
  return {
    connector = file_sink,
    address = address,
    options = options,
    label = address == "-" and "stdout" or address,
  }
end

---@param destination luastream.Destination
---@return string
local function manner(destination)
  local options = destination.options
  local appends = options.append
    or destination.descriptor
    or destination.status.type == C.LS_SPECIAL
  return table.concat({
    options.format,
    appends and "append" or "",
    options.separator or "",
    unpack(options.columns or {}),
  }, "\n")
end

--- Takes the columns and the separator from the CSV file that rows are to be appended to.
---@param destination luastream.Destination
---@param where string?
local function adopt_header(destination, where)
  local options, path = destination.options, destination.path
  local names, separator = require("luastream.connectors.file_source").csv_header(path)
  if not names[1] then script.fail_at(where, "cannot append to %s: it has no CSV header", path) end
  if options.columns and table.concat(options.columns, "\n") ~= table.concat(names, "\n") then
    script.fail_at(where, "cannot append to %s: its header has other columns", path)
  end
  options.found_columns, options.separator = names, names[2] and separator or options.separator
end

---@param destination luastream.Destination
---@param where string?
local function prepare_to_append(destination, where)
  local options, ends_line = destination.options, ffi.new "bool[1]"
  if options.format == "bytes" then return end
  local problem = C.ls_file_check_appendable(destination.path, options.compression, ends_line)
  if problem ~= nil then
    script.fail_at(where, "cannot append to %s: %s", destination.path, ffi.string(problem))
  end
  destination.lacks_newline = not ends_line[0]
  if options.format == "csv" then adopt_header(destination, where) end
end

---@param destination luastream.Destination
---@return string|integer
local function name_of(destination)
  return destination.descriptor or files.status(destination.path).identity or destination.path
end

--- Notes the file of a sink that runs already.
---@param endpoint luastream.Endpoint
---@param claims { open: table<string|integer, luastream.Destination> }
function file_sink.claim(endpoint, claims)
  claims.open[name_of(endpoint.destination)] = endpoint.destination
end

--- A file that holds this run's output must not be replaced if it comes back.
---@param endpoint luastream.Endpoint
---@param gone table<string, true>
function file_sink.leave(endpoint, gone) gone[endpoint.destination.path] = true end

--- The open destination that serves for a new one too, if there is one.
---@param destination luastream.Destination
---@param open luastream.Destination?
---@param endpoint luastream.Endpoint
---@param where string?
---@return luastream.Destination?
local function sharing(destination, open, endpoint, where)
  if not open or open.manner == destination.manner then return open end
  if not open.descriptor then
    script.fail_at(
      where,
      "%s is open, and cannot be written in another way until a restart",
      endpoint.label
    )
  end
  destination.follows = open.writer
end

--- Finds the file, and refuses one that is an input, or is written in another way too.
---@param endpoint luastream.Endpoint
---@param where string?
---@param claims { inputs: table<string, string>, outputs: table, open: table, gone: table }
function file_sink.check(endpoint, where, claims)
  local address = endpoint.address
  local status = files.status(address == "-" and STDOUT or address)
  if status.type == C.LS_DIRECTORY then
    script.fail_at(where, "cannot write to %s: it is a folder", address)
  end
  if claims.inputs[status.identity] then
    script.fail_at(
      where,
      "%s is also the input %s; write to another file",
      endpoint.label,
      claims.inputs[status.identity]
    )
  end
  local destination = { path = files.resolve(address), status = status, options = endpoint.options }
  if address == "-" or address == "/dev/stdout" then
    destination.descriptor = STDOUT
  elseif address == "/dev/stderr" then
    destination.descriptor = STDERR
  elseif status.type == C.LS_SPECIAL then
    destination.path = address
  end

  local name = name_of(destination)
  local is_begun = claims.gone[destination.path]
    or claims.open[name] and claims.open[name].options.append
  endpoint.options.append = endpoint.options.append or endpoint.outlasts_run or is_begun
  destination.manner = manner(destination)
  local earlier = claims.outputs[name] or sharing(destination, claims.open[name], endpoint, where)
  if earlier and earlier.manner ~= destination.manner then
    script.fail_at(where, "%s is written twice, in different ways", endpoint.label)
  end
  claims.outputs[name] = earlier or destination
  endpoint.destination = claims.outputs[name]
  if endpoint.options.takes_letters then endpoint.destination.must_arrive = true end
  if endpoint.options.append and status.size > 0 and not earlier and not destination.descriptor then
    prepare_to_append(destination, where)
  end
end

--- Moves a finished file into place, or says where an unfinished one is.
---@param label string
---@param partial string
---@param path string
---@param complete boolean
---@param job luastream.Job
local function conclude(label, partial, path, complete, job)
  if complete and C.ls_file_publish(partial, path) == 0 then return end
  if complete then job:fail(("cannot replace %s: %s"):format(label, core.strerror())) end
  local fate = files.status(path).type == C.LS_MISSING and "was not written" or "is unchanged"
  if files.status(partial).size > 0 then
    return log.report(("%s %s; the partial output is in %s"):format(label, fate, partial))
  end
  os.remove(partial)
  if not job.failed then log.report(("%s %s"):format(label, fate)) end
end

--- Hidden, so that no glob takes it for an input.
---@param path string
---@return string
local function partial_path(path)
  local folder, name = files.split(path)
  return ("%s/.%s.%s.partial"):format(
    folder,
    name:sub(1, 200),
    require "luastream.library.uuid"():sub(1, 8)
  )
end

---@param endpoint luastream.Endpoint
---@param job luastream.Job
---@return luastream.Writer?
---@return string? problem
function file_sink.open(endpoint, job)
  local destination, label = assert(endpoint.destination), endpoint.label
  if destination.writer then return destination.writer end
  local options, path, partial = destination.options, destination.path, nil
  local how = ffi.new "ls_file_sink_options" --[[@as any]]
  how.compression, how.newlines = options.compression, options.format ~= "bytes"
  if destination.descriptor then
    how.descriptor = C.ls_descriptor_copy(destination.descriptor)
  elseif destination.status.type == C.LS_SPECIAL then
    how.descriptor = C.ls_file_append(path)
  elseif options.append then
    how.sync_each, how.mends_line = true, destination.lacks_newline or false
    how.descriptor = C.ls_file_append(path)
  else
    how.sync_close, partial = true, partial_path(path)
    how.descriptor = C.ls_file_create(partial, path)
  end
  if how.descriptor < 0 then
    return nil, ("cannot write to %s: %s"):format(label, core.strerror())
  end
  if partial then C.ls_port_send(core.context.parent, C.LS_PARTIAL, 0, C.strdup(partial)) end
  tally.add("terminals", C.isatty(how.descriptor))

  local writer = Writer.new(file_formats.formatter(options), function(errno)
    job:lose(destination.writer)
    local reader_left = errno == EPIPE and destination.descriptor == STDOUT
    if reader_left and not destination.must_arrive then return end
    job:fail(("cannot write to %s: %s"):format(label, core.strerror(errno)))
  end)
  writer.handle = C.ls_file_sink(core.context.job, writer.port, how)
  function writer.conclude(complete)
    if partial then conclude(label, partial, path, complete, job) end
  end
  destination.writer, writer.follows = writer, destination.follows
  return writer
end

return file_sink
