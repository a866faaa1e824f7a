-- Every call in the reference refuses what it does not use, and every method refuses Python's dot.
local entries = require("tshell.show.help").entries()
local text = require("tshell.base.text")

local HERE = debug.getinfo(1, "S").source:match("^@(.*)calls_spec")
local examples = dofile(HERE .. "examples.lua")

-- The first example of an entry, taken apart at the call that it shows.
local function parts_of(path)
  local code = entries[path].examples[1]:gsub(" %-%-> .*", "")
  local name = path:match("[^.:]*$")
  local before, mark, arguments, after = code:match("^(.*)([.:])" .. name .. "(%b())(.*)")
  if not before then
    before, mark, arguments, after = code:match("^(.*)([.:])" .. name .. "(%b{})(.*)")
    arguments = arguments and "(" .. arguments .. ")"
  end
  return before and { before = before, mark = mark, name = name, arguments = arguments:sub(2, -2), after = after }
end

-- The message of the example when its call has another mark and other arguments, or nil if it succeeds.
local function failure_of(parts, mark, change)
  local code = ("%s%s%s(changed(%s))%s"):format(parts.before, mark, parts.name, parts.arguments, parts.after)
  local done, message = pcall(examples.run, code, {
    changed = function(...)
      local arguments = table.pack(...)
      change(arguments)
      return table.unpack(arguments, 1, arguments.n)
    end,
  })
  return not done and tostring(message) or nil
end

local function append(arguments, value)
  arguments.n = arguments.n + 1
  arguments[arguments.n] = value
end

