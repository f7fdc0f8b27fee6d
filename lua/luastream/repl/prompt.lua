--- What the REPL does with an entry, and what it keeps from one to the next.
local Sample = require "luastream.repl.sample"
local Workspace = require "luastream.repl.workspace"
local chain = require "luastream.repl.chain"
local codec = require "luastream.json.codec"
local entries = require "luastream.repl.entry"
local layout = require "luastream.repl.layout"
local preview = require "luastream.repl.preview"
local report = require "luastream.repl.report"
local screen = require "luastream.repl.screen"
local secrets = require "luastream.repl.secrets"
local set = require "luastream.set"
local tree = require "luastream.repl.tree"

local VALUE_LINES = 40

---@class luastream.Prompt
---@field workspace luastream.Workspace
---@field address string? of the sample
---@field current luastream.Current?
---@field show_all fun()? prints the latest result again, uncut
---@field is_over boolean?
local Prompt = {}
Prompt.__index = Prompt

---@return luastream.Prompt
function Prompt.new() return setmetatable({ workspace = Workspace.new() }, Prompt) end

--- What a script has in place of the sample. It reads an address with a secret from the environment.
---@param address string
---@return luastream.Typed
local function sample_entry(address)
  local literal = secrets.are_in(address) and 'ls.env "SOURCE"' or ("%q"):format(address)
  local entry = assert(entries.compile(("docs = ls.from(%s)"):format(literal)))
  entry.is_sample, entry.assigns = true, set "docs doc msgs msg"
  return entry
end

--- Samples a source, for `doc`, `docs`, `msg` and `msgs`.
---@param address string
function Prompt:sample(address)
  Sample.forget_all()
  local docs, msgs = chain.adopt(codec.mark_list {}, address), codec.mark_list {}
  local outcome = preview(assert(chain.call_of(docs)))
  for i, result in ipairs(outcome.results) do
    docs[i], msgs[i] = result.doc, result.msg
  end
  local variables = self.workspace.variables
  variables.docs, variables.doc, variables.msgs, variables.msg = docs, docs[1], msgs, msgs[1]
  self.address = address
  self.workspace:note(sample_entry(address), {})
  report.sample(outcome)
end

--- Previews the current chain.
function Prompt:preview()
  local outcome = preview(self.current.call)
  function self.show_all() report.preview(outcome, {}) end
  report.preview(outcome, report.BRIEF)
end

---@private
---@param results table with their number as `n`
function Prompt:show(results)
  local function show(most_lines)
    for i = 1, results.n do
      screen.write(layout.text(tree.of(results[i]), most_lines))
    end
  end
  self.show_all = show
  show(VALUE_LINES)
end

--- As `entry.compile`. Text that begins with a colon goes on from the current chain, or from `docs`.
---@param text string
---@return luastream.Typed?, string?, boolean?
function Prompt:compile(text)
  local current = self.current
  if not text:find "^:%a" then return entries.compile(text) end
  if not current and not self.address then
    return nil, "there is no stream yet; start one with ls.from(...)"
  end
  local variable = current and current.variable
  local start = variable and ("%s = %s"):format(variable, variable)
    or current and current.entry.text
    or "docs"
  return entries.compile(start .. (start:find "^[%w_ =]+$" and "" or "\n  ") .. text)
end

--- The variable that an entry has assigned a stream to, if there is just one.
---@private
---@param entry luastream.Typed
---@return string?
function Prompt:stream_variable(entry)
  local names = {}
  for name in pairs(entry.assigns) do
    names[#names + 1] = chain.call_of(self.workspace.variables[name]) and name or nil
  end
  return #names == 1 and names[1] or nil
end

--- Runs an entry, and prints its values or previews its stream.
---@param entry luastream.Typed
---@param goes_on boolean it was typed as more steps for the current chain
function Prompt:evaluate(entry, goes_on)
  if entry.reads.docs and not entry.looks_into.docs and self.workspace.variables.docs == nil then
    error("there is no sample yet; take one with .sample ADDRESS", 0)
  end
  local results, variable = self.workspace:run(entry), nil
  local value = results.n == 1 and results[1]
  if results.n == 0 then
    variable = self:stream_variable(entry)
    value = variable and self.workspace.variables[variable]
  end
  local call = chain.call_of(value)
  entry.makes_stream = call ~= nil
  if not call or chain.is_list(value) then return results.n > 0 and self:show(results) end
  self.current = { entry = entry, call = call, variable = variable, previous = self.current }
  if goes_on or not variable then self:preview() end
end

--- Goes back to the chain before the current one.
function Prompt:undo()
  local undone = self.current or error("there is nothing to undo", 0)
  self.current = undone.previous
  if undone.variable then self.workspace:revert(undone.entry, undone.variable) end
  if self.current then self:preview() end
end

return Prompt
