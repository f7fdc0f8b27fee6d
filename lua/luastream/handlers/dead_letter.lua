local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local common = require "luastream.handlers.common"
local connectors = require "luastream.connectors"
local ffi = require "ffi"
local letters = require "luastream.handlers.letters"
local schema = require "luastream.schema"
local tally = require "luastream.engine.tally"

local NO_LIMIT = 2 ^ 32 - 1

---@type luastream.Step
return {
  name = "dead_letter",
  doc = "Appends a failed message to a file, which is synced before the message counts as done.",
  arguments = { schema.text("address", { doc = 'a path, or `"-"`; `.gz` and `.zst` compress' }) },
  options = {
    schema.boolean("envelope", { default = true, doc = "false writes just the message's bytes" }),
    common.when_option,
  },
  handler = true,
  declare = function(node)
    node.sink = connectors.sink(
      "dead_letter",
      node.args.address,
      { append = true, format = "lines", must_arrive = true }
    )
  end,
  build = function(stage, job)
    local node, writer = assert(stage.node), job.writers[stage.node]
    ---@type table<luastream.Batch, luastream.Batch> the letters that go with each batch in the making
    local mail = {}
    local pen = ffi.gc(C.ls_cursor_new(nil, NO_LIMIT), C.ls_cursor_free) --[[@as luastream.Cursor]]

    local function handle(out, origin, err)
      mail[out] = mail[out] or C.ls_batch_derive(out)
      if node.args.envelope then
        pen.out = mail[out]
        letters.write(pen, origin, err)
      else
        C.ls_batch_add_value(mail[out], origin, C.LS_TEXT, origin.data, origin.length)
      end
      common.announce_drop(stage, origin)
    end

    return function(emit)
      return common.taking(node, function(out)
        local written = mail[out]
        if written then
          mail[out] = nil
          tally.add("failed", written.count)
          writer:write(written, "dead_lettered")
        end
        batches.pass_on(emit, out)
      end, handle)
    end
  end,
}
