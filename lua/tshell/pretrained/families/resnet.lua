-- ResNet, as transformers lays it out.
local refuse = require("tshell.dataset.source").refuse

local EPSILON = 1e-5

local function normalized_conv(net, x, stride)
  local padding = net:shape_of("convolution.weight")[3] // 2
  return net:batch_norm("normalization", net:conv("convolution", x, stride, padding), EPSILON)
end

-- Two convolutions, or for a bottleneck three. transformers uses ReLU between them, whatever hidden_act says.
local function block(net, x, stride, s)
  local is_bottleneck = s.layer_type == "bottleneck"
  local last = is_bottleneck and 2 or 1
  local strided = is_bottleneck and not s.downsample_in_bottleneck and 1 or 0
  local y = x
  for i = 0, last do
    local layer = net:at("layer", i)
    y = normalized_conv(layer, y, i == strided and stride or 1)
    y = i < last and layer:activation("relu", y) or y
  end
  if net:has("shortcut.convolution.weight") then
    x = normalized_conv(net:at("shortcut"), x, stride)
  end
  return net:activation(s.hidden_act, net:op("Add", { y, x }))
end

return function(net)
  local classifies = net:head({ ForImageClassification = "yes", Model = "no" }, "Model") == "yes"
  local s = net:settings({
    num_channels = 3, depths = { 3, 4, 6, 3 }, hidden_sizes = { 256, 512, 1024, 2048 }, layer_type = "bottleneck",
    hidden_act = "relu", downsample_in_first_stage = false, downsample_in_bottleneck = false,
  })
  if s.layer_type ~= "bottleneck" and s.layer_type ~= "basic" then
    refuse("its setting layer_type = '%s' is not supported", s.layer_type)
  end
  local body = net:body("resnet")
  local pixels = net:input("pixel_values", "float32", { "batch_size", s.num_channels, "height", "width" })

  local stem = body:at("embedder")
  local x = stem:activation(s.hidden_act, normalized_conv(stem:at("embedder"), pixels, 2))
  x = stem:op("MaxPool", { x }, { kernel_shape = { 3, 3 }, strides = { 2, 2 }, pads = { 1, 1, 1, 1 } })
  for stage, depth in ipairs(s.depths) do
    for i = 0, depth - 1 do
      local halves = i == 0 and (stage > 1 or s.downsample_in_first_stage)
      x = block(body:at("encoder.stages", stage - 1, "layers", i), x, halves and 2 or 1, s)
    end
  end
  x = net:name("last_hidden_state", x)
  local pooled = net:name("pooler_output", body:op("GlobalAveragePool", { x }))

  net:ignore("num_batches_tracked$")
  local width = s.hidden_sizes[#s.depths]
  if classifies then
    local logits = net:linear("classifier.1", net:op("Flatten", { pooled }))
    net:output("logits", logits, { "batch_size", net:shape_of("classifier.1.weight")[1] })
  else
    net:output("last_hidden_state", x, { "batch_size", width, "?", "?" })
    net:output("pooler_output", pooled, { "batch_size", width, 1, 1 })
  end
end
