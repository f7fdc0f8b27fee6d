--- A service's side of the server: the state in which its script runs, and its pipeline.
local Health = require "luastream.health"
local Node = require "luastream.connectors.node"
local Store = require "luastream.store"
local alarm = require "luastream.engine.alarm"
local client = require "luastream.clients.http"
local common = require "luastream.steps.common"
local connectors = require "luastream.connectors"
local core = require "luastream.core"
local definition = require "luastream.server.definition"
local environment = require "luastream.engine.environment"
local log = require "luastream.library.log"
local ls = require "luastream"
local script = require "luastream.script"
local scripts = require "luastream.server.scripts"
local settings = require "luastream.settings"
local shared = require "luastream.library.shared"
local stream = require "luastream.plan.stream"
local summary = require "luastream.engine.summary"

local C = core.C

--- What a worker is told about its service.
---@class luastream.Guest
---@field definition luastream.Definition
---@field group string names its position and its state
---@field memory number
---@field trial { source: string, documents: string[] }? a script to try on these, instead

local guest = {}

---@type luastream.Guest
local own

---@param notice integer
---@param text string
local function tell(notice, text)
  C.ls_port_send(core.context.parent, C.LS_NOTICE, notice, C.strdup(text))
end

--- Prepares this state, before any script loads.
---@param given luastream.Guest
function guest.enter(given)
  own, settings.is_observed, settings.most_memory = given, true, given.memory / 4
  log.speak_as(
    own.definition.id,
    not shared.is_helper and function(report) tell(C.LS_WARNING, report) end or nil
  )
  rawset(
    os,
    "exit",
    function() error("a service cannot end the server; raise an error instead", 2) end
  )
  environment.host = {
    read = function(path)
      return own.trial and path == own.definition.script and own.trial.source
        or scripts.get(Store.open(), path)
    end,
    prepare = alarm.instrument,
    globals = { [alarm.NAME] = alarm.check },
  }
end

--- Tells the server about a version that has loaded. Returns false if it must not run.
---@param version luastream.Version
---@return boolean
function guest.check(version)
  local _, problem = script.try(connectors.check, version)
  if problem then log.report(problem) end
  if not problem then summary.send(version, {}) end
  return not problem
end

-- Steps -------------------------------------------------------------------------------------------

local DROPPING_MAP = common.calling("map", "map", "")
function DROPPING_MAP.operations(args) return { { role = "map", fn = args.fn, drops_nil = true } } end

--- Runs the script, and returns whichever of these it defines or returns: `map` and `reduce`.
---@param globals table
---@return { map: function?, reduce: function? }
local function functions_of(globals)
  local returned = assert(globals.loadfile(own.definition.script))()
  local holder, found = type(returned) == "table" and returned or globals, {}
  for _, name in ipairs { "map", "reduce" } do
    found[name] = type(holder[name]) == "function" and holder[name] or nil
  end
  if type(returned) == "function" then
    found[own.definition.service == "aggregate" and "reduce" or "map"] = returned
  end
  return found
end

--- Makes the function that posts a value to the service's URL, and returns the value of the answer, if
--- there is one. As for an HTTP sink, an outage is waited out.
---@return fun(value: any): any
local function caller()
  local url, headers =
    assert(own.definition.url), client.header_lines(own.definition.headers, "application/json")
  local health = Health.new(client.label(url), function() end)
  return function(value)
    local body = ls.json.encode(value)
    for failures = 1, math.huge do
      local reply = client.perform {
        method = "POST",
        url = url,
        headers = headers,
        body = body,
        timeout = 30,
        max_reply = settings.max_message,
      }
      if client.REFUSALS[reply.status] then
        error(("%s: %s"):format(health.label, Node.complaint(reply)), 0)
      end
      if reply.status and reply.status >= 200 and reply.status <= 299 then
        health:up()
        if not reply.content:find "%S" then return nil end
        return ls.json.decode(reply.content)
      end
      health:down(Node.complaint(reply))
      ls.sleep(Health.back_off(failures))
      alarm.check()
    end
  end
end

---@return fun(doc: any): table
local function filter_by_http()
  local post = caller()
  return function(doc)
    local answer = post(doc)
    if ls.is_null(answer) then return {} end
    local is_list = type(answer) == "table"
      and (answer[1] ~= nil or next(answer) == nil and ls.json.encode(answer) == "[]")
    return is_list and answer or { answer }
  end
end

---@return fun(aggregate: any, doc: any): any
local function reduce_by_http()
  local post = caller()
  return function(aggregate, doc)
    local answer = post { aggregate = aggregate == nil and ls.null or aggregate, event = doc }
    if answer == nil then error("the answer is empty, but must be the new aggregate", 0) end
    return answer
  end
end

---@param input luastream.Stream
---@param globals table
---@return luastream.Stream
local function add_step(input, globals)
  local defined = own.definition
  if defined.type == "sample" then return input:sample(defined.sample_rate) end
  if defined.type == "http" and defined.service == "filter" then
    return input:flat_map(filter_by_http(), { concurrency = defined.concurrency })
  end
  local found = defined.type == "http" and { reduce = reduce_by_http() } or functions_of(globals)
  local wants_reduce = defined.service == "aggregate"
    or own.trial and found.reduce and (defined.partition or not found.map)
  local fn = wants_reduce and found.reduce or not wants_reduce and found.map
  if not fn then
    script.fail_at(
      defined.script,
      "it must define %s",
      wants_reduce and "function reduce(aggregate, obj)" or "function map(obj)"
    )
  end
  if wants_reduce then return input:reduce(fn, { key = defined.partition, name = own.group }) end
  return stream.add(DROPPING_MAP, { fn = fn }, { input.node })
end

-- Pipelines ---------------------------------------------------------------------------------------

---@param globals table
local function declare_trial(globals)
  local documents = {}
  for i, json in ipairs(own.trial.documents) do
    documents[i] = ls.json.decode(json)
  end
  local function note(msg, result)
    result.number = msg.source.line
    tell(C.LS_DETAIL, ls.json.encode(result))
    return ls.drop
  end
  add_step(ls.from(documents), globals)
    :catch(
      function(err, _, msg)
        return note(msg, { error = (err.where and err.where .. ": " or "") .. err.message })
      end
    )
    :consume(function(doc, msg) note(msg, { output = ls.json.encode(doc) }) end)
end

--- The address and the options of a sink. Another node gets keys, headers and times too.
---@param text string
---@return string, table?
local function sink_of(text)
  local address = assert(definition.address(text))
  if not Node.is_stream(address) then return address end
  local node = Node.at(address)
  return node.url, { format = "messages", token = node.token, ca_file = node.ca_file }
end

--- The whole of a service's own script.
---@param globals table
function guest.declare(globals)
  local defined = own.definition
  if own.trial then return declare_trial(globals) end
  local input = definition.address(defined.input_stream, own.group)
  if defined.service == "pipeline" then
    globals.arg = { input, definition.address(defined.output_stream), [0] = defined.script }
    return assert(globals.loadfile(defined.script))(globals.arg[1], globals.arg[2])
  end
  local results = add_step(ls.from(assert(input)), globals)
  if defined.dead_letter then
    results = results:dead_letter(definition.address(defined.dead_letter))
  end
  results:to(sink_of(defined.output_stream))
end

return guest
