-- tshell quantize: a model in integers.
local model_files = require("tshell.shell.model_files")
local options = require("tshell.shell.options")
local ts = require("tshell")
local values = require("tshell.onnx.values")

local HELP = [[
tshell quantize MODEL -o OUT [OPTION...]

Quantises a model, and prints what became of each layer.

  --to T            int8 (the default), which needs samples; int8_dynamic; int4 or int8_weights
  -i FILE           samples: a file with an array for each input, whose first axis runs over them
  -i NAME=FILE      those of one input, from a file that has one array or has that name
  --max-error E     the most that the outputs' relative RMS error may be; some layers then stay in float
  --method M        how int8 finds its ranges: minmax (the default), percentile or entropy
  --block-size N    for int4 and int8_weights: 16, 32 (the default), 64, 128 or 256
  --keep NODES      nodes to leave in float, by name, pattern or operator; may be repeated
  -q                print nothing]]

local KINDS = { ["-q"] = "flag" }
for name in ("-o -i --to --max-error --method --block-size --keep"):gmatch("%S+") do
  KINDS[name] = "value"
end

local function choice(parsed, name, words)
  return options.single(parsed, name, "one of " .. words, function(word)
    return require("tshell.base.text").set_of(words:gsub(",", ""))[word] and word
  end)
end

-- A file of just one array needs no name for it.
local function array_in(opened, name)
  if getmetatable(opened) == require("tshell.core").tensor_metatable then
    return opened
  end
  local members = values.members(ts.dataset(opened))
  local first = next(members)
  return members[name] or members[values.plain_name(name)] or first and not next(members, first) and members[first]
end

local function samples_from(m, words)
  local samples = {}
  for _, word in ipairs(words) do
    local name, path = word:match("^(.-)=(.+)$")
    if not m.inputs[name or ""] then
      name = #m.inputs == 1 and m.inputs[1].name
      path = word
    end
    local opened = ts.open(path)
    if not name and #words == 1 then
      return opened
    elseif not name then
      options.refuse("with several files of samples, each is given as -i NAME=FILE")
    elseif samples[name] then
      options.refuse("the samples of '%s' are given twice", name)
    end
    local printable = require("tshell.base.url").printable
    samples[name] = array_in(opened, name) or error(("%s has no array '%s'"):format(printable(path), name), 0)
  end
  return next(samples) and samples or nil
end

return options.command(HELP, KINDS, function(parsed)
  local settings = {
    to = choice(parsed, "--to", "int8, int8_dynamic, int4, int8_weights") or "int8",
    method = choice(parsed, "--method", "minmax, percentile, entropy"),
    max_error = options.tolerance(parsed, "--max-error"),
    block_size = math.tointeger(choice(parsed, "--block-size", "16, 32, 64, 128, 256")),
    keep = parsed["--keep"],
  }
  if not parsed["-i"][1] and (settings.to == "int8" or settings.max_error) then
    options.refuse("%s needs samples: give -i FILE", settings.max_error and "--max-error" or "calibration for int8")
  end
  local m, out = model_files("quantize", parsed)
  settings.calibration = samples_from(m, parsed["-i"])
  local q = m:quantize(settings)
  ts.save(out, q)
  if not parsed["-q"] then
    print(q.report)
  end
  return 0
end)
