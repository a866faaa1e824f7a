-- Spans of time that have become plain numbers, as by `lead:max()` or `lead:read()`, and so have lost their unit.
--
-- A number that is added to times counts seconds, and a Lua number cannot tell where it came from. So the greatest such
-- span is remembered, and labelled/numbers.lua refuses a number that could be one of them.
local core = require("tshell.core")
local durations = require("tshell.dataset.durations")

local M = {}

-- Lead times and the like are few. A field of spans, such as hours of sunshine, is not added to times.
local MOST_SPANS = 1 << 16

local greatest = { size = 0 }

--- The greatest magnitude among some numbers, or 0.
---@param x any a number, a list or a tensor
---@return number
function M.greatest_size(x)
  local sizes = core.cast(core.flatten(core.tensor(x, nil, "cpu")), "float64"):abs()
  return sizes.size > 0 and sizes:nan_to_num():max() or 0
end

--- Whether so many values of a variable could be added to times, and would then be mistaken for seconds.
---@param spec table
---@param count integer
---@return boolean
function M.could_mislead(spec, count)
  local seconds = durations.seconds(spec)
  return seconds ~= nil and seconds ~= 1 and count <= MOST_SPANS
end

--- For values of any variable that are handed to the user.
---@param spec table
---@param x Tensor
function M.note(spec, x)
  local size = M.could_mislead(spec, x.size) and M.greatest_size(x) or 0
  if size > greatest.size then
    greatest = { size = size, units = spec.attrs.units, name = spec.name }
  end
end

--- Its `size`, and unless that is 0, the `units` and the `name` of its variable.
---@return table
function M.greatest_read()
  return greatest
end

return M
