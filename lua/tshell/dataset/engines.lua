-- The table of file formats. A file is known by its content, and only written by its extension.
--
-- An engine `holds` a "dataset", a "tensor", a "model" or a "tokenizer". `probe(head, source)` tells whether a file
-- is its own. Its `reader` names a module with `open(source, options)`, and its `writer` one with
-- `write(output, plan, options)`; node.lua, output.lua and plan.lua tell what those give and get.
-- `opens` and `saves` list the options that it uses, and any other is refused here.
local core = require("tshell.core")
local source = require("tshell.dataset.source")
local text = require("tshell.base.text")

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
  return is_zip(head) and require("tshell.formats.zarr.keys").root_in_archive(file)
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

local function is_checkpoint_index(head, file)
  local has_map = head:find('"weight_map"%s*:%s*{') or file.name:find("%.safetensors%.index%.json$")
  return head:find("^[\239\187\191%s]*{") and has_map
end

-- The module is loaded only for a file that no earlier engine has claimed.
local function asks(module)
  return function(head, file)
    return require("tshell.formats." .. module).probe(head, file.name)
  end
end

local function words(list)
  local found = {}
  for word in (list or ""):gmatch("%S+") do
    table.insert(found, word)
  end
  return found
end

local function engine(name, description, row)
  local prefix = "tshell.formats."
  row.name, row.description = name, description
  row.reader = row.reader and prefix .. row.reader
  row.writer = row.writer and prefix .. row.writer
  row.extensions, row.saves = words(row.extensions), words(row.saves)
  row.opens = words((row.holds == "dataset" and "group decode valid_range drop_variables " or "") .. (row.opens or ""))
  return row
end

local CHUNKED = "compress level chunks unlimited encoding append region"

