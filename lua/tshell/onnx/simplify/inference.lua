-- What the engine's shape inference adds to the rules of shapes.lua: the dtypes and ranks that other operators give,
-- and their lengths where no free size has a part in them.
local core = require("tshell.core")
local example = require("tshell.onnx.example")
local lengths = require("tshell.onnx.simplify.lengths")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")

local M = {}

-- The values of their inputs decide their shapes.
local VALUE_SHAPED = text.set_of([[AffineGrid BlackmanWindow CenterCropPad Col2Im Compress ConstantOfShape DFT Expand
  HammingWindow HannWindow If ImageDecoder Loop MaxUnpool MelWeightMatrix NonMaxSuppression NonZero OneHot Pad Range
  Reshape Resize Scan Slice Split Squeeze STFT StringNormalizer StringSplit Tile TopK Unique Unsqueeze Upsample]])

local Inference = {}
Inference.__index = Inference

function Inference:of(name)
  local m = self.model
  local handle = private.own(m).handle
  if not self.inference then
    local sizes, fed, tensors = example.sizes(m, {}), {}, {}
    for _, port in ipairs(m.inputs) do
      if port.dtype and port.shape then
        table.insert(fed, (core.model_find(handle, port.name)))
        table.insert(tensors, core.zeros(example.shape(m, port, sizes), port.dtype, "meta"))
      end
    end
    self.inference = core.model_infer(handle, fed, tensors, sizes, 5)
  end
  local number = name ~= "" and core.model_find(handle, name)
  if number then
    return core.inferred(self.inference, number)
  end
end

function Inference:dtype(name)
  return (self:of(name))
end

--- Nil if it has nothing to add.
function Inference:shape(s, node, name)
  local is_fixed = node.domain == "" and node.op ~= "NonZero" and node.op ~= "Unique"
  for i, input in ipairs(node.inputs) do
    local decides = (VALUE_SHAPED[node.op] or node.op:find("^Reduce")) and (i > 1 or not node.inputs[2])
    if input ~= "" and (not s:shape(input) or decides and not s:is_constant(input)) then
      return nil
    end
    is_fixed = is_fixed and (input == "" or lengths.are_numbers(s:shape(input)))
  end
  is_fixed = is_fixed and not (VALUE_SHAPED[node.op] and not s.shapes[name] and node.op ~= "Upsample")
  if not is_fixed and (s.shapes[name] or VALUE_SHAPED[node.op]) then
    return nil
  end
  local dtype_and_lengths = { self:of(name) }
  local shape = table.move(dtype_and_lengths, 2, #dtype_and_lengths, 1, {})
  for i = 1, is_fixed and 0 or #shape do
    shape[i] = s.lengths:unknown()
  end
  return dtype_and_lengths[1] and shape
end

---@param m table
---@return table
function M.new(m)
  return setmetatable({ model = m }, Inference)
end

return M
