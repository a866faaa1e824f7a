-- Writes the inputs that a target starts from: tshell seeds.lua TARGET FOLDER, or --list for the targets.
local core = require("tshell.core")
local here = arg[0]:match("(.*/)") or ""

local function contents(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read("a")
end

local function saved(engine, ...)
  local list = {}
  for i, value in ipairs({ ... }) do
    list[i] = ts.save(nil, value, { engine = engine })
  end
  return list
end

local numbers, words = ts.arange(6):reshape({ 2, 3 }), ts.tensor({ "a", 'é,"' })
local times = ts.tensor({ "2020-01-01", "2021-03-04T05:06" }, "datetime")

local function chunk_with(options)
  local path = os.tmpname()
  os.remove(path)
  options.engine, options.zarr_format = "zarr", options.zarr_format or 2
  ts.save(path, { x = ts.arange(64):astype("int16") }, options)
  local is_older = options.zarr_format == 2
  local metadata, chunk =
    contents(path .. (is_older and "/x/.zarray" or "/x/zarr.json")), contents(path .. (is_older and "/x/0" or "/x/c/0"))
  os.execute(("rm -r '%s'"):format(path))
  return chunk, metadata .. "\0" .. chunk
end

local SHARD = [[{"zarr_format": 3, "node_type": "array", "shape": [4], "data_type": "uint8", "fill_value": 0,
"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4]}}, "chunk_key_encoding": {"name": "default"},
"codecs": [{"name": "sharding_indexed", "configuration": {"chunk_shape": [2], "codecs": [{"name": "bytes"}],
"index_codecs": [{"name": "bytes", "configuration": {"endian": "little"}}]}}]}]]

local TOKENIZER = [[{"added_tokens": [{"id": 4, "content": "!", "special": true}],
"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFD"}, {"type": "Lowercase"}]}, "pre_tokenizer": %s,
"post_processor": {"type": "BertProcessing", "sep": ["!", 4], "cls": ["a", 0]}, "decoder": %s, "model": %s}]]

local seeds = {}

function seeds.onnx()
  local small = ts.compile(function(x)
    return ts.concat({ x:matmul(ts.ones({ 3, 2 })):softmax(), x["::-1"]:relu() }, 1):reshape({ -1 }):sum(0, true)
  end)
  local digits = ts.open(here .. "../../examples/digits.onnx"):extract({ outputs = { "conv1" } })
  return saved("onnx", small:to_model(ts.ones({ 2, 3 })), digits)
end

