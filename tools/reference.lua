-- Prints docs/reference.md, from the same schemas that check scripts.
-- usage: tools/run tools/reference.lua > docs/reference.md
local connectors = require "luastream.connectors"
local ls = require "luastream"
local steps = require "luastream.steps"

local lines = {}

local function add(format, ...) lines[#lines + 1] = format:format(...) end

local function add_rows(fields, prefix)
  for _, field in ipairs(fields) do
    local default = field.default ~= nil and ("`%s`"):format(ls.json.encode(field.default)) or ""
    if field.fields then
      add_rows(field.fields, field.name .. ".")
    else
      add(
        "| `%s%s` | %s | %s | %s |",
        prefix,
        field.name,
        field.expects:gsub(" %(.-%)", ""),
        default,
        field.doc
      )
    end
  end
end

local function add_table(heading, fields)
  if not fields or not fields[1] then return end
  add("\n| %s | Value | Default | Meaning |\n|---|---|---|---|", heading)
  add_rows(fields, "")
end

local function add_steps(names)
  for _, name in ipairs(names) do
    local step, parameters = assert(steps.find(name)), {}
    for i, field in ipairs(step.arguments or {}) do
      parameters[i] = field.name
    end
    parameters[#parameters + 1] = step.options and "options"
    add("\n### `:%s(%s)`\n\n%s", name, table.concat(parameters, ", "), step.doc)
    add_table("Argument", step.arguments)
    add_table("Option", step.options)
  end
end

--- `list` names some options of each connector.
local function add_connectors(side, list)
  for _, connector in ipairs(connectors.all(side)) do
    add_table(connector.kind.title .. " option", connector.module[list])
  end
end

local forms = {}
for i, connector in ipairs(connectors.all "source") do
  forms[i] = connector.kind.form
end

add [[
# Reference

Made by `tools/reference.lua` from the schemas that check scripts. Options come last, in a table. A
duration is seconds or text (`"500ms"`, `"1h30m"`; the units are `us`, `ms`, `s`, `m`, `h` and `d`). A
size is bytes or text (`"64MiB"`, `"1GB"`). A key is a dotted path (`"user.id"`, `"items.1.sku"`) or a
`function(doc, msg)`; a number becomes its digits, and null is no key.

## Sources

### `ls.from(address, options)`
]]
add("The address is %s.", table.concat(forms, ", "))
add "Lists and functions take no options. `ls.read` takes the same arguments."
add_connectors("source", "options")
add("\n### `ls.merge(stream, ...)`\n\n%s", require("luastream.steps.merge").doc)
add "\n## Steps"
add_steps(steps.transforms)
add_connectors("sink", "options")
add "\n## Handlers"
add_steps(steps.handlers)
add_connectors("sink", "letter_options")
add "\n## Settings\n\n### `ls.configure(options)`"
add_table("Option", require("luastream.settings").fields)
add "\n### `ls.cache(address, options)`"
add_table("Option", require("luastream.library.cache").options)
add "\n### `ls.redis(address, options)`\n\nIt takes the options of `ls.cache`, but for `ttl`."
add "\n### `ls.http.get(url, options)`, `.post(url, body, options)`, `.request(options)`"
add_table("Option", require("luastream.library.http").options)
add "\n### `testing.start(path, options)`"
add_table("Option", require("luastream.testing").options)
add "\n## Server\n\n### Configuration"
add_table("Key", require("luastream.server.config").fields)
add "\n### Services"
add_table("Field", require("luastream.server.definition").fields)
add "\n## Metrics\n\nThose that end in `_total` are counters, and the others gauges.\n\n| Metric | Meaning |\n|---|---|"
for _, family in ipairs(require("luastream.monitor.metrics").FAMILIES) do
  add("| `luastream_%s` | %s |", family[1], family[2])
end

ls.from(lines):to "-"
