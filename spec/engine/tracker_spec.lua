local C = require("luastream.core").C
local ffi = require "ffi"
local random = require "random"

describe("the tracker", function()
  local position = ffi.new "int64_t[1]"

  local function finish(tracker, epoch, sequence)
    return C.ls_tracker_finish(tracker, epoch, sequence, sequence * 10 + 7, position)
      and tonumber(position[0])
  end

  it("commits exactly the finished prefix, whatever the order", function()
    random.cases(500, function()
      local tracker, order, finished, prefix = C.ls_tracker_new(), {}, {}, 0
      for sequence = 0, math.random(60) do
        order[#order + 1] = sequence
      end
      random.shuffle(order)
      if random.chance(0.3) then table.remove(order) end -- one that never gets its verdict
      for _, sequence in ipairs(order) do
        local before = prefix
        finished[sequence] = true
        while finished[prefix] do
          prefix = prefix + 1
        end
        assert(finish(tracker, 0, sequence) == (prefix > before and (prefix - 1) * 10 + 7))
      end
      C.ls_tracker_free(tracker)
    end)
  end)

  it("ignores the batches of an earlier epoch", function()
    local tracker = C.ls_tracker_new()
    assert.is_false(finish(tracker, 0, 1))
    local epoch = C.ls_tracker_restart(tracker)
    assert.is_false(finish(tracker, 0, 0))
    assert.equal(7, finish(tracker, epoch, 0))
    C.ls_tracker_free(tracker)
  end)
end)
