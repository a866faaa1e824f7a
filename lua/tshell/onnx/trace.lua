-- Watching a run: a line for each node, and its outputs as files.
local core = require("tshell.core")
local json = require("tshell.base.json")
local text = require("tshell.base.text")
local ts = require("tshell")
local values = require("tshell.onnx.values")
local walk = require("tshell.onnx.debug.walk")

local M = {}

--- Gives a function from any text to a file name, which never gives one twice, in any letter case.
---@return fun(name: string): string
function M.namer()
  local taken = {}
  return function(name)
    name = name:gsub("[^%w_.-]", "_"):gsub("^[.-]", "_"):sub(-180):gsub("^[.-]", "_"):gsub("^$", "_")
    local key = name:lower()
    taken[key] = (taken[key] or 0) + 1
    return taken[key] > 1 and ("%s~%d"):format(name, taken[key]) or name
  end
end

---@param seconds number
---@return string
function M.duration(seconds)
  return seconds < 1 and ("%.3f ms"):format(seconds * 1e3) or ("%.2f s"):format(seconds)
end

---@param path string
---@param contents string
function M.write(path, contents)
  require("tshell.dataset.source").require_local(path)
  require("tshell.dataset.source").new(path):call("/", require("tshell.dataset.output").put, path, contents .. "\n")
end

--- Adds a value to a table of name = tensor. A sequence or a map gives an entry for each item.
---@param arrays table
---@param name string
---@param value any
function M.flatten(arrays, name, value)
  if type(value) ~= "table" then
    local foreign = core.is_tensor(value)
      and (value.dtype:find("^bfloat16") or value.dtype:find("^float%d_") or value.dtype:find("int[24]$"))
    arrays[name] = foreign and value:astype(value.dtype:find("int") and "int8" or "float32") or value
    return
  end
  local is_sequence = values.describe(value):find("sequence")
  for key, item in pairs(value) do
    M.flatten(arrays, ("%s.%s"):format(name, is_sequence and key - 1 or key), item)
  end
end

local function describe_all(names, list)
  local parts = {}
  for i, name in ipairs(names) do
    parts[#parts + 1] = name ~= "" and values.describe(list[i]) or nil
  end
  return table.concat(parts, ", ")
end

local Trace = {}
Trace.__index = Trace

--- `say` gets each line, and `folder` the outputs. Either may be nil.
---@param say? fun(line: string)
---@param folder? string
---@return table
function M.new(say, folder)
  return setmetatable({ say = say, folder = folder, seen = {}, index = json.list(), name = M.namer() }, Trace)
end

function Trace:save(at, outputs)
  local arrays = {}
  for i, name in ipairs(at.node.outputs) do
    M.flatten(arrays, at.frame.scope .. name, outputs[i])
  end
  for _, name in ipairs(text.sorted_keys(arrays)) do
    local file = self.name(name) .. ".npy"
    ts.save(self.folder .. "/" .. file, arrays[name])
    table.insert(self.index, { file = file, value = name, node = at:name(), op = at.node.op })
  end
end

-- Tensors are only looked at, so they need no copy.
local function opened(m, list)
  local shown = {}
  for i, x in pairs(list) do
    if core.is_collection(x) then
      shown[i] = walk.export(m, x)
    else
      shown[i] = x
    end
  end
  return shown
end

function Trace:after(at)
  local node, outputs = at.node, opened(at.frame.model, at.outputs)
  for i, name in ipairs(at.frame.parent and {} or node.outputs) do
    self.seen[name] = core.is_tensor(outputs[i]) and { dtype = outputs[i].dtype, shape = outputs[i].shape } or nil
  end
  if self.say then
    local given = describe_all(node.inputs, opened(at.frame.model, at.inputs))
    local made = describe_all(node.outputs, outputs)
    self.say(text.printable(("%10s  %s  %s(%s) -> %s"):format(M.duration(at.seconds), at:name(), node.op, given, made)))
  end
  if self.folder then
    self:save(at, outputs)
  end
end

function Trace.failed(_, at, problem)
  text.fail("%s: %s%s", at.frame.model.path, at.frame.parent and "in " .. at.frame.scope .. ": " or "", problem)
end

function Trace:enters()
  return self.goes_inside
end

--- Runs every node that can run, as the file has it.
---@param m table
---@param inputs table
---@param wanted string[]
---@param goes_inside boolean whether the nodes of subgraphs and functions are traced too
---@return table
function Trace:run(m, inputs, wanted, goes_inside)
  self.every_node, self.is_timed, self.goes_inside = true, true, goes_inside
  return walk.run(m, inputs, wanted, self)
end

-- File names lose characters, so an index says which value each holds.
function Trace:__close()
  if self.folder then
    M.write(self.folder .. "/index.json", json.encode(self.index))
  end
end

return M
