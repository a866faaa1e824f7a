-- ts.save: tensors, variables, datasets and tables of them, to a file or a string.
local core = require("tshell.core")
local engines = require("tshell.dataset.engines")
local kinds = require("tshell.base.kinds")
local output = require("tshell.dataset.output")
local registry = require("tshell.base.registry")
local remarks = require("tshell.dataset.remarks")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")
local variable = require("tshell.dataset.variable")

---@class ts
local M = {}

local function note_hidden_labels(v, file)
  local labels = v.coords[v.name]
  if labels and require("tshell.dataset.diff").differ(variable.spec(labels), variable.spec(v)) then
    local message = "%s: the coordinate '%s' is left out, since the variable has its name: rename the variable"
    remarks.add(message:format(file.name, v.name))
  end
end

-- A lone value becomes a dataset too. A variable brings its coordinates.
local function as_dataset(value, file)
  local build = require("tshell.dataset.build")
  local whole = require("tshell.dataset.dataset").is_dataset(value) or build.is_group(value)
  local name = not whole and (variable.is_variable(value) and value.name or "__values__")
  if value == nil then
    file:fail("/", "there is nothing to save")
  elseif variable.is_variable(value) then
    note_hidden_labels(value, file)
  end
  return file:call("/", build.dataset, whole and value or { [name] = value }), name
end

local function note_losses(top, file, target)
  if target.note_names then
    target.note_names(top, file.name)
  elseif top.has_attributes and not target.conventions and not target.has_attributes then
    remarks.add(("%s was written without attributes, which its format cannot hold"):format(file.name))
  end
end

-- Without a destination, it gives the file as a string.
local function write(job, destination)
  local file, target, written = job.file, job.target, nil
  local top = require("tshell.dataset.plan").of(job.ds, file, target, job.options)
  top.chosen = job.lone
  local function fill(into)
    job.writer.write(into, top, job.options, target)
  end
  if not destination then
    written = file:call("/", output.in_memory, fill)
  elseif target.is_folder then
    file:call("/", job.writer.write_folder, destination, top, target)
  else
    file:call("/", output.replace, destination.transaction, fill)
  end
  note_losses(top, file, target)
  return written
end

local function specs_of(ds)
  local specs = {}
  for _, member in require("tshell.dataset.dataset").descendants(ds) do
    specs[#specs + 1] = variable.is_variable(member) and variable.spec(member) or nil
  end
  return specs
end

local function foresee_all(ds)
  local arrays = {}
  for _, spec in ipairs(specs_of(ds)) do
    arrays[#arrays + 1] = spec.array
  end
  return require("tshell.dataset.passes").foresee(arrays)
end

local function save_to_path(job)
  local file, options = job.file, job.options
  local changes = (options.region or options.append) and true or false
  local destination <close> =
    file:call("/", require("tshell.dataset.destination").begin, file.path, changes, job.target.is_folder or false)
  if options.region or options.append and destination.exists then
    require("tshell.dataset.change")(job.ds, file, options, destination)
  else
    write(job, destination)
    file:call("/", destination.require_current, destination, variable.files_of_all(specs_of(job.ds)))
  end
  file:call("/", destination.commit, destination)
end

local function target_file(path)
  local is_bucket = type(path) == "string" and require("tshell.base.url").is_bucket(path)
  if path ~= nil and type(path) ~= "string" or path and source.is_url(path) and not is_bucket then
    text.fail(
      "the path must name a local file or an object in a bucket, or be nil for a string; not %s",
      type(path) == "string" and "a URL of another kind" or core.type_phrase(path)
    )
  end
  local file = source.new(path and path:gsub("(.)/+$", "%1") or { bytes = "" })
  file.is_string = not path
  if is_bucket then
    file.path = file:call("/", file.address, file) -- transactions take either
  end
  return file
end

local function job_for(file, options)
  file:settle()
  local engine = engines.for_writing(file.path, options)
  local writer = require(engine.writer)
  source.check_kinds(
    options,
    { level = "integer", chunks = "table", shards = "table", encoding = "table", delimiter = "string" }
  )
  local target = file:call("/", writer.target, engine.name, file.name, options)
  return { file = file, options = options, writer = writer, target = target }
end

--- Saves a tensor, a variable, a dataset, a model, a plot or a table of name = value, in the format that the extension
--- names. An existing file is replaced only once the new one is complete. With nil for the path, it gives the file's
--- bytes as a string. HDF5, netCDF and Zarr take the options `compress`, `level`, `chunks`, `unlimited`, `encoding`,
--- `append` and `region`, and Zarr also `shards`. `resume` continues a save that was stopped, and `distributed` shares
--- the computing among MPI ranks. ONNX takes `external`, and for a compiled function `inputs`.
---@param path? string
---@param value any
---@param options? table `engine`, and those of the format
---@return string?
---@usage ts.save("x.h5", {a = ts.ones({2, 3})}); return ts.open("x.h5").a.shape --> (2, 3)
function M.save(path, value, options)
  local _ <close> = core.on_host()
  options = type(options) == "boolean" and { compress = options } or options or {}
  local file = target_file(path)
  local kind = (path or ""):lower():find("%.onnx$") and "model" or kinds.class_name(value)
  local saver = kind and registry.get("saver of a " .. kind)
  if saver then
    return saver.save(file, value, options)
  end
  if type(options) == "table" and (options.resume ~= nil or options.distributed ~= nil) then
    return registry.get("saver as a job")(path, value, options)
  end
  local noticed <close> = remarks.collect()
  local job = job_for(file, options)
  job.ds, job.lone = as_dataset(value, file)
  local _ <close> = foresee_all(job.ds)
  if path then
    save_to_path(job)
    return noticed:show()
  elseif options.region then
    file:fail("/", "a region needs a file to be written to")
  end
  local bytes = write(job)
  noticed:show()
  return bytes
end

-- For a long job, which should not learn only at its end that its results cannot be saved.
function M.require_savable(path, options)
  local file = target_file(path)
  local is_folder = job_for(file, options).target.is_folder
  if is_folder then
    file:call("/", registry.get("folders of stores").require_replaceable, file.path)
  end
  local kind = core.file_kind(file.path)
  if kind and kind ~= (is_folder and "folder" or "file") then
    file:fail("/", ("that is a %s, and is left as it is"):format(kind))
  elseif kind and not core.is_writable(file.path) then
    file:fail("/", "permission denied")
  end
end

return M
