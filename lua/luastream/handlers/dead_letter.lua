local C = require("luastream.core").C
local Verdicts = require "luastream.engine.verdicts"
local batches = require "luastream.engine.batches"
local common = require "luastream.handlers.common"
local connectors = require "luastream.connectors"
local core = require "luastream.core"
local failures = require "luastream.engine.failures"
local ffi = require "ffi"
local letters = require "luastream.handlers.letters"
local schema = require "luastream.schema"
local tally = require "luastream.engine.tally"

local NO_LIMIT = 2 ^ 32 - 1

local options = {
  schema.boolean("envelope", {
    default = true,
    doc = "false writes just the message's bytes; on a topic, the rest goes in `luastream-*` headers",
  }),
  common.when_option,
}

--- Writes a letter that was too large again, shorter. Any other refusal stops the job.
---@param job luastream.Job
---@param node luastream.Node
---@param refused luastream.Batch
local function write_shorter(job, node, refused)
  local again = C.ls_batch_derive(refused)
  for i = 0, refused.count - 1 do
    local letter = refused.records + i
    local reason = core.text(letter.failure.message) or ""
    if not reason:lower():find "large" or not letters.cut(again, letter, node.args.envelope) then
      job:fail(
        ("%s: the dead letter of %s was refused:\n  %s"):format(
          node.where,
          failures.place_of(letter),
          reason
        )
      )
      C.ls_batch_abandon(refused, i)
      break
    end
    if i == refused.count - 1 then C.ls_batch_settle(refused) end
  end
  batches.pass_on(function(batch) job.writers[node]:write(batch, "dead_lettered") end, again)
end

---@type luastream.Step
return {
  name = "dead_letter",
  doc = "Writes a failed message to a file, a topic, a stream, a bucket or a URL. It counts as done once that is synced or confirmed.",
  arguments = {
    schema.text(
      "address",
      { doc = 'a path, `"-"`, a `kafka://`, `s3://` or `stream:` address, or a URL' }
    ),
  },
  options = options,
  handler = true,
  parse = function(address, given)
    local endpoint = connectors.letter_sink("dead_letter", address, given, options)
    return {
      endpoint = endpoint,
      envelope = endpoint.options.envelope,
      when = endpoint.options.when,
    }
  end,
  declare = function(node) node.sink = node.args.endpoint end,
  build = function(stage, job)
    local node, writer = assert(stage.node), job.writers[stage.node]
    ---@type table<luastream.Batch, luastream.Batch> the letters that go with each batch in the making
    local mail = {}
    local pen = ffi.gc(C.ls_cursor_new(nil, NO_LIMIT), C.ls_cursor_free) --[[@as luastream.Cursor]]
    local verdicts = writer.refuses_late and Verdicts.new()
    local taker = { take = function(refused) write_shorter(job, node, refused) end }

    local function handle(out, origin, err)
      mail[out] = mail[out] or C.ls_batch_derive(out)
      pen.out = mail[out]
      local write = node.args.envelope and letters.write or letters.write_bare
      write(pen, origin, err, node.sink.has_headers)
      common.announce_drop(stage, origin.serial)
    end

    local function flush(marker)
      writer:flush()
      C.ls_batch_settle(marker)
    end

    return function(emit, for_retry)
      return common.taking(stage, function(out)
        local written = mail[out]
        if written then
          mail[out] = nil
          tally.add("failed", written.count)
          written = C.ls_batch_let_go(written, C.LS_UNTIL_HANDLED)
          writer:refuse_to(written.lane, taker)
          writer:write(verdicts and verdicts:watch(written) or written, "dead_lettered")
        elseif out.mark == C.LS_FLUSH then
          writer:flush()
        elseif out.mark == C.LS_END and verdicts and not for_retry then
          verdicts:await(flush, out.lane)
        end
        batches.pass_on(emit, out)
      end, handle)
    end
  end,
}
