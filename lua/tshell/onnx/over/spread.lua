-- Picks samples evenly, and with no chance.

-- Steps of this share of a stretch never fall into step with the rows of a scene, or the seasons of a series.
local GOLDEN_SHARE = (math.sqrt(5) - 1) / 2

--- So many numbers from 0 to below the total, in order: one from each of as many equal stretches.
---@param count integer
---@param total integer
---@param turn integer another gives other places in the stretches
---@return integer[]
return function(count, total, turn)
  local numbers = {}
  for i = 0, count - 1 do
    local first, past = math.floor(i * (total / count)), math.floor((i + 1) * (total / count))
    table.insert(numbers, math.min(first + math.floor((turn + i) * GOLDEN_SHARE % 1 * (past - first)), total - 1))
  end
  return numbers
end
