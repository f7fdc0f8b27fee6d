--- An embedded stream as a source.
local Health = require "luastream.health"
local Store = require "luastream.store"
local core = require "luastream.core"
local ffi = require "ffi"
local records = require "luastream.connectors.records"
local schema = require "luastream.schema"
local script = require "luastream.script"
local settings = require "luastream.settings"
local tally = require "luastream.engine.tally"

local C = core.C

local stream_source = {
  options = schema.join({
    schema.name(
      "group",
      { doc = "the name of the position that it remembers; without one, none is" }
    ),
    records.start,
  }, records.source_options),
}

---@param _ string
---@param address luastream.Address
---@param options table
---@return luastream.Endpoint
function stream_source.declare(_, address, options)
  local endpoint = records.source(stream_source, address, options)
  endpoint.topics, endpoint.is_stream = { address.path }, true
  return endpoint
end

---@param endpoint luastream.Endpoint
---@param where string?
---@param claims { inputs: table }
function stream_source.check(endpoint, where, claims)
  records.check(endpoint)
  if not endpoint.remembers then return end
  local position = ("%s %s"):format(endpoint.label, endpoint.options.group)
  if claims.inputs[position] then
    script.fail_at(
      where,
      '%s is read twice by the group "%s"; use one source twice, or another group',
      endpoint.label,
      endpoint.options.group
    )
  end
  claims.inputs[position] = endpoint.label
end

---@param endpoint luastream.Endpoint
---@return string? problem
function stream_source.prepare(endpoint)
  local store = Store.open()
  if endpoint.remembers then return store:claim() end
  -- Only a folder that is there can be watched. Any other trouble shows when it is read.
  if endpoint.endless then C.ls_store_make_folder(store.handle) end
end

---@param endpoint luastream.Endpoint
---@param id integer
---@param port luastream.Port
---@param on_hopeless fun(report: string)
---@return luastream.Reading
function stream_source.start(endpoint, id, port, on_hopeless)
  local options, how = endpoint.options, ffi.new "ls_stream_source_options" --[[@as any]]
  how.stream, how.folds = endpoint.address.path, options.folds or ""
  how.group = options.group
  how.start, how.resumes_at = options.start, not endpoint.starts_afresh and endpoint.done or -1
  how.max_message, how.kind = settings.max_message, records.KINDS[options.format]
  how.until_end, how.consumes = not endpoint.endless, endpoint.is_queue or false
  tally.add("bytes_total", math.huge)
  local job = core.context.job
  local source = C.ls_stream_source(job, port, id, Store.open().handle, how)
  return {
    stop = function() C.ls_source_stop(source) end,
    catch_up = function() C.ls_stream_source_catch_up(source) end,
    on_close = function() endpoint.done = C.ls_stream_source_done(source) end,
    free = function() C.ls_job_free_sources(job, port) end,
    health = Health.new(endpoint.label, on_hopeless),
  }
end

return stream_source
