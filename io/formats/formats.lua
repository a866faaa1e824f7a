-- The table of file formats. A file is known by its content, and only written by its extension.
--
-- An engine `holds` a "dataset", a "tensor", a "model" or a "tokenizer". `probe(head, source)` tells whether a file
-- is its own. Its `reader` names a module with `open(source, options)`, and its `writer` one with
-- `target(engine, name, options)` and `write(output, plan, options)`; node.lua, output.lua and plan.lua in
-- lua/tshell/dataset/ tell what those give and get.
-- A reader with `open_many(sources, whole)` joins files itself, along the dimensions in its set `JOINED`.
-- One with `open_ahead(source, earlier)` can start on the next of many files while another is opened.
-- One with `stack(paths, options, open)` makes a variable of them. A folder, too, may hold a "pretrained model".
-- `opens` and `saves` list the options that it uses, and any other is refused.
local core = require("tshell.core")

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
    local signature = file:read(at, math.min(9, file:size() - at))
    if signature:find("^\137HDF\r\n\26\n") then
      return not signature:find("[\128-\131]$") -- such a version marks a file that is half changed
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

local function is_checkpoint(head, file)
  return (is_zip(head) or head:find("^\128")) and require("tshell.formats.torch.read").probe(head, file)
end

local function is_tiff(head)
  return head:find("^II[*+]\0") or head:find("^MM\0[*+]")
end

-- What libsndfile writes in this format is a sound.
local function is_matlab(head)
  if head:find("^MATLAB 5%.0 MAT%-file, written by libsndfile") then
    return false
  end
  local version = head:sub(125, 128)
  return head:find("^MATLAB [57]%.%d MAT%-file") or version == "\0\1IM" or version == "\1\0MI"
end

-- A bulletin has a text before it.
local function is_grib(head)
  return head:find("GRIB...[\1\2]")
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
    return require(module).probe(head, file.name)
  end
end

local PICTURE = "decode resize filter crop channels"
local SOUND = "sample_rate mono frames"
local CHUNKED = "compress level chunks unlimited encoding append region"

