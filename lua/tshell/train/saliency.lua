-- Which parts of an input a model's answer depends on.
local core = require("tshell.core")
local find = require("tshell.onnx.look.find")
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")
local sum = core.reduce.sum

local M = {}

local USUAL_STEPS = 50

-- Between a convolution and the next layer.
local AFTER_CONVOLUTION = text.set_of([[Add BatchNormalization Clip Div Elu Gelu HardSigmoid HardSwish Identity
  LeakyRelu Mul PRelu Relu Sigmoid Tanh]])

local function with_value(inputs, name, x)
  local all = { [name] = x }
  for other, value in pairs(inputs) do
    all[other] = all[other] or value
  end
  return all
end

local function value_of(job, name)
  return job.inputs[name] or job.model:run(job.inputs, { outputs = { name } })[name]
end

-- Each sample's own score has a gradient only in that sample, so their sum serves the whole batch.
local function score_of(job, y)
  if type(job.index) == "string" then
    return sum(core.index(y, job.index))
  end
  return sum(core.take_along_axis(core.reshape(y, { #job.index, -1 }), job.index, 1))
end

local function gradient_at(job, name, x)
  return ts.grad(function(tracked)
    return score_of(job, job.model:run(with_value(job.inputs, name, tracked), { outputs = { job.of } })[job.of])
  end)(x)
end

local function chosen_classes(job, given)
  if type(given) == "string" then
    return given
  end
  local y = value_of(job, job.of)
  local count = y.ndim > 1 and #y or 1
  local scores = core.reshape(y, { count, -1 })
  if y.ndim > 1 and scores.shape[1] ~= math.max(table.unpack(y.shape:totable(), 2)) then
    text.fail("'%s' has shape %s: give index as a string that picks the score, such as \"0, -1, 5\"", job.of, y.shape)
  elseif given == nil then
    return core.extreme(scores, 1, true, true)
  end
  local index = core.tensor(given, nil, y.device)
  if not index.dtype:find("int") or index.size ~= 1 and index.size ~= count then
    text.fail("index must be a class, or one for each of %s", text.count(count, "sample"))
  elseif index:min() < 0 or index:max() >= scores.shape[1] then
    text.fail("index must be from 0 to %d, since '%s' has shape %s", scores.shape[1] - 1, job.of, y.shape)
  end
  return core.broadcast_to(core.reshape(index, { -1, 1 }), { count, 1 })
end

-- Integers have no gradient. Pixels are followed to their cast, and tokens to their embeddings.
local function first_floats(job)
  local queue, seen = { job.input }, {}
  for _, name in ipairs(queue) do
    if select(2, job.model:shape_of(name)):find("float") then
      return name
    end
    for _, node in ipairs(job.model:consumers_of(name)) do
      local output = node.outputs[1]
      if node.op ~= "Shape" and not seen[output] and select(2, job.model:shape_of(output)) then
        seen[output] = true
        table.insert(queue, output)
      end
    end
  end
  text.fail("%s: the input '%s' never becomes floats, so it has no gradient", job.model.path, job.input)
end

local function like_input(job, scores, join_features)
  local shape = job.inputs[job.input].shape
  if scores.size == job.inputs[job.input].size and (scores.shape == shape or scores.ndim ~= #shape) then
    return core.reshape(scores, shape)
  elseif scores.ndim == #shape + 1 and scores.size // scores.shape[-1] == job.inputs[job.input].size then
    return core.reshape(join_features(scores), shape)
  end
  text.fail("%s: '%s' is rearranged before it becomes floats: use the method \"gradcam\"", job.model.path, job.input)
end

local methods = {}

function methods.gradient(job)
  local name = first_floats(job)
  return like_input(job, gradient_at(job, name, value_of(job, name)):abs(), function(features)
    return core.reduce.sum_squares(features, -1):sqrt()
  end)
end

local function baseline_for(job, name, x)
  local given = job.options.baseline
  if given == nil then
    return ts.zeros_like(x)
  end
  local input = job.inputs[job.input]
  local baseline = core.copy(core.broadcast_to(core.tensor(given, input.dtype, input.device), input.shape))
  return value_of({ model = job.model, inputs = with_value(job.inputs, job.input, baseline) }, name)
end

-- By the midpoint rule.
function methods.integrated_gradients(job)
  local name, steps = first_floats(job), job.options.steps or USUAL_STEPS
  if math.type(steps) ~= "integer" or steps < 1 then
    text.fail("steps must be a positive integer, not %s", core.type_phrase(steps))
  end
  local x = value_of(job, name)
  local baseline = baseline_for(job, name, x)
  local path, total = x - baseline, 0
  for step = 1, steps do
    total = total + gradient_at(job, name, baseline + path * ((step - 0.5) / steps))
  end
  return like_input(job, total * path / steps, function(features)
    return sum(features, -1)
  end)
end

local function ancestors_of(m, name)
  local needed, list, nodes = { [name] = true }, {}, m.nodes
  for i = #nodes, 1, -1 do
    for _, output in ipairs(nodes[i].outputs) do
      if needed[output] and list[#list] ~= nodes[i] then
        table.insert(list, nodes[i])
        for _, input in ipairs(nodes[i].inputs) do
          needed[input] = true
        end
      end
    end
  end
  return list
end

local function has_extent(x)
  return x.ndim > 2 and x.size > x.shape[0] * x.shape[1]
end

-- The last convolution whose result has an extent, after its activation.
local function last_feature_map(job)
  local nodes = ancestors_of(job.model, job.of)
  for place, node in ipairs(nodes) do
    if (node.op == "Conv" or node.op == "FusedConv") and has_extent(value_of(job, node.outputs[1])) then
      local name, derived = node.outputs[1], { [node.outputs[1]] = true }
      for later = place - 1, 1, -1 do
        local follower = nodes[later]
        if AFTER_CONVOLUTION[follower.op] and (derived[follower.inputs[1]] or derived[follower.inputs[2] or ""]) then
          name = follower.outputs[1]
          derived[name] = true
        end
      end
      return name
    end
  end
  text.fail("%s: Grad-CAM needs a convolution before '%s': name a layer, or use another method", job.model.path, job.of)
end

local function layer_named(job)
  local given = job.options.layer
  if given == nil then
    return last_feature_map(job)
  elseif type(given) == "string" and core.try(find.value, job.model, given) then
    return given
  end
  return job.model:node(given).outputs[1]
end

-- The axis of an input's channels, given how many axes of space it has; or nil if it has none.
local function channel_axis(x, space_rank)
  if x.ndim == space_rank + 1 then
    return nil
  elseif x.ndim ~= space_rank + 2 then
    text.fail("an input of shape %s does not have a batch and %d axes of space", x.shape, space_rank)
  elseif x.shape[-1] <= 4 and x.shape[1] > 4 then
    return x.ndim - 1
  end
  return 1
end

function methods.gradcam(job)
  local name = layer_named(job)
  local features = value_of(job, name)
  if not has_extent(features) then
    text.fail("Grad-CAM needs a layer of (batch, channels, height, width), and '%s' is %s", name, features.shape)
  end
  local space = ts.arange(2, features.ndim):totable()
  local map = sum(core.mean(gradient_at(job, name, features), space, true) * features, 1):relu()
  local input = job.inputs[job.input]
  local size = input.shape:totable()
  job.dropped_axis = channel_axis(input, #space)
  if job.dropped_axis then
    table.remove(size, job.dropped_axis + 1)
  end
  return core.resize(map, { table.unpack(size, 2) })
end

local OWN_OPTIONS = { steps = "integrated_gradients", baseline = "integrated_gradients", layer = "gradcam" }

local function read_inputs(job, given)
  local m = job.model
  if not kinds.is_plain(given) and kinds.class_name(given) ~= "dataset" then
    given = { [job.input] = given }
  end
  job.inputs = {}
  for name, value in pairs(given) do
    if kinds.is_plain(given) or m.inputs[name] then
      local port = m.inputs[name]
      job.inputs[name] = core.is_tensor(value) and value or core.tensor(value, port and port.dtype)
      job.labelled = name == job.input and variable.is_variable(value) and value or job.labelled
    end
  end
  local x, port = job.inputs[job.input], m.inputs[job.input]
  if not x then
    text.fail("%s: the inputs have no '%s'", m.path, job.input)
  elseif port and port.dtype and port.dtype:find("float") then
    job.inputs[job.input] = core.cast(x, port.dtype)
  end
end

local function new_job(m, inputs, options)
  local job = { model = m, options = options, method = options.method or "gradient" }
  text.choose("method", job.method, methods)
  for name, method in pairs(OWN_OPTIONS) do
    if options[name] ~= nil and method ~= job.method then
      text.fail('%s has no effect unless the method is "%s"', name, method)
    end
  end
  if m.is_stateful then
    text.fail("%s: it would run several times, so switch statefulness off, and give its states as inputs", m.path)
  end
  job.of = options.of or m.outputs[1].name
  job.input = options.input or m.inputs[1].name
  find.value(m, job.of)
  read_inputs(job, inputs)
  job.index = chosen_classes(job, options.index)
  return job
end

local function with_labels(map, source, dims)
  local has, coords = text.set_of(table.concat(dims, " ")), {}
  for name, coordinate in pairs(source.coords) do
    local fits = true
    for _, dim in pairs(coordinate.dims) do
      fits = fits and has[dim] ~= nil
    end
    coords[name] = fits and coordinate or nil
  end
  return ts.dataset({ saliency = { dims = dims, data = map }, coords = coords }).saliency
end

local function dims_without(source, axis)
  local dims = source.dims:totable()
  if axis then
    table.remove(dims, axis + 1)
  end
  return dims
end

---@param m table
---@param inputs any
---@param options table
---@return Tensor|table
function M.map(m, inputs, options)
  local job = new_job(m, inputs, options)
  local map = methods[job.method](job)
  if job.labelled then
    return with_labels(map, job.labelled, dims_without(job.labelled, job.dropped_axis))
  end
  return map
end

-- From 0 to 1 in each picture of (batch, height, width).
local function stretched(x, from_zero)
  local least = from_zero and 0 or x:min({ 1, 2 }, true)
  return (x - least) / (x:max({ 1, 2 }, true) - least):maximum(1e-30)
end

-- The input in grey, which goes over into the colours of fire where the map is strong.
local function overlay(input, map, channels)
  local grey, heat = input:astype("float32"), map:astype("float32"):abs()
  if channels then
    grey = grey:mean(channels)
    heat = heat.ndim == input.ndim and heat:sum(channels) or heat
  end
  heat = stretched(heat, true)["..., None"]
  local fire = (heat * ts.tensor({ 3.0, 2.0, 1.2 }) - ts.tensor({ 0.0, 1.0, 1.0 })):clip(0, 1)
  local opacity = (heat * 1.6):minimum(0.75)
  return (stretched(grey)["..., None"] * 0.8 * (1 - opacity) + fire * opacity):clip(0, 1)
end

---@param m table
---@param inputs any
---@param options table
---@return table
function M.plot(m, inputs, options)
  local job = new_job(m, inputs, options)
  local input, map = job.inputs[job.input]:to("cpu"), methods[job.method](job):to("cpu")
  local _ <close> = core.on_host()
  local settings = { title = options.title or ("%s of %s"):format(job.method:gsub("_", " "), job.of) }
  if input.ndim == 2 then
    settings.ylabel = "saliency"
    return ts.plot(map.T, settings)
  end
  local channels = channel_axis(input, 2)
  local picture = overlay(input, map, channels)
  if job.labelled then
    local dims = dims_without(job.labelled, channels)
    table.insert(dims, "colour")
    picture = with_labels(picture, job.labelled, dims)
  end
  return ts.imshow(picture, settings)
end

return M
