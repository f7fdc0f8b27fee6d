local C = require("luastream.core").C
local Cache = require "luastream.library.cache"
local Loop = require "luastream.fusion.loop"
local common = require "luastream.steps.common"
local fused_stage = require "luastream.engine.fused_stage"
local key = require "luastream.key"
local operation = require "luastream.fusion.operation"
local schema = require "luastream.schema"

---@param args table
---@param fn function
---@param fetch fun(result: any, run: luastream.Run): any
local function operations(args, fn, fetch)
  return {
    { role = "fetch", fn = fn, after = fetch },
    { role = "map", fn = args.fn, takes_fetched = true },
  }
end

--- With a server behind the cache, a first pass finds a batch's keys, and a second has their values.
---@type luastream.Step
local remote = {
  name = "lookup",
  doc = "",
  stateful = true,
  operations = function(args)
    return operations(
      args,
      function() end,
      function(_, run) return Cache.read(run.given.view, run.given.keys[run.cursor.visited - 1]) end
    )
  end,
  build = function(stage, job)
    local node = assert(stage.node)
    local first_pass = setmetatable({ loop = Loop.new { node.also_runs } }, { __index = stage })
    return function(emit)
      local second_pass = fused_stage.here(job, stage, emit)
      return fused_stage.noting(job, first_pass, second_pass, function(batch, keys)
        if batch.count == 0 then return C.ls_batch_settle(batch) end
        local view = node.args.cache.store:view(keys, batch.count)
        second_pass(batch, { view = view, keys = keys })
        view:close()
      end)
    end
  end,
}

---@type luastream.Step
return {
  name = "lookup",
  doc = "A `map` that is also given the cache's value for the message's key. A batch's keys are fetched together, yet what one message sets in the cache, the next one sees.",
  arguments = {
    Cache.argument("cache", { doc = "where to look" }),
    schema.key("key", { doc = "what to look for" }),
    schema.callback(
      "fn",
      { doc = "called as `fn(doc, value, msg)`; `value` is nil on a miss or without a key" }
    ),
  },
  options = common.call_options,
  stateful = true,
  declare = function(node)
    -- Calls that overlap are pipelined as they are.
    if not node.args.cache.store.is_remote or node.args.concurrency or node.args.blocking then
      return
    end
    node.step, node.reads_docs = remote, true
    node.also_runs =
      operation.analyse({ role = "note", fn = key.getter(node.args.key), after = key.text }, node)
  end,
  operations = function(args)
    return operations(args, key.getter(args.key), function(found) return args.cache:get(found) end)
  end,
}