-- A temperature on 2 x 2 points, once and then twice in a message.
function seeds.grib()
  local function section(number, format, ...)
    local body = string.pack(">" .. format, ...)
    return string.pack(">I4B", 5 + #body, number) .. body
  end
  local corners = string.pack(">I4I4BI4I4I4I4B", 1000000, 0, 48, 0, 1000000, 1000000, 1000000, 0)
  local head = section(1, "I2I2BBBI2BBc5", 98, 0, 4, 0, 1, 2024, 1, 1, "")
    .. section(3, "BI4c4Bc15I4I4c8c26", 0, 4, "", 6, "", 2, 2, "", corners)
  local field = section(4, "c12BI4BBI4Bc5", "", 1, 6, 100, 0, 50000, 255, "")
    .. section(5, "I4I2fc4BB", 4, 0, 250, "", 8, 0)
    .. section(6, "B", 255)
    .. section(7, "c4", "\1\2\3\4")
  local messages = {}
  for count = 1, 2 do
    local body = head .. field:rep(count) .. "7777"
    messages[count] = string.pack(">c7BI8", "GRIB", 2, 16 + #body) .. body
  end
  return messages
end

function seeds.tiff()
  local coords = { x = { dims = { "x" }, data = { 1, 2, 3 }, attrs = { units = "degrees_east" } }, y = { 5, 4 } }
  local image = { dims = { "y", "x" }, data = numbers, attrs = { units = "K" }, encoding = { _FillValue = 9 } }
  local tags = require("tshell.formats.tiff.tags")
  local list = saved("tiff", { image = image, coords = coords })
  for _, description in ipairs({
    "ImageJ=1\nimages=2\nslices=2\nunit=um\n",
    '<OME><Image><Pixels DimensionOrder="XYCZT" SizeC="1" SizeZ="2" PhysicalSizeX="2"><TiffData IFD="0"/>',
  }) do
    local own = { description = { tags.TEXT, description } }
    for name, value in pairs({ width = 3, height = 2, bits = 4, strip_offsets = 8, strip_sizes = 4 }) do
      own[name] = { tags.SHORT, { value } }
    end
    table.insert(list, tags.pack(own, ">", #list == 1))
  end
  return list
end

-- A cell array of two numbers and a text.
function seeds.matlab()
  local function element(type, bytes)
    return string.pack("<I4s4", type, bytes) .. ("\0"):rep(-#bytes % 8)
  end
  local function row(class, name, inside)
    local flags, shape = element(6, string.pack("<I4I4", class, 0)), element(5, string.pack("<i4i4", 1, 2))
    return element(14, flags .. shape .. element(1, name) .. inside)
  end
  local cell = row(1, "c", row(6, "", element(2, "\1\2")) .. row(4, "", element(4, "a\0b\0")))
  return { string.pack("c124", "MATLAB 5.0 MAT-file") .. "\0\1IM" .. cell }
end

function seeds.npy()
  return saved("npy", numbers, words, times, ts.tensor(1.5))
end

function seeds.safetensors()
  return saved("safetensors", { a = numbers, b = ts.ones(2, "bfloat16") })
end

function seeds.netcdf3()
  return saved(
    "netcdf3",
    { a = { { "t", "x" }, numbers:astype("int16"), { scale_factor = 0.5 } }, s = words, coords = { t = times } }
  )
end

function seeds.csv()
  return {
    "a title\r\n\r\nx;y\r\n1,5;true\r\n",
    "# a comment\n#x y\n#m s\n1 2.5e3\n3 -inf\n",
    "the place   t\nNew York  1.5\nOslo\n\nSource: x\n",
    'A\tB\n"r1\t31/01/2020 1:30 PM\t1+2j\nr2"\t1 Feb 2020\t3-4j\n',
    'id,n,v\n,[m],-\n007,"1,234.5",18446744073709551615\nx,2,\nTotal,"1,236.5",1\n',
    "\255\254a\0,\0b\0\n\0001\0,\0002\0",
    core.encode({ core.from_string("a,b\n1,2\n") }, { { name = "gzip" } })[1],
    saved("csv", { n = ts.tensor({ 1.5, ts.nan }), s = words, t = times })[1],
  }
end

seeds.csv_options = seeds.csv

function seeds.json()
  local labelled = { a = { { "t", "x" }, numbers, { units = "m", range = ts.ones(2) } }, coords = { t = times } }
  labelled.g = { s = words }
  return {
    '[{"a": 1, "b": {"c": [1.5, null]}, "date": 1577836800000}, {"a": 18446744073709551615, "t": "2020-01-01"}]',
    '{"a": "\\u00e9\\ud83d\\ude00"}\n{"a": NaN, "b": [[true], []]}\n',
    '{"a": {"0": 1, "1": 2}, "b": {"1": "x"}}',
    '{"columns": ["a", 2], "index": ["u"], "data": [[1, "-Infinity"]]}',
    '{"schema": {"fields": [{"name": "index", "type": "string"}], "primaryKey": ["index"]}, "data": [{"index": 0}]}',
    '{"n": 1, "m": [[1, "x"]], "o": {"u": {"v": 1}, "w": {"v": 2}}}',
    saved("json", labelled)[1],
  }
end

function seeds.json_options()
  local list = seeds.json()
  for i, seed in ipairs(list) do
    list[i] = seed .. "\0\0\0"
  end
  return list
end

function seeds.picture()
  local function bitmap(depth, compression, rest)
    return string.pack("<c10I4I4i4i4I2I2I4c12I4I4", "BM", 62, 40, 2, 2, 1, depth, compression, "", 2, 0) .. rest
  end
  local jpeg = saved("jpeg", ts.zeros({ 2, 3, 3 }))[1]
  local exif = string.pack(">c8I2I4I2I2I2I4I2", "Exif\0\0MM", 42, 8, 1, 0x112, 3, 1, 6) .. "\0\0"
  return {
    saved("png", ts.zeros({ 2, 3 }))[1],
    jpeg:sub(1, 2) .. string.pack(">I2I2", 0xffe1, #exif + 2) .. exif .. jpeg:sub(3),
    bitmap(24, 0, ("abcdefgh"):rep(3)),
    bitmap(8, 1, "abcdefgh\2\1\0\0\0\3\1\0\1\0\0\1"),
  }
end

function seeds.sound()
  local function sound(engine)
    return ts.save(nil, ts.arange(64):astype("int16"), { engine = engine, sample_rate = 8000 })
  end
  return {
    sound("wav"),
    sound("flac"),
    string.pack(">c4I4I4I4I4I4c8", ".snd", 24, 8, 3, 8000, 1, ""),
    string.pack("c72", "\255\227\24\196"):rep(3),
    string.pack("c5I1c20I1I1c3", "OggS", 6, "", 1, 3, ""),
  }
end

function seeds.zarr()
  local shard = SHARD .. "\0abcd" .. string.pack("<i8i8i8i8", 0, 2, 2, 2)
  return { shard, select(2, chunk_with({ compress = false })), (select(2, chunk_with({ zarr_format = 3 }))) }
end

function seeds.filters()
  return {
    "\1" .. chunk_with({ compress = "gzip" }),
    "\2" .. chunk_with({}),
    "\3" .. chunk_with({ compress = "blosc" }),
  }
end

function seeds.journal()
  local function header(kind, count)
    return string.pack("=c16i8i8i8i8i8c4040", "tshell journal\n", 1, kind, 1, count, 8, "")
  end
  local function item(key)
    return string.pack("=i8i8i8i8i8i8", 0, 1, #key, 0, 0, 0) .. key
  end
  return {
    header(1, 1) .. string.pack("=c4096c4096i8", "a,b\n1,9\n", "a,b\n7,2\n", 0),
    header(2, 2) .. item("x") .. item("x.csv"),
    header(2, 1) .. item("../other"),
  }
end

function seeds.time_units()
  return { "standard|days since 1-1-1 00:00:0.0", "360_day|months since 2000-02-30T12:00+05:30", "noleap|2020-01-01" }
end

function seeds.slices()
  return { "0, 1:3, ::-1", "..., None, -1" }
end

function seeds.tokenizer()
  local level, vocab =
    '{"type": "ByteLevel", "add_prefix_space": true}', '"vocab": {"a": 0, "b": 1, "ab": 2, "?": 3}, "unk_token": "?"'
  return {
    TOKENIZER:format(level, level, '{"type": "BPE", "merges": ["a b"], ' .. vocab .. "}"),
    TOKENIZER:format(
      '{"type": "BertPreTokenizer"}',
      '{"type": "WordPiece"}',
      '{"type": "WordPiece", "max_input_chars_per_word": 9, "continuing_subword_prefix": "#", ' .. vocab .. "}"
    ),
    TOKENIZER:format(
      '{"type": "Metaspace", "replacement": "▁"}',
      "null",
      '{"type": "Unigram", "unk_id": 0, "vocab": [["a", -1], ["▁b", -2]]}'
    ),
  }
end

function seeds.notebook()
  local source = "-- %% parameters\nn = [[\n]]\n-- %% [markdown]\n-- # a\n-- %% title\nn"
  local cells = require("tshell.shell.notebook.script").read(source)
  cells[3].outputs =
    { { output_type = "stream", text = "a" }, { output_type = "display_data", data = { ["text/plain"] = "b" } } }
  return { source, require("tshell.shell.notebook.ipynb").write({ cells = cells }) }
end

function seeds.gguf()
  local keys = string.pack("<s8I4s8", "a", 8, "text") .. string.pack("<s8I4I4i8s8", "b", 9, 8, 1, "x")
  local tensors = string.pack("<s8I4i8i8I4i8", "q", 2, 32, 1, 2, 0) .. string.pack("<s8I4i8I4i8", "f", 1, 2, 0, 32)
  return { string.pack("<c4I4i8i8", "GGUF", 3, 2, 2) .. keys .. tensors .. ("\0"):rep(96) }
end

function seeds.model_folder()
  local weights = { ["wte.weight"] = ts.ones({ 2, 4 }), ["wpe.weight"] = ts.ones({ 4, 4 }) }
  weights["ln_f.weight"] = ts.ones(4)
  local files = {
    "config.json", '{"model_type": "gpt2", "n_embd": 4, "n_head": 1, "n_layer": 0}',
    "generation_config.json", '{"do_sample": true, "top_k": 2, "eos_token_id": [1], "suppress_tokens": [0]}',
    "tokenizer_config.json", '{"chat_template": "{{ eos_token }}", "eos_token": {"content": "b"}}',
    "vocab.json", '{"a": 0, "b": 1}',
    "merges.txt", "#version",
    "model.safetensors", saved("safetensors", weights)[1],
  }
  return { table.concat(files, "\0") }
end

function seeds.gguf_model()
  local keys = {
    string.pack("<s8I4s8", "general.architecture", 8, "llama"),
    string.pack("<s8I4I4", "llama.block_count", 4, 0),
    string.pack("<s8I4I4", "llama.embedding_length", 4, 4),
    string.pack("<s8I4I4", "llama.attention.head_count", 4, 1),
    string.pack("<s8I4s8", "tokenizer.ggml.model", 8, "llama"),
    string.pack("<s8I4I4i8s8s8", "tokenizer.ggml.tokens", 9, 8, 2, "<unk>", "a"),
    string.pack("<s8I4I4i8ff", "tokenizer.ggml.scores", 9, 6, 2, 0, -1),
  }
  local tensors = string.pack("<s8I4i8i8I4i8", "token_embd.weight", 2, 4, 2, 0, 0)
    .. string.pack("<s8I4i8I4i8", "output_norm.weight", 1, 4, 0, 32)
  return { string.pack("<c4I4i8i8", "GGUF", 3, 2, #keys) .. table.concat(keys) .. tensors .. ("\0"):rep(96) }
end

function seeds.pytorch()
  local start = "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\3.}."
  local storage = "(U\7storagectorch\nFloatStorage\nU\1kU\3cpuK\4NtQ"
  local tensor = "ctorch._utils\n_rebuild_tensor_v2\n(" .. storage .. "K\0K\2K\2\x86K\1K\2\x86\x89}tRq\1"
  local value = "ccollections\nOrderedDict\n)R(U\1a" .. tensor .. "K\5](h\1Ne" .. "u."
  return { start .. value .. "]U\1ka." .. string.pack("<i8c16", 4, "") }
end

function seeds.template()
  return {
    "{% for m in messages if m.role != 'a' %}{{ loop.index ~ m['content'][::-1].split()|join(',') }}{% endfor -%}",
    "{% macro f(a, b=2) %}{{ '%s' % a if a is not none else {'k': (b, 1.5)}|tojson(indent=1) }}"
      .. "{% endmacro %}{{ f(1) }}",
    "{% set s = namespace(n=0) %}{% set s.n = messages|map(attribute='role')|sort|first * 2 %}",
    "{# a #}{% raw %}{% endraw %}",
  }
end

if arg[1] == "--list" then
  print(table.concat(require("tshell.base.text").sorted_keys(seeds), "\n"))
else
  for i, seed in ipairs(assert(seeds[arg[1]], "there is no such target")()) do
    require("tshell.dataset.output").put(("%s/seed-%d"):format(arg[2], i), seed)
  end
end
