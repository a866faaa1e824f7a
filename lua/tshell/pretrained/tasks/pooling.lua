-- From the states of a text's tokens to its embedding, as the files of sentence-transformers describe that.
-- modules.json lists the steps: the model itself, pooling, and perhaps dense layers and normalising.
local folders = require("tshell.pretrained.folder")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")
local ts = require("tshell")

local M = {}

-- Each takes the states, (texts, tokens, features), and a mask of floats, (texts, tokens, 1), padded on the right.
local MODES = {}

function MODES.cls(states)
  return states[":, 0"]
end

function MODES.max(states, mask)
  return ts.where(mask:greater(0), states, -math.huge):max(1)
end

function MODES.mean(states, mask)
  return (states * mask):sum(1) / mask:sum(1):maximum(1e-9)
end

function MODES.mean_sqrt_len_tokens(states, mask)
  return (states * mask):sum(1) / mask:sum(1):maximum(1e-9):sqrt()
end

local function counted(mask)
  return mask * ts.ones_like(mask):cumsum(1)
end

function MODES.weightedmean(states, mask)
  return MODES.mean(states, counted(mask))
end

function MODES.lasttoken(states, mask)
  local places = counted(mask)
  return ts.where(places:equal(places:max(1, true)), states, 0):sum(1)
end

-- Older files have a switch for each mode. The results of several are joined in this order.
local SWITCHES = {
  { "cls_token", "cls" }, { "max_tokens", "max" }, { "mean_tokens", "mean" },
  { "mean_sqrt_len_tokens", "mean_sqrt_len_tokens" }, { "weightedmean_tokens", "weightedmean" },
  { "lasttoken", "lasttoken" },
}

local function modes_of(settings)
  local modes = settings.pooling_mode or {}
  modes = type(modes) == "string" and { modes } or modes
  for _, switch in ipairs(settings.pooling_mode and {} or SWITCHES) do
    if settings["pooling_mode_" .. switch[1]] then
      table.insert(modes, switch[2])
    end
  end
  for _, mode in ipairs(modes) do
    if not MODES[mode] then
      refuse("its pooling_mode '%s' is not supported", text.printable(mode))
    end
  end
  return #modes > 0 and modes or refuse("its pooling has no mode")
end

---@param x Tensor (texts, features)
---@return Tensor
function M.normalized(x)
  return x / x:square():sum(1, true):sqrt():maximum(1e-12)
end

local ACTIVATIONS = { Tanh = "tanh", ReLU = "relu", GELU = "gelu", Sigmoid = "sigmoid", Identity = "positive" }

local function dense_weights_in(folder, place)
  return folder.has(place .. "/model.safetensors") and place .. "/model.safetensors" or place .. "/pytorch_model.bin"
end

local function dense_step(folder, place, settings)
  local class = settings.activation_function or "Tanh"
  local activation = ACTIVATIONS[class:match("[^.]*$")]
    or refuse("its activation_function '%s' is not supported", class)
  if settings.use_residual then
    refuse("%s: use_residual is not supported", place)
  end
  local file <close> = ts.open(folder.path_of(dense_weights_in(folder, place)))
  local weight = file["linear.weight"]:read():astype("float32")
  local bias = file:has("linear.bias") and file["linear.bias"]:read():astype("float32") or 0
  return function(x)
    return ts[activation](x:matmul(weight.T) + bias)
  end
end

local function modules_of(folder)
  local modules = folders.settings(folder, "modules.json")
  for _, module in ipairs(modules) do
    module.kind = module.type:match("^sentence_transformers%..-([^.]*)$") or module.type
    if module.path ~= "" and not folders.is_inside(module.path) then
      refuse("modules.json: the path '%s' is not inside the folder", text.printable(module.path))
    end
  end
  return modules
end

--- The files that modules.json leads to.
---@param folder table
---@return string[]
function M.files(folder)
  local files = {}
  for _, module in ipairs(modules_of(folder)) do
    if (module.kind == "Pooling" or module.kind == "Dense") and folder.files[module.path .. "/config.json"] then
      table.insert(files, module.path .. "/config.json")
    end
    if module.kind == "Dense" then
      table.insert(files, dense_weights_in(folder, module.path))
    end
  end
  return files
end

local function settings_of(folder, module)
  local name = module.path .. "/config.json"
  local settings = folders.settings(folder, name)
  if not settings then
    folder.lacks(name)
    refuse("modules.json needs %s, which is missing", text.printable(name))
  end
  return settings
end

local function add_module(recipe, folder, module)
  if module.kind == "Pooling" then
    local settings = settings_of(folder, module)
    recipe.modes = modes_of(settings)
    recipe.skips_prompt = settings.include_prompt == false
  elseif module.kind == "Dense" then
    table.insert(recipe.steps, dense_step(folder, module.path, settings_of(folder, module)))
  elseif module.kind == "Normalize" then
    table.insert(recipe.steps, M.normalized)
  elseif module.kind ~= "Transformer" then
    refuse("modules.json: the module '%s' is not supported", text.printable(module.type))
  end
end

-- GGUF numbers them.
local GGUF_MODES = { "mean", "cls", "lasttoken" }

--- The pooling `modes`, the `steps` after them, the `longest` text, the `prompts` by name and the `usual_prompt`, and
--- whether it `skips_prompt` in pooling and `lowers` the text. Without such files, it is what sentence-transformers
--- assumes: the last token of a language model, and otherwise the mean.
---@param about table
---@return table
function M.recipe(about)
  local class = (about.config.architectures or {})[1] or ""
  local recipe = { modes = { class:find("ForCausalLM$") and "lasttoken" or "mean" }, steps = {}, prompts = {} }
  local folder = about.folder
  if not folder then
    recipe.modes[1] = GGUF_MODES[about.config.pooling_type] or recipe.modes[1]
    return recipe
  elseif folder.has("modules.json") == nil then
    folder.lacks("modules.json, which would tell how to pool")
  end
  for _, module in ipairs(folder.has("modules.json") and modules_of(folder) or {}) do
    add_module(recipe, folder, module)
  end
  local limits = folders.settings(folder, "sentence_bert_config.json") or {}
  local prompting = folders.settings(folder, "config_sentence_transformers.json") or {}
  recipe.longest = limits.max_seq_length
  recipe.lowers = limits.do_lower_case
  recipe.prompts = prompting.prompts or {}
  recipe.usual_prompt = prompting.default_prompt_name
  return recipe
end

---@param recipe table
---@param states Tensor (texts, tokens, features)
---@param mask Tensor (texts, tokens)
---@return Tensor
function M.apply(recipe, states, mask)
  local pooled = {}
  for i, mode in ipairs(recipe.modes) do
    pooled[i] = MODES[mode](states, mask:astype("float32")["..., None"])
  end
  local x = ts.concat(pooled, 1)
  for _, step in ipairs(recipe.steps) do
    x = step(x)
  end
  return x
end

return M