-- Formats with a signature at a fixed place come first: another file may lie inside one of them.
-- netCDF-4 has no signature of its own, and the HDF5 reader tells which it is.
local engines = {
  engine("npy", "NumPy array", {
    holds = "tensor",
    probe = starts("\147NUMPY"),
    reader = "numpy.npy",
    writer = "numpy.npy",
    extensions = "npy",
  }),
  engine("zarr", "Zarr store", {
    holds = "dataset",
    probe = is_zipped_zarr,
    reader = "zarr.read",
    writer = "zarr.write",
    extensions = "zarr zarr.zip",
    saves = CHUNKED .. " zarr_format",
  }),
  engine("npz", "NumPy archive", {
    holds = "dataset",
    probe = is_zip,
    reader = "numpy.npz",
    writer = "numpy.npz",
    extensions = "npz",
    saves = "compress",
  }),
  engine("netcdf3", "classic netCDF file", {
    holds = "dataset",
    probe = starts("CDF[\1\2\5]"),
    reader = "netcdf3.read",
    writer = "netcdf3.write",
    saves = "unlimited encoding append region",
  }),
  engine("png", "PNG image", {
    holds = "tensor",
    probe = starts("\137PNG"),
    reader = "media.image",
    writer = "media.image",
    extensions = "png",
    opens = "decode",
  }),
  engine("jpeg", "JPEG image", {
    holds = "tensor",
    probe = starts("\255\216\255"),
    reader = "media.image",
    writer = "media.image",
    extensions = "jpg jpeg",
    opens = "decode",
    saves = "quality",
  }),
  engine("webp", "WebP image", {
    holds = "tensor",
    probe = starts("RIFF....WEBP"),
    reader = "media.image",
    opens = "decode",
  }),
  engine("wav", "WAV sound", {
    holds = "tensor",
    probe = starts("R[IF][F6][FX4]....WAVE"),
    reader = "media.sound",
    writer = "media.sound",
    extensions = "wav",
    saves = "sample_rate",
  }),
  engine("flac", "FLAC sound", {
    holds = "tensor",
    probe = starts("fLaC"),
    reader = "media.sound",
    writer = "media.sound",
    extensions = "flac",
    saves = "sample_rate",
  }),
  engine("safetensors", "safetensors file", {
    holds = "dataset",
    probe = starts("....\0\0\0\0{"),
    reader = "safetensors.safetensors",
    writer = "safetensors.safetensors",
    extensions = "safetensors",
  }),
  engine("bmp", "BMP image", {
    holds = "tensor",
    probe = starts("BM" .. ("."):rep(12) .. "[\12-\124]\0\0\0"),
    reader = "media.image",
    opens = "decode",
  }),
  engine("hdf5", "HDF5 file", {
    holds = "dataset",
    probe = is_hdf5,
    reader = "hdf5.read",
    writer = "hdf5.write",
    extensions = "h5 hdf5 he5",
    saves = CHUNKED,
  }),
  engine("netcdf4", "netCDF-4 file", {
    holds = "dataset",
    probe = is_hdf5,
    reader = "hdf5.read",
    writer = "hdf5.write",
    extensions = "nc nc4",
    saves = CHUNKED,
  }),
  engine("tokenizer", "tokenizer", { holds = "tokenizer", probe = is_tokenizer }),
  engine("safetensors_index", "sharded checkpoint", {
    holds = "dataset",
    probe = is_checkpoint_index,
    reader = "safetensors.index",
  }),
  engine("json", "JSON file", {
    holds = "dataset",
    probe = asks("json.read"),
    reader = "json.read",
    writer = "json.write",
    extensions = "json json.gz",
    opens = "orient dtype date_unit encoding",
    saves = "orient",
  }),
  engine("jsonl", "JSON Lines file", {
    holds = "dataset",
    probe = asks("json.read"),
    reader = "json.read",
    writer = "json.write",
    extensions = "jsonl ndjson jsonl.gz ndjson.gz",
    opens = "dtype date_unit encoding",
  }),
  engine("onnx", "ONNX model", {
    holds = "model",
    probe = is_onnx("model"),
    opens = "optimize device fail_fast channel_block",
  }),
  engine("tensorproto", "ONNX TensorProto", { holds = "tensor", probe = is_onnx("tensor"), reader = "onnx.tensorproto" }),
  engine("sound", "sound", { holds = "tensor", probe = asks("media.sound"), reader = "media.sound" }),
  engine("csv", "table", {
    holds = "dataset",
    probe = asks("csv.read"),
    reader = "csv.read",
    writer = "csv.write",
    extensions = "csv tsv csv.gz tsv.gz",
    opens = "delimiter decimal header units skip footer encoding quoting dtype na_values dayfirst",
    saves = "delimiter quoting raw",
  }),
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
  local description = definition.description or definition.name .. " file"
  table.insert(engines, 1, engine(definition.name, description, { probe = probe, open = definition.open }))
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

local function is_checkpoint_folder(path)
  local is_zarr = require("tshell.formats.zarr.folder").is_store(path)
  return not is_zarr and require("tshell.formats.safetensors.index").in_folder(path)[1] ~= nil
end

local function recognize(file)
  if is_store(file) then
    return named(file.path and is_checkpoint_folder(file.path) and "safetensors_index" or "zarr")
  end
  local head = file:head()
  for _, row in ipairs(engines) do
    if #head > 0 and row.probe(head, file) then
      return row
    end
  end
  source.refuse("the file is %s", require("tshell.formats.foreign")(head))
end

local function require_used(options, used, file_name, row)
  local done, problem = pcall(text.check_options, options, { "engine", table.unpack(used) })
  if not done then
    text.fail("%s: %s: %s", file_name, row.description, source.reason(problem))
  end
end

-- A registered engine is given all options, and judges them itself.
local function for_reading(file, options)
  options = options or {}
  file:settle()
  local row = options.engine and named(options.engine) or file:call("/", recognize, file)
  if not row.open then
    require_used(options, row.opens, file.name, row)
  end
  return row
end

-- A group of a store has no extension.
local function is_zarr_group(path)
  local folders = require("tshell.formats.zarr.folder")
  if path:find("%.[^/]*$") then
    return folders.is_store(path)
  end
  return folders.is_store(path) or path:find("%.zarr/") or folders.enclosing(path) ~= nil
end

local function require_no_conflict(options, file_name)
  for _, name in ipairs(options.region and words("compress level chunks unlimited encoding zarr_format") or {}) do
    if options[name] ~= nil then
      text.fail("%s: a region is stored as its file is, so the option '%s' is not used", file_name, name)
    end
  end
  if options.level and options.compress == false then
    text.fail("%s: the option 'level' is not used with compress = false", file_name)
  end
end

local function for_writing(path, options)
  if type(options) ~= "table" then
    text.fail("options must be a table, not %s", core.type_phrase(options))
  end
  local endings, name = {}, options.engine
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
  if not row.writer then
    text.fail("%s: the engine '%s' only reads", path or "(bytes)", name)
  end
  require_used(options, row.saves, path or "(bytes)", row)
  require_no_conflict(options, path or "(bytes)")
  return row
end

local function writer_of(name)
  return named(name).writer and require(named(name).writer)
end

M.for_reading, M.for_writing, M.writer_of = for_reading, for_writing, writer_of

return M
