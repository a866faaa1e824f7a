-- Which coordinates are places on the globe, and what follows from longitudes going round it.
local candidates = require("tshell.labelled.candidates")
local core = require("tshell.core")
local lazy = require("tshell.dataset.lazy")
local ts = require("tshell")
local vectors = require("tshell.labelled.vectors")

local M = {}

local keys_of = candidates.keys_of

local TURN = 360
M.TURN = TURN

-- Of a longitude, in degrees.
local FLOAT32_ROUNDING = 4e-5


--- Whether a coordinate counts degrees around the globe, or around a rotated pole.
---@param spec table
---@return boolean
function M.is_longitude(spec)
  local units, name = tostring(spec.attrs.units or ""):lower(), spec.name:lower()
  local dtype, standard_name = spec.array.dtype or "", spec.attrs.standard_name
  if not (dtype:find("float") or dtype:find("int")) or units ~= "" and not (units:find("deg") or units:find("°")) then
    return false
  end
  return units:find("^degrees?[_ ]?e%a*%s*$") ~= nil
    or standard_name == "longitude"
    or standard_name == "grid_longitude"
    or (name == "lon" or name == "longitude") and not (spec.lost and spec.lost.position)
end

---@param spec table
---@return boolean
function M.is_latitude(spec)
  local name, standard_name = spec.name:lower(), spec.attrs.standard_name
  return tostring(spec.attrs.units):lower():find("^degrees?[_ ]?n") ~= nil
    or standard_name == "latitude"
    or standard_name == "grid_latitude"
    or (name == "lat" or name == "latitude") and not (spec.lost and spec.lost.position)
end

--- Longitudes that run on across their seam, such as 330, 0, 30, without the jump: 330, 360, 390. Nil for other labels.
---@param spec table
---@param index Tensor
---@return Tensor?
function M.across_seam(spec, index)
  if index.size < 2 or not M.is_longitude(spec) then
    return nil
  end
  local x = index:astype("float64")
  local way = x[0] > x[-1] and 1 or -1
  local steps = ts.diff(x) * way
  local seam = steps:min() + TURN
  local is_step = seam > 0 and seam <= TURN / 2 and (x.size == 2 or seam <= 1.5 * steps:max())
  if is_step and steps:less(0):sum() == 1 then
    return ts.where(ts.arange(x.size, { device = "cpu" }):greater(steps:argmin()), x + way * TURN, x)
  end
end

--- For longitudes that cross their seam: where a turn begins in which they have no jump, and start between -180 and
--- 180. It is nil for any other coordinate.
---@param spec table
---@return number?
function M.start_of_turn(spec)
  if #spec.dims ~= 1 or not M.is_longitude(spec) then
    return nil
  end
  local survey = vectors.is_long(spec.array) and candidates.survey(spec.array)
  if survey and survey.rises ~= 1 and survey.drops ~= 1 then
    return nil
  end
  local line = M.across_seam(spec, lazy.values(spec.array))
  if not line then
    return nil
  end
  local start = (line:min() + line:max() - TURN) / 2
  return start - (line:min() + TURN / 2) // TURN * TURN
end

--- Longitudes as float64 within the turn that begins somewhere.
---@param x Tensor
---@param start number
---@return Tensor
function M.within_turn(x, start)
  x = core.cast(x, "float64")
  return x - ((x - start) / TURN):floor() * TURN
end

--- Whether two coordinates have the same longitudes in any order, but for whole turns that some of them are apart.
---@param a table
---@param b table
---@return boolean
function M.differ_by_turns(a, b)
  if not (M.is_longitude(a) and M.is_longitude(b)) or vectors.is_long(a.array) then
    return false
  end
  local x = ts.sort(core.cast(lazy.values(a.array), "float64"))
  local y = ts.sort(core.cast(lazy.values(b.array), "float64"))
  local closeness = { rtol = 0, atol = FLOAT32_ROUNDING }
  if x.size ~= y.size or ts.allclose(x, y, closeness) then
    return false
  end
  local start = x[0] - 2 * FLOAT32_ROUNDING
  return ts.allclose(ts.sort(M.within_turn(x, start)), ts.sort(M.within_turn(y, start)), closeness)
end

--- Whether labels run from the greatest to the least, or longitudes westward.
---@param spec table the coordinate
---@param index Tensor its labels
---@return boolean
function M.falls(spec, index)
  if index.size < 2 or index.dtype == "string" then
    return false
  end
  local keys = M.across_seam(spec, index) or keys_of(index)
  return keys["0:1"]:greater(keys["-1:"]):item() and not keys["1:"]:greater(keys[":-1"]):any()
end

--- Whether sorted longitudes go all the way round.
---@param sorted Tensor
---@return boolean
function M.goes_round(sorted)
  return sorted.size > 1 and sorted[0] + TURN - sorted[-1] <= 1.5 * ts.diff(sorted):max()
end

--- For each longitude outside the axis, the whole turns that bring it closest. Nil if there is none to move.
---@param sorted Tensor
---@param wanted Tensor
---@return Tensor?
function M.turns_for(sorted, wanted)
  local least, most, x = sorted[0], sorted[-1], wanted:astype("float64")
  local turns = (((least + most) / 2 - x) / TURN):rint() * TURN
  turns = ts.where(x:less(least):logical_or(x:greater(most)), turns, 0)
  return turns:any() and turns or nil
end

--- Whether a search of a coordinate may have to go round the globe, for which it needs all the labels.
---@param spec table
---@param wanted Tensor
---@return boolean
function M.may_go_round(spec, wanted)
  if not M.is_longitude(spec) then
    return false
  end
  local survey = candidates.survey(spec.array)
  local extremes = candidates.near(spec.array, wanted[":0"]).labels
  if survey.rises == 1 or survey.drops == 1 or extremes.size == 0 then -- that one step may be across the seam
    return true
  end
  return wanted:less(extremes:min()):logical_or(wanted:greater(extremes:max())):any()
end

return M
