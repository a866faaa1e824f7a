-- The rules for Resize, and for a Gather that does the work of a Resize or a Pad: see steps.lua.
local core = require("tshell.core")
local steps = require("tshell.onnx.over.steps")
local ts = require("tshell")

local M = {}

M.FITS = "stretches that axis to fit a length"

local attribute = steps.attribute

-- A scale in float32 is taken for a fraction that is so near to it.
local NEAR = 1e-6

-- The factor of a Resize on the case's axis, as a fraction; and whether it is just that, with small terms.
local function resize_ratio(case, scales)
  local axes, place = case.node.attributes.axes, case.axis
  if axes then
    place = steps.place_among(case, axes)
  end
  local is_scaled = scales[1] and place
  for down = 1, steps.MOST_FACTOR do
    local up = case.result[case.axis] * down / case.shape[case.axis]
    if is_scaled then
      up = scales[place] * down
    end
    local whole = math.floor(up + 0.5)
    if up == whole or is_scaled and math.abs(up - whole) < NEAR * up then
      return whole, down, up == whole
    end
  end
  if is_scaled then
    return math.floor(scales[place] / NEAR + 0.5), math.floor(1 / NEAR + 0.5), false
  end
  return case.result[case.axis], case.shape[case.axis], false
end

-- The step's low and high, for cell 0 at position origin / step.up of the operand.
local function set_support(step, case, origin)
  local mode, one = attribute(case, "mode", "nearest"), step.up
  if mode == "nearest" and case.opset >= 11 then
    local roundings = { floor = 0, ceil = one - 1, round_prefer_floor = one // 2 - 1, round_prefer_ceil = one // 2 }
    step.low = origin + roundings[attribute(case, "nearest_mode", "round_prefer_floor")]
    step.high = step.low
  else
    local radius = mode == "cubic" and 2 or 1
    if attribute(case, "antialias", 0) ~= 0 then
      one = math.max(one, step.down)
    end
    step.low = origin - radius * one + step.up
    step.high = origin + radius * one - 1
  end
  local is_rounded = step.down & (step.down - 1) ~= 0 -- so a position may land on either side of a tie
  if is_rounded then
    step.low = step.low - 1
    step.high = step.high + 1
  end
end

---@param case table
---@return table?
---@return string?
function M.resize(case)
  local scales = steps.setting(case, "scales", case.opset >= 11 and 3 or 2)
  local grid = case.opset >= 11 and attribute(case, "coordinate_transformation_mode", "half_pixel") or "asymmetric"
  if scales == false then
    return nil, steps.VARIES
  end
  local up, down, is_simple = resize_ratio(case, scales or {})
  if up == down and is_simple and grid ~= "tf_crop_and_resize" and grid ~= "tf_half_pixel_for_nn" then
    return steps.same(case.axis)
  end
  case.is_window = true
  local length, new_length = case.shape[case.axis], case.result[case.axis]
  local by_length = ("places its cells by the length of the whole axis, with %s"):format(grid)
  if grid == "align_corners" and length > 1 and new_length > 1 then
    local step = { axis = case.axis, down = length - 1, up = new_length - 1, low = 0, high = new_length, shift = 0 }
    return step, by_length
  end
  -- In halves, so that the middles of cells are integers.
  local origins = { asymmetric = 0, half_pixel = down - up, tf_half_pixel_for_nn = down }
  origins.pytorch_half_pixel = new_length > 1 and down - up or 0
  if length * up % down == 0 then
    origins.half_pixel_symmetric = down - up
  end
  if not origins[grid] or up == 0 then
    return nil, by_length
  end
  local step = { axis = case.axis, down = 2 * down, up = 2 * up, shift = origins[grid] / (2 * up) }
  set_support(step, case, origins[grid])
  if up > down and attribute(case, "mode", "nearest") == "nearest" then
    step.shift = (down / up - 1) / 2 -- it divides each cell
  end
  local is_scaled = scales and scales[1]
  step.is_fitted = not is_scaled and up > 1 and down > 1
  if is_simple then
    return step
  elseif is_scaled then
    return step, "has a scale that float32 holds only roughly, so its cells drift along the axis"
  end
  return step, M.FITS
end

-- Whether the indices are those of a padding that mirrors, with the edge repeated or not.
local function mirroring_step(case, indices)
  local length = case.shape[case.axis]
  for _, way in ipairs({ { 0, indices[0] }, { 1, indices[0] + 1 }, { 1, 0 } }) do
    local repeats, before = way[1], way[2]
    local cells = ts.arange(indices.size, { device = "cpu" }) - before
    cells = ts.maximum(cells, -cells - repeats)
    cells = ts.minimum(cells, 2 * (length - 1) + repeats - cells)
    if before + length <= indices.size and ts.array_equal(cells, indices) then
      local step = steps.shifted(case.axis, -before)
      step.mirrors = true
      step.pattern = tostring(repeats)
      return step
    end
  end
end

-- Whether they rise by `down` in every `up`, as those of the nearest cells do.
local function repeating_step(case, indices)
  local up, down, is_simple = resize_ratio(case, {})
  if not is_simple or indices.size <= up then
    return nil
  end
  local rises = core.slice(indices, 0, up, indices.size) - core.slice(indices, 0, 0, indices.size - up)
  if not ts.all(rises:equal(down)) then
    return nil
  end
  local cycle = core.slice(indices, 0, 0, up)
  local origins = cycle * up - ts.arange(up, { device = "cpu" }) * down
  local step = { axis = case.axis, down = down, up = up, low = origins:min(), high = origins:max() }
  step.shift = up > down and (down / up - 1) / 2 or origins:mean() / up
  step.is_fitted = up > 1 and down > 1
  step.pattern = table.concat(cycle:totable(), ",")
  return step
end

--- For a Gather along the case's axis, with a list of indices.
---@param case table
---@return table?
function M.gather(case)
  local _ <close> = core.on_host()
  local indices = case.view:computed(case.node.inputs[2])
  if not indices or indices.size < 2 or indices:min() < 0 then
    return nil
  end
  indices = core.cast(indices, "int64")
  return repeating_step(case, indices) or mirroring_step(case, indices)
end

return M
