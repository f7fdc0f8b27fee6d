local core = require "luastream.core"
local ffi = require "ffi"
local random = require "random"

local C = core.C

--- No listener of another spec has it.
local TOKEN = 2 ^ 31

describe("a ticket", function()
  local function verdicts()
    local list = {}
    for event in function() return C.ls_loop_next(core.context.loop) end do
      if event == nil then break end
      if event.token == TOKEN then list[#list + 1] = event.value == 1 end
    end
    return list
  end

  it(
    "settles once, after all that was made from its batch, and only if all was delivered",
    function()
      random.cases(300, function()
        local live, delivered = { C.ls_batch_new(nil, 0) }, true
        C.ls_batch_watch(
          live[1],
          ffi.new("ls_port", core.context.loop, TOKEN),
          C.LS_UNTIL_DELIVERED
        )
        while live[1] do
          assert.same({}, verdicts())
          local batch, move = random.pick(live), math.random(8)
          if move == 1 then
            live[#live + 1] = C.ls_batch_derive(batch)
          elseif move == 2 then
            C.ls_batch_share(batch)
            live[#live + 1] = batch
          elseif move == 3 then
            live[#live + 1] = C.ls_batch_new(nil, 0)
            C.ls_batch_hold_tickets(live[#live], batch)
          else
            local abandons = random.chance(0.1);
            (abandons and C.ls_batch_abandon or C.ls_batch_settle)(
              table.remove(live, math.random(#live)),
              unpack { abandons and 0 or nil }
            )
            delivered = delivered and not abandons
          end
        end
        assert.same({ delivered }, verdicts())
      end)
    end
  )
end)
