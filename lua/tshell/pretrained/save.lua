-- Saves a pretrained model as a folder that opens as the same: its graph in ONNX, with copies of its settings and of
-- its tokenizer's files.
local core = require("tshell.core")
local folders = require("tshell.pretrained.folder")
local open = require("tshell.pretrained.open")
local private = require("tshell.onnx.private")
local save = require("tshell.onnx.write.save")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")

local M = {}

-- These names come first among the variants of a folder.
local function graphs_of(m, about)
  if about.encoder then
    return { { name = "encoder_model.onnx", model = about.encoder }, { name = "decoder_model_merged.onnx", model = m } }
  end
  return { { name = "model.onnx", model = m } }
end

local function read_settings(folder)
  local contents = {}
  for _, name in ipairs(open.settings_files(folder)) do
    contents[name] = folders.read(folder.path_of(name))
  end
  return contents
end

local function is_taken(path)
  local kind = core.file_kind(path)
  if kind and kind ~= "folder" then
    source.refuse("that is a %s, and is left as it is: a pretrained model is saved as a folder", kind)
  end
  return kind ~= nil and core.list_folder(path)[1] ~= nil
end

-- Gives false if another process has made the folder while this one waited for its turn.
local function write_new_folder(path, settings, graphs, external)
  local transaction <close>, name = core.transaction_begin(path)
  if is_taken(path) then
    return false
  end
  core.transaction_add_folder(transaction, name)
  for _, key in ipairs(text.sorted_keys(settings)) do
    save.add_file(transaction, name .. "/" .. key, { settings[key] })
  end
  for _, graph in ipairs(graphs) do
    save.add_model(transaction, name .. "/", graph.name, graph.model, external)
  end
  core.transaction_commit(transaction)
  return true
end

-- A graph beside the settings of another model would open, and give nonsense.
local function require_same_settings(path, settings)
  local found = read_settings(folders.at(path))
  for _, contents in ipairs({ settings, found }) do
    for _, name in ipairs(text.sorted_keys(contents)) do
      if found[name] ~= settings[name] then
        source.refuse("that folder is not this model's, since %s differs: name a new folder", text.printable(name))
      end
    end
  end
end

--- For ts.save. In a folder that has the model's settings already, only the graph is written.
---@param file table a source
---@param m table
---@param external? boolean
function M.save(file, m, external)
  local about = private.facts(m).pretrained
  if not about.folder then
    file:fail("/", "a model from a GGUF file has no settings to make a folder of: save its graph as NAME.onnx")
  end
  source.require_local(file.path)
  local settings, graphs = file:call("/", read_settings, about.folder), graphs_of(m, about)
  local is_new = not file:call("/", is_taken, file.path)
  if is_new and file:call("/", write_new_folder, file.path, settings, graphs, external) then
    return
  end
  file:call("/", require_same_settings, file.path, settings)
  for _, graph in ipairs(graphs) do
    save.model(source.new(file.path .. "/" .. graph.name), graph.model, external)
  end
end

return M
