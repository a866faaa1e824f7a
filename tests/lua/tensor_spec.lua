local function fails(f, ...)
  local ok, message = pcall(f)
  assert.is_false(ok)
  for _, part in ipairs({ ... }) do
    assert.matches(part, message, 1, true)
  end
end

describe("the three rules:", function()
  local x = ts.arange(6):reshape({ 2, 3 })

  it("arrays count from 0", function()
    assert.same({ 2, 3, 3, 2 }, { x.shape[0], x.shape[1], x.shape[-1], #x.shape })
    assert.is_true(x.shape == { 2, 3 } and x.shape == x:copy().shape and x.shape ~= { 3, 2 })
    assert.same({ 2, 3 }, x.shape:totable())
    assert.equal(2, x[{ 0, 2 }])
    assert.same({ { 3, 4, 5 }, { 0, 1, 2 } }, x[{ { 1, 0 } }]:totable())
    fails(function() return x[2] end, "index 2 is out of range for axis 0 of shape (2, 3)")
    fails(function() return ipairs(x.shape)(x.shape, 0) end, "pairs")
  end)

  it("a failure names the operation and both operands", function()
    fails(function() return x + ts.ones({ 4 }) end, "tensor_spec.lua", "add", "(2, 3)", "(4)")
    fails(function() return x:matmul(x) end, "matmul", "(2, 3)")
    fails(function() return x & ts.ones(3) end, "int64 (2, 3)", "float32 (3)")
    fails(function() return x + ts.tensor({ "a" }) end, "int64", "string")
    fails(function() return ts.concat({ x, ts.ones({ 2, 2 }) }) end, "(2, 3)", "(2, 2)")
    fails(function() return x:sum(0, { keepdim = true }) end, "unknown option 'keepdim'")
    fails(function() return x:smu() end, "no field 'smu'")
  end)

  it("one element is a Lua value", function()
    assert.equal("integer", math.type(x:sum()))
    assert.equal("float", math.type(x:mean()))
    assert.is_true(x:any())
    assert.equal("b", ts.tensor({ "a", "b" })[1])
    assert.equal("2020-06-01T00:00:00", ts.tensor({ "2020-06" }, "datetime")[0])
    assert.is_true(ts.is_tensor(ts.tensor({ -1 }):astype("uint64")[0]))
    assert.equal(3.0, ts.sqrt(9.0))
    assert.is_false(x == x:copy())
    fails(function() return x < 1 end, ":less")
  end)
end)

describe("bad input:", function()
  it("a ragged table names its row", function()
    fails(function() return ts.tensor({ { 1, 2 }, { 3, 4 }, { 5 } }) end, "ragged", "2")
  end)

  it("an allocation that cannot be met gives its size", function()
    fails(function() return ts.ones({ 1 << 24, 1 << 24 }) end, "out of memory", "1.13 PB")
    fails(function() return ts.ones({ 1 << 40, 1 << 40 }) end, "(1099511627776, 1099511627776)")
  end)

  it("a freed tensor raises, and its views live on", function()
    local x = ts.arange(4)
    local view = x["2:"]
    x:free()
    fails(function() return x + 1 end, "freed")
    fails(function() return x.shape end, "freed")
    assert.same({ 2, 3 }, view:totable())
  end)

  it("a broadcast tensor cannot be written to", function()
    fails(function() ts.ones(1):broadcast_to({ 3 }):add_(1) end, "broadcast")
  end)

  it("no function crashes or fails obscurely on odd arguments", function()
    local odd = table.pack(nil, -1, 0, 2, 2.5, "x", true, {}, { 1, { 2 } }, print, ts.ones({ 2, 2 }), ts.tensor(1),
      ts.zeros({ 0, 3 }), ts.tensor({ "a" }), ts.tensor({ "2020" }, "datetime"), ts.zeros(2, "int4"), ts.arange(2))
    local skipped, obscure = { help = true, threads = true, free = true, save = true, empty_cache = true }, {}
    skipped.display, skipped.memory_budget = true, true
    for _, space in ipairs({ ts, ts.linalg, ts.fft }) do
      for name, f in pairs(space) do
        for i = 0, type(f) == "function" and not skipped[name] and odd.n ^ 3 - 1 or -1 do
          local ok, message = pcall(f, odd[i % odd.n + 1], odd[i // odd.n % odd.n + 1], odd[i // odd.n ^ 2 + 1])
          if not ok and (message:find("attempt to") or message:find("bad argument")) then
            obscure[name] = message
          end
        end
      end
    end
    assert.same({}, obscure)
  end)
end)

describe("memory", function()
  it("stays bounded in a loop that never collects", function()
    local x, before, most = ts.rand({ 1 << 20 }), ts.memory().cpu.live, 0
    for _ = 1, 300 do
      local y = x * 2 + 1
      most = math.max(most, ts.memory().cpu.live - before + 0 * y.size)
    end
    assert.is_true(most < 100e6, most)
  end)

  it("goes back to where it was", function()
    ts.empty_cache()
    local before = ts.memory().cpu.live
    ts.rand({ 500, 500 }):sort():matmul(ts.ones(500))
    ts.empty_cache()
    assert.same({ live = before, cached = 0 }, ts.memory().cpu)
  end)
end)

describe("printing", function()
  it("aligns a small tensor", function()
    assert.equal("[[  1, -20],\n [300,   4]]", tostring(ts.tensor({ { 1, -20 }, { 300, 4 } })))
  end)

  it("sums up a large one, within the terminal", function()
    local x = ts.arange(60000):astype("float32"):reshape({ 200, 300 })
    x["0, 1:3"], x[{ 0, 3 }] = ts.nan, ts.inf
    local shown = tostring(x)
    for _, part in ipairs({ "float32 (200, 300)", "cpu", "240 kB", "mean 3", "std 1", "2 NaN", "1 Inf", "59999" }) do
      assert.matches(part, shown, 1, true)
    end
    for line in shown:gmatch("[^\n]+") do
      assert.is_true(utf8.len(line) <= require("tshell.core").terminal_width(), line)
    end
  end)

  it("escapes control characters", function()
    assert.equal('["a\\x1b[2J"]', tostring(ts.tensor({ "a\27[2J" })))
  end)
end)
