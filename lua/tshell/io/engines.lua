-- The table of file formats. A file is known by its content, and only written by its extension.
--
-- An engine `holds` a "dataset", a "tensor", a "model" or a "tokenizer". `probe(head, source)` tells whether a file
-- is its own. Its `reader` names a module with `open(source, options)`, and its `writer` one with
-- `write(output, plan, options)`; node.lua, output.lua and plan.lua tell what those give and get.
local core = require("tshell.core")
local source = require("tshell.io.source")
local text = require("tshell.text")

---@class ts.io
local M = {}

local function starts(pattern)
  return function(head)
    return head:find("^" .. pattern)
  end
end

-- The signature may follow a user block, whose size is a power of two from 512 on.
local function is_hdf5(_, file)
  local at = 0
  while at + 8 <= file:size() and (at <= 1 << 16 or file.path) do
    if file:read(at, 8) == "\137HDF\r\n\26\n" then
      return true
    end
    at = math.max(2 * at, 512)
  end
end

local function is_zip(head)
  return head:find("^PK\3\4") or head:find("^PK\5\6")
end

local function is_zipped_zarr(head, file)
  return is_zip(head) and require("tshell.io.formats.zarr_keys").root_in_archive(file)
end

local function is_onnx(kind)
  return function(head)
    return core.onnx_probe(head) == kind
  end
end

local function is_tokenizer(head, file)
  local has_entry = head:find('"added_tokens"%s*:') or head:find('"pre_tokenizer"%s*:')
  return head:find("^[\239\187\191%s]*{") and (has_entry or file.name:find("tokenizer%.json$"))
end

local function is_table(head, file)
  return require("tshell.io.formats.csv").probe(head, file.name)
end

local function engine(name, description, holds, probe, reader, writer, extensions)
  local prefix = "tshell.io.formats."
  return {
    name = name,
    description = description,
    holds = holds,
    probe = probe,
    extensions = extensions or {},
    reader = reader and prefix .. reader,
    writer = writer and prefix .. writer,
  }
end

-- Formats with a signature at a fixed place come first: another file may lie inside one of them.
-- netCDF-4 has no signature of its own, and the HDF5 reader tells which it is.
local engines = {
  engine("npy", "NumPy array", "tensor", starts("\147NUMPY"), "npy", "npy", { "npy" }),
  engine("zarr", "Zarr store", "dataset", is_zipped_zarr, "zarr", "zarr_write", { "zarr", "zarr.zip" }),
  engine("npz", "NumPy archive", "dataset", is_zip, "npz", "npz", { "npz" }),
  engine("netcdf3", "classic netCDF file", "dataset", starts("CDF[\1\2\5]"), "netcdf3", "netcdf3_write"),
  engine("png", "PNG image", "tensor", starts("\137PNG"), "image", "image", { "png" }),
  engine("jpeg", "JPEG image", "tensor", starts("\255\216\255"), "image"),
  engine("wav", "WAV sound", "tensor", starts("R[IF][F6][FX4]....WAVE"), "sound", "sound", { "wav" }),
  engine("flac", "FLAC sound", "tensor", starts("fLaC"), "sound", "sound", { "flac" }),
  engine(
    "safetensors",
    "safetensors file",
    "dataset",
    starts("....\0\0\0\0{"),
    "safetensors",
    "safetensors",
    { "safetensors" }
  ),
  engine("hdf5", "HDF5 file", "dataset", is_hdf5, "hdf5", "hdf5_write", { "h5", "hdf5", "he5" }),
  engine("netcdf4", "netCDF-4 file", "dataset", is_hdf5, "hdf5", "hdf5_write", { "nc", "nc4" }),
  engine("tokenizer", "tokenizer", "tokenizer", is_tokenizer),
  engine("onnx", "ONNX model", "model", is_onnx("model")),
  engine("tensorproto", "ONNX TensorProto", "tensor", is_onnx("tensor"), "tensorproto"),
  engine("csv", "table", "dataset", is_table, "csv", "csv_write", { "csv", "tsv" }),
}

