--- Prints what a preview came to.
local Channels = require "luastream.testing.channels"
local Sample = require "luastream.repl.sample"
local diff = require "luastream.repl.diff"
local failures = require "luastream.engine.failures"
local layout = require "luastream.repl.layout"
local screen = require "luastream.repl.screen"
local tree = require "luastream.repl.tree"

--- How much is shown of each kind; nil is all of it.
---@alias luastream.Limits { messages: integer?, lines: integer? }

local report = {
  ---@type luastream.Limits
  BRIEF = { messages = 3, lines = 20 },
}

--- A message's key and headers as one tree, if it has any.
---@param snapshot luastream.Snapshot
---@return luastream.Tree
local function envelope_of(snapshot)
  local envelope, headers =
    { text = "{", items = {}, keys = {} }, { text = "{", items = {}, keys = {} }
  local function add(object, key, item)
    object.keys[#object.keys + 1], object.items[#object.items + 1] = tree.of(key).text, item
  end
  for _, header in ipairs(snapshot.msg.headers) do
    add(headers, header.name, tree.of(header.value))
  end
  if snapshot.msg.key then add(envelope, "key", tree.of(snapshot.msg.key)) end
  if headers.items[1] then add(envelope, "headers", headers) end
  return envelope
end

---@param result luastream.Snapshot
---@param limits luastream.Limits
local function show_result(result, limits)
  local doc, envelope = tree.of(result.doc), envelope_of(result)
  if envelope.items[1] then
    screen.write(layout.leaf("note", "-- " .. layout.line(envelope):sub(2, -2), not limits.lines))
  end
  screen.write(layout.text(doc, limits.lines))
  if not result.before then return end
  local changes = diff(tree.of(result.before.doc), doc, "")
  for _, change in ipairs(diff(envelope_of(result.before), envelope, "msg")) do
    changes[#changes + 1] = change
  end
  for i, change in ipairs(changes) do
    if i > (limits.lines or i) then
      return screen.note("%s", screen.counted(#changes - i + 1, "more change"))
    end
    screen.write("  " .. layout.leaf(change.role, change.text, not limits.lines))
  end
end

---@param failure luastream.Snapshot
---@param limits luastream.Limits
local function show_failure(failure, limits)
  local err = assert(failure.err)
  local headline = failures.headline_at(failure.msg.source, err)
  screen.write(
    layout.leaf("failure", ("! %s:\n  %s"):format(headline, err.message), not limits.lines)
  )
  screen.write("  " .. layout.text(tree.of(failure.doc), limits.lines):gsub("\n", "\n  "))
end

---@param list any[]
---@param limits luastream.Limits
---@return any[]
local function first(list, limits)
  return table.move(list, 1, math.min(#list, limits.messages or #list), 1, {})
end

---@param sample luastream.Sample
local function explain_shortage(sample)
  if sample.batch.count > 0 then return end
  if not sample.timed_out then return screen.note("%s holds no messages", sample.endpoint.label) end
  screen.note("%s gave no messages within %d s", sample.endpoint.label, Sample.LONGEST_SECONDS)
end

--- Says what a sample holds, given the preview of its source alone.
---@param preview luastream.Preview
function report.sample(preview)
  local sample = preview.samples[1]
  for _, failure in ipairs(first(preview.failures, report.BRIEF)) do
    show_failure(failure, report.BRIEF)
  end
  explain_shortage(sample)
  if preview.count_in == 0 then return end
  screen.note(
    "docs: %s from %s%s",
    screen.counted(preview.count_out, "message"),
    sample.endpoint.label,
    preview.failures[1] and (", beside %d that cannot be decoded"):format(#preview.failures) or ""
  )
end

---@param preview luastream.Preview
---@param limits luastream.Limits
function report.preview(preview, limits)
  local counts = { preview.count_in .. " in", preview.count_out .. " out" }
  local most = math.max(#preview.results, #preview.failures)
  for _, result in ipairs(first(preview.results, limits)) do
    show_result(result, limits)
  end
  for name, channel in pairs(preview.channels.by_name) do
    for _, sent in ipairs(first(channel.messages, limits)) do
      screen.note("would go to %s:", name)
      screen.write(layout.text(tree.of(Channels.doc_of(sent)), limits.lines))
    end
    counts[#counts + 1], most =
      ("%d for %s"):format(#channel.messages, name), math.max(most, #channel.messages)
  end
  for _, failure in ipairs(first(preview.failures, limits)) do
    show_failure(failure, limits)
  end
  for _, sample in ipairs(preview.samples) do
    explain_shortage(sample)
  end
  if preview.failures[1] then counts[#counts + 1] = preview.count_failed .. " failed" end
  local remarks = { table.concat(counts, ", "), preview.spared }
  if most > (limits.messages or most) then remarks[#remarks + 1] = ".all shows the rest" end
  screen.note("%s", table.concat(remarks, "; "))
end

return report
