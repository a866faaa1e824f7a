local Total = ts.nn.class("Total")

function Total:init()
  self:register_state("sum", ts.zeros({ 1 }))
end

function Total:forward(x, then_fail)
  self.sum:add_(x)
  assert(not then_fail, "failed on purpose")
  return self.sum:copy()
end

local Pair = ts.nn.class("Pair")

function Pair:init()
  self:register_state("last")
  self.left = Total()
  self.right = self.left
end

function Pair:forward(x, then_fail)
  self.last = self.left(x)
  return self.right(x, then_fail)
end

local function state_names(module)
  local names = {}
  for name in module:states() do
    table.insert(names, name)
  end
  return names
end

describe("a module", function()
  it("keeps nothing while it is off", function()
    local t = Total()
    assert.same({ { 2 }, { 2 }, { 0 } }, { t(2):totable(), t(2):totable(), t.sum:totable() })
    assert.is_false(t.is_stateful)
  end)

  it("keeps a batch of states while it is on", function()
    local t = Total()
    t:enable_statefulness(2)
    t(1)
    assert.same({ { 3 }, { 4 } }, t({ { 2 }, { 3 } }):totable())
    t:reset_states()
    assert.same({ { 0 }, { 0 } }, t.sum:totable())
    t:disable_statefulness()
    assert.same({ 0 }, t.sum:totable())
  end)

  it("switches its whole tree, and visits a shared child once", function()
    local p = Pair():enable_statefulness(1)
    assert.is_true(p.left.is_stateful)
    assert.same({ "last", "left.sum" }, state_names(p))
    p:apply_to_states(function(x)
      return x + 10
    end)
    assert.equal(12, p(1):item())
  end)

  it("is left as it was by a call that fails", function()
    local p = Pair():enable_statefulness(1)
    p(1)
    assert.has_error(function()
      p(5, true)
    end)
    assert.same({ 1, 2 }, { p.last:item(), p.left.sum:item() })
  end)

  it("gets its mode and state back after a scope, also after an error", function()
    local t = Total():enable_statefulness(1)
    t(7)
    assert.has_error(function()
      local _ <close> = t:statefulness(3)
      error(t(1).shape == { 3, 1 } and "expected")
    end, "expected")
    assert.same({ { 7 } }, t.sum:totable())
  end)

  it("can go back to a snapshot more than once", function()
    local t = Total():enable_statefulness(1)
    t(1)
    local saved = t:snapshot()
    for _ = 1, 2 do
      assert.equal(3, t(2):item())
      t:restore(saved)
    end
  end)
end)