local function is_variadic(entry)
  return entry.parameters[1] ~= nil and entry.parameters[#entry.parameters].name == "..."
end

-- A function of `ts` that is shown as a method gets its first argument from before the colon.
local function places_of(path, parts)
  return #entries[path].parameters - (path:find("^ts%.") and parts.mark == ":" and 1 or 0)
end

-- These take any value in some place, so a table with named fields is no table of options there.
local TAKES_ANY_VALUE = {}
for path in ([[Compiled:source Compiled:to_model ts.display ts.help ts.is_tensor ts.json ts.dist.allgather
  ts.dist.broadcast ts.dist.gather]]):gmatch("%S+") do
  TAKES_ANY_VALUE[path] = true
end

local function refuses_options(path, entry, parts)
  local last = entry.parameters[#entry.parameters]
  local places = is_variadic(entry) and 0 or places_of(path, parts)

  it("of " .. path .. " names an unknown option", function()
    local message = failure_of(parts, parts.mark, function(arguments)
      local given = arguments[arguments.n]
      local is_named = type(given) == "table" and not getmetatable(given) and type(next(given)) == "string"
      local takes_tables = entry.parameters[1] and entry.parameters[1].type ~= "Tensor"
      if takes_tables or not is_named then
        arguments.n = math.max(arguments.n, places)
        if not last or last.name ~= "options" then
          append(arguments, {})
        end
      end
      arguments[arguments.n] = arguments[arguments.n] or {}
      arguments[arguments.n].bogus = true
    end)
    assert.matches("bogus", message or "no error")
  end)

  it("of " .. path .. " refuses an unknown option in place of the next argument", function()
    assert.is_string(failure_of(parts, parts.mark, function(arguments)
      append(arguments, { bogus = true })
    end))
  end)

  it("of " .. path .. " refuses an option inside a list", function()
    local has_list = false
    local message = failure_of(parts, parts.mark, function(arguments)
      for _, list in pairs(arguments) do
        if not has_list and type(list) == "table" and not getmetatable(list) and list[1] ~= nil then
          list.bogus, has_list = true, true
        end
      end
      assert(has_list, "no list")
    end)
    assert.matches(has_list and "bogus" or "no list", message or "no error")
  end)
end

describe("a call", function()
  for _, path in ipairs(text.sorted_keys(entries)) do
    local entry = entries[path]
    local parts = parts_of(path) or { before = "ts", mark = ".", name = path:sub(4), arguments = "", after = "" }

    if not is_variadic(entry) then
      it("of " .. path .. " refuses a surplus argument", function()
        local message = failure_of(parts, parts.mark, function(arguments)
          arguments.n = math.max(arguments.n, places_of(path, parts))
          append(arguments, 7)
        end)
        assert.matches("takes ", message or "no error")
      end)
    end

    if not TAKES_ANY_VALUE[path] and not path:find("^Logger") then
      refuses_options(path, entry, parts)
    end

    if parts.mark == ":" then
      it("of " .. path .. " refuses the dot", function()
        assert.matches("called with a colon", failure_of(parts, ".", function() end) or "no error")
      end)
    end
  end
end)

describe("Python's dot", function()
  local x, y = ts.tensor({ 1.0, 5.0, 7.0 }), ts.tensor({ 2.0, 3.0, 9.0 })

  it("is refused by every method of a tensor, whatever comes first", function()
    for _, name in ipairs(require("tshell.tensor.names").within("ts.")) do
      for _, arguments in ipairs({ "", "0", "-1", "0, 1", "y", "y, y", "y:abs(), y:abs()", "{1, 2}" }) do
        local call = assert(load(("local x, y = ...; return x.%s(%s)"):format(name, arguments)))
        assert.error_matches(function()
          call(x, y)
        end, "colon, as in x:[%w_]+%(")
      end
    end
  end)

  it("is named when the tensor is its own operand", function()
    assert.error_matches(function()
      return x.matmul(x)
    end, "as in x:matmul")
    assert.error_matches(function()
      return x.add(x)
    end, "as in x:add")
  end)

  it("is refused by the objects that methods give", function()
    for _, code in ipairs({
      'v:groupby("time.month").mean()',
      "v:rolling({time = 2}).mean()",
      "v:coarsen({time = 2}).mean()",
      'v:weighted(v.lat).mean("lat")',
      "v.where(v:greater(0), 0)",
      "v.add(ds.t)",
      "v.clip(0, 1)",
      "ds.abs()",
      "m.compare(m:to_float16(), inputs)",
      "m.enable_statefulness(1)",
      "net.forward(ts.ones({1, 1, 2}))",
      "ts.nn.ModuleList().append(net)",
      "ts.ones(2).shape.unpack()",
    }) do
      assert.error_matches(function()
        examples.run(code)
      end, "with a colon")
    end
  end)

  it("leaves the functions of ts, nested calls and methods as values alone", function()
    local sum = x.sum
    assert.equal(0, ts.sum(0))
    assert.equal(14, sum(y))
    assert.equal(14, select(2, pcall(x.sum, y)))
    assert.equal(13, x.sum(x))
    local nested = ("x:add("):rep(40) .. "x" .. (")"):rep(40)
    assert.equal(41 * 13, assert(load("local x = ...; return " .. nested .. ":sum()"))(x))
  end)
end)

describe("a surplus argument", function()
  it("is refused where no example of the reference leads", function()
    for _, code in ipairs({
      'v:groupby("time.month"):mean("time", {}, 7)',
      "v:rolling({time = 2}):mean({}, 7)",
      'v:weighted(v.lat):mean("lat", {}, 7)',
      'ts.mean(v, "time", {}, 7)',
      'ts.concat({v, v}, "time", 7)',
      "ts.ones(2).shape:totable(7)",
      "ts.add(1, 2, {}, 7)",
      "local x = ts.ones(2); return ts.abs(x, x)",
      "ts.nn.Linear(2, 2)(ts.ones(2), 7)",
      'ts.nn.class("Bare")(7)',
    }) do
      assert.error_matches(function()
        examples.run(code)
      end, "takes ")
    end
  end)

  it("is not the state that a recurrent layer gives beside its output", function()
    assert.is_true(examples.run("ts.nn.Linear(3, 5)(net(ts.ones({1, 4, 2})))").shape == { 1, 4, 5 })
  end)
end)

describe("an option", function()
  it("is refused where it would have no effect", function()
    local chain = ts.nn.Embedding(9, 9)
    for name, options in pairs({
      seed = { seed = 1 },
      top_k = { sample = false, top_k = 2 },
      temperature = { sample = false, temperature = 0.5 },
      top_p = { beams = 2, temperature = 0, top_p = 0.5 },
      length_penalty = { length_penalty = 2 },
      early_stopping = { sample = true, early_stopping = true },
      start = { start = 0 },
    }) do
      assert.error_matches(function()
        ts.generate(chain, { 1 }, options)
      end, name .. " has no effect")
    end
  end)

  it("is refused beside one that overrules it", function()
    for _, code in ipairs({
      'ts.pad({1, 2}, 1, "edge", 3)',
      "ts.histogram({1, 2}, {0, 1, 2}, {0, 9})",
      'ts.resize({1.0, 2.0}, 4, {mode = "nearest", align_corners = true})',
      "m:summary({all = true, depth = 1})",
      'm:graph("dot", {around = 1})',
      'm:profile(inputs):by("op", 2)',
      'tok:encode("a b", {truncation = false, max_length = 1})',
      "ts.nn.MultiheadAttention(4, 1, {causal = true, interleaved = true})",
    }) do
      assert.error_matches(function()
        examples.run(code)
      end, "no effect")
    end
  end)

  it("pads text as in transformers", function()
    assert.same({ 1, 1, 0, 0 }, examples.run('tok:encode("b b", {padding = "max_length", max_length = 4})'):totable())
    assert.same({ 1, 0 }, examples.run('tok:encode({"b b", "b"}, {padding = true})')[2]:totable())
  end)

  it("that is a switch takes neither 0 nor Python's names", function()
    for code, message in pairs({
      ["ts.nn.Linear(2, 2, {bias = 0})"] = "bias must be true or false",
      ['v:sortby("lat", {ascending = "false"})'] = "ascending must be true or false",
      ["ts.ones(2):sum(0, {keepdims = True})"] = "write true",
      ["ts.nn.Linear(2, 2, {bias = False})"] = "write false",
      ['ts.ones(2)[{":", None}]'] = "ts.newaxis",
    }) do
      assert.error_matches(function()
        examples.run(code)
      end, message)
    end
  end)
end)

describe("a name that NumPy or PyTorch has too", function()
  it("may be a dtype", function()
    assert.equal("int8", examples.run("ts.zeros({2}, ts.int8)").dtype)
    assert.equal(0.1, examples.run("ts.tensor({0.1}, {dtype = ts.float64})")[0])
  end)

  it("raises where their call would mean something else", function()
    for code, message in pairs({
      ["ts.zeros({2}, ts.long)"] = "write ts.int64",
      ["ts.nn.MultiheadAttention(8, 2)"] = "causal = true",
      ["ts.layer_norm(ts.rand({2, 4}), {4})"] = "not a shape",
      ["ts.rms_norm(ts.rand({2, 4}), 4)"] = "not a shape",
      ["ts.ones(2):where({true, false}, 0)"] = "write ts.where",
    }) do
      assert.error_matches(function()
        examples.run(code)
      end, message)
    end
  end)
end)

describe("an assignment", function()
  for _, code in ipairs({
    'm.nodes[1].op = "Relu"',
    'm.nodes[1].inputs[1] = "x"',
    "m.nodes[1].attributes.to = 1",
    "table.remove(m.nodes)",
    'm:node("Conv_3").attributes.pads[1] = 0',
    'm:find("Conv")[1].name = "x"',
    'm.inputs[1].name = "x"',
    "m.inputs[1].shape[0] = 1",
    "m.outputs[1] = nil",
    'm.weights["2.bias"] = 0',
    'm.weights["2.bias"][0] = 0',
    "m.state_pairs[1] = {}",
    "m.opset = 9",
    'm.device = "cpu"',
    'd.node.op = "Relu"',
    "d.finished = true",
    "ts.ones(2).shape[0] = 1",
    "ts.ones(2).shape = {1, 2}",
    'ts.ones(2).dtype = "int8"',
    "tok.size = 1",
    "tok.padding = false",
    "net.hidden_size = 5",
    "net.bidirectional = true",
    "ts.nn.Linear(2, 3).out_features = 4",
    "ts.nn.Conv1d(1, 1, 3, {padding = 0}).stride = 2",
    'ts.logging.get_logger({name = "job"}).level = "loud"',
    'ts.logging.get_logger({name = "job"}).name = "other"',
    'ts.plot({1, 2}).xlabel = "x"',
    'm:hook("Conv", print).enabled = false',
    "v:rolling({time = 2}).center = true",
  }) do
    it("raises for " .. code, function()
      assert.is_function(load(code))
      local done, message = pcall(examples.run, code)
      assert.is_false(done)
      assert.not_matches("attempt to", message)
    end)
  end

  it("takes effect on the settings that each call reads", function()
    local norm, log = ts.nn.LayerNorm(2), ts.logging.get_logger("error", { name = "assigned" })
    norm.eps, log.level, log.file = 3, "debug", "assigned.log"
    assert.same({ -0.5, 0.5 }, norm({ 1.0, 3.0 }):totable())
    log:debug("heard")
    assert.matches("heard", io.lines("assigned.log")())
  end)
end)
