local entries = require("tshell.help").entries()

local DIGITS = debug.getinfo(1, "S").source:match("^@(.*)tests/lua/") .. "examples/digits.onnx"
local WORDS = [[{"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"},
  "model": {"type": "WordLevel", "vocab": {"a": 0, "b": 1}, "unk_token": "a"}}]]

-- What the examples of methods are called on.
local makers = {}

function makers.ds()
  local time = ts.tensor({ "2020-01-01", "2020-01-20", "2020-02-01", "2020-02-20" }, "datetime")
  return ts.dataset({ t = { { "time", "lat" }, ts.randn({ 4, 2 }) }, coords = { time = time, lat = { 60, 30 } } })
end

function makers.v()
  return makers.ds().t
end

function makers.m()
  return ts.open(DIGITS)
end

function makers.inputs()
  return makers.m():example_inputs()
end

function makers.d()
  return makers.m():debug(makers.inputs())
end

function makers.net()
  local net = ts.nn.GRU(2, 3)
  net:enable_statefulness(1)
  return net
end

function makers.tok()
  return ts.open({ bytes = WORDS })
end

local function run(code)
  local names = setmetatable({}, {
    __index = function(made, name)
      made[name] = makers[name] and makers[name]() or _G[name]
      return rawget(made, name)
    end,
  })
  local first = assert(load("return " .. code, code, "t", names) or load(code, code, "t", names))()
  return tostring(first):gsub("%s+", " ")
end

describe("help", function()
  for _, path in ipairs(require("tshell.text").sorted_keys(entries)) do
    it("has a sentence and working examples for " .. path, function()
      assert.matches("[.]$", entries[path].text)
      for _, example in ipairs(entries[path].examples) do
        local code, expected = example:match("^(.-) %-%-> (.*)")
        local shown = run(code or example)
        assert.is_true(not expected or expected:gsub("%s+", " ") == shown, ("%s gave %s"):format(example, shown))
      end
    end)
  end

  it("covers every public function", function()
    local aliases = require("tshell.names").aliases
    for prefix, space in pairs({
      [""] = ts,
      ["linalg."] = ts.linalg,
      ["fft."] = ts.fft,
      ["gpu."] = ts.gpu,
      ["dist."] = ts.dist,
      ["logging."] = ts.logging,
      ["io."] = ts.io,
      ["onnx."] = ts.onnx,
    }) do
      for name, value in pairs(space) do
        local path = prefix .. name
        path = "ts." .. (aliases[path] or path)
        assert.is_true(type(value) ~= "function" or (entries[path] or entries[path:sub(1, -2)]) ~= nil, path)
      end
    end
  end)
end)
