-- The ONNX nodes for each operation of tensor/core/operation.h, and for the steps that record.lua adds.
--
-- A rule gets the writer, the result, the settings and the inputs. It gives the name of the result, or nil if that has
-- no form. Any number among the settings, or among a value's `lengths`, may be a Size.
local maps = require("tshell.onnx.export.map_rules")

local RULES = {}

for _, family in ipairs({
  require("tshell.onnx.export.index_rules"),
  require("tshell.onnx.export.layer_rules"),
  require("tshell.onnx.export.reduce_rules"),
  (require("tshell.onnx.export.shape_rules")),
}) do
  for name, rule in pairs(family) do
    RULES[name] = rule
  end
end

--- An operation's rule, or nil.
---@param name string
---@return function?
return function(name)
  return RULES[name] or maps(name)
end
