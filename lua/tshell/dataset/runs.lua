-- Writing slabs of an array that lies in a file in row-major order. A run is cells that follow one another there.
local array = require("tshell.dataset.array")
local core = require("tshell.core")

local M = {}

-- The first axis from which the cells of a slab follow one another.
local function first_axis_of_runs(shape, slab)
  local axis = #shape
  while axis > 1 and slab.count[axis] == shape[axis] do
    axis = axis - 1
  end
  return axis
end

--- The cells in each run of a slab.
---@param shape integer[]
---@param slab table
---@return integer
function M.length(shape, slab)
  return array.size({ table.unpack(slab.count, first_axis_of_runs(shape, slab)) })
end

-- The number of the cell at which a run starts.
local function first_cell(shape, slab, run)
  local first, cell, stride = first_axis_of_runs(shape, slab), 0, 1
  for axis = #shape, 1, -1 do
    cell = cell + slab.start[axis] * stride
    if axis < first then
      cell = cell + run % slab.count[axis] * stride
      run = run // slab.count[axis]
    end
    stride = stride * shape[axis]
  end
  return cell
end

local Writer = {}
Writer.__index = Writer

--- Waits for what is being written, and raises if that has failed.
function Writer:finish()
  local task <close> = self.task
  self.task = nil
  if task then
    core.task_finish(task):free()
  end
end

--- A slab of one run is written in the background, while the caller computes the next.
---@param offset integer of the array in the file
---@param shape integer[]
---@param slab table
---@param x Tensor
function Writer:put(offset, shape, slab, x)
  self:finish()
  local rows <close> = core.reshape(x, { -1, M.length(shape, slab) })
  local width = array.width(x.dtype)
  if rows.shape[0] == 1 and x.size < array.size(shape) then
    self.background = self.background or core.background_new(1)
    self.task = core.blob_put(self.blob, offset + first_cell(shape, slab, 0) * width, rows)
    core.background_start(self.background, self.task)
    return
  end
  for run = 0, rows.shape[0] - 1 do
    local row <close> = core.slice(rows, 0, run, run + 1)
    core.blob_write(self.blob, offset + first_cell(shape, slab, run) * width, row)
  end
end

function Writer:__close()
  local _ <close> = self.background
  local _ <close> = self.task
end

--- Nothing else may use the blob until the writer has finished, or has been closed.
---@param blob userdata
---@return table
function M.writer(blob)
  return setmetatable({ blob = blob }, Writer)
end

return M
