-- A training run on disk: one safetensors file, which is replaced in one transaction.
--
--   run                 JSON as bytes: the `format`, the `identity` of the run, its `start`, seed and steps
--   weights/NAME        every parameter and buffer that training can change
--   optimiser/NAME      its state_dict
--   history/NAME        float64
local core = require("tshell.core")
local json = require("tshell.base.json")
local start = require("tshell.train.start")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")
local ts = require("tshell")

local M = {}

local FORMAT = 1

--- The tensors that training changes, by name: those that are trained, and the buffers of layers.
---@param net table
---@return table<string, Tensor>
function M.weights_of(net)
  local weights = {}
  for _, entry in ipairs(tree.trainable(net)) do
    weights[entry.path] = entry.value
  end
  for _, node in ipairs(tree.nodes(net)) do
    for key in pairs(node.own.buffers or {}) do
      weights[node.prefix .. key] = node.own.fields[key]
    end
    local of_model = node.own.learnable and node.own.learnable()
    for _, name in ipairs(of_model and of_model.statistics or {}) do
      weights[node.prefix .. name] = of_model.get(name)
    end
  end
  return weights
end

--- Waits until no other run uses a checkpoint. The result must be closed. It is not the turn of the file itself, which
--- each save takes.
---@param path string
---@return userdata
function M.take_turn(path)
  local file = require("tshell.dataset.source").new(path)
  return file:call("/", core.take_turn, file.location .. ".run")
end

local function add_section(all, section, values)
  for name, value in pairs(values) do
    all[section .. "/" .. name] = value
  end
end

---@param run table see fit.lua
function M.save(run)
  local about = { format = FORMAT, identity = run.identity, seed = tostring(run.seed), steps = run.steps }
  about.start = run.start
  about.optimiser = tostring(run.optimiser)
  local all = { run = core.from_string(json.encode(about)) }
  add_section(all, "weights", M.weights_of(run.net))
  add_section(all, "optimiser", run.optimiser:state_dict(run.net))
  for name, values in pairs(run.history) do
    all["history/" .. name] = core.tensor(values, "float64", "cpu")
  end
  all.sums = core.tensor({ run.loss_sum, run.weight_sum }, "float64", "cpu")
  ts.save(run.checkpoint, all, { engine = "safetensors" })
end

local function read_sections(path)
  local file <close> = ts.open(path, { decode = false })
  local sections = { weights = {}, optimiser = {}, history = {} }
  for name, value in pairs(require("tshell.nn.weights").read(file)) do
    local section, inner = name:match("^(%a+)[/.](.*)$")
    if sections[section] then
      sections[section][inner] = value
    else
      sections[name] = value
    end
  end
  return sections
end

local function read_about(path, saved)
  local is_json, about = false, nil
  if saved.run and saved.sums then
    is_json, about = core.try(json.decode, core.to_string(core.to(saved.run, "cpu")))
  end
  if not is_json or type(about) ~= "table" or type(about.identity) ~= "table" then
    text.fail("%s is not a checkpoint of ts.fit, so it is left as it is: name another file", path)
  elseif about.format ~= FORMAT then
    text.fail("%s has format %s, and this tshell reads format %d: use a later one", path, about.format, FORMAT)
  end
  return about
end

local function refuse(run, what)
  text.fail("%s is of another run, with %s: name another file, or give resume = false", run.checkpoint, what)
end

local function require_same_run(run, about, saved)
  for _, name in ipairs(text.sorted_keys(run.identity)) do
    if about.identity[name] ~= run.identity[name] and (name == "data" or name == "nodes") then
      refuse(run, "other " .. name)
    elseif about.identity[name] ~= run.identity[name] then
      refuse(run, ("%s %s and not %s"):format(name, about.identity[name], run.identity[name]))
    end
  end
  if about.steps > run.epochs * run.steps_in_epoch then
    refuse(run, "more than " .. text.count(run.epochs, "epoch"))
  end
  local weights = M.weights_of(run.net)
  for name, x in pairs(weights) do
    if not saved.weights[name] or saved.weights[name].shape ~= x.shape then
      refuse(run, ("no weight '%s' of shape %s"):format(name, x.shape))
    end
  end
  for name in pairs(saved.weights) do
    if not weights[name] then
      refuse(run, ("the further weight '%s'"):format(name))
    end
  end
  local changed = start.first_changed(run.start, about.start or {}, saved.weights)
  if changed then
    refuse(run, ("other values of the weight '%s' at its start"):format(changed))
  end
  return weights
end

--- Puts a run where its checkpoint has it. It raises before it changes anything if that is of another run.
---@param run table
function M.restore(run)
  local is_read, saved = core.try(read_sections, run.checkpoint)
  if not is_read then
    text.fail("%s. The run cannot go on from that checkpoint: resume = false starts it afresh", saved)
  end
  local about = read_about(run.checkpoint, saved)
  for name, x in pairs(require_same_run(run, about, saved)) do
    x["..."] = core.to(saved.weights[name], x.device)
  end
  if about.optimiser ~= tostring(run.optimiser) then
    core.notice(text.printable(("%s was trained with %s so far"):format(run.checkpoint, about.optimiser)))
  end
  run.optimiser:load_state_dict(run.net, saved.optimiser)
  for name, values in pairs(saved.history) do
    run.history[name] = core.totable(values)
  end
  for name, digest in pairs(about.start or {}) do
    run.start[name] = run.start[name] or digest -- a net that has been trained no longer tells
  end
  run.seed = math.tointeger(tonumber(about.seed))
  run.steps = about.steps
  run.loss_sum = saved.sums[0]
  run.weight_sum = saved.sums[1]
end

return M
