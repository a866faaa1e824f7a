-- A function for each parser, which takes any bytes. It raises only if tshell fails without a clear message.
local core = require("tshell.core")

local MOST_ELEMENTS = 1 << 16

core.notice_level("error")

local function read_all(opened)
  if ts.is_tensor(opened) then
    return tostring(opened)
  end
  local _ <close>, _ = opened, tostring(opened)
  for _, v in opened:walk() do
    local _ = v.size <= MOST_ELEMENTS and v:read() or v.size > 0 and v[("0,"):rep(v.ndim) .. "..."]
  end
end

local function as(engine)
  return function(bytes)
    read_all(ts.open({ bytes = bytes }, { engine = engine }))
  end
end

local targets = { npy = as("npy"), safetensors = as("safetensors"), csv = as("csv"), netcdf3 = as("netcdf3") }

targets.grib, targets.tiff, targets.matlab = as("grib"), as("tiff"), as("matlab")

targets.json, targets.sound, targets.picture = as("json"), as("sound"), as("png")

-- The last bytes choose the options, so that any table is a seed.
local function chooser(bytes)
  return function(place, ...)
    return (select((bytes:byte(-place) or 0) % select("#", ...) + 1, ...))
  end
end

function targets.csv_options(bytes)
  local choice = chooser(bytes)
  read_all(ts.open({ bytes = bytes }, {
    engine = "csv",
    dtype = choice(1, nil, "string", "int8", "uint64", "float32", "datetime", "bool", "complex64"),
    header = choice(2, nil, true, false),
    units = choice(3, nil, true, false),
    skip = choice(4, nil, 0, 1, 3),
    footer = choice(5, nil, 0, 2),
    delimiter = choice(6, nil, " ", ",", "\t"),
    quoting = choice(7, nil, "none", "nonnumeric"),
    dayfirst = choice(8, nil, true, false),
    decimal = choice(9, nil, ",", "."),
    na_values = choice(10, nil, { -1, "x" }),
  }))
end

function targets.json_options(bytes)
  local choice = chooser(bytes)
  read_all(ts.open({ bytes = bytes:sub(1, -4) }, {
    engine = "json",
    orient = choice(1, nil, "records", "columns", "index", "split", "table", "xarray", "groups"),
    dtype = choice(2, nil, "string", "int8", "uint64", "float32", "datetime", "bool", "complex64"),
    date_unit = choice(3, nil, "s", "ns"),
  }))
end

function targets.onnx(bytes)
  local m <close> = ts.open({ bytes = bytes }, { engine = "onnx" })
  local _ = { tostring(m), m:summary(), m:graph("json") }
  for _, weight in pairs(m.weights) do
    _ = weight.size
  end
end

local store = os.tmpname()
os.remove(store)

local function remove(path)
  for _, name in ipairs(core.file_kind(path, true) == "folder" and core.list_folder(path) or {}) do
    remove(path .. "/" .. name)
  end
  os.remove(path)
end

local function with_files(files, action)
  local _ <close> = setmetatable({}, {
    __close = function()
      remove(store)
    end,
  })
  for name, contents in pairs(files) do
    core.make_folder((store .. "/" .. name):match("^(.*)/"))
    io.open(store .. "/" .. name, "wb"):write(contents):close()
  end
  action()
end

-- It is found beside a file, and inside a store. Either way it must leave other files alone.
function targets.journal(bytes)
  local files = { other = "kept", ["x.csv"] = "a,b\n1,2\n", ["s/.zgroup"] = '{"zarr_format": 2}', ["s/x"] = "new" }
  for _, start in ipairs({ ".tshell-x.csv", "s/.tshell-" }) do
    files[start .. ".journal"], files[start .. ".part/0.old"], files[start .. ".part/1"] = bytes, "old", "new"
  end
  with_files(files, function()
    for _, name in ipairs({ "x.csv", "s" }) do
      local done, problem = pcall(ts.open, store .. "/" .. name)
      local other <close> = io.open(store .. "/other")
      if not other or other:read("a") ~= "kept" or not done and not problem:find(store, 1, true) then
        error(("attempt to recover went wrong: %s"):format(problem))
      end
    end
  end)
