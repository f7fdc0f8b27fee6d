--- Reads a finite source at once, on the caller's thread.
local batches = require "luastream.engine.batches"
local clients = require "luastream.clients"
local codec = require "luastream.json.codec"
local connectors = require "luastream.connectors"
local core = require "luastream.core"
local environment = require "luastream.engine.environment"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local file_source = require "luastream.connectors.file_source"
local runtime = require "luastream.fusion.runtime"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local shared = require "luastream.library.shared"

local C = core.C

local read = { TIME_IS_UP = "the time is up" }

--- A source that is being read.
---@class luastream.Read
---@field task thread? that waits for it
---@field stop fun(reason: string)
---@field finish fun() waits for its end, and frees it

---@type table<luastream.Read, true>
local in_progress = {}

clients.on_cancel(function(reason)
  for each in pairs(in_progress) do
    each.stop(reason)
  end
end)

--- Ends the reads of a task that was dropped. Their threads would otherwise hold up the exit.
---@param task thread?
function read.abandon(task)
  for each in pairs(in_progress) do
    if task and each.task == task then
      each.stop "nothing waits for it"
      each.finish()
      return read.abandon(task)
    end
  end
end

--- Takes over a batch and calls `each` on its records, up to the first that cannot be decoded.
---@param batch luastream.Batch
---@param each fun(cursor: luastream.Cursor): string?
---@return string? problem
local function decode(batch, each)
  local cursor, problem = batches.cursor(batch), nil
  cursor.out, cursor.stop_at_failure = C.ls_batch_derive(batch), true
  while not problem and C.ls_cursor_next(cursor) do
    problem = each(cursor)
  end
  if cursor.out.failures > 0 then
    local record = cursor.out.records[0]
    problem = ("cannot decode %s: %s"):format(
      failures.place_of(record),
      core.text(record.failure.message)
    )
  end
  C.ls_batch_settle(cursor.out)
  C.ls_cursor_free(cursor)
  C.ls_batch_settle(batch)
  return problem
end

--- Makes the function that takes over a batch, and adds its messages to `list`.
---@param endpoint luastream.Endpoint
---@param list any[]
---@return fun(batch: luastream.Batch): string? problem
local function collector(endpoint, list)
  local function collect(cursor) list[#list + 1] = runtime.load(cursor, cursor.slots[0]) end
  local function collect_restored(cursor)
    local letter = C.ls_batch_derive(cursor.out)
    C.ls_batch_add(letter, cursor.record)
    return decode(require("luastream.steps.restore").batch(letter), collect)
  end
  local heap_before = collectgarbage "count"
  return function(batch)
    -- Once the list is most of the heap, a collection would walk all of it and free next to nothing.
    -- This puts the next one off until the heap has doubled.
    if collectgarbage "count" > heap_before * 4 then collectgarbage("restart", -1) end
    return decode(batch, endpoint.options.format == "dead_letter" and collect_restored or collect)
  end
end

--- Starts a source outside any pipeline, and gives `take` its batches until it has sent all that it
--- holds now, or `take` has a reason to stop.
---@param endpoint luastream.Endpoint
---@param take fun(batch: luastream.Batch): string? it takes over the batch
---@param seconds? number the longest to read; this needs a task
---@return string? reason why it stopped early
function read.batches(endpoint, take, seconds)
  local events, changed, ended = scheduler.queue(), scheduler.condition(), scheduler.condition()
  local reading, is_over, reason
  local function stop(why)
    reason = reason or why
    reading.stop()
  end
  local port = scheduler.listen(function(event)
    if event.kind == C.LS_NOTICE then return reading.health:note(event) end
    events:push { kind = event.kind, batch = ffi.cast("ls_batch *", event.pointer) }
    changed:notify()
  end)
  -- The caller asks for each event in turn, so a fast source cannot keep other tasks waiting. A
  -- listener does the work, since a task may be dropped with a batch in its hands.
  local turn = scheduler.listen(function()
    local event = events:length() > 0 and events:pop() or {}
    if event.kind == C.LS_BATCH then
      C.ls_source_taken(event.batch)
      if reason then C.ls_batch_abandon(event.batch, 0) end
      reason = reason or take(event.batch)
    end
    if reason or event.kind == C.LS_CAUGHT_UP then stop() end
    is_over = is_over or event.kind == (reading.health and C.LS_CLOSED or C.LS_ENDED)
    changed:notify()
  end)
  local self = { task = scheduler.task(), stop = stop }
  function self.finish()
    while not is_over do
      if events:length() > 0 then C.ls_port_send(turn, C.LS_WORK, 0, nil) end
      scheduler.await(changed)
    end
    in_progress[self] = nil
    ended:notify()
    if reading.health then reading.health:forget() end
    if reading.health and reading.free then reading.free() end
    scheduler.close(port)
    scheduler.close(turn)
  end

  local id = math.random(2 ^ 24, 2 ^ 31) -- no earlier reader's, whose position it would take over
  reading, in_progress[self] = endpoint.connector.start(endpoint, id, port, stop), true
  if seconds then
    scheduler.spawn(function()
      if not is_over then ended:wait(seconds) end
      if not is_over then stop(read.TIME_IS_UP) end
    end)
  end
  self.finish()
  return reason
end

--- Reads what a server holds now.
---@param endpoint luastream.Endpoint
---@param list any[]
local function read_server(endpoint, list)
  if endpoint.options.group then
    script.fail "ls.read: it reads all that is there, so it takes no group"
  end
  endpoint.peeks = true
  local problem = read.batches(endpoint, collector(endpoint, list))
  if problem then script.fail("ls.read: %s", problem) end
end

---@param endpoint luastream.Endpoint
---@param list any[]
local function read_files(endpoint, list)
  local collect = collector(endpoint, list)
  environment.depend_on(endpoint.address)
  file_source.check(endpoint, script.where(), { inputs = {} })
  if shared.is_helper and (endpoint.address == "-" or not endpoint.replayable) then
    script.fail(
      "ls.read: %s can be read only once, but each thread loads the script",
      endpoint.label
    )
  end
  for _, path in ipairs(endpoint.files) do
    environment.depend_on(path)
  end
  local reader, problem = ffi.gc(file_source.reader(endpoint, nil), C.ls_reader_free), nil
  local self = { task = scheduler.task(), stop = function(reason) problem = reason end }
  function self.finish()
    in_progress[self] = nil
    C.ls_reader_free(ffi.gc(reader, nil))
  end
  in_progress[self] = true
  while not problem do
    local batch = C.ls_reader_next(reader)
    if batch == nil then break end
    problem = collect(batch)
    scheduler.make_way()
  end
  self.finish()
  if problem then script.fail("ls.read: %s", problem) end
end

--- The messages of a source, as a list.
---@param address any
---@param options? table
---@return any[]
function read.all(address, options)
  local endpoint, list = connectors.source("ls.read", address, options), codec.mark_list {}
  if endpoint.connector == file_source then
    read_files(endpoint, list)
  elseif type(address) == "string" then
    read_server(endpoint, list)
  else
    for value in endpoint.connector.iterator(address) do
      list[#list + 1] = value
    end
  end
  return list
end

return read
