-- The notes that ONNX lets a graph, a node, a weight or a declared value carry, as `metadata_props`. Runtimes pass over
-- them. tshell's own say how a part is trained, where the graph cannot.
--
-- A node or a weight of the builder has its file's notes in its `message`, and a new one in its `role`.
local proto = require("tshell.onnx.write.proto")
local wire = require("tshell.onnx.write.wire")

local M = {
  CONSTANT = "constant", -- a weight that is not trained
  SHARED = "shared", -- a weight that is one parameter, however many nodes read it
  FOLLOWS_BATCHES = "follows batches", -- a BatchNormalization node that was a ts.nn.BatchNorm
}

local KEY = "tshell_training"

--- The note with that key, or nil.
---@param message? table
---@param field integer where such a message has its notes
---@param key string
---@return string?
function M.read(message, field, key)
  local found
  for _, entry in ipairs(message and message:children(field) or {}) do
    if entry:text(proto.ENTRY.KEY) == key then
      found = entry:text(proto.ENTRY.VALUE) or ""
    end
  end
  return found
end

--- Adds a role to a message, unless it is nil or the message has it.
---@param message table
---@param field integer
---@param role? string
---@return table message
function M.add_role(message, field, role)
  if role and M.read(message, field, KEY) ~= role then
    message:add(field, wire.message():add(proto.ENTRY.KEY, KEY):add(proto.ENTRY.VALUE, role))
  end
  return message
end

---@param node table
---@return string?
function M.role_of_node(node)
  return node.role or M.read(node.message, proto.NODE.NOTES, KEY)
end

---@param weight table
---@return string?
function M.role_of_weight(weight)
  if weight.role or weight.is_sparse then
    return weight.role
  end
  return M.read(weight.message or weight.replaced or nil, proto.TENSOR.NOTES, KEY)
end

return M
