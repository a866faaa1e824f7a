-- Bringing a graph to a later opset. Most operators only gain dtypes or options. Those whose form or meaning changed
-- have a step here, under the opset that changed them, as ONNX's changelog lists them.
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local load = require("tshell.onnx.write.load")
local proto = require("tshell.onnx.write.proto")
local text = require("tshell.base.text")

local M = {}

local OLDEST = 7

local STEPS = { [9] = {}, [10] = {}, [11] = {}, [12] = {}, [13] = {}, [16] = {}, [18] = {}, [20] = {}, [21] = {} }

local function refuse(node, reason)
  text.fail("node '%s' (%s) cannot be brought to a later opset: %s", node.name, node.op, reason)
end

local function set_input(node, place, name)
  for i = #node.inputs + 1, place - 1 do
    node.inputs[i] = ""
  end
  node.inputs[place] = name
end

local function constant(graph, node, values, dtype)
  return graph:weight(node.name .. "_constant", core.tensor(values, dtype, "cpu"))
end

-- A step that makes attributes the inputs from the second on. `like_data` names one that has the first input's dtype.
local function to_inputs(names, dtype, like_data)
  return function(graph, node)
    for i, name in ipairs(names) do
      local value = node.attributes[name]
      if value ~= nil and like_data and like_data[name] then
        set_input(node, i + 1, graph:node("CastLike", { constant(graph, node, value, "float32"), node.inputs[1] }))
      elseif value ~= nil then
        set_input(node, i + 1, constant(graph, node, value, dtype))
      end
      node.attributes[name] = nil
    end
  end
end

STEPS[9].Upsample = to_inputs({ "scales" }, "float32")

STEPS[9].BatchNormalization = function(_, node)
  if node.attributes.spatial == 0 then
    refuse(node, "it is not spatial")
  end
  node.attributes.spatial = nil
end

STEPS[9].Scan = function(_, node)
  refuse(node, "the Scan of opset 8 has a batch axis of its own")
end

STEPS[10].Slice = to_inputs({ "starts", "ends", "axes" }, "int64")

STEPS[10].TopK = function(graph, node)
  node.inputs[2] = constant(graph, node, { node.attributes.k }, "int64")
  node.attributes.k = nil
end

STEPS[10].Upsample = function(_, node)
  node.op = "Resize"
  if node.attributes.mode == "bilinear" then
    node.attributes.mode = "linear"
  end
end

STEPS[11].Clip = to_inputs({ "min", "max" }, nil, { min = true, max = true })
STEPS[11].Pad = to_inputs({ "pads", "value" }, "int64", { value = true })

STEPS[11].Scatter = function(_, node)
  node.op = "ScatterElements"
end

STEPS[11].Resize = function(graph, node)
  local scales = graph:constant(node.inputs[2])
  node.inputs = { node.inputs[1], "", node.inputs[2] }
  node.attributes.coordinate_transformation_mode = "asymmetric"
  if (node.attributes.mode or "nearest") == "nearest" then
    if scales and scales:min() < 1 and scales:max() > 1 then
      refuse(node, "it rounds up along some axes and down along others")
    end
    node.attributes.nearest_mode = scales and scales:min() < 1 and "ceil" or "floor"
  end
end

STEPS[12].Dropout = to_inputs({ "ratio" }, "float32")

STEPS[13].Squeeze = to_inputs({ "axes" }, "int64")
STEPS[13].Unsqueeze = STEPS[13].Squeeze
STEPS[13].ReduceSum = STEPS[13].Squeeze
STEPS[13].Split = to_inputs({ "split" }, "int64")