describe("a tree of modules", function()
  local nn = ts.nn

  local function network()
    return nn.Sequential({ nn.Linear(2, 1), ts.abs, nn.ModuleDict({ b = Total(), a = Pair() }) })
  end

  it("passes everything down through lists and dicts", function()
    local net = network():enable_statefulness(3)
    assert.same({ "2.a.last", "2.a.left.sum", "2.b.sum" }, state_names(net))
    assert.same({ 3, 1 }, net[3].b.sum.shape:totable())
    assert.is_true(net:append(Total())[4].is_stateful)
    assert.matches("^Sequential %(stateful, batch 3%), 3 parameters\n  0: Linear, 3 parameters", tostring(net))
  end)

  it("refuses modules in a plain table", function()
    assert.error_matches(function()
      Total().layers = { Total() }
    end, "use ts.nn.ModuleList")
  end)

  it("refuses what it would ignore", function()
    for message, mistake in pairs({
      ["takes no first state"] = { nn.LSTM(2, 2), ts.ones({ 1, 1, 2 }), { ts.ones({ 1, 1, 2 }) } },
      ["takes (..., 5), not (2, 3)"] = { nn.LayerNorm(5, { elementwise_affine = false }), ts.ones({ 2, 3 }) },
      ["takes (..., 1), not (2, 3)"] = { nn.RMSNorm(1), ts.ones({ 2, 3 }) },
      ["unknown option 'max_norm'"] = { nn.Embedding, 3, 2, { max_norm = 1 } },
      ["set its h"] = { nn.GRU(2, 2), ts.ones({ 1, 1, 2 }), ts.ones({ 1, 1, 2 }) },
      ["takes no mask"] = { nn.GRU(2, 2), ts.ones({ 1, 1, 2 }), { attention_mask = ts.ones({ 1, 1 }) } },
      ["counts from 1"] = { nn.Sequential, { [0] = Total(), Total() } },
      ["has no names"] = { nn.Sequential, { first = Total() } },
      ["cannot hold nil"] = { nn.Sequential, { [1] = Total(), [3] = Total() } },
    }) do
      assert.error_matches(function()
        mistake[1](table.unpack(mistake, 2))
      end, message, 1, true)
    end
  end)

  it("takes arguments that change nothing", function()
    local x, first, second = ts.ones({ 1, 3, 2 }), nn.LSTM(2, 2), nn.GRU(2, 2)
    local expected = second((first(x))):totable()
    assert.same(expected, second(first(x)):totable())
    assert.same(expected, second(first(x, {})):totable())
    assert.equal(2, #nn.Sequential(table.pack(Total(), nn.Embedding(3, 2, { padding_idx = 0 }))))
  end)

  it("refuses a first state of another shape", function()
    local gru = nn.GRU(2, 2):enable_statefulness(1)
    for message, h in pairs({ ["(1, 1, 2), not (1, 3, 2)"] = ts.ones({ 1, 3, 2 }), ["must be a tensor"] = { 1 } }) do
      gru.h = h
      assert.error_matches(function()
        gru(ts.ones({ 1, 1, 2 }))
      end, message, 1, true)
    end
  end)

  it("reads Lua numbers in the dtype of its parameters", function()
    local linear = nn.Linear(1, 1):astype("float64"):load_state_dict({ weight = { { 0.1 } }, bias = { 0 } })
    assert.equal(0.1, linear.weight:item())
    assert.equal("float64", nn.LayerNorm(2):astype("float64")({ 0.1, 0.7 }).dtype)
    assert.equal(0.1, nn.BatchNorm(1, { eps = 0 }):astype("float64")({ { 0.1 } }):item())
  end)

  it("takes a compiled function as a step", function()
    assert.same({ 0, 2 }, nn.Sequential(ts.compile(ts.relu))(ts.tensor({ -1, 2 })):totable())
  end)

  it("converts the tensors of a state that is a table", function()
    local p = Pair():enable_statefulness()
    p.last = { ts.ones(1) }
    assert.equal("float64", p:astype("float64").last[1].dtype)
  end)

  it("nests its scopes", function()
    local t = Total()
    do
      local _ <close> = t:statefulness(1)
      t(5)
      do
        local _ <close> = t:statefulness(2)
        assert.same({ { 1 }, { 1 } }, t(1):totable())
      end
      assert.equal(6, t(1):item())
    end
    assert.is_false(t.is_stateful)
  end)

  it("has streams that share parameters and not states", function()
    local net = nn.Sequential(nn.Linear(1, 1), Total()):enable_statefulness()
    local other = net:stream():enable_statefulness()
    local once = net({ 1 }):item()
    assert.same({ 2 * once, once }, { net({ 1 }):item(), other({ 1 }):item() })
    assert.equal(net[1].weight, other[1].weight)
  end)

  it("keeps a state that is a table whole through a failure", function()
    local Log = nn.class("Log")
    function Log:init()
      self:register_state("lines")
    end
    function Log:forward(line)
      self.lines = self.lines or {}
      table.insert(self.lines, line)
      assert(line ~= "bad")
    end
    local log = Log():enable_statefulness()
    log("good")
    assert.has_error(function()
      log("bad")
    end)
    assert.same({ "good" }, log.lines)
  end)

  it("lists all that is wrong with a state dict, and then changes nothing", function()
    local net = nn.Sequential(nn.Linear(2, 1), nn.Linear(1, 1))
    local weights, before = { ["0.weight"] = ts.ones({ 1, 3 }), ["0.bias"] = ts.ones(1), odd = 1 }, net[1].bias
    local message =
      "2 missing: 1.weight, 1.bias; 1 unexpected: odd; 1 misshapen: 0.weight is (1, 3) and should be (1, 2)"
    assert.error_matches(function()
      net:load_state_dict(weights)
    end, message, 1, true)
    assert.equal(before, net[1].bias)
    weights["0.weight"] = nil
    local _, missing, unexpected = net:load_state_dict(weights, { strict = false })
    assert.same({ 3, { "odd" }, 1 }, { #missing, unexpected, net[1].bias:item() })
  end)

  it("keeps tied parameters tied", function()
    local net = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3, { bias = false }))
    net[2].weight = net[1].weight
    net:load_state_dict({ ["model.1.weight"] = ts.ones({ 3, 2 }), other = 1 }, { prefix = "model." }):astype("float64")
    assert.equal(net[1].weight, net[2].weight)
    assert.same({ 2, 2, 2 }, net(0):totable())
  end)

  it("grows a cache without copying its history, and survives a failure", function()
    local attention, x = nn.MultiheadAttention(4, 1, { causal = true }), ts.rand({ 1, 1, 4 })
    local failing = nn.Sequential(attention, error):enable_statefulness()
    attention(x)
    local first = attention.key
    attention(x)
    first[{ 0, 0, 0, 0 }] = 7
    assert.equal(7, attention.key[{ 0, 0, 0, 0 }])
    local before = attention.key:copy()
    assert.has_error(function()
      failing(x * 2)
    end)
    assert.is_true(ts.array_equal(before, attention.key))
  end)
end)

describe("a GPU function", function()
  local function pair(x)
    return x + 1, nil, "done"
  end

  it("can be made in each form", function()
    local gpu = ts.gpu
    for _, f in ipairs({
      gpu.fn(pair),
      gpu.fn(pair, { size = "xlarge" }),
      gpu.fn(45)(pair),
      gpu.fn("xlarge")(pair),
      gpu.fn({ duration = math.abs })(pair),
    }) do
      assert.same({ 3, nil, "done", n = 3 }, table.pack(f(2)))
    end
    assert.equal(4, gpu.fn(Total())(4):item())
  end)

  it("is the same when decorated twice alike", function()
    local f = ts.gpu.fn(pair, 45)
    assert.equal(f, ts.gpu.fn(f, 45))
    assert.not_equal(f, ts.gpu.fn(f, 30))
  end)

  it("refuses an unknown option", function()
    assert.error_matches(function()
      ts.gpu.fn(pair, { duraton = 1 })
    end, "did you mean 'duration'")
  end)

  it("can yield", function()
    local total = 0
    for value in
      ts.gpu.generator(function(n)
        for i = 1, n do
          coroutine.yield(i)
        end
      end)(3)
    do
      total = total + value
    end
    assert.equal(6, total)
  end)
end)

describe("an assignment to a module", function()
  it("raises for a state that the next call would drop", function()
    for name, module in pairs({ h = ts.nn.LSTM(2, 3), sum = Total() }) do
      assert.error_matches(function()
        module[name] = ts.ones({ 1, 1, 3 })
      end, "before enable_statefulness")
    end
    assert.equal(2, Total():forward(2)[0])
  end)

  it("keeps a parameter one", function()
    local layer = ts.nn.Linear(2, 1)
    layer.weight = ts.dataset({ weight = ts.ones({ 1, 2 }) }).weight
    layer.bias = { 3 }
    assert.same({ { 1, 1 } }, layer:state_dict().weight:totable())
    assert.equal(5, layer({ 1, 1 })[0])
  end)
end)

describe("loaded weights", function()
  it("reach the streams, and leave an earlier state_dict as it was", function()
    local net = ts.nn.Sequential(ts.nn.Linear(1, 1)):load_state_dict({ ["0.weight"] = { { 1 } }, ["0.bias"] = { 0 } })
    local stream, before = net:stream():stream(), net:state_dict()
    collectgarbage()
    net:load_state_dict({ ["0.weight"] = { { 2 } }, ["0.bias"] = { 3 } })
    assert.equal(5, stream({ 1 })[0])
    assert.equal(1, net:load_state_dict(before)({ 1 })[0])
  end)
end)
