-- The forms in which a folder has its model. A variant has one of these files:
--
--   model     an ONNX export, perhaps with its `encoder`. onnx/model.onnx is "onnx", and onnx/model_q4.onnx "q4"
--   weights   "safetensors" or "pytorch", for a graph that tshell builds
--   gguf      NAME-Q4_0.gguf is "Q4_0"
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")

local M = {}

local PREFERRED = { "onnx", "safetensors", "pytorch" }

-- The better first: a merged decoder has a cache.
local STEMS = { "model", "decoder_model_merged", "decoder_model" }

local WEIGHTS = {
  safetensors = { "model.safetensors", "model.safetensors.index.json" },
  pytorch = { "pytorch_model.bin", "pytorch_model.bin.index.json" },
}

local function add_exports(found, folder, names, place, stem)
  for _, name in ipairs(names) do
    local suffix = name:match("^" .. place .. stem .. "(.*)%.onnx$")
    local variant = suffix == "" and "onnx" or suffix and suffix:match("^[_.-]([^/]+)$")
    if variant and not variant:find("^merged") and not found[variant] then
      local encoder = place .. "encoder_model" .. suffix .. ".onnx"
      found[variant] = { model = name, encoder = stem ~= "model" and folder.files[encoder] and encoder or nil }
    end
  end
end

-- Of a file in several parts, the first stands for all.
local function add_gguf(found, name)
  local stem = name:match("([^/]*)%.gguf$")
  if not stem or stem:find("^mmproj") then
    return
  end
  stem = stem:gsub("%-00001%-of%-%d+$", "")
  local short = stem:match("[^.-]*$")
  if not stem:find("%-%d+%-of%-%d+$") then
    found[found[short] and stem or short] = { gguf = name }
  end
end

local function variants_in(folder)
  local found = {}
  local names = text.sorted_keys(folder.files)
  for _, stem in ipairs(STEMS) do
    add_exports(found, folder, names, "", stem)
    add_exports(found, folder, names, "onnx/", stem)
  end
  for variant, files in pairs(WEIGHTS) do
    for _, name in ipairs(files) do
      found[variant] = found[variant] or folder.files[name] and { weights = name }
    end
  end
  for _, name in ipairs(names) do
    add_gguf(found, name)
  end
  if not next(found) then
    for _, name in ipairs(names) do
      if name:find("^[^/]*%.onnx$") or name:find("^onnx/[^/]*%.onnx$") then
        found[name:match("([^/]*)%.onnx$")] = { model = name }
      end
    end
  end
  return found
end

local function refuse_empty(folder)
  folder.lacks("its weights")
  for _, name in ipairs(text.sorted_keys(folder.files)) do
    if name:find("%.incomplete$") or name:find("%.part$") or name:find("%.crdownload$") then
      refuse("it is only partly downloaded: %s is unfinished", text.printable(name))
    end
  end
  refuse("it has no model: no model.safetensors, pytorch_model.bin, ONNX file or GGUF file")
end

---@param folder table
---@param wanted? string
---@param has_config boolean
---@return table
function M.choose(folder, wanted, has_config)
  local found = variants_in(folder)
  local names = text.sorted_keys(found)
  if #names == 0 then
    refuse_empty(folder)
  end
  local listed = text.printable(table.concat(names, ", "))
  if wanted then
    for _, name in ipairs(names) do
      if name:lower() == wanted:lower() then
        return found[name]
      end
    end
    folder.lacks(("the variant '%s'"):format(wanted))
    refuse("it has no variant '%s' (it has: %s)", text.printable(wanted), listed)
  end
  for _, name in ipairs(has_config and PREFERRED or {}) do
    if found[name] then
      return found[name]
    end
  end
  if #names > 1 and not found.onnx and not found.safetensors then
    refuse('it has several variants: pick one of %s, as in {variant = "%s"}', listed, text.printable(names[1]))
  end
  return found.onnx or found.safetensors or found[names[1]]
end

return M