-- Formats with a signature at a fixed place come first: another file may lie inside one of them.
-- netCDF-4 has no signature of its own, and the HDF5 reader tells which it is.
M.rows = {
  {
    name = "npy",
    description = "NumPy array",
    holds = "tensor",
    probe = starts("\147NUMPY"),
    reader = "tshell.formats.numpy.npy",
    writer = "tshell.formats.numpy.npy",
    extensions = "npy",
  },
  {
    name = "zarr",
    description = "Zarr store",
    holds = "dataset",
    probe = is_zipped_zarr,
    reader = "tshell.formats.zarr.read",
    writer = "tshell.formats.zarr.write",
    extensions = "zarr zarr.zip",
    saves = CHUNKED .. " shards zarr_format",
  },
  {
    name = "pytorch",
    description = "PyTorch checkpoint",
    holds = "dataset",
    probe = is_checkpoint,
    reader = "tshell.formats.torch.read",
  },
  {
    name = "npz",
    description = "NumPy archive",
    holds = "dataset",
    probe = is_zip,
    reader = "tshell.formats.numpy.npz",
    writer = "tshell.formats.numpy.npz",
    extensions = "npz",
    saves = "compress",
  },
  {
    name = "pretrained",
    description = "pretrained model",
    holds = "pretrained model",
    probe = starts("GGUF"),
    opens = "variant optimize device fail_fast channel_block",
  },
  {
    name = "gguf",
    description = "GGUF file",
    holds = "dataset",
    probe = starts("GGUF"),
    reader = "tshell.formats.gguf.read",
  },
  {
    name = "netcdf3",
    description = "classic netCDF file",
    holds = "dataset",
    probe = starts("CDF[\1\2\5]"),
    reader = "tshell.formats.netcdf3.read",
    writer = "tshell.formats.netcdf3.write",
    saves = "unlimited encoding append region",
  },
  {
    name = "png",
    description = "PNG image",
    holds = "tensor",
    probe = starts("\137PNG"),
    reader = "tshell.formats.media.image",
    writer = "tshell.formats.media.image",
    extensions = "png",
    opens = PICTURE,
  },
  {
    name = "jpeg",
    description = "JPEG image",
    holds = "tensor",
    probe = starts("\255\216\255"),
    reader = "tshell.formats.media.image",
    writer = "tshell.formats.media.image",
    extensions = "jpg jpeg",
    opens = PICTURE,
    saves = "quality",
  },
  {
    name = "webp",
    description = "WebP image",
    holds = "tensor",
    probe = starts("RIFF....WEBP"),
    reader = "tshell.formats.media.image",
    opens = PICTURE,
  },
  {
    name = "wav",
    description = "WAV sound",
    holds = "tensor",
    probe = starts("R[IF][F6][FX4]....WAVE"),
    reader = "tshell.formats.media.sound",
    writer = "tshell.formats.media.sound",
    extensions = "wav",
    opens = SOUND,
    saves = "sample_rate",
  },
  {
    name = "flac",
    description = "FLAC sound",
    holds = "tensor",
    probe = starts("fLaC"),
    reader = "tshell.formats.media.sound",
    writer = "tshell.formats.media.sound",
    extensions = "flac",
    opens = SOUND,
    saves = "sample_rate",
  },
  {
    name = "safetensors",
    description = "safetensors file",
    holds = "dataset",
    probe = starts("....\0\0\0\0{"),
    reader = "tshell.formats.safetensors.safetensors",
    writer = "tshell.formats.safetensors.safetensors",
    extensions = "safetensors",
  },
  {
    name = "bmp",
    description = "BMP image",
    holds = "tensor",
    probe = starts("BM" .. ("."):rep(12) .. "[\12-\124]\0\0\0"),
    reader = "tshell.formats.media.image",
    opens = PICTURE,
  },
  {
    name = "tiff",
    description = "TIFF file",
    holds = "dataset",
    probe = is_tiff,
    reader = "tshell.formats.tiff.read",
    writer = "tshell.formats.tiff.write",
    extensions = "tif tiff",
    saves = "compress level encoding",
  },
  {
    name = "matlab",
    description = "MATLAB file",
    holds = "dataset",
    probe = is_matlab,
    reader = "tshell.formats.matlab.read",
  },
  {
    name = "hdf5",
    description = "HDF5 file",
    holds = "dataset",
    probe = is_hdf5,
    reader = "tshell.formats.hdf5.read",
    writer = "tshell.formats.hdf5.write",
    extensions = "h5 hdf5 he5",
    saves = CHUNKED,
  },
  {
    name = "netcdf4",
    description = "netCDF-4 file",
    holds = "dataset",
    probe = is_hdf5,
    reader = "tshell.formats.hdf5.read",
    writer = "tshell.formats.hdf5.write",
    extensions = "nc nc4",
    saves = CHUNKED,
  },
  {
    name = "grib",
    description = "GRIB file",
    holds = "dataset",
    probe = is_grib,
    reader = "tshell.formats.grib.read",
  },
  {
    name = "tokenizer",
    description = "tokenizer",
    holds = "tokenizer",
    probe = is_tokenizer,
  },
  {
    name = "safetensors_index",
    description = "sharded checkpoint",
    holds = "dataset",
    probe = is_checkpoint_index,
    reader = "tshell.formats.safetensors.index",
  },
  {
    name = "json",
    description = "JSON file",
    holds = "dataset",
    probe = asks("tshell.formats.json.read"),
    reader = "tshell.formats.json.read",
    writer = "tshell.formats.json.write",
    extensions = "json json.gz",
    opens = "orient dtype date_unit encoding",
    saves = "orient",
  },
  {
    name = "jsonl",
    description = "JSON Lines file",
    holds = "dataset",
    probe = asks("tshell.formats.json.read"),
    reader = "tshell.formats.json.read",
    writer = "tshell.formats.json.write",
    extensions = "jsonl ndjson jsonl.gz ndjson.gz",
    opens = "dtype date_unit encoding",
  },
  {
    name = "onnx",
    description = "ONNX model",
    holds = "model",
    probe = is_onnx("model"),
    opens = "optimize device fail_fast channel_block",
  },
  {
    name = "tensorproto",
    description = "ONNX TensorProto",
    holds = "tensor",
    probe = is_onnx("tensor"),
    reader = "tshell.formats.onnx.tensorproto",
  },
  {
    name = "sound",
    description = "sound",
    holds = "tensor",
    probe = asks("tshell.formats.media.sound"),
    reader = "tshell.formats.media.sound",
    opens = SOUND,
  },
  {
    name = "csv",
    description = "table",
    holds = "dataset",
    probe = asks("tshell.formats.csv.read"),
    reader = "tshell.formats.csv.read",
    writer = "tshell.formats.csv.write",
    extensions = "csv tsv csv.gz tsv.gz",
    opens = "delimiter decimal header units skip footer encoding quoting dtype na_values dayfirst",
    saves = "delimiter quoting raw",
  },
}

--- The name of the engine for a folder, or for a URL that stands for one.
---@param file table a source
---@return string
function M.of_folder(file)
  if not file.path or require("tshell.formats.zarr.folder").is_store(file.path) then
    return "zarr"
  end
  local has_shards = require("tshell.formats.safetensors.index").in_folder(file.path)[1]
  for _, name in ipairs(core.list_folder(file.path)) do
    local is_model = name == "model.safetensors" or name:find("%.onnx$") or name:find("%.gguf$")
    if name == "config.json" or is_model and not has_shards then
      return "pretrained"
    end
  end
  return has_shards and "safetensors_index" or "zarr"
end

--- For a pretrained model, the name of the engine that opens its weights as a dataset; or nil.
---@param file table a source
---@return string?
function M.of_weights(file)
  if not file.path or core.file_kind(file.path) ~= "folder" then
    return "gguf"
  end
  return require("tshell.formats.safetensors.index").in_folder(file.path)[1] and "safetensors_index"
end

--- What a file that no engine claims seems to be, given its first bytes.
---@param head string
---@return string
function M.describe_foreign(head)
  return require("tshell.formats.foreign")(head)
end

return M
