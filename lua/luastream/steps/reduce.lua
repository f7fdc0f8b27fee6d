local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local calls = require "luastream.folds.calls"
local message = require "luastream.engine.message"
local runtime = require "luastream.fusion.runtime"
local schema = require "luastream.schema"
local shapes = require "luastream.fusion.shapes"

---@class luastream.Reducer: luastream.Folder
---@field args table
---@field emit fun(cursor: luastream.Cursor, value: any): string?
---@field write function
---@field last_given luastream.StateKey? at the end
local Reducer = {}
Reducer.__index = Reducer

---@param stage luastream.Stage
---@return luastream.Reducer
function Reducer.new(stage)
  local args, emit = assert(stage.node).args, shapes(runtime.emit)
  return setmetatable({
    args = args,
    emit = emit,
    write = calls.writer(emit),
    checks_itself = args.emit == "each",
    is_silent = args.emit == "end",
  }, Reducer)
end

function Reducer:open(state) self.state = state end

function Reducer:step(value, doc, msg) return calls.fold(self.args, value, doc, msg) end

function Reducer:fold(run, name, doc, msg)
  local state, cursor = self.state, run.cursor
  if state.touched_count > 0 then state:undo() end
  local acc = calls.fold(self.args, state:take(name or false), doc, msg)
  if run.rejected then return nil end
  local problem = state:offer(acc) or run.changes and message.commit(run)
  if problem then return problem end
  if self.checks_itself then
    local envelope = cursor.envelope
    C.ls_cursor_rekey(cursor, name, name and #name or 0)
    problem, cursor.envelope = self.emit(cursor, acc), envelope
    if problem then return problem end
  else
    run.notes[cursor.out.count] = name or false
    C.ls_cursor_keep(cursor)
  end
  state:accept(cursor.out)
end

--- With `"latest"`, the last message of each key makes way for its accumulator.
function Reducer:results(out, keys)
  if self.checks_itself then return out end
  if self.is_silent then return calls.only_failures(out) end
  local last_of, position = {}, -1
  for i = 0, out.count - 1 do
    if out.records[i].failure == nil then last_of[keys[i]] = i end
  end
  return batches.map(out, function(results, record)
    position = position + 1
    if record.failure ~= nil then return C.ls_batch_add(results, record) end
    local name = keys[position]
    if last_of[name] == position then self.write(results, record, name, self.state:get(name)) end
  end)
end

function Reducer:take_due(batch, is_end, checkpoint)
  local state = self.state
  if not (is_end and self.is_silent) or state.is_concluded then return false end
  if self.last_given == nil then checkpoint() end
  local page = state:page_after(self.last_given)
  for _, saved in ipairs(page) do
    self.write(batch, nil, saved.key, saved.value)
    self.last_given = saved.key
  end
  state.is_concluded = not page[1]
  return not state.is_concluded
end

---@type luastream.Step
return {
  name = "reduce",
  doc = "Folds messages into an accumulator, and emits snapshots of it. See [state](state.md).",
  arguments = calls.arguments,
  options = schema.join(calls.options, {
    schema.choice("emit", {
      default = "each",
      values = { "each", "latest", "end" },
      doc = "after each message, the latest of each key in a batch, or all at the end of the input",
    }),
    schema.duration(
      "ttl",
      { doc = "forget an `acc` this long after its last message; by default never" }
    ),
  }),
  folds = true,
  stateful = true,
  operations = calls.operations,
  declare = function(node) node.reads_docs = true end,
  build = require "luastream.folds.stage"(Reducer.new),
}