--- The formats, each as a table of its `name`, `description`, and the `extensions` that it writes.
---@return table[]
---@usage ts.io.engines()[1].description ~= nil --> true
function M.engines()
  local list = {}
  for i, row in ipairs(engines) do
    list[i] = { name = row.name, description = row.description, extensions = { table.unpack(row.extensions) } }
  end
  return list
end

--- Adds a format, which is tried before the others. `probe(head, path)` gets the first bytes of a file
--- and tells whether it is of that format. `open(path, options, read)` gives a tensor, a dataset, or a table
--- for `ts.dataset`; `read(offset, size)` gives bytes of the file, and all by default.
---@param definition table `name`, `description`, `probe`, `open`
---@usage ts.io.register{name = "none", probe = function(head) return false end, open = function(path) return {} end}
function M.register(definition)
  text.check_options(definition, { "name", "description", "probe", "open" })
  if type(definition.name) ~= "string" or type(definition.open) ~= "function" then
    text.fail("an engine needs a name and an open function")
  end
  local function probe(head, file)
    return definition.probe and definition.probe(head, file.location)
  end
  for i = #engines, 1, -1 do
    if engines[i].name == definition.name then
      table.remove(engines, engines[i].open and i or text.fail("the engine '%s' is built in", definition.name))
    end
  end
  table.insert(engines, 1, engine(definition.name, definition.description or definition.name .. " file", nil, probe))
  engines[1].open = definition.open
end

local function named(name)
  local names = {}
  for i, row in ipairs(engines) do
    if row.name == (name == "netcdf" and "netcdf4" or name) then
      return row
    end
    names[i] = row.name
  end
  table.sort(names)
  text.fail("unknown engine '%s' (the engines are: %s)", name, table.concat(names, ", "))
end

-- A URL has no folders to tell a Zarr store by, so that is tried when it names no file and has no extension.
local function is_store(file)
  if file.path or file.bytes then
    return file.path and core.file_kind(file.path) == "folder"
  end
  if (file.name .. "/"):find("%.zarr/") or file.name:find("/$") then
    return true
  elseif file.name:find("%.%a%w*$") then
    return false
  end
  return not file:blob(true)
end

local function recognize(file)
  if is_store(file) then
    return named("zarr")
  end
  local head = file:head()
  for _, row in ipairs(engines) do
    if #head > 0 and row.probe(head, file) then
      return row
    end
  end
  source.refuse("the file is %s", require("tshell.io.formats.foreign")(head))
end

local function for_reading(file, name)
  file:settle()
  return name and named(name) or file:call("/", recognize, file)
end

-- A group of a store has no extension.
local function is_zarr_group(path)
  local folders = require("tshell.io.formats.zarr_folder")
  if path:find("%.[^/]*$") then
    return folders.is_store(path)
  end
  return folders.is_store(path) or path:find("%.zarr/") or folders.enclosing(path) ~= nil
end

local function for_writing(path, name)
  local endings = {}
  for _, row in ipairs(name and {} or engines) do
    for _, extension in ipairs(row.extensions) do
      name = (path or ""):lower():gsub("/+$", ""):sub(-#extension - 1) == "." .. extension and row.name or name
      table.insert(endings, "." .. extension)
    end
  end
  table.sort(endings)
  if not name and path and is_zarr_group(source.expand(path)) then
    name = "zarr"
  end
  local row = named(
    name or text.fail("%s: name an engine, or end the name in %s", path or "(bytes)", table.concat(endings, ", "))
  )
  return row.writer and row or text.fail("%s: the engine '%s' only reads", path or "(bytes)", name)
end

local function writer_of(name)
  return named(name).writer and require(named(name).writer)
end

M.for_reading, M.for_writing, M.writer_of = for_reading, for_writing, writer_of

return M
