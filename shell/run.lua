-- tshell run: its options.
local options = require("tshell.shell.options")

local HELP = [[
tshell run MODEL|FOLDER... [OPTION...]

Runs ONNX models. With no inputs, a model runs on plausible ones. A folder holds model.onnx and
test_data_set_N/, or an inputs.json, and is checked against its expected outputs.

  -i FILE           inputs from a file of arrays, by name; a lone array is the next input
  -i NAME=FILE      one input, from a file that has one array or has that name
  --dim NAME=N      a named size, for inputs that are made up; also batch=N and INPUT:AXIS=N
  -o FILE           write the outputs, by name
  --expect FILE     compare the outputs with these arrays
  --rtol R          relative tolerance (1e-3)
  --atol A          absolute tolerance (1e-7)
  -v 0|1|2|4        0: verdicts; 1: each node; 2: also save every output; 4: also in subgraphs
  --dump DIR        where -v 2 saves (outputs/NAME/)
  --graph json|dot  write the graph to standard output
  --fail-fast       stop at unsupported operators, and at the first failure
  --check-finite    fail at the first node that makes a NaN or an infinity, unless it is a mask
  --profile         show where a warm run spends its time
  --trace FILE      write that as a Chrome trace
  --bench N         time N runs
  --json            write the results as JSON
  --no-optimize     run each node as the file has it
  --channel-block N 8 or 16, for a model that ONNX Runtime has optimised for one processor
  --threads N, --device D]]

local KINDS = {
  ["-i"] = "value", ["-o"] = "value", ["-v"] = "value", ["--dim"] = "value", ["--expect"] = "value",
  ["--rtol"] = "value", ["--atol"] = "value", ["--dump"] = "value", ["--graph"] = "value", ["--bench"] = "value",
  ["--fail-fast"] = "flag", ["--json"] = "flag", ["--no-optimize"] = "flag",
  ["--check-finite"] = "flag", ["--profile"] = "flag", ["--trace"] = "value", ["--channel-block"] = "value",
}

local single = options.single

local function positive(word)
  return word:find("^%d+$") and tonumber(word) > 0 and math.tointeger(tonumber(word))
end

local function among(choices)
  return function(word)
    return choices[word]
  end
end

local function read_sizes(words)
  local sizes = {}
  for _, word in ipairs(words) do
    local name, length = word:match("^(.+)=(%d+)$")
    sizes[name or options.refuse("--dim takes NAME=N, not '%s'", word)] = tonumber(length)
  end
  return sizes
end

local function all_are_files(names)
  for _, name in ipairs(names) do
    if require("tshell.core").file_kind(name) ~= "file" then
      return false
    end
  end
  return true
end

local function check_combination(parsed, settings)
  if #parsed == 0 or #parsed > 1 and settings.output then
    options.refuse(#parsed == 0 and "run needs a model or a folder" or "-o takes the outputs of one model")
  elseif #settings.inputs > 0 and next(settings.sizes) then
    options.refuse("--dim is for inputs that are made up, and -i gives real ones")
  end
  if settings.dump and settings.verbosity < 2 and not settings.graph then
    options.refuse("--dump has no effect with -v %d: it is for -v 2, -v 4 and --graph", settings.verbosity)
  end
  if (settings.rtol or settings.atol) and #settings.expect == 0 and all_are_files(parsed) then
    options.refuse("--rtol and --atol have no effect without --expect or a folder")
  end
  for _, name in ipairs(#settings.inputs + #settings.expect + #parsed["--dim"] > 0 and parsed or {}) do
    if require("tshell.core").file_kind(name) == "folder" then
      options.refuse("%s is a folder, which brings its own inputs and outputs", name)
    end
  end
end

return options.command(HELP, KINDS, function(parsed)
  local settings = {
    inputs = parsed["-i"], expect = parsed["--expect"], sizes = read_sizes(parsed["--dim"]),
    output = options.local_path(parsed, "-o"), dump = options.local_path(parsed, "--dump"),
    rtol = options.tolerance(parsed, "--rtol"),
    atol = options.tolerance(parsed, "--atol"),
    bench = single(parsed, "--bench", "a positive integer", positive),
    graph = single(parsed, "--graph", "json or dot", among({ json = "json", dot = "dot" })),
    verbosity = single(parsed, "-v", "0, 1, 2 or 4", among({ ["0"] = 0, ["1"] = 1, ["2"] = 2, ["4"] = 4 })),
    fail_fast = parsed["--fail-fast"], json = parsed["--json"], optimize = not parsed["--no-optimize"],
    check_finite = parsed["--check-finite"], profile = parsed["--profile"],
    trace = options.local_path(parsed, "--trace"),
    channel_block = single(parsed, "--channel-block", "8 or 16", among({ ["8"] = 8, ["16"] = 16 })),
  }
  settings.verbosity = settings.verbosity or settings.dump and not settings.graph and 2 or 0
  check_combination(parsed, settings)
  return require("tshell.onnx.runner").run(parsed, settings) == 0 and 0 or 1
end)
