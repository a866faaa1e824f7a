-- The work of `tshell run`: models and folders are run, judged and reported.
local cases = require("tshell.onnx.cases")
local core = require("tshell.core")
local json = require("tshell.base.json")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")
local trace = require("tshell.onnx.trace")
local ts = require("tshell")
local url = require("tshell.base.url")
local values = require("tshell.onnx.values")

local M = {}

local function wanted_names(m, case)
  local names, taken, reached = {}, {}, core.model_reach(private.handle(m))
  local function want(name)
    local blocked = not reached[name] and core.model_find(private.handle(m), name)
    names[#names + 1], taken[name] = not (taken[name] or blocked) and name or nil, true
  end
  for _, port in ipairs(m.outputs) do
    want(port.name)
  end
  for _, entry in ipairs(case.expected) do
    want(entry[1])
  end
  return names, reached
end

local function dump_folder(job, case)
  local s = job.settings
  if s.verbosity < 2 then
    return nil
  end
  local folder = job.folder .. (case.name and "/" .. case.name or "")
  core.make_folder(folder)
  return folder
end

local function run_case(job, case, names)
  local s = job.settings
  if s.verbosity == 0 and not s.graph then
    return job.model:run(case.inputs, { outputs = names })
  end
  local watcher <close> = trace.new(s.verbosity > 0 and job.say or nil, dump_folder(job, case))
  job.seen = watcher.seen
  for name, x in pairs(case.inputs) do
    job.seen[name] = core.is_tensor(x) and { dtype = (job.model.inputs[name] or x).dtype, shape = x.shape } or nil
  end
  return watcher:run(job.model, case.inputs, names, s.verbosity == 4)
end

local function time_runs(job, case, names)
  local times = {}
  for i = 0, job.settings.bench do
    local start = ts.now()
    job.model:run(case.inputs, { outputs = names })
    if job.model.device ~= "cpu" then
      ts.gpu.synchronize(job.model.device)
    end
    times[i] = ts.now() - start
  end
  table.sort(times)
  return {
    runs = #times,
    median = (times[(#times + 1) // 2] + times[#times // 2 + 1]) / 2,
    least = times[1],
    most = times[#times],
  }
end

local function summarize(names, given)
  local list = json.list()
  for i, name in ipairs(names) do
    local x = given[name]
    list[i] = core.is_tensor(x) and { name = name, dtype = x.dtype, shape = x.shape }
      or { name = name, holds = values.describe(x) }
  end
  return list
end

local function save_outputs(path, outputs)
  local arrays = {}
  for name, value in pairs(outputs) do
    trace.flatten(arrays, name, value)
  end
  local only = next(arrays)
  ts.save(path, path:find("%.npy$") and only and not next(arrays, only) and arrays[only] or arrays)
end

local function check_finite(job, case)
  local found = job.model:find_nonfinite(case.inputs)
  if found then
    table.insert(job.result.faults, (case.name and case.name .. ": " or "") .. tostring(found))
    job.result.nonfinite = job.result.nonfinite or setmetatable(found, nil)
  end
end

local function profile(job, case)
  local made = job.model:profile(case.inputs)
  job.profile = job.settings.profile and made
  job.result.profile = job.profile and require("tshell.onnx.debug.profile").facts(made) or nil
  if job.settings.trace then
    made:trace(job.settings.trace)
  end
end

local function judge_case(job, case)
  local result, s = job.result, job.settings
  local names, reached = wanted_names(job.model, case)
  job.inputs = case.invented and case.inputs or nil
  if s.check_finite then
    check_finite(job, case)
  end
  local outputs = run_case(job, case, names)
  job.outputs, job.judged = outputs, job.judged or #case.expected > 0
  result.inputs, result.outputs = summarize(text.sorted_keys(case.inputs), case.inputs), summarize(names, outputs)
  for _, entry in ipairs(case.expected) do
    local fault = reached[entry[1]] and require("tshell.onnx.judge").fault(outputs[entry[1]], entry[2], s)
    if fault then
      table.insert(result.faults, ("%soutput '%s': %s"):format(case.name and case.name .. ": " or "", entry[1], fault))
    end
  end
  result.bench = s.bench and time_runs(job, case, names)
  if s.profile or s.trace then
    profile(job, case)
  end
  if s.output then
    save_outputs(s.output, outputs)
  end
end

local function find(name)
  local path = require("tshell.dataset.source").expand(name):gsub("(.)/+$", "%1")
  for _, other in ipairs(not path:find("/") and { path, "models/" .. path, "models/" .. path .. ".onnx" } or {}) do
    if core.file_kind(other) then
      return other
    end
  end
  return path
end

local function open_model(path, settings)
  local file <close> = require("tshell.dataset.source").new(path)
  if require("tshell.dataset.engines").for_reading(file).holds ~= "model" then
    text.fail("%s: that is a file of arrays, not a model", file.name)
  end
  local options = { optimize = settings.optimize, channel_block = settings.channel_block, engine = "onnx" }
  return require("tshell.dataset.open").open(path, options)
end

local function run_target(job)
  local s, path, readers = job.settings, job.path, nil
  job.judged = core.file_kind(path) == "folder"
  if job.judged then
    path, readers = cases.in_folder(path)
  end
  job.model = open_model(path, s)
  job.result.unsupported = json.list(job.model.unsupported)
  if #job.model.unsupported > 0 then
    table.insert(job.result.faults, "unsupported operators: " .. table.concat(job.model.unsupported, ", "))
  end
  for _, read in ipairs(readers or { cases.from_files }) do
    if not s.fail_fast or #job.result.faults == 0 then
      local case = read(job.model, s)
      judge_case(job, case)
      if readers and #case.expected == 0 then
        text.fail("%s: it has no expected outputs", job.path)
      end
    end
  end
end

local function say_values(job)
  local rows = {}
  for _, port in ipairs(job.inputs and job.model.inputs or {}) do
    io.stderr:write(
      text.printable(("made-up input %s: %s"):format(port.name, values.describe(job.inputs[port.name]))),
      "\n"
    )
  end
  for _, port in ipairs(job.outputs and not job.judged and job.result.outputs or {}) do
    local value = job.outputs[port.name]
    table.insert(
      rows,
      {
        text.printable(port.name),
        core.is_tensor(value) and require("tshell.show.value").brief(value) or values.describe(value),
      }
    )
  end
  for _, line in ipairs(text.columns(rows, "")) do
    job.say(line)
  end
end

local function report(job, alone)
  local result, bench = job.result, job.result.bench
  local problems = text.printable(table.concat(result.faults, "; "))
  if alone then
    say_values(job)
  end
  if job.judged or not alone then
    job.say(
      ("%s %s%s"):format(
        result.passed and "PASS" or "FAIL",
        text.printable(result.name),
        result.passed and "" or ": " .. problems
      )
    )
  elseif not result.passed then
    io.stderr:write("tshell: ", problems, "\n")
  end
  if job.profile then
    job.say(tostring(job.profile))
  end
  if bench then
    job.say(
      ("%s: median %s, least %s, most %s"):format(
        text.count(bench.runs, "run"),
        trace.duration(bench.median),
        trace.duration(bench.least),
        trace.duration(bench.most)
      )
    )
  end
end

local function write_graph(job)
  local graph, s = require("tshell.onnx.graph"), job.settings
  local described = graph.describe(job.model, job.seen)
  local written = graph.FORMATS[s.graph](described)
  if s.dump or s.verbosity >= 2 then
    core.make_folder(job.folder)
    trace.write(("%s/graph.%s"):format(job.folder, s.graph), written)
  end
  job.result.graph = s.graph == "json" and described or written
  if not s.json then
    print(written)
  end
end

local function job_for(name, settings, several, namer)
  local job = { settings = settings, path = find(name), result = { name = url.printable(name), faults = json.list() } }
  local stem = namer((url.printable(job.path):match("[^/]*$"):gsub("%.onnx$", "")))
  job.folder = settings.dump and not several and settings.dump or (settings.dump or "outputs") .. "/" .. stem
  -- Standard output is kept for what another program will read.
  local stream = (settings.json or settings.graph) and io.stderr or io.stdout
  function job.say(line)
    stream:write(line, "\n")
  end
  return job
end

--- Gives the number that failed, and the results.
---@param names string[] models and folders
---@param settings table as shell/run.lua makes them
---@return integer
---@return table[]
function M.run(names, settings)
  local results, failed, namer, job = json.list(), 0, trace.namer(), nil
  for i, name in ipairs(names) do
    job = job_for(name, settings, #names > 1, namer)
    local done, problem = pcall(run_target, job)
    job.result.faults[#job.result.faults + 1] = not done and url.printable_within(tostring(problem)) or nil
    job.result.passed, results[i] = #job.result.faults == 0, job.result
    failed = failed + (job.result.passed and 0 or 1)
    if job.model and settings.graph then
      write_graph(job)
    end
    report(job, #names == 1)
    local _ <close> = job.model
    if settings.fail_fast and failed > 0 then
      break
    end
  end
  if settings.json then
    print(json.encode({ passed = #results - failed, failed = failed, results = results }))
  elseif #names > 1 then
    job.say(("%d passed, %d failed"):format(#results - failed, failed))
  end
  return failed, results
end

--- For the C API. Raises with the reason unless the folder passes.
---@param folder string
---@param verbosity integer
---@param graph? string
---@param fail_fast boolean
function M.check_folder(folder, verbosity, graph, fail_fast)
  local settings = { inputs = {}, expect = {}, verbosity = verbosity, graph = graph, fail_fast = fail_fast }
  local failed, results = M.run({ folder }, settings)
  if failed > 0 then
    error(table.concat(results[1].faults, "; "), 0)
  end
end

return M
