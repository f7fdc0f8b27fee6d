--- A compiled list of operations, which runs over the records of a cursor.
local C = require("luastream.core").C
local Survey = require "luastream.fusion.survey"
local activity = require("luastream.core").context.activity
local ffi = require "ffi"
local generate = require "luastream.fusion.generate"
local message = require "luastream.engine.message"
local runtime = require "luastream.fusion.runtime"
local scheduler = require "luastream.engine.scheduler"
local script = require "luastream.script"
local shapes = require "luastream.fusion.shapes"
local tally = require "luastream.engine.tally"
local writes = require "luastream.engine.writes"

---@class luastream.Loop
---@field private loop fun(run: luastream.Run?, turn: integer?): boolean
---@field private has_idled boolean?
---@field private fields luastream.LaidField[] anchors the names that `layout` points to
---@field private layout any
---@field private instantiate fun(): function
---@field private instantiate_full fun(): function
---@field private bindings table<luastream.Binding, true>? by which its operations' helpers were found
---@field private calls integer[] by operation, shared with its forks
---@field tally fun(calls: integer[])? told after each advance
---@field private skims boolean
---@field private lock luastream.Lock a function is not called again while it waits
local Loop = {}
Loop.__index = Loop

local FULL_TABLES = os.getenv "LUASTREAM_FULL_TABLES" == "1"

---@param source string
local function compile(source) return assert(loadstring(source, "=luastream.loop")) end

---@param operations luastream.Operation[]
---@param full_tables? boolean
---@param skims? boolean no operation sees the doc, and raw records are to stay unparsed
---@return luastream.Loop
function Loop.new(operations, full_tables, skims)
  full_tables = not skims and (full_tables or FULL_TABLES)
  local source, fields, result_keys = generate(operations, full_tables)
  local bindings
  for _, operation in ipairs(operations) do
    for binding in pairs(operation.bindings or {}) do
      bindings = bindings or {}
      bindings[binding] = true
    end
  end
  local emit = full_tables and runtime.emit or shapes(runtime.emit, result_keys)
  local layout = ffi.new("ls_field[?]", #fields)
  for _, field in ipairs(fields) do
    local laid = layout[field.number]
    laid.name.data, laid.name.length = field.name, #field.name
    laid.parent, laid.read = field.parent, field.read
    laid.first_child, laid.child_count = field.first_child, field.child_count
  end
  local chunk = compile(source)
  local calls = ffi.new("double[?]", #operations + 1)
  local function instantiate() return chunk(runtime, operations, emit, calls) end
  local function instantiate_full()
    return compile((generate(operations, true)))(runtime, operations, runtime.emit, calls)
  end
  return setmetatable({
    calls = calls,
    bindings = not skims and bindings or nil,
    instantiate_full = instantiate_full,
    instantiate = instantiate,
    fields = fields,
    layout = layout,
    skims = skims or false,
  }, Loop):fork()
end

--- Another loop of the same code, which may run while this one waits.
---@return luastream.Loop
function Loop:fork()
  return setmetatable({
    loop = self.instantiate(),
    instantiate = self.instantiate,
    instantiate_full = self.instantiate_full,
    bindings = self.bindings,
    calls = self.calls,
    tally = self.tally,
    fields = self.fields,
    layout = self.layout,
    skims = self.skims,
    lock = scheduler.lock(),
  }, Loop)
end

--- Moves the cursor to its end or its next pause. Its `out` is then a new batch of the results.
---@param cursor luastream.Cursor
---@param given? any what the stage hands to its operations, as `run.given`
---@param may_go_on? fun(): boolean asked after waiting for another lane's call
---@return luastream.Run run which is over
function Loop:advance(cursor, given, may_go_on)
  self.lock:acquire()
  if self.bindings and not Survey.still_hold(self.bindings) then
    self.loop, self.bindings, self.has_idled = self.instantiate_full(), nil, false
  end
  if not self.has_idled then self.has_idled = self.loop() end
  cursor.out = C.ls_batch_derive(cursor["in"])
  cursor.fields, cursor.field_count, cursor.skims = self.layout, #self.fields, self.skims
  local run, turn = message.run(cursor), scheduler.turns.count
  local outer_step = activity.step
  run.given = given
  writes.collect_in(run)
  local is_over = may_go_on and not may_go_on()
  while not is_over do
    local ok, outcome = xpcall(self.loop, script.trap, run, turn)
    if not ok then runtime.fail(run, ok, outcome) end
    is_over = ok and not outcome
  end
  writes.collect_in(nil)
  run.cursor, activity.step = nil, outer_step
  if self.tally then self.tally(self.calls) end
  tally.add_repairs()
  self.lock:release()
  return run
end

return Loop
