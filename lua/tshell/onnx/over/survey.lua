-- Finds sizes at which a model works, and what it does to each dimension there.
local resampling = require("tshell.onnx.over.resampling")
local rules = require("tshell.onnx.over.rules")
local track = require("tshell.onnx.over.track")

local M = {}

-- Lengths that most strides divide, and two that suit models without padding. No data is made at these sizes.
local USUAL_LENGTHS = { 3840, 256, 30720, 572, 257 }

local function sizes_with(dims, declared, length)
  local sizes = {}
  for _, dim in ipairs(dims) do
    sizes[dim] = declared[dim] or length
  end
  return sizes
end

--- Sizes at which the shapes of all the nodes are known, or else the given ones. The data's own lengths come last,
--- since the model may not take them. But one dimension may need its own, as channels do that are not declared.
---@param network table
---@param nodes table[]
---@param dims string[]
---@param declared table
---@param given table the lengths of the data
---@return table
function M.working_sizes(network, nodes, dims, declared, given)
  for _, length in ipairs(USUAL_LENGTHS) do
    local sizes = sizes_with(dims, declared, length)
    local candidates = { sizes }
    for _, dim in ipairs(dims) do
      if not declared[dim] then
        table.insert(candidates, track.resized(sizes, dim, given[dim]))
      end
    end
    for _, candidate in ipairs(candidates) do
      if not network:view(candidate):first_unknown(nodes) then
        return candidate
      end
    end
  end
  local sizes = {}
  for _, dim in ipairs(dims) do
    sizes[dim] = declared[dim] or given[dim]
  end
  return sizes
end

--- Whether a dimension is one of space or time, and not one of features.
---@param followed table its track
---@param declared? integer
---@return boolean
function M.is_spatial(followed, declared)
  local obstacle = followed:obstacle()
  if followed.is_spatial then
    return true
  end
  local is_features = obstacle and (obstacle.reason == rules.FEATURES or obstacle.reason == rules.PICKS)
  return not declared and not is_features
end

--- Nil if the graph does the same at other lengths of a local dimension; otherwise the node that does not.
---@param followed table
---@return table?
function M.binding_node(followed)
  return followed:objection(followed.sizes[followed.dim] + 2 * followed.period)
end

--- For a length that is written into the graph: the node that keeps even tiles of that length from being exact, or nil.
--- A Resize from 9 cells to 33 is meant to undo a stride of 4, so its own ratio says nothing of a longer input.
---@param followed table
---@return table?
function M.fitting_node(followed)
  return followed.fitting_node and { node = followed.fitting_node, reason = resampling.FITS } or nil
end

--- "node 'pool' (GlobalAveragePool) spans the whole axis"
---@param obstacle table
---@return string
function M.describe(obstacle)
  return ("node '%s' (%s) %s"):format(obstacle.node.name, obstacle.node.op, obstacle.reason)
end

return M
