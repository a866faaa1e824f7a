local entries = require("tshell.show.help").entries()

local examples = dofile(debug.getinfo(1, "S").source:match("^@(.*)help_spec") .. "examples.lua")

local function run(code)
  return (tostring((examples.run(code))):gsub("%s+", " "))
end

describe("help", function()
  for _, path in ipairs(require("tshell.base.text").sorted_keys(entries)) do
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
    local aliases = require("tshell.tensor.names").aliases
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
