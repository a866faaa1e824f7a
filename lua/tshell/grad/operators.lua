-- The ONNX operators whose derivative is not simply that of the tensor operations inside them.
local text = require("tshell.base.text")

local M = {}

-- These go on in integers, where no tape can follow, and their results come back as floats further on.
local ROUNDING = text.set_of([[QuantizeLinear DynamicQuantizeLinear Pack BitCast com.microsoft.QuantizeLinear
  com.microsoft.DynamicQuantizeMatMul com.microsoft.DynamicQuantizeLSTM]])

-- These work on some inputs element by element in C. Those that are listed are safe, counted from 1.
local PARTLY_TRACED = {
  MaxRoiPool = { true },
  RoiAlign = { true },
  ["ai.onnx.ml.SVMClassifier"] = {},
  ["ai.onnx.ml.TreeEnsemble"] = {},
  ["ai.onnx.ml.TreeEnsembleClassifier"] = {},
  ["ai.onnx.ml.TreeEnsembleRegressor"] = {},
}

-- A result of these may be a constant though an input is tracked: they take only a shape or a dtype from it, compare
-- it, or pick among several values.
local MAY_GIVE_CONSTANTS = text.set_of([[Bernoulli CastLike EyeLike Hardmax OneHot RandomNormalLike RandomUniformLike
  SequenceAt ai.onnx.ml.Binarizer ai.onnx.ml.OneHotEncoder (supplied)]])

---@param op string
---@return boolean
function M.rounds(op)
  return ROUNDING[op] ~= nil
end

--- Why a node with tracked inputs has no derivative, or nil. `has_lost_track` says that its first result is not
--- tracked. So an operator that computes behind the tracer's back is refused even if it is in no list.
---@param op string
---@param parents table for each input, its step or false
---@param has_lost_track boolean
---@return string?
function M.obstacle(op, parents, has_lost_track)
  for i, parent in ipairs(PARTLY_TRACED[op] and parents or {}) do
    if parent and not PARTLY_TRACED[op][i] then
      return ("its input %d is not used through tensor operations"):format(i - 1)
    end
  end
  if has_lost_track and not MAY_GIVE_CONSTANTS[op] then
    return "it is not made of tensor operations"
  end
  return nil
end

return M
