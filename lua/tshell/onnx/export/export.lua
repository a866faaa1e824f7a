-- A Lua function as an ONNX model.
--
--   ports.lua    makes it a function from tensors to tensors, with the states of its modules among them
--   record.lua   writes down the operations of one call
--   free.lua     has that done at several lengths of the free axes, and merge.lua finds the numbers that change
--   branches.lua finds the lengths at which it decides otherwise, from what decisions.lua sees of its code
--   writer.lua   turns the steps into nodes, by the rules; sizes.lua finds a formula for each number that changes
--
-- So the function sees plain numbers as lengths, and may do with them what it likes: each is followed, or the export
-- fails. At the end the model is run, and must give what the function gives.
local batch_statistics = require("tshell.nn.batch_statistics")
local branches = require("tshell.onnx.export.branches")
local builder = require("tshell.onnx.write.builder")
local core = require("tshell.core")
local decisions = require("tshell.onnx.export.decisions")
local free_sizes = require("tshell.onnx.export.free")
local ports = require("tshell.onnx.export.ports")
local record = require("tshell.onnx.export.record")
local simplify = require("tshell.onnx.simplify.simplify")
local tapes = require("tshell.grad.tape")
local text = require("tshell.base.text")
local ts = require("tshell")
local writer = require("tshell.onnx.export.writer")

local M = { weight = record.stand_in, scope = record.scope }

local PATH = "(a function)"

local function is_close(y, expected)
  if y.shape ~= expected.shape then
    return false
  elseif y.size == 0 or not y.dtype:find("float") then
    return ts.array_equal(y, expected)
  end
  local share = y.dtype:find("16") and 3e-2 or 1e-3
  local largest = ts.where(expected:isfinite(), expected:abs(), 0):max()
  return ts.allclose(y, expected, { rtol = 0, atol = share * largest + 1e-6, equal_nan = true })
end

local function compare(m, free, lengths, expected, agrees, place)
  local inputs = {}
  for i, x in ipairs(free:tensors(lengths)) do
    inputs[i] = x:to(m.device)
  end
  local results = { pcall(m, table.unpack(inputs)) }
  if not results[1] then
    text.fail("the function cannot be a model:%s that would fail: %s", place, results[2])
  end
  for i, y in ipairs(expected) do
    if not agrees(results[i + 1], y:to(results[i + 1].device)) then
      text.fail("the function cannot be a model:%s result %d would differ", place, i)
    end
  end
end

-- Nothing is claimed for lengths at which the function itself fails.
local function check(m, free, agrees)
  branches(free, function(lengths, line)
    local tensors = free:tensors(lengths, true)
    if not tensors then
      return {}
    end
    local made, ran, expected = decisions.of_call(free.f, tensors)
    local place = free.names[1] and " at " .. free:describe(lengths) or ""
    if line then
      place = (" it decides on a free size at %s, and%s"):format(line, place)
    end
    if ran then
      compare(m, free, lengths, expected, agrees, place)
    end
    return made
  end)
end

local function write(recording, free, signature)
  local first = writer.new(recording, false)
  local done, graph = pcall(first.write, first, signature.inputs, signature.outputs)
  if done then
    return graph
  elseif not first.unexplained then
    error(graph, 0)
  end
  free:record_densely()
  return writer.new(recording, true):write(signature.inputs, signature.outputs)
end

-- A model that was inlined may have branches that cannot take the shapes that are now known. ONNX Runtime crashes on
-- those, even if they are never taken.
local function model_of(graph)
  local m = graph:model(PATH)
  for _, node in ipairs(graph.nodes) do
    if node.op == "If" then
      graph = builder.from(m)
      simplify.graph(graph)
      return graph:model(PATH)
    end
  end
  return m
end

--- Tensors among the arguments become inputs, and any others are fixed. With meta tensors nothing is computed, and
--- so nothing is checked.
---@param f function|table
---@param arguments table
---@param options? table `inputs`, `outputs`, `dynamic`, `weights`
---@param ways? table `agrees(y, expected)`, whether a result is near enough; `frozen` tensors; and those of free.lua
---@return table
function M.to_model(f, arguments, options, ways)
  ways = ways or {}
  local _ <close> = core.untraced()
  local _ <close> = batch_statistics.during_export()
  options = text.check_options(options, { "inputs", "outputs", "dynamic", "weights" })
  local signature = ports.signature(f, arguments, options)
  for _, x in ipairs(ways.frozen or {}) do
    signature.weight_names.frozen[core.identity(x)] = true
  end
  local free = free_sizes.new(function(tensors)
    return signature:call(tensors)
  end, signature.inputs, signature.weight_names, ways)
  local recording = free:record()
  signature:name_outputs(recording.results)
  local m = model_of(write(recording, free, signature))
  if not free.is_meta then
    check(m, free, ways.agrees or is_close)
  end
  return m
end

--- Puts a given node into the model that is being made, and gives its results.
---@param node table `op`, `domain`, `attributes`
---@param inputs table tensors, and false for one that is left out
---@param results Tensor[] what it gives; or in an export on meta, tensors of those dtypes and shapes
---@return Tensor ...
function M.node(node, inputs, results)
  local copies = {}
  do
    local _ <close> = core.untraced()
    for i, y in ipairs(results) do
      copies[i] = core.copy(y)
    end
  end
  local settings = { op = node.op, domain = node.domain, attributes = node.attributes or {} }
  core.announce({ name = "given_node", inputs = inputs, results = copies, settings = settings })
  return table.unpack(copies)
end

-- Whether a model is being made of what runs now, and not of its gradient.
local function is_exporting_forward()
  return record.is_open() and not tapes.open[1]
end

--- What a Dropout gives while it is not training. A model that is being made gets a node for it, which training can
--- switch on.
---@param x Tensor
---@param p number
---@return Tensor
function M.idle_dropout(x, p)
  if not is_exporting_forward() or not x.dtype:find("float") then
    return x
  elseif p == 1 then
    text.fail("the function cannot be a model: the ratio of ONNX's Dropout must be below 1")
  end
  return M.node({ op = "Dropout" }, { x, core.tensor(p, "float32", "cpu") }, { x })
end

--- For a BatchNorm that is not training, and has just been called. In a model that is being made, its node will follow
--- the batches in training, as the layer does.
---@param momentum number
function M.note_batch_norm(momentum)
  if is_exporting_forward() then
    record.last_settings().momentum = momentum
  end
end

return M
