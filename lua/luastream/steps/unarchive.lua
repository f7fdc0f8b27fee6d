local C = require("luastream.core").C
local batches = require "luastream.engine.batches"
local formats = require "luastream.formats.read"
local scheduler = require "luastream.engine.scheduler"

---@type luastream.Step
return {
  name = "unarchive",
  doc = "Reads a message's bytes as a source reads a file: decompressed, unpacked and cut into messages. Files do not need it.",
  options = formats.options { "json", "csv", "text", "bytes" },
  undecoded = true,
  declare = function(node) formats.to_c(node.args) end,
  build = function(stage, job)
    local options = formats.to_c(stage.node.args)

    --- Returns false if the stage had to stop before the end.
    local function unpack_record(batch, record, emit)
      local reader = C.ls_reader_of_record(batch, options, record)
      local out = C.ls_reader_next(reader)
      while out ~= nil do
        emit(out)
        out = C.ls_reader_next(reader)
        if out ~= nil then scheduler.pause() end
        if out ~= nil and job:gives_up(stage, out) then break end
      end
      C.ls_reader_free(reader)
      if out ~= nil then job:discard(stage, out) end
      return out == nil
    end

    return function(emit)
      return function(batch)
        if batch.mark ~= C.LS_DATA then return emit(batch) end
        for i = 0, batch.count - 1 do
          if batch.records[i].failure ~= nil then
            emit(batches.slice(batch, i, i + 1))
          elseif not unpack_record(batch, batch.records + i, emit) then
            return job:discard(stage, batch, i)
          end
        end
        C.ls_batch_settle(batch)
      end
    end
  end,
}
