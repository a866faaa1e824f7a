-- Means of longitudes. That of 359 and 1 is 0, which is their plain mean when they are written from -180 to 180.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

-- More than the rounding of a longitude in float32.
local SLACK = 1e-3

local function on_other_side(x)
  local flat = core.reshape(x, { -1 }):astype("float64")
  local moved = ts.where(flat:less(0), flat + 360, ts.where(flat:greater_equal(180), flat - 360, flat))
  return core.reshape(moved, x.shape)
end

--- Whether a statistic of a spec must go round the globe.
---@param spec table
---@param statistic string
---@return boolean
function M.applies(spec, statistic)
  local kind = core.dtype_info(spec.array.dtype)
  return (statistic == "mean" or statistic == "median")
    and (kind == "float" or kind == "signed" or kind == "unsigned")
    and require("tshell.labelled.labels").is_longitude(spec)
end

--- Each result is taken in whichever way of writing longitudes has its members closer together, and is then
--- written as they were. Members that go evenly round the whole globe have their plain mean.
---@param a table a lazy array of longitudes
---@param statistic string
---@param reduce fun(a: table, statistic: string): table
---@return table
function M.reduced(a, statistic, reduce)
  local plain, other = reduce(a, statistic), array.map(a, "float64", on_other_side)
  if array.size(a.shape) == 0 then
    return plain
  end
  local parts =
    { reduce(other, statistic), reduce(a, "min"), reduce(a, "max"), reduce(other, "min"), reduce(other, "max") }
  local function read(slab)
    local values = {}
    for i, part in ipairs(parts) do
      values[i] = core.reshape(part.read(slab), { -1 }):astype("float64")
    end
    local mean, west, east, other_west, other_east = table.unpack(values)
    local width = east - west
    local is_closer = (other_east - other_west):less(width - SLACK):logical_and(width:less(360 - SLACK))
    local start = west:less(0):astype("float64") * -180
    mean = ((mean - start) % 360 + start):astype(plain.dtype)
    return core.reshape(ts.where(is_closer, mean, core.reshape(plain.read(slab), { -1 })), slab.count)
  end
  return { shape = plain.shape, dtype = plain.dtype, chunks = plain.chunks, read = read }
end

return M
