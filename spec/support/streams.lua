--- A sandbox with helpers for embedded streams.
return function()
  local box = require "sandbox"()

  --- Appends lines to a stream.
  function box:fill(name, lines, flags)
    self:write("fill", table.concat(lines, "\n") .. "\n")
    self:lines(("ls.from('fill', { format = 'text' }):to 'stream:%s'"):format(name), flags)
  end

  --- Appends {"n":FIRST} to {"n":LAST}.
  function box:fill_numbered(name, first, last)
    local lines = {}
    for n = first, last do
      lines[#lines + 1] = ('{"n":%d}'):format(n)
    end
    self:fill(name, lines)
  end

  --- The records of a stream.
  function box:stream(name, flags)
    local command = "luastream --until-end %s -e '' 'stream:%s?format=text'"
    return self.split(self:output(command:format(flags or "", name)))
  end

  --- Runs a script that must end with a status, and say something.
  function box:refuses(body, status, words, flags)
    local result = self:run(body, flags or "--until-end")
    assert(
      result.status == status and result.err:find(words, 1, true),
      ("exit status %d: %s"):format(result.status, result.err)
    )
    return result
  end

  return box
end
