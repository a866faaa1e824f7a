-- The rules for slicing and indexing: see rules.lua.
local core = require("tshell.core")
local ts = require("tshell")

local M = {}

local function slice(r, x, cuts)
  local lists = { starts = {}, stops = {}, axes = {}, steps = {} }
  for i, cut in ipairs(cuts) do
    -- ONNX has no open ends, but clamps those that lie outside.
    local first, last = 0, math.maxinteger
    if cut.step < 0 then
      first, last = math.maxinteger, math.mininteger
    end
    lists.starts[i] = cut.start == core.OPEN_END and first or cut.start
    lists.stops[i] = cut.stop == core.OPEN_END and last or cut.stop
    lists.axes[i], lists.steps[i] = cut.axis, cut.step
  end
  if not cuts[1] then
    return r:operand(x)
  end
  local starts, stops = r:integers(lists.starts), r:integers(lists.stops)
  return r:node("Slice", { x, starts, stops, r:integers(lists.axes), r:integers(lists.steps) })
end

-- Going backwards from before the start gives nothing here, and one element in ONNX.
local function unless_empty(r, y, name)
  if y.size == 0 then
    return r:operand(ts.zeros(y.shape, { dtype = y.dtype }))
  end
  return name
end

function M.slice(r, y, settings, x)
  return unless_empty(r, y, slice(r, x, { settings }))
end

local function is_whole(item)
  local has_open_ends = item.start == core.OPEN_END and item.stop == core.OPEN_END
  return item.kind == "ellipsis" or item.kind == "slice" and has_open_ends and item.step == 1
end

-- Gives each item the `axis` that it indexes.
local function number_axes(index, rank)
  local spare, axis = rank, 0
  for _, item in ipairs(index) do
    if item.kind ~= "ellipsis" and item.kind ~= "new axis" then
      spare = spare - 1
    end
  end
  for _, item in ipairs(index) do
    item.axis = axis
    if item.kind == "ellipsis" then
      axis = axis + spare
    elseif item.kind ~= "new axis" then
      axis = axis + 1
    end
  end
end

local function basic(r, y, x, index)
  local cuts, keeps_axes = {}, true
  for _, item in ipairs(index) do
    if item.kind == "integer" then
      local stop = item.start == -1 and core.OPEN_END or item.start + 1
      table.insert(cuts, { axis = item.axis, start = item.start, stop = stop, step = 1 })
    elseif item.kind == "slice" and not is_whole(item) then
      table.insert(cuts, item)
    end
    keeps_axes = keeps_axes and item.kind ~= "integer" and item.kind ~= "new axis"
  end
  local cut = slice(r, x, cuts)
  return unless_empty(r, y, keeps_axes and cut or r:reshape(cut, y.shape))
end

local function key_for(item)
  if item.kind == "slice" then
    local start = item.start ~= core.OPEN_END and item.start or nil
    local stop = item.stop ~= core.OPEN_END and item.stop or nil
    return ("%s:%s:%d"):format(start or "", stop or "", item.step)
  end
  local keys = { integer = item.start, tensor = item.tensor, ["new axis"] = "None", ellipsis = "..." }
  return keys[item.kind]
end

--- Whatever only moves the elements of `x` does the same to their positions, and a Gather follows those.
---@param r table the recording
---@param x Tensor
---@param move fun(positions: Tensor): Tensor
---@return string
function M.moved(r, x, move)
  local positions = move(ts.arange(x.size, { dtype = "int64", device = x.device }):reshape(x.shape))
  return r:node("Gather", { r:reshape(x, { -1 }), positions })
end

function M.index(r, y, settings, x)
  local index, partial, has_tensor, depends = settings.index, {}, false, false
  number_axes(index, x.ndim)
  for _, item in ipairs(index) do
    if not is_whole(item) then
      table.insert(partial, item)
    end
    has_tensor = has_tensor or item.tensor
    depends = depends or item.tensor and r:depends(item.tensor)
  end
  if not has_tensor then
    return basic(r, y, x, index)
  elseif #partial == 1 and partial[1].tensor.dtype ~= "bool" then
    return r:node("Gather", { x, r:operand(partial[1].tensor, "int64") }, { axis = partial[1].axis })
  elseif depends then
    return nil
  end
  local key = {}
  for i, item in ipairs(index) do
    key[i] = key_for(item)
  end
  return M.moved(r, x, function(positions)
    return core.index(positions, key)
  end)
end

return M
