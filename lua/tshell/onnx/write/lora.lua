-- Low-rank adapters (LoRA), as standard nodes beside a matrix product, and merged into its weight.
--
--     x ---> product -------------------------------------------> Add ---> y
--       \--> MatMul by NAME.lora_A --> Mul by scale --> MatMul by NAME.lora_B --/
--
-- The names and this shape are all that marks an adapter, so one is still known in a file that was saved.
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local find = require("tshell.onnx.look.find")
local is_adapter = require("tshell.onnx.learnt").is_adapter
local text = require("tshell.base.text")

local M = {}

-- By ONNX's numbers.
local FLOATS = { [1] = "float32", [10] = "float16", [11] = "float64", [16] = "bfloat16" }

local function is_matrix(weight)
  return weight and #weight.shape == 2 and weight.dtype:find("^b?float[136]") ~= nil
end

-- The matrix of weights behind a value, which an exporter may have put through Transpose and Cast. It has its `name`,
-- the value's `dtype`, and `is_transposed`.
local function matrix_behind(graph, producers, name)
  local weight, node = graph:find_weight(name), producers[name]
  if is_matrix(weight) and not is_adapter(name) then
    return { name = name, dtype = weight.dtype, is_transposed = false }
  end
  local is_passed_on = node and (node.op == "Transpose" or node.op == "Cast" or node.op == "Identity")
  local matrix = is_passed_on and matrix_behind(graph, producers, node.inputs[1])
  if matrix and node.op == "Cast" then
    matrix.dtype = FLOATS[node.attributes.to]
  elseif matrix and node.op == "Transpose" and core.integers(node.attributes.perm, "perm")[1] ~= 0 then
    matrix.is_transposed = not matrix.is_transposed
  end
  return matrix and matrix.dtype and matrix
end

-- The same for a product, with how many `inputs` and `outputs` it has; or nil if it can have no adapter.
local function weight_of(graph, producers, node)
  local attributes = node.attributes
  local scales = node.op == "MatMulNBits" and graph:find_weight(node.inputs[3])
  if scales then
    return { name = node.inputs[2], dtype = scales.dtype, inputs = attributes.K, outputs = attributes.N }
  end
  local is_plain_gemm = node.op == "Gemm" and (attributes.transA or 0) == 0 and (attributes.alpha or 1) == 1
  local matrix = (node.op == "MatMul" or is_plain_gemm) and matrix_behind(graph, producers, node.inputs[2])
  if not matrix then
    return nil
  end
  local lengths = core.integers(graph:find_weight(matrix.name).shape, "a shape")
  matrix.is_transposed = matrix.is_transposed ~= ((attributes.transB or 0) ~= 0)
  matrix.inputs = lengths[matrix.is_transposed and 2 or 1]
  matrix.outputs = lengths[matrix.is_transposed and 1 or 2]
  return matrix
end

local function free_stem(root, name)
  local wish = name:gsub("%.weight$", "")
  local stem, count = wish, 1
  while root.taken[stem .. ".lora_A"] do
    count = count + 1
    stem = wish .. "_" .. count
  end
  return stem
end

-- B starts as zeros, so the model gives what it gave before.
local function adapt(graph, node, weight, rank, scale)
  local root = graph.root
  local stem = free_stem(root, weight.name)
  local down = (core.rand({ weight.inputs, rank }, "float32", "cpu") * 2 - 1) / math.sqrt(weight.inputs)
  local a = root:set_weight(stem .. ".lora_A", core.cast(down, weight.dtype))
  local b = root:set_weight(stem .. ".lora_B", core.zeros({ rank, weight.outputs }, weight.dtype, "cpu"))
  local factor = root:weight(stem .. ".lora_scale", core.tensor(scale, weight.dtype, "cpu"))
  local output = node.outputs[1]
  node.outputs[1] = graph:fresh(output .. "_base")
  local narrow = graph:node("MatMul", { node.inputs[1], a }, {}, { name = stem .. ".lora_down" })
  narrow = graph:node("Mul", { narrow, factor }, {}, { name = stem .. ".lora_scaled" })
  local change = graph:node("MatMul", { narrow, b }, {}, { name = stem .. ".lora_up" })
  graph:node("Add", { node.outputs[1], change }, {}, { name = stem .. ".lora_sum", outputs = { output } })
end

local function picked_outputs(m, nodes)
  local picked = {}
  for node in pairs(nodes and find.set_of(m, nodes) or {}) do
    picked[node.outputs[1] or ""] = true
  end
  return nodes and picked
