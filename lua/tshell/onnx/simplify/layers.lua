-- Rewrites that merge a scale and a shift for each channel into the layer before them: see rewrites.lua.
local core = require("tshell.core")
local ts = require("tshell")

local function wide(x)
  return core.cast(x, x.dtype == "float64" and "float64" or "float32")
end

local function is_plain_norm(s, node)
  for i = 2, 5 do
    if not s:is_constant(node.inputs[i]) then
      return false
    end
  end
  local trains = node.attributes.training_mode == 1 or (node.outputs[2] or "") ~= ""
  return not trains and node.attributes.spatial ~= 0
end

-- The layer that alone makes a value: its `node`, the `rank` and the `channels` of its output, and the `axis` of its
-- weights that runs over those. All have weights as their second input, and a bias as their third.
local function layer_before(s, name)
  local node = s:sole_maker(name, "Conv", "ConvTranspose", "Gemm", "BatchNormalization")
  if not node or not s:is_constant(node.inputs[2]) or not (s.dtypes[node.inputs[2]] or ""):find("^float") then
    return nil
  end
  local a, bias, shape = node.attributes, node.inputs[3] or "", s:shape(node.inputs[2])
  local layer = { node = node, rank = #shape, axis = 0 }
  if bias ~= "" and not s:is_constant(bias) then
    return nil
  elseif node.op == "BatchNormalization" then
    layer.rank = is_plain_norm(s, node) and s:shape(name) and #s:shape(name)
  elseif node.op == "ConvTranspose" then
    layer.axis = 1
    layer.rank = (a.group or 1) == 1 and layer.rank
  elseif node.op == "Gemm" then
    layer.axis = a.transB == 1 and 0 or 1
    layer.rank = (a.beta or 1) == 1 and (bias == "" or #s:shape(bias) <= 1) and 2
  end
  layer.channels = shape[layer.axis + 1]
  return layer.rank and layer or nil
end

-- Weights that would overflow are left as they were.
local function merge(s, layer, node, scale, shift)
  local own = layer.node
  local weights = s:constant(own.inputs[2])
  local bias = (own.inputs[3] or "") ~= "" and wide(s:constant(own.inputs[3]))
  local new = {}
  if scale then
    local column = {}
    for i = 1, weights.ndim do
      column[i] = i == layer.axis + 1 and -1 or 1
    end
    new[2] = core.cast(wide(weights) * core.reshape(scale, column), weights.dtype)
    bias = bias and bias * scale
  end
  if shift then
    bias = shift + (bias or 0)
  end
  if bias then
    new[3] = core.cast(core.copy(core.broadcast_to(bias, { layer.channels })), weights.dtype)
  end
  for _, x in pairs(new) do
    if x.size > 0 and not (x:max() < math.huge and x:min() > -math.huge) then
      return nil
    end
  end
  for place = 2, 3 do
    local old = own.inputs[place] or ""
    if new[place] and s.uses[old] == 1 and s.graph.weights[old] and not s.graph.weights[old].content then
      s:settle(old, new[place])
    elseif new[place] then
      s:read(own, place, s:weight(old ~= "" and old or own.name .. ".bias", new[place]))
      s:inherit_frozen(own.inputs[place], { inputs = { old ~= "" and old or own.inputs[2] } })
    end
  end
  return s:absorb(own, node)
end

local function merge_norm(s, node)
  local layer = is_plain_norm(s, node) and layer_before(s, node.inputs[1])
  if not layer then
    return nil
  end
  local function input(place)
    return wide(s:constant(node.inputs[place]))
  end
  local scale = input(2) / ts.sqrt(input(5) + (node.attributes.epsilon or 1e-5))
  return merge(s, layer, node, scale, input(3) - input(4) * scale)
end

-- The constant as a vector, if it has one number for each channel or for all.
local function along_channels(s, name, layer)
  local shape = s:is_constant(name) and s:shape(name)
  if not shape or #shape > layer.rank then
    return nil
  end
  for i, length in ipairs(shape) do
    local is_channels = i + layer.rank - #shape == 2
    if length ~= 1 and not (is_channels and length == layer.channels) then
      return nil
    end
  end
  return wide(core.flatten(s:constant(name)))
end

local function merge_arithmetic(s, node)
  local commutes = node.op == "Add" or node.op == "Mul"
  for place = 1, commutes and 2 or 1 do
    local layer = s:is_constant(node.inputs[3 - place]) and layer_before(s, node.inputs[place])
    local vector = layer and along_channels(s, node.inputs[3 - place], layer)
    if vector and (node.op == "Mul" or node.op == "Div") then
      return merge(s, layer, node, node.op == "Mul" and vector or 1 / vector, nil)
    elseif vector then
      return merge(s, layer, node, nil, node.op == "Add" and vector or -vector)
    end
  end
end

-- A product of matrices and its bias are a Gemm.
local function make_gemm(s, node)
  for place = 1, 2 do
    local product, bias = s:sole_maker(node.inputs[place], "MatMul"), node.inputs[3 - place]
    local a, b = product and s:shape(product.inputs[1]), product and s:shape(product.inputs[2])
    local is_float = (s.dtypes[bias] or ""):find("^float")
    if a and b and #a == 2 and #b == 2 and is_float and s:is_constant(bias) then
      local shape = s:shape(bias)
      if #shape <= 2 and (shape[#shape] == b[2] or (shape[#shape] or 1) == 1) and (#shape < 2 or shape[1] == 1) then
        product.op = "Gemm"
        product.inputs[3] = #shape == 2 and s:weight(bias, core.flatten(s:constant(bias))) or bias
        s:inherit_frozen(product.inputs[3], { inputs = { bias } })
        return s:absorb(product, node)
      end
    end
  end
end

local function merge_padding(s, node)
  local pad = s:sole_maker(node.inputs[1], "Pad")
  local widths = pad and not pad.inputs[4] and s:list(pad, "pads", 2)
  if not widths or (pad.attributes.mode or "constant") ~= "constant" or (pad.attributes.value or 0) ~= 0 then
    return nil
  elseif (pad.inputs[3] or "") ~= "" and (not s:constant(pad.inputs[3]) or s:constant(pad.inputs[3]):any()) then
    return nil
  elseif (node.attributes.auto_pad or ""):find("^SAME") then
    return nil
  end
  local rank, own, pads = #widths // 2, node.attributes.pads or {}, {}
  for i, width in ipairs(widths) do
    local is_spatial = (i - 1) % rank >= 2
    if width < 0 or width > 0 and not is_spatial then
      return nil
    elseif is_spatial then
      table.insert(pads, width + (own[#pads + 1] or 0))
    end
  end
  node.attributes.pads = pads
  node.attributes.auto_pad = nil
  s:read(node, 1, pad.inputs[1])
  return "changed"
end

return {
  { "BatchNormalization", merge_norm },
  { "Add Sub Mul Div", merge_arithmetic },
  { "Add", make_gemm },
  { "Conv", merge_padding },
}