end

-- The metadata, a zero byte, and the first chunk or shard.
function targets.zarr(bytes)
  local metadata, chunk = bytes:match("^([^\0]*)\0?(.*)")
  local name = metadata:find('"zarr_format"%s*:%s*2') and ".zarray" or "zarr.json"
  with_files({ [name] = metadata, ["0"] = chunk, ["c/0"] = chunk }, function()
    read_all(ts.open(store))
  end)
end

-- The first byte chooses the filter.
function targets.filters(bytes)
  local codecs = { "zlib", "gzip", "zstd", "blosc", "lz4", "shuffle", "bz2", "lzma", "crc32", "fletcher32" }
  table.move({ "jenkins_lookup3", "delta", "fixedscaleoffset", "packbits", "base64" }, 1, 5, #codecs + 1, codecs)
  local metadata = '{"zarr_format": 2, "shape": [64], "chunks": [64], "dtype": "<i2", "order": "C", "fill_value": 0,'
    .. ' "compressor": {"id": "%s", "elementsize": 2, "astype": "|i1", "scale": 1e-3, "offset": 5}}\0'
  targets.zarr(metadata:format(codecs[(bytes:byte() or 0) % #codecs + 1]) .. bytes:sub(2))
end

function targets.time_units(bytes)
  local calendar, units = bytes:match("^([^|]*)|?(.*)")
  local unit = core.time_unit(units, calendar)
  for _, count in ipairs(unit and { 0, 1.5, -1e9, 1e18 } or {}) do
    tostring(core.times_from_counts(ts.tensor({ count }, "float64"), unit))
  end
  tostring(ts.tensor({ units }, "datetime"))
end

function targets.slices(bytes)
  local x = ts.arange(24):reshape({ 2, 3, 4 })
  local _ = { pcall(core.index, x, bytes), ts.dataset({ v = x }).v[{ bytes }] }
  x[{ bytes }] = 1
end

function targets.tokenizer(bytes)
  local tokenizer = ts.open({ bytes = bytes }, { engine = "tokenizer" })
  tokenizer:decode(tokenizer:encode("ab  É 12 ▁b!"))
  tokenizer:offsets("ab  É 12 ▁b!")
end

function targets.notebook(bytes)
  local ipynb, script = require("tshell.shell.notebook.ipynb"), require("tshell.shell.notebook.script")
  local notebook = { cells = bytes:find("^{") and ipynb.read(bytes, "a.ipynb") or script.read(bytes) }
  local _ = { script.write(notebook), ipynb.write(notebook) }
end

targets.gguf, targets.pytorch = as("gguf"), as("pytorch")

-- Names and contents in turn, with a zero byte after each; the last is the weights. The graph is built and not run.
function targets.model_folder(bytes)
  local settings, weights = bytes:match("^(.-\0)model.safetensors\0(.*)")
  local files = { ["config.json"] = "{}", ["model.safetensors"] = weights }
  for name, contents in (settings or ""):gmatch("([%w_]+%.%a+)\0([^\0]*)\0") do
    files[name] = contents
  end
  with_files(files, function()
    local m <close> = ts.open(store)
    local _ = { tostring(m), m:preprocess("a b"), ts.chat(m):prompt("a") }
  end)
end

function targets.gguf_model(bytes)
  with_files({ ["a.gguf"] = bytes }, function()
    local m <close> = ts.open(store .. "/a.gguf")
    m.tokenizer:decode(m.tokenizer:encode("ab É"))
  end)
end

function targets.template(bytes)
  local messages = { { role = "user", content = "é a" }, { role = "assistant", content = "" } }
  require("tshell.pretrained.template.template").render(bytes, { messages = messages, eos_token = "." })
end

for name, target in pairs(targets) do
  targets[name] = function(bytes)
    local done, problem = pcall(target, bytes)
    problem = not done and tostring(problem) or ""
    for _, obscure in ipairs({
      "attempt to %a+ [%w ]*value",
      "attempt to compare",
      "bad argument #",
      "stack overflow",
      "tshell%.[%l.]+:%d+:",
    }) do
      assert(not problem:find(obscure) or bytes:find(obscure), problem)
    end
  end
end

return targets