STEPS[13].Resize = function(graph, node)
  if node.attributes.coordinate_transformation_mode == "tf_half_pixel_for_nn" then
    refuse(node, "tf_half_pixel_for_nn was withdrawn")
  end
  for i = 2, math.min(#node.inputs, 3) do
    local x = node.inputs[i] ~= "" and graph:constant(node.inputs[i])
    if x and x.size == 0 then
      node.inputs[i] = ""
    end
  end
end

-- These once took all the axes from `axis` on as one.
STEPS[13].Softmax = function(graph, node)
  local axis, x, y = node.attributes.axis or 1, node.inputs[1], node.outputs[1]
  local origin = graph.root.origin
  local shape = origin and not graph.parent and origin:shape_of(node.source.inputs[1])
  node.attributes.axis = -1
  if axis ~= -1 and not (shape and axis == #shape - 1) then
    node.inputs[1] = graph:node("Flatten", { x }, { axis = axis })
    node.outputs[1] = graph:fresh(y .. "_flat")
    graph:node("Reshape", { node.outputs[1], graph:node("Shape", { x }) }, {}, { outputs = { y } })
  end
end
STEPS[13].LogSoftmax = STEPS[13].Softmax
STEPS[13].Hardmax = STEPS[13].Softmax

STEPS[16].RoiAlign = function(_, node)
  node.attributes.coordinate_transformation_mode = "output_half_pixel"
end

for kind in ("L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"):gmatch("%S+") do
  STEPS[18]["Reduce" .. kind] = STEPS[13].Squeeze
end

STEPS[18].Split = function(_, node)
  if (node.inputs[2] or "") == "" then
    node.attributes.num_outputs = #node.outputs
  end
end

STEPS[20].GridSample = function(_, node)
  local renamed = { bilinear = "linear", bicubic = "cubic" }
  node.attributes.mode = renamed[node.attributes.mode] or node.attributes.mode
end

STEPS[20].DFT = function(graph, node)
  set_input(node, 3, constant(graph, node, node.attributes.axis or 1, "int64"))
  node.attributes.axis = nil
end

-- The scale and the bias were for each group, and are now for each channel.
STEPS[21].GroupNormalization = function(graph, node)
  local channels = graph:node("Shape", { node.inputs[1] }, { start = 1, ["end"] = 2 })
  local each = graph:node("Div", { channels, graph:integers({ node.attributes.num_groups }) })
  local shape = graph:node("Concat", { graph:integers({ 1 }), each }, { axis = 0 })
  for i = 2, 3 do
    local column = graph:node("Unsqueeze", { node.inputs[i], graph:integers({ 1 }) })
    node.inputs[i] = graph:node("Reshape", { graph:node("Expand", { column, shape }), graph:integers({ -1 }) })
  end
end

local function function_called_by(root, node)
  local F = proto.FUNCTION
  for _, message in ipairs(root.file:children(proto.MODEL.FUNCTIONS)) do
    local is_named = message:text(F.NAME) == node.op and (message:text(F.DOMAIN) or "") == node.domain
    if is_named and (message:text(F.OVERLOAD) or "") == (node.message:text(proto.NODE.OVERLOAD) or "") then
      return message
    end
  end
end

-- The engine has made a body for this call, with its attributes filled in.
local function expand_call(graph, call)
  local root, F = graph.root, proto.FUNCTION
  local message, body = function_called_by(root, call), graph:subgraph()
  load.nodes(root.origin, body, call.function_body, message:children(F.NODES))
  for _, opset in ipairs(message:children(F.OPSETS)) do
    local domain = opset:text(proto.OPSET.DOMAIN) or ""
    root.opsets[domain] = root.opsets[domain] or opset:get(proto.OPSET.VERSION)
  end
  local names = {}
  for i, name in ipairs(message:all(F.INPUTS)) do
    names[name] = call.inputs[i] or ""
  end
  body:each_graph(function(inner)
    for _, node in ipairs(inner.nodes) do
      node.is_from_function = true
      node.name = graph:fresh(call.name .. "/" .. node.name)
    end
    local own = inner == body and names or {}
    for _, name in ipairs(text.sorted_keys(inner:defined())) do
      own[name] = graph:fresh(call.name .. "/" .. name)
    end
    inner:rename(own)
  end)
  for i, name in ipairs(message:all(F.OUTPUTS)) do
    if (call.outputs[i] or "") ~= "" then
      body:node("Identity", { names[name] }, {}, { name = call.name .. "/output", outputs = { call.outputs[i] } })
    end
  end
  return body.nodes
end

--- Replaces each call of one of the model's functions by that function's nodes.
---@param root table
function M.inline_functions(root)
  root:each_graph(function(graph)
    local pending = graph.nodes
    graph.nodes = {}
    local function add(nodes)
      for _, node in ipairs(nodes) do
        if node.function_body then
          add(expand_call(graph, node))
        else
          table.insert(graph.nodes, node)
          for _, body in ipairs(builder.bodies(node)) do
            body.parent = graph
          end
        end
      end
    end
    add(pending)
  end)
  if root.file then
    root.file:set(proto.MODEL.FUNCTIONS)
  end
end

--- Brings a graph to at least that opset. Some steps use CastLike, so one from before opset 11 may go on to 15.
---@param root table
---@param wanted integer
function M.upgrade(root, wanted)
  local present = root.opsets[""] or wanted
  if present < 11 and wanted > present then
    wanted = math.max(wanted, 15)
  end
  root.opsets[""] = math.max(present, wanted)
  if present >= wanted then
    return
  elseif present < OLDEST then
    text.fail("%s: its opset is %d, and only %d and later can be brought up to date", root.origin.path, present, OLDEST)
  end
  M.inline_functions(root)
  root:each_graph(function(graph)
    for i = 1, #graph.nodes do
      local node = graph.nodes[i]
      for opset = present + 1, wanted do
        local step = node.domain == "" and STEPS[opset] and STEPS[opset][node.op]
        if step then
          step(graph, node)
        end
      end
    end
    graph:sort()
  end)
end

return M
