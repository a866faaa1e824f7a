-- tshell diff: how two files of arrays differ.
local core = require("tshell.core")
local options = require("tshell.shell.options")
local text = require("tshell.text")
local ts = require("tshell")

local HELP = [[
tshell diff A B [--rtol R] [--atol A] [--json]

Compares two datasets or arrays: their members, dtypes, dimensions, attributes and decoded values.
Values must be equal, or within atol + rtol * |b|. NaN equals only NaN. The status is 1 if they differ.]]

local KINDS = { ["--rtol"] = "value", ["--atol"] = "value", ["--json"] = "flag", ["--help"] = "flag", ["-h"] = "flag" }

local function open(path)
  local opened = ts.open(path)
  if require("tshell.onnx.model").is_model(opened) then
    error(("%s: that is a model, and only files of arrays can be compared"):format(path), 0)
  end
  return ts.dataset(core.is_tensor(opened) and { __values__ = opened } or opened)
end

return function(words, first)
  local parsed = options.parse(words, first, KINDS)
  if parsed["--help"] or parsed["-h"] then
    print(HELP)
    return 0
  elseif #parsed ~= 2 then
    options.refuse("diff takes two files")
  end
  local tolerance = { rtol = options.tolerance(parsed, "--rtol") or 0, atol = options.tolerance(parsed, "--atol") or 0 }
  local found = require("tshell.io.diff").datasets(open(parsed[1]), open(parsed[2]), tolerance)
  if parsed["--json"] then
    local json = require("tshell.json")
    print(json.encode({ same = #found == 0, differences = json.list(found) }))
  end
  for _, entry in ipairs(parsed["--json"] and {} or found) do
    print(text.printable(("%s: %s"):format(entry.path, entry.difference)))
  end
  return #found == 0 and 0 or 1
end