end

---@param m table
---@param options table
---@return table
function M.add(m, options)
  local rank = options.rank or 8
  local alpha = options.alpha or rank
  if math.type(rank) ~= "integer" or rank < 1 then
    text.fail("rank must be a positive integer, not %s", core.type_phrase(rank))
  elseif type(alpha) ~= "number" or alpha <= 0 then
    text.fail("alpha must be a positive number, not %s", core.type_phrase(alpha))
  end
  local picked, root, count = picked_outputs(m, options.nodes), builder.from(m), 0
  for name in pairs(root.weights) do
    if is_adapter(name) then
      text.fail("%s: it has adapters already: merge those first", m.path)
    end
  end
  root:each_graph(function(graph)
    local producers = graph:links()
    for _, node in ipairs(table.move(graph.nodes, 1, #graph.nodes, 1, {})) do
      local weight = (not picked or picked[node.outputs[1]]) and weight_of(graph, producers, node)
      if weight then
        adapt(graph, node, weight, rank, alpha / rank)
        count = count + 1
      elseif picked and picked[node.outputs[1]] and node.op:find("^Conv") then
        local message = "%s: node '%s' is a %s, and only MatMul, Gemm and MatMulNBits take an adapter"
        text.fail(message, m.path, node.name, node.op)
      end
    end
  end)
  if count == 0 then
    text.fail("%s: none of those nodes is a product by stored weights: m:simplify() folds computed ones", m.path)
  end
  return root:model()
end

-- The nodes of the adapter that ends in `sum`; or nil.
local function adapter_at(sum, producers)
  local up = sum.op == "Add" and producers[sum.inputs[2]]
  if not up or up.op ~= "MatMul" or not is_adapter(up.inputs[2]) then
    return nil
  end
  local scaled = producers[up.inputs[1]]
  local down = scaled and scaled.op == "Mul" and producers[scaled.inputs[1]]
  local base = producers[sum.inputs[1]]
  if not (down and base and down.op == "MatMul" and down.inputs[1] == base.inputs[1]) then
    text.fail("the adapter '%s' has been rewritten, and can no longer be merged", up.inputs[2])
  end
  return { base = base, a = down.inputs[2], b = up.inputs[2], scale = scaled.inputs[2] }
end

-- What the product is to read in place of its second input.
local function merged_weight(graph, producers, adapter)
  local weight = weight_of(graph, producers, adapter.base)
  if not weight or adapter.base.op == "MatMulNBits" then
    text.fail("the adapter '%s' is on quantised weights, which cannot take it: save the model as it is", adapter.b)
  end
  local wide = weight.dtype == "float64" and "float64" or "float32"
  local function read(name)
    return core.cast(graph:constant(name), wide)
  end
  local old = read(weight.name)
  local change = core.matmul(read(adapter.a) * read(adapter.scale), read(adapter.b))
  local merged = core.cast(change + (weight.is_transposed and old.T or old), weight.dtype)
  if (adapter.base.attributes.transB or 0) ~= 0 then
    return merged.T
  end
  return merged
end

local function count_readers(root)
  local counts = {}
  root:each_graph(function(graph)
    for _, node in ipairs(graph.nodes) do
      for _, name in ipairs(node.inputs) do
        counts[name] = (counts[name] or 0) + 1
      end
    end
  end)
  return counts
end

local function merge_in(graph, readers)
  local producers, merged = graph:links(), {}
  for _, sum in ipairs(graph.nodes) do
    local adapter = adapter_at(sum, producers)
    if adapter then
      local name, weight = adapter.base.inputs[2], merged_weight(graph, producers, adapter)
      if readers[name] == 1 and graph.root.weights[name] then
        graph.root:set_weight(name, weight)
      else -- any others that read it keep it as it was
        adapter.base.inputs[2] = graph.root:weight(name, weight)
      end
      adapter.base.outputs[1] = sum.outputs[1]
      merged[sum] = true
    end
  end
  graph:keep_nodes(function(node)
    return not merged[node]
  end)
  return next(merged) ~= nil
end

---@param m table
---@return table
function M.merge(m)
  local root = builder.from(m)
  local readers, has_merged = count_readers(root), false
  root:each_graph(function(graph)
    has_merged = merge_in(graph, readers) or has_merged
  end)
  if not has_merged then
    text.fail("%s: it has no adapters to merge: m:lora adds them", m.path)
  end
  root:prune()
  return root:model()
end

return M
