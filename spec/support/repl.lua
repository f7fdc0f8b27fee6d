--- Pipes lines into `luastream repl`. Returns `status`, `err`, and `out` without the sample's own line.
return function(box, address, lines)
  box:write("../typed", lines .. "\n")
  local result =
    box:shell(("luastream repl %s <../typed"):format(address and ("'%s'"):format(address) or ""))
  result.sampled, result.out =
    result.out:match "%-%- docs: [^\n]*", result.out:gsub("%-%- docs: [^\n]*\n", "")
  return result
end
