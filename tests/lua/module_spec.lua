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
    p:apply_to_states(function(x) return x + 10 end)
    assert.equal(12, p(1):item())
  end)

  it("is left as it was by a call that fails", function()
    local p = Pair():enable_statefulness(1)
    p(1)
    assert.has_error(function() p(5, true) end)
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
    assert.error_matches(function() ts.gpu.fn(pair, { duraton = 1 }) end, "did you mean 'duration'")
  end)

  it("can yield", function()
    local total = 0
    for value in ts.gpu.generator(function(n) for i = 1, n do coroutine.yield(i) end end)(3) do
      total = total + value
    end
    assert.equal(6, total)
  end)
end)
