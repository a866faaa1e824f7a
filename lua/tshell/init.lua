-- The table `ts`. A function's module is loaded when it is first named, so start-up runs almost
-- no Lua.
local core = require("tshell.core")

require("tshell.base.registry").register({
  ["compiled functions as models"] = "tshell.onnx.export.export",
  ["datasets as text"] = "tshell.dataset.show",
  ["folders of stores"] = "tshell.formats.zarr.folder",
  ["formats"] = "tshell.formats.formats",
  ["gradients of models"] = "tshell.train.model_methods",
  ["help"] = "tshell.show.help",
  ["labelled computing"] = "tshell.labelled.forward",
  ["exporter of functions"] = "tshell.onnx.export.export",
  ["members of pretrained models"] = "tshell.pretrained.methods",
  ["model hub"] = "tshell.pretrained.hub.hub",
  ["opener of a model"] = "tshell.onnx.model",
  ["opener of a pretrained model"] = "tshell.pretrained.open",
  ["opener of a tokenizer"] = "tshell.pretrained.tokenizer.tokenizer",
  ["saver as a job"] = "tshell.jobs.saving",
  ["saver of a model"] = "tshell.onnx.write.save",
  ["saver of a plot"] = "tshell.plot.figure",
  ["saver of a pretrained model"] = "tshell.pretrained.save",
  ["the Gradient operator"] = "tshell.train.gradient_operator",
})

local ts = {
  version = core.version,
  pi = math.pi,
  e = math.exp(1),
  inf = math.huge,
  nan = math.abs(0 / 0),
  newaxis = "None",
  missing = setmetatable({}, { __name = "missing value", __tostring = function() return "ts.missing" end }),
}

-- As in NumPy and PyTorch. If these were nil, `ts.zeros(2, ts.int8)` would be float32.
for dtype in ([[bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64
  complex128]]):gmatch("%S+") do
  ts[dtype] = dtype
end

local LOOSE_DTYPES =
  { half = "float16", float = "float32 or ts.float64", double = "float64", int = "int32 or ts.int64", long = "int64" }

local function names()
  return require("tshell.tensor.names")
end

local function make_lazy(space, prefix)
  return setmetatable(space, {
    __name = "library",
    __index = function(_, name)
      local found = type(name) == "string" and names().resolve(prefix .. name) or nil
      if found then
        rawset(space, name, found)
      elseif LOOSE_DTYPES[name] and space == ts then
        error(("ts.%s is no dtype: write ts.%s"):format(name, LOOSE_DTYPES[name]), 2)
      end
      return found
    end,
    __newindex = function(_, name, value)
      if type(value) ~= "function" and type(space[name]) == "function" then
        core.fail(("%s%s is a function, so call it: %s%s(...)"):format(prefix, name, prefix, name))
      end
      rawset(space, name, value)
    end,
    __tostring = function()
      return require("tshell.show.help").contents(prefix:sub(1, -2))
    end,
    __brief = function()
      return prefix:sub(1, -2)
    end,
    __names = function()
      local all = names().within(prefix)
      for name in next, space do
        all[#all + 1] = name
      end
      return all
    end,
    __pairs = function()
      for _, name in ipairs(names().within(prefix)) do
        space[name] = space[name]
      end
      return next, space
    end,
  })
end

for name in ("linalg fft audio pretrained nn optim gpu onnx io dist logging"):gmatch("%S+") do
  ts[name] = make_lazy({}, "ts." .. name .. ".")
end

setmetatable(core.tensor_methods, {
  __index = function(methods, name)
    methods[name] = names().method(name)
    return methods[name]
  end,
})

local tensor = core.tensor_metatable
tensor.counts_from_zero = true

function tensor.__tostring(x)
  return require("tshell.show.tensor").show(x)
end

function tensor.__concat(a, b)
  return tostring(a) .. tostring(b)
end

function tensor.__pairs(x)
  local length = #x
  return function(_, i)
    if i + 1 < length then
      return i + 1, x[i + 1]
    end
  end, x, -1
end

return make_lazy(ts, "ts.")
