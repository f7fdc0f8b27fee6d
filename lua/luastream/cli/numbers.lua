--- Numbers for people.
local numbers = {}

--- Such as 1,234,567.
---@param number number
---@return string
function numbers.grouped(number)
  if number % 1 ~= 0 then return tostring(number) end
  return (("%.0f"):format(number):reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^(%-?),", "%1"))
end

---@param number number
---@return string
function numbers.rounded(number) return numbers.grouped(math.floor(number + 0.5)) end

return numbers
