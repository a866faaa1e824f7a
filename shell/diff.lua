-- tshell diff: how two files of arrays, or two models, differ.
local core = require("tshell.core")
local options = require("tshell.shell.options")
local text = require("tshell.base.text")
local ts = require("tshell")

local HELP = [[
tshell diff A B [--rtol R] [--atol A] [--json]

Compares two datasets or arrays: their members, dtypes, dimensions, attributes and decoded values.
Or two models: their inputs, outputs, nodes and weights.
Values must be equal, or within atol + rtol * |b|. NaN equals only NaN. The status is 1 if they differ.]]

local KINDS = { ["--rtol"] = "value", ["--atol"] = "value", ["--json"] = "flag" }

local function open(path)
  local opened = require("tshell.dataset.open").open_as_data(path)
  local is_model = require("tshell.onnx.model").is_model(opened)
  if is_model then
    return opened, true
  end
  return ts.dataset(core.is_tensor(opened) and { __values__ = opened } or opened), false
end

local function differences(paths, tolerance)
  local a, is_model = open(paths[1])
  local b, other_is_model = open(paths[2])
  if is_model ~= other_is_model then
    local printable = require("tshell.base.url").printable
    local model, other = paths[1], paths[2]
    if not is_model then
      model, other = other, model
    end
    error(("%s is a model, and %s is not"):format(printable(model), printable(other)), 0)
  end
  return (is_model and require("tshell.onnx.look.diff") or require("tshell.dataset.diff").datasets)(a, b, tolerance)
end

return options.command(HELP, KINDS, function(parsed)
  if #parsed ~= 2 then
    options.refuse("diff takes two files")
  end
  local tolerance = { rtol = options.tolerance(parsed, "--rtol") or 0, atol = options.tolerance(parsed, "--atol") or 0 }
  local found = differences(parsed, tolerance)
  if parsed["--json"] then
    local json = require("tshell.base.json")
    print(json.encode({ same = #found == 0, differences = json.list(found) }))
  end
  for _, entry in ipairs(parsed["--json"] and {} or found) do
    print(text.printable(("%s: %s"):format(entry.path, entry.difference)))
  end
  return #found == 0 and 0 or 1
end)
