--- Writes the Lua source of one stage's loop. Each stage gets its own, so that its traces do not
--- collide with another's.
---
--- The meaning is that of full tables: every operation gets its own deep copy of the doc, and only
--- a map's result goes on. The source builds just the fields that the operations use, copies just
--- what they could share, and splices what they changed into the record's bytes.
local C = require("luastream.core").C
local paths = require "luastream.fusion.paths"

---@class luastream.LaidField a field as the cursor numbers it
---@field number integer
---@field name string
---@field path string?
---@field parent integer
---@field read boolean
---@field children table<string, luastream.LaidField>
---@field first_child integer
---@field child_count integer

--- Numbers the fields of a tree level by level, from 0.
---@param tree luastream.Paths
---@return luastream.LaidField[]
local function lay_out(tree)
  local fields, trees = { { number = 0, name = "", parent = 0, read = true } }, { tree }
  for i, field in ipairs(fields) do
    field.children, field.first_child = {}, #fields
    for name, child in paths.each(trees[i], true) do
      field.children[name] = {
        number = #fields,
        name = name,
        path = field.path and field.path .. "." .. name or name,
        parent = field.number,
        read = child.read or false,
      }
      fields[#fields + 1], trees[#trees + 1] = field.children[name], child
    end
    field.child_count = #fields - field.first_child
  end
  return fields
end

---@class luastream.Source
---@field lines string[]
---@field table_count integer
---@field result_keys table<string, true>? of the last map
local Source = {}
Source.__index = Source

function Source:line(format, ...) self.lines[#self.lines + 1] = format:format(...) end

--- Declares `vN` for each field that is read, at and below `field`.
---@param tree luastream.Paths
---@param field luastream.LaidField
function Source:declare(tree, field)
  if tree.read then self:line("local v%d", field.number) end
  if paths.can_outline(tree) then self:line("local outline%d", field.number) end
  for name, child in paths.each(tree) do
    self:declare(child, field.children[name])
  end
end

--- Sets the `vN` below a table that is built in full, so that changes to it can be spliced too.
---@param tree luastream.Paths
---@param field luastream.LaidField
function Source:note_fields(tree, field)
  self:line("if slots[%d].type == %d then", field.number, C.LS_OBJECT)
  for name, child in paths.each(tree) do
    local laid = field.children[name]
    self:line("v%d = v%d[%q]", laid.number, field.number, name)
    self:note_fields(child, laid)
  end
  self:line "end"
end

--- Sets `vN`, and `outlineN` too if the value is a list from which no table can escape.
---@param scan luastream.Scan
---@param n integer
function Source:outline(scan, n)
  local arguments = { tostring(scan.escapes) }
  for name, member in pairs(scan.members) do
    arguments[#arguments + 1] = ("%q, %s"):format(name, member.escapes)
  end
  self:line("if slots[%d].type == %d then", n, C.LS_ARRAY)
  self:line(
    "outline%d = outline(cursor, slots[%d].node, %s) end",
    n,
    n,
    table.concat(arguments, ", ")
  )
  self:line("v%d = outline%d or load(cursor, slots[%d])", n, n, n)
end

--- Adds what must hold for a moved value to stay as its text has it: no table below it escapes.
---@param tree luastream.Paths
---@param field luastream.LaidField
---@param conditions string[]
---@return string[] conditions
local function unchanged_if(tree, field, conditions)
  for name, child in paths.each(tree) do
    local laid = field.children[name]
    if child.written then conditions[#conditions + 1] = "false" end
    if child.whole then
      conditions[#conditions + 1] = ("slots[%d].type < %d"):format(laid.number, C.LS_ARRAY)
    end
    unchanged_if(child, laid, conditions)
  end
  return conditions
end

--- Sets `vN` to all of a value, and those below it too.
---@param tree luastream.Paths
---@param field luastream.LaidField
function Source:build_in_full(tree, field)
  self:line("v%d = load(cursor, slots[%d])", field.number, field.number)
  self:note_fields(tree, field)
end

--- Sets `vN` from the record. An object that is not needed whole gets just its used fields, and one that
--- is moved its text too. No code can keep such a table, so one serves for every record.
---@param tree luastream.Paths
---@param field luastream.LaidField
function Source:build(tree, field)
  local n = field.number
  if paths.can_outline(tree) then return self:outline(tree.scanned, n) end
  if tree.whole then return self:line("v%d = load(cursor, slots[%d])", n, n) end
  if tree.scanned then return self:build_in_full(tree, field) end
  self.table_count = self.table_count + 1
  local partial, conditions = ("tables[%d]"):format(self.table_count), {}
  if tree.moved then
    conditions = unchanged_if(tree, field, { ("slots[%d].type >= %d"):format(n, C.LS_ARRAY) })
  end
  conditions[#conditions + 1] = tree.moved and ("stand_in(cursor, %d, %s)"):format(n, partial)
    or ("slots[%d].type == %d"):format(n, C.LS_OBJECT)
  self:line("if %s then v%d = %s", table.concat(conditions, " and "), n, partial)
  for name, child in paths.each(tree) do
    local laid = field.children[name]
    if child.read then self:build(child, laid) end
    self:line("v%d[%q] = %s", n, name, child.read and "v" .. laid.number or "UNREAD")
  end
  self:line "else"
  if tree.moved then
    self:build_in_full(tree, field)
  else
    self:line("v%d = load(cursor, slots[%d])", n, n)
  end
  self:line "end"
end

--- Tells the cursor what changed in the partial table `vN`.
---@param tree luastream.Paths
---@param field luastream.LaidField
function Source:write_back(tree, field)
  for name, child in paths.each(tree) do
    local laid = field.children[name]
    local n = laid.number
    if paths.may_change(child) then
      self:line("do local now = v%d[%q]", field.number, name)
      if not child.read then
        self:line "if not rawequal(now, UNREAD) then"
      else
        self:line("if %s then", self.is_as_built("now", child, n))
        self:write_back(child, laid)
        self:line('elseif type(now) == "table" or not rawequal(now, v%d) then', n)
      end
      self:line("local problem = store(cursor, %d, now, %q, %d)", n, laid.path, child.depth)
      self:line "if problem then return problem end end end"
    end
  end
end

---@param variable string
---@param n integer
function Source.is_partial(variable, n)
  return ("rawequal(%s, v%d) and slots[%d].type == %d"):format(variable, n, n, C.LS_OBJECT)
end

--- Whether a variable holds the partial table or the outline that was built for a path.
---@param variable string
---@param tree luastream.Paths
---@param n integer
function Source.is_as_built(variable, tree, n)
  local is_outline = ("outline%d and rawequal(%s, outline%d)"):format(n, variable, n)
  if not paths.can_outline(tree) then
    return tree.whole and "false" or Source.is_partial(variable, n)
  end
  return tree.whole and is_outline or is_outline .. " or " .. Source.is_partial(variable, n)
end

--- Replaces each table that an operation put in, or may have kept, below `tD` by a copy.
---@param tree luastream.Paths what that operation uses
---@param built luastream.Paths? the same place among the partial tables, if it is one
---@param field luastream.LaidField?
function Source:isolate(tree, built, field)
  for name, child in paths.each(tree) do
    local built_child = built and not built.whole and built.children[name] or nil
    local laid = built_child and field and field.children[name]
    local own, outer = "t" .. child.depth, "t" .. tree.depth
    if paths.may_change(child) then
      self:line('do local %s = %s[%q] if type(%s) == "table" then', own, outer, name, own)
      local may_be_partial = built_child and built_child.read and built_child.whole ~= true
      if may_be_partial and built_child and laid then
        self:line("if %s then", self.is_as_built(own, built_child, laid.number))
      else
        self:line("if %s then", tostring(not child.whole and not child.written))
      end
      self:isolate(child, built_child, laid)
      self:line("else %s[%q] = copy(%s) end end end", outer, name, own)
    end
  end
end

--- Makes `tD` a copy of the fields of itself that an operation uses.
---@param tree luastream.Paths
function Source:project(tree)
  local own = "t" .. tree.depth
  self:line('if type(%s) == "table" then', own)
  if tree.whole or tree.scanned then return self:line("%s = copy(%s) end", own, own) end
  self:line("local from = %s %s = {}", own, own)
  for name, child in paths.each(tree) do
    if child.read then
      self:line("do local t%d = from[%q]", child.depth, name)
      self:project(child)
      self:line("%s[%q] = t%d end", own, name, child.depth)
    end
  end
  self:line "end"
end

local COMMIT =
  "if run.changes then local problem = commit(run) if problem then return problem end end"

--- What follows a call, by role. `#` stands for the operation's number.
---@type table<luastream.Role, string>
local outcomes = {
  map = [[
    if rawequal(result, nil) then return NOTHING_RETURNED end
    if rawequal(result, drop) then return end]],
  expand = [[
    if rawequal(result, drop) then return end
    if type(result) ~= "table" then return no_list(result) end
    ]] .. COMMIT .. " do return emit_each(cursor, result) end",
  filter = "if not result or rawequal(result, null) or rawequal(result, drop) then return end",
  consume = "cursor.consumed = cursor.consumed + 1 do return end",
  key = "set_key(run, result)",
  destination = "runtime.set_destination(run, after#(result))",
  fetch = "fetched = after#(result, run)",
  note = "run.notes[cursor.out.count] = after#(result)",
}

local PROLOGUE = [[
local runtime, operations, emit, calls = ...
local C, turns, fail, activity = runtime.C, runtime.turns, runtime.fail, runtime.activity
local load, store, copy, splice = runtime.load, runtime.store, runtime.copy, runtime.splice
local emit_each, no_list = runtime.emit_each, runtime.no_list
local outline, stand_in = runtime.outline, runtime.stand_in
local new_message, set_key, commit = runtime.new_message, runtime.set_key, runtime.commit
local drop, null, UNREAD = runtime.drop, runtime.null, runtime.UNREAD
local NOTHING_RETURNED = runtime.NOTHING_RETURNED
local type, rawequal, tables = type, rawequal, {}]]

--- Returns true to be called again. A step that waited lets its result out at once, so slow steps do
--- not hold back a whole batch. The shape suits the JIT: a trace cannot return through an xpcall
--- that it began in, so there is none here. Until a loop is compiled, each of its rounds that calls
--- the Lua C API may add a trace, and rounds inside those do not count towards compiling it. So
--- without a run it idles, which compiles it.
local LOOP = [[
return function(run, turn)
  local cursor = run and run.cursor
  for _ = 1, 128 do
    if run then
      if turns.count ~= turn or not C.ls_cursor_next(cursor) then return false end
      activity.beat = activity.beat + 1
      local problem = body(run, cursor)
      if problem or run.rejected then fail(run, true, problem) end
      run.changes = false
    end
  end
  return true
end]]

--- Calls one operation on `t0`.
---@param operation luastream.Operation
---@param number integer
---@param with_message boolean
function Source:call(operation, number, with_message)
  self:line("run.step, activity.step = %d, %d", operation.node.id, operation.node.id)
  self:line("calls[%d] = calls[%d] + 1", number, number)
  if operation.role == "fold" then
    return self:line "do return run.given:fold(run, fetched, t0, msg) end"
  end
  if operation.sees_parts then self:line "run.takes_parts = true" end
  self:line("local result = fn%d(t0, %smsg)", number, operation.takes_fetched and "fetched, " or "")
  if with_message then self:line "if run.rejected then return end" end
  if operation.sees_parts then
    self:line(
      'if run.rejected_parts then return require("luastream.engine.parts").end_call(run, %q, t0, result) end',
      operation.role
    )
  end
  if operation.drops_nil then self:line "if rawequal(result, nil) then return end" end
  self:line("%s", (outcomes[operation.role]:gsub("#", number)))
end

--- Emits `doc`, the last map's result.
---@param built luastream.Paths
---@param root luastream.LaidField
---@param is_new boolean it is a table that the map has made
function Source:finish(built, root, is_new)
  if not (built.whole or is_new) then
    self:line("if %s then", self.is_partial("doc", 0))
    self:write_back(built, root)
    self:line "return splice(cursor) end"
  end
  self:line 'if type(doc) ~= "table" and rawequal(doc, v0) then return C.ls_cursor_keep(cursor) end'
  self:line "return emit(cursor, doc)"
end

---@param operations luastream.Operation[]
---@param uses luastream.Paths[] by operation
---@param built luastream.Paths what the first map, and all after it, use
---@param root luastream.LaidField
function Source:body(operations, uses, built, root)
  local with_message, mapped = false, false
  for _, operation in ipairs(operations) do
    with_message = with_message or operation.sees_message
  end
  self:line "local function body(run, cursor)"
  self:line(
    "local slots, msg, doc, fetched = cursor.slots, %s",
    with_message and "new_message(run)" or "nil"
  )
  for number, operation in ipairs(operations) do
    local is_map = operation.role == "map"
    if is_map and not mapped then
      self:declare(built, root)
      self:build(built, root)
      self:line "doc = v0"
      mapped = true
    end
    self:line "do"
    if not mapped then
      self:declare(uses[number], root)
      self:build(uses[number], root)
    end
    self:line("local t0 = %s", mapped and "doc" or "v0")
    local is_discarded = mapped and not is_map and operation.role ~= "expand"
    if is_discarded and paths.may_change(uses[number]) then self:project(uses[number]) end
    self:call(operation, number, with_message)
    if is_map then self:line "doc = result" end
    if is_map and number < #operations then
      self:line 'if type(doc) == "table" then'
      self:line("if %s then", uses[number].whole and "false" or "rawequal(doc, t0)")
      self:isolate(uses[number], built, root)
      self:line "else doc = copy(doc) end end"
    end
    self:line "end"
  end
  self:line("%s", COMMIT)
  if mapped then
    if operations[#operations].node.follows_batch then
      self:line 'require("luastream.engine.parts").follow(cursor, doc)'
    end
    self:finish(built, root, self.result_keys ~= nil)
  else
    self:line "C.ls_cursor_keep(cursor)"
  end
  self:line "end"
end

---@param operations luastream.Operation[]
---@param full_tables boolean build and copy whole documents: the reference
---@return string source a chunk that takes the runtime, the operations, `emit` and their counts of calls, and returns the loop
---@return luastream.LaidField[] fields
---@return table<string, true>? result_keys all that a result can have, if it is always a new table
local function generate(operations, full_tables)
  local uses, all, built, mapped, result_keys = {}, paths.root(), paths.root(), false, nil
  for number, operation in ipairs(operations) do
    uses[number] = full_tables and paths.root(true)
      or paths.merge(paths.root(), operation.uses, number == #operations)
    mapped = mapped or operation.role == "map"
    if operation.role == "map" and not full_tables then result_keys = operation.result_keys end
    if mapped then paths.merge(built, uses[number], true) end
    paths.merge(all, paths.spread_scans(uses[number]), true)
  end
  paths.spread_scans(built)
  local fields = lay_out(all)
  if #fields > C.LS_MAX_FIELDS then return generate(operations, true) end

  local source =
    setmetatable({ lines = { PROLOGUE }, table_count = 0, result_keys = result_keys }, Source)
  for n in ipairs(operations) do
    source:line("local fn%d, after%d = operations[%d].fn, operations[%d].after", n, n, n, n)
  end
  source:body(operations, uses, built, fields[1])
  source:line("for i = 1, %d do tables[i] = {} end", source.table_count)
  source:line("%s", LOOP)
  return table.concat(source.lines, "\n"), fields, result_keys
end

return generate
