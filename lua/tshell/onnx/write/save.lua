-- Writes a model's file, and beside it a file of weights when one file would be too large.
local core = require("tshell.core")
local output = require("tshell.dataset.output")
local private = require("tshell.onnx.private")
local proto = require("tshell.onnx.write.proto")
local refuse = require("tshell.dataset.source").refuse
local registry = require("tshell.base.registry")
local text = require("tshell.base.text")

local M = {}

local ATTRIBUTE, GRAPH = proto.ATTRIBUTE, proto.GRAPH

-- Other readers of Protocol Buffers stop at 2 GB. Small weights stay inside, as shape inference needs them.
local MOST_BYTES, LEAST_EXTERNAL, PAGE = (1 << 31) - (1 << 20), 1024, 4096

local function add_children(list, message, ...)
  for _, number in ipairs({ ... }) do
    local children = message:children(number)
    table.move(children, 1, #children, #list + 1, list)
  end
  return list
end

local add_graph

local function add_attributes(tensors, attributes)
  for _, attribute in ipairs(attributes) do
    add_children(tensors, attribute, ATTRIBUTE.TENSOR, ATTRIBUTE.TENSORS)
    for _, sparse in ipairs(attribute:children(ATTRIBUTE.SPARSE)) do
      add_children(tensors, sparse, proto.SPARSE.VALUES, proto.SPARSE.INDICES)
    end
    for _, graph in ipairs(add_children({}, attribute, ATTRIBUTE.GRAPH, ATTRIBUTE.GRAPHS)) do
      add_graph(tensors, graph)
    end
  end
end

-- The attributes of a forest have a field for each of its numbers, and are slow to open. A tensor among them matters
-- only if it is external, and then its bytes have the key of its location.
local function has_only_lists(node)
  return node:text(proto.NODE.DOMAIN) == "ai.onnx.ml" and not core.to_string(node:bytes()):find("location", 1, true)
end

local function add_nodes(tensors, nodes)
  for _, node in ipairs(nodes) do
    if not has_only_lists(node) then
      add_attributes(tensors, node:children(proto.NODE.ATTRIBUTES))
    end
  end
end

function add_graph(tensors, graph)
  add_nodes(tensors, graph:children(GRAPH.NODES))
  for _, sparse in ipairs(graph:children(GRAPH.SPARSE)) do
    add_children(tensors, sparse, proto.SPARSE.VALUES, proto.SPARSE.INDICES)
  end
  return add_children(tensors, graph, GRAPH.WEIGHTS)
end

local function tensors_in(file, graph)
  local tensors = add_graph({}, graph)
  for _, body in ipairs(file:children(proto.MODEL.FUNCTIONS)) do
    add_nodes(tensors, body:children(proto.FUNCTION.NODES))
    add_attributes(tensors, body:children(proto.FUNCTION.DEFAULTS))
  end
  return tensors
end

-- Each weight starts on a page, so that it can be mapped.
local function move_outside(tensors, location)
  local parts, offset = {}, 0
  for _, tensor in ipairs(tensors) do
    local bytes = proto.take_data(tensor, LEAST_EXTERNAL)
    if bytes then
      local padding = -offset % PAGE
      table.insert(parts, ("\0"):rep(padding))
      table.insert(parts, bytes)
      proto.set_external(tensor, location, offset + padding, bytes.nbytes)
      offset = offset + padding + bytes.nbytes
    end
  end
  return parts
end

-- The files of a model with that name, each as its `name` and its `parts`. The weights come first, so that the model
-- is the last to change.
local function files_of(m, name, external)
  local message, graph = proto.open(m)
  local tensors = tensors_in(message, graph)
  for _, tensor in ipairs(tensors) do
    proto.bring_inside(m, tensor)
  end
  local large = select(2, message:parts()) > MOST_BYTES
  if large and (external == false or not name) then
    refuse("the model is over 2 GB, so its weights must be external")
  elseif external and not name then
    refuse("it has no folder")
  end
  local weights = (large or external) and move_outside(tensors, name .. ".data") or {}
  local parts, size = message:parts()
  if size > MOST_BYTES then
    refuse("what cannot be external is still over 2 GB")
  end
  local files = { { name = name, parts = parts } }
  if weights[1] then
    table.insert(files, 1, { name = name .. ".data", parts = weights })
  end
  return files
end

local function write_parts(into, parts)
  output.write(into, function(put)
    for _, part in ipairs(parts) do
      put(part)
    end
  end)
end

--- Adds a file to a transaction.
---@param transaction userdata
---@param key string
---@param parts any[] strings and tensors
function M.add_file(transaction, key, parts)
  local blob <close> = core.transaction_add_file(transaction, key)
  write_parts({ blob = blob }, parts)
end

--- The same for a model, with its weights beside it if they must be.
---@param transaction userdata
---@param folder string the start of its key
---@param name string
---@param m table
---@param external? boolean
function M.add_model(transaction, folder, name, m, external)
  for _, file in ipairs(files_of(m, name, external)) do
    M.add_file(transaction, folder .. file.name, file.parts)
  end
end

local function folder_of(path)
  return core.real_path(path:match("^(.*/)") or ".")
end

local function write(path, m, external)
  local destination <close> = require("tshell.dataset.destination").begin(path, false, false)
  local transaction = destination.transaction
  local files = files_of(m, destination.key, external)
  if #files == 1 then
    output.replace(transaction, function(into)
      write_parts(into, files[1].parts)
    end)
  elseif folder_of(path) ~= folder_of(core.real_path(path) or path) then
    refuse("it is a link to another folder, so its weights have no one place: save to the file itself")
  else
    for _, file in ipairs(files) do
      M.add_file(transaction, file.name, file.parts)
    end
  end
  destination:require_current({ private.facts(m).trace })
  destination:commit()
end

---@param file table a source, as ts.save makes it
---@param m table
---@param external? boolean
---@return string?
function M.model(file, m, external)
  if not file.is_string then
    return file:call("/", write, file.path, m, external)
  end
  return file:call("/", output.in_memory, function(into)
    write_parts(into, files_of(m, nil, external)[1].parts)
  end)
end

--- For ts.save: a model, or a compiled function with the option `inputs`.
---@param file table a source
---@param value any
---@param options table
---@return string?
function M.save(file, value, options)
  if options.dynamic or options.outputs then
    text.fail("%s: to name ports or leave sizes free, save what f:to_model(x, {...}) gives", file.name)
  end
  text.check_options(options, { "engine", "external", "inputs" })
  if require("tshell.tensor.compile").is_compiled(value) then
    if not options.inputs then
      text.fail("%s: a function needs {inputs = {...}}", file.name)
    end
    value = value:to_model(table.unpack(options.inputs))
  elseif private.is_model(value) and options.inputs then
    text.fail("%s: inputs is for a compiled function, and a model has its own", file.name)
  elseif not private.is_model(value) then
    text.fail("%s: ONNX holds a model or a compiled function, not %s", file.name, core.type_phrase(value))
  end
  local format = options.engine or file.is_string and "onnx" or file.name:match("%.(%a%w*)$")
  local is_pretrained = private.facts(value).pretrained ~= nil
  if format and format:lower() == "onnx" then
    return M.model(file, value, options.external)
  elseif is_pretrained and not format then
    return registry.get("saver of a pretrained model").save(file, value, options.external)
  end
  local hint = is_pretrained and "; a name without an extension makes a folder, with its tokenizer and settings" or ""
  text.fail('%s: a model is saved as .onnx, or with {engine = "onnx"}%s', file.name, hint)
end

return M
