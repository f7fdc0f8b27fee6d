-- busted's plain report, closed by a line of totals.
return function(options)
  local handler = require "busted.outputHandlers.plainTerminal"(options)
  require("busted").subscribe({ "exit" }, function()
    local skipped = handler.pendingsCount > 0 and (", %d skipped"):format(handler.pendingsCount)
      or ""
    local failed = handler.failuresCount + handler.errorsCount
    io.write(("%d passed, %d failed%s\n"):format(handler.successesCount, failed, skipped))
    return nil, true
  end)
  return handler
end
