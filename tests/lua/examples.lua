-- Runs the examples of the help.
local M = {}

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

--- The results of some code, in which the names above are made when they are first used.
---@param code string
---@param given? table more names
function M.run(code, given)
  local names = setmetatable(given or {}, {
    __index = function(made, name)
      made[name] = makers[name] and makers[name]() or _G[name]
      return rawget(made, name)
    end,
  })
  return assert(load("return " .. code, code, "t", names) or load(code, code, "t", names))()
end

return M
