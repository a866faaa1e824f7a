-- tshell run: a model, from files of inputs to a file of outputs.
local core = require("tshell.core")
local dataset = require("tshell.io.dataset")
local options = require("tshell.shell.options")
local text = require("tshell.text")
local ts = require("tshell")

local HELP = [[
tshell run MODEL [-i FILE | -i NAME=FILE]... [-o FILE]

Runs an ONNX model, and prints a line about each output.

  -i FILE        inputs from an npz or HDF5 file, by name; an npy file is the next input
  -i NAME=FILE   one input, from a file that has one array or has that name
  -o FILE        write the outputs, by name, to an .npz or .h5 file
  --no-optimize  run each node as the file has it
  --threads N, --device D]]

local KINDS = {
  ["-i"] = "value", ["-o"] = "value", ["--no-optimize"] = "flag", ["--help"] = "flag", ["-h"] = "flag",
}

local function fail(format, ...)
  error(format:format(...), 0)
end

-- A list of {name, array}. A lone tensor has no name.
local function arrays_in(path)
  local file, arrays = ts.open(path), {}
  if core.is_tensor(file) then
    return { { nil, file } }
  elseif not dataset.is_dataset(file) then
    fail("%s: that is a model, not a file of inputs", path)
  end
  for member, array in file:walk() do
    table.insert(arrays, { member:sub(2), array })
  end
  return arrays
end

local function first_free(model, inputs)
  for _, port in ipairs(model.inputs) do
    if not inputs[port.name] then
      return port.name
    end
  end
end

-- numpy.savez calls arrays that have no names arr_0, arr_1 and so on.
local function input_for(model, inputs, name, alone)
  if model.inputs[name] or model.optional_inputs[name] then
    return name
  end
  local position = name and tonumber(name:match("^arr_(%d+)$"))
  if position and model.inputs[position + 1] then
    return model.inputs[position + 1].name
  end
  return (not name or alone and #model.inputs == 1) and first_free(model, inputs) or name
end

local function set(inputs, name, array, path)
  if not name or inputs[name] then
    fail("%s: %s", path, name and ("the input '%s' is given twice"):format(name) or "every input already has a value")
  end
  inputs[name] = array
end

local function bind_one(inputs, name, path)
  local arrays = arrays_in(path)
  for _, entry in ipairs(arrays) do
    if #arrays == 1 or entry[1] == name then
      return set(inputs, name, entry[2], path)
    end
  end
  fail("%s: it has %s, and none is named '%s'", path, text.count(#arrays, "array"), name)
end

local function read_inputs(model, words)
  local inputs = {}
  for _, word in ipairs(words) do
    local name, path = word:match("^(.-)=(.*)")
    if name and not require("tshell.shell.host").file_kind(word) then
      bind_one(inputs, name, path)
    else
      local arrays = arrays_in(word)
      for _, entry in ipairs(arrays) do
        set(inputs, input_for(model, inputs, entry[1], #arrays == 1), entry[2], word)
      end
    end
  end
  return inputs
end

local function report(model, outputs)
  local rows = {}
  for i, port in ipairs(model.outputs) do
    rows[i] = { text.printable(port.name), require("tshell.format.value").brief(outputs[port.name]) }
  end
  print(table.concat(text.columns(rows, ""), "\n"))
end

return function(words, first)
  local parsed = options.parse(words, first, KINDS)
  if parsed["--help"] or parsed["-h"] then
    print(HELP)
    return 0
  elseif #parsed ~= 1 or #parsed["-o"] > 1 then
    options.refuse("run takes one %s", #parsed ~= 1 and "model" or "-o")
  end
  local model = ts.open(parsed[1])
  if not require("tshell.onnx.model").is_model(model) then
    fail("%s: that is a file of arrays, not a model", parsed[1])
  end
  model = parsed["--no-optimize"] and ts.open(parsed[1], { optimize = false }) or model
  local outputs = model:run(read_inputs(model, parsed["-i"]))
  if parsed["-o"][1] then
    ts.save(parsed["-o"][1], outputs)
  end
  report(model, outputs)
  return 0
end
