--- What was typed at one prompt: its code, and the variables that this uses.
local bytecode = require "luastream.fusion.bytecode"

---@class luastream.Typed
---@field text string
---@field chunk function
---@field reads table<string, true> as it runs
---@field reads_later table<string, true> in the functions that it makes
---@field assigns table<string, true>
---@field looks_into table<string, true> those that it uses for more than calling their methods
---@field is_sample boolean? it stands for the taking of one
--- Once it has run:
---@field changes table<string, true>
---@field makes_stream boolean?
---@field replaced table<string, any> the streams that those which it assigned held before
---@field position integer

local entry = {}

--- Under these names, an entry's code finds the functions that the REPL adds to it.
entry.KEEP_LOCALS, entry.RESULTS = "__keep_locals", "__results"

---@param made luastream.Typed
---@param fn function
---@param reads table<string, true>
local function note_globals(made, fn, reads)
  local instructions = assert(bytecode.instructions(fn))
  for pc, instruction in ipairs(instructions) do
    local op = instruction.op
    local constant = (op == "GGET" or op == "GSET" or op == "FNEW")
      and bytecode.constant(fn, instruction.d)
    if op == "FNEW" then
      note_globals(made, constant, made.reads_later)
    elseif op == "GSET" and reads == made.reads then
      made.assigns[constant] = true
    elseif constant then
      local following = instructions[pc + 1]
      local is_method_call = following.op == "MOV" and following.d == instruction.a
      reads[constant], made.looks_into[constant] =
        true, made.looks_into[constant] or not is_method_call or nil
    end
  end
end

--- Returns nil and the reason if the text is neither an expression nor statements.
---@param text string
---@return luastream.Typed?
---@return string? problem
---@return boolean? is_unfinished more lines may mend it
function entry.compile(text)
  local expression, as_expression = loadstring("return " .. text, "=prompt")
  local statements, problem = loadstring(text, "=prompt")
  if problem and as_expression then
    local is_unfinished = (problem .. "\n" .. as_expression .. "\n"):find "'<eof>'\n" ~= nil
    local is_no_statement = not text:find "^[%a_]" or problem:find "'=' expected"
    return nil, is_no_statement and as_expression or problem, is_unfinished
  end
  local made = {
    text = text,
    reads = {},
    reads_later = {},
    assigns = {},
    looks_into = {},
  }
  note_globals(made, assert(expression or statements), made.reads)
  -- Neither ends in a tail call, which would take the prompt's line out of errors.
  local wrapped = expression and ("return %s(%s\n)"):format(entry.RESULTS, text)
    or ("%s\ndo %s() end"):format(text, entry.KEEP_LOCALS)
  made.chunk = loadstring(wrapped, "=prompt") or expression or statements
  return made
end

return entry
