-- A folder in the layout of ONNX's test data: a part of a model, with its inputs and outputs in one run.
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local extract = require("tshell.onnx.write.extract")
local find = require("tshell.onnx.look.find")
local graphs = require("tshell.onnx.look.graphs")
local naming = require("tshell.onnx.naming")
local proto = require("tshell.onnx.write.proto")
local save = require("tshell.onnx.write.save")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")
local types_of = require("tshell.onnx.write.types")
local walk = require("tshell.onnx.debug.walk")

local M = {}

local function tensor_in(frame, name)
  local x = frame:get(name) or text.fail("'%s' has no value yet", name)
  if core.is_collection(x) then
    text.fail("'%s' is no tensor, and a reproducer holds only those", name)
  end
  return x
end

-- The run's own types, where it has them. A node that failed made nothing, so is given its input's.
local function types_in(m, frame)
  local inferred = types_of.new(m)
  return {
    require = function(_, name)
      if frame:get(name) then
        return tensor_in(frame, name).dtype, tensor_in(frame, name).shape:totable()
      end
      local dtype, lengths = inferred:of(name)
      local first = not dtype and tensor_in(frame, graphs.get(m).producers[name].inputs[1])
      for i = 1, first and first.ndim or #lengths do
        lengths[i] = "?"
      end
      return dtype or first.dtype, lengths
    end,
  }
end

local function add_values(transaction, prefix, ports, values)
  for i, port in ipairs(ports) do
    save.add_file(transaction, ("%s_%d.pb"):format(prefix, i - 1), (proto.tensor(port.name, values[port.name]):parts()))
  end
end

local function write_folder(folder, part, given, results)
  core.make_folder(folder:match("^(.*/)") or ".")
  local transaction <close>, name = core.transaction_begin(folder)
  if core.file_kind(folder) and (core.file_kind(folder) ~= "folder" or core.list_folder(folder)[1]) then
    error("that exists already, and a reproducer needs a folder of its own", 0)
  end
  core.transaction_add_folder(transaction, name)
  save.add_model(transaction, name .. "/", "model.onnx", part)
  add_values(transaction, name .. "/test_data_set_0/input", part.inputs, given)
  add_values(transaction, name .. "/test_data_set_0/output", results and part.outputs or {}, results)
  core.transaction_commit(transaction)
end

local function write(m, folder, frame, inputs, outputs)
  if type(folder) ~= "string" then
    text.fail("expected a folder's name")
  end
  folder = source.expand(folder)
  source.require_local(folder)
  local part <close>, given = extract.between(m, inputs, outputs, types_in(m, frame)), {}
  for _, port in ipairs(part.inputs) do
    given[port.name] = tensor_in(frame, port.name)
  end
  local ran, results = pcall(part.run, part, given)
  for _, name in ipairs(ran and outputs or {}) do
    if not core.is_tensor(results[name]) then
      text.fail("'%s' is no tensor", name)
    end
  end
  folder = folder:gsub("(.)/+$", "%1")
  source.new(folder):call("/", write_folder, folder, part, given, ran and results)
end

-- The values that go into a node and its producers, so many steps back. Constants stay in the model.
local function cut_before(frame, node, back)
  local inside, cut, taken = { [node] = 0 }, {}, {}
  local queue = { node }
  for _, reader in ipairs(queue) do
    for _, name in ipairs(graphs.reads(reader)) do
      local producer = not frame.pinned[name] and frame.graph.producers[name]
      if producer and not inside[producer] and (inside[reader] < back or producer.op == "Constant") then
        table.insert(queue, producer)
        inside[producer] = inside[reader] + 1
      elseif not frame:is_weight(name) and frame:get(name) and not inside[producer or name] and not taken[name] then
        table.insert(cut, name)
        taken[name] = true
      end
    end
  end
  return cut
end

local function named(names)
  local kept = {}
  for _, name in ipairs(names) do
    if name ~= "" then
      table.insert(kept, name)
    end
  end
  return kept
end

-- A value that was fed, or set by hand, is an input too if the part reads it.
local function with_given(frame, inputs, outputs)
  local given, all = naming.set_of(inputs), {}
  for name in pairs(frame.pinned) do
    given[name] = true
  end
  local needs = select(2, graphs.needed(frame.graph, given, outputs))
  for _, names in ipairs({ inputs, text.sorted_keys(given) }) do
    for _, name in ipairs(names) do
      if needs[name] then
        table.insert(all, name)
        needs[name] = nil
      end
    end
  end
  return all
end

--- By default it holds the node, or with none the whole model.
---@param m table
---@param folder string
---@param frame table of a walk that keeps its values
---@param node? table
---@param options table `back`, `inputs`, `outputs`
function M.from_walk(m, folder, frame, node, options)
  local outputs = find.values(m, options.outputs or named(node and node.outputs or frame.graph.outputs))
  local around = node and not options.outputs and not options.inputs
  if options.back and (options.inputs or options.outputs) then
    text.fail("back counts from the node where the debugger stands, and cannot go with inputs or outputs")
  end
  local inputs = find.values(m, options.inputs or {})
  if around then
    inputs = cut_before(frame, node, text.optional_count("back", options.back) or 0)
  end
  write(m, folder, frame, with_given(frame, inputs, outputs), outputs)
end

---@param m table
---@param folder string
---@param inputs table
---@param options table `inputs`, `outputs`
function M.from_run(m, folder, inputs, options)
  local visitor = { keeps = true }
  walk.run(m, calls.with_states(m, inputs), find.values(m, options.inputs or {}), visitor)
  M.from_walk(m, folder, visitor.root, nil, options)
end

return M
