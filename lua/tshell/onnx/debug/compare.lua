-- Holds each value of a model's run against the one that means the same from elsewhere.
local calls = require("tshell.onnx.calls")
local core = require("tshell.core")
local graphs = require("tshell.onnx.look.graphs")
local private = require("tshell.onnx.private")
local text = require("tshell.base.text")
local ts = require("tshell")
local values = require("tshell.onnx.values")
local walk = require("tshell.onnx.debug.walk")

local RTOL, ATOL, MOST_SHOWN = { float16 = 1e-2, bfloat16 = 5e-2, others = 1e-3 }, 1e-6, 10

-- Narrower types cannot hold a mask of the least float32, and have any of the usual ones instead.
local function is_mask(a, b)
  return ts.maximum(a, b)
    :less(-9e3)
    :logical_and(ts.minimum(a, b):less(-1e30))
    :logical_and(a:isfinite():logical_or(b:isfinite()))
end

local function is_mask_apart(a, b, x, y)
  local wide = x.nbytes > y.nbytes and a or b
  return x.dtype ~= y.dtype and is_mask(a, b):logical_and(wide:less(-1e30)) or false
end

local function errors(x, y)
  local a, b = x:to("cpu"):astype("float64"):ravel(), y:to("cpu"):astype("float64"):ravel()
  local sizes = (a - b):abs()
  local is_ordinary = sizes:max() < 1e30
  if not is_ordinary then
    local alike = a:equal(b):logical_and(a:isinf()):logical_or(a:isnan():logical_and(b:isnan()))
    alike = alike:logical_or(is_mask_apart(a, b, x, y))
    a, b = ts.where(alike, 0, a), ts.where(alike, 0, b)
    sizes = (a - b):abs()
  end
  local absolute = sizes:max()
  if absolute ~= absolute or absolute == math.huge then
    return math.huge, math.huge, 0 / 0
  end
  local lengths = math.sqrt(a:dot(a)) * math.sqrt(b:dot(b))
  if absolute == 0 then
    return absolute, 0.0, 1
  end
  local cosine = lengths > 0 and math.min(a:dot(b) / lengths, 1) or 0
  return absolute, absolute / b:abs():max(), cosine
end

local function measure(row, x, y)
  if x.shape ~= y.shape or (x.dtype == "string") ~= (y.dtype == "string") then
    row.note = ("%s against %s"):format(values.describe(x), values.describe(y))
    return math.huge, math.huge, 0 / 0
  elseif x.size == 0 or x.dtype == "string" then
    local error = x.size > 0 and not ts.array_equal(x:to("cpu"), y:to("cpu")) and math.huge or 0
    return error, error, error == 0 and 1 or 0 / 0
  elseif x.dtype:find("complex") then
    return errors(ts.stack({ x:real(), x:imag() }), ts.stack({ y:real(), y:imag() }))
  end
  return errors(x, y)
end

local Report = { __name = "comparison" }

local function cells(row)
  local cosine = row.cosine == row.cosine and ("%.6f"):format(row.cosine) or row.note or "not finite"
  local absolute, relative = ("%.3g"):format(row.absolute), ("%.3g"):format(row.relative)
  return { text.printable(row.value), text.printable(row.node), row.op, absolute, relative, cosine }
end

function Report:__tostring()
  local lines = { ("%d of %d values differ"):format(self.differing, #self.rows) }
  local rows = { { "", "value", "node", "operator", "absolute", "relative", "cosine" } }
  rows[2] = self.first and { "first", table.unpack(cells(self.first)) } or nil
  for i = 1, math.min(#self.worst, self.first and MOST_SHOWN or 1) do
    table.insert(rows, { i == 1 and "worst" or "", table.unpack(cells(self.worst[i])) })
  end
  return table.concat(table.move(text.columns(rows, "  "), 1, #rows, 2, lines), "\n")
end

local function add_row(report, node, name, x, y)
  if not (core.is_tensor(x) and core.is_tensor(y)) or core.is_collection(x) or core.is_collection(y) then
    return
  end
  local row = { value = name, node = node.name, op = node.op, place = #report.rows + 1 }
  report.narrowest = math.max(report.narrowest or RTOL.others, RTOL[x.dtype] or 0, RTOL[y.dtype] or 0)
  row.absolute, row.relative, row.cosine = measure(row, x, y)
  row.differs = row.absolute > (report.atol or ATOL) and row.relative > (report.rtol or report.narrowest)
  if row.differs then
    report.first = report.first or row
    report.differing = report.differing + 1
  end
  table.insert(report.rows, row)
end

-- An optimised run has only the values between its steps: asking for others would undo its merges.
local function visit_optimised(m, inputs, visit)
  local names = {}
  for _, step in ipairs(m:plan()) do
    for _, name in ipairs(not step.chained and step.nodes[#step.nodes].outputs or {}) do
      names[#names + 1] = name ~= "" and name or nil
    end
  end
  local made = calls.run_aside(m, inputs, names)
  for _, name in ipairs(names) do
    visit(graphs.get(m).producers[name], name, made[name])
  end
end

local function visit_plain(m, inputs, visit)
  walk.inspect(m, inputs, {
    after = function(_, at)
      for i, name in ipairs(at.node.outputs) do
        visit(at.node, name, at.outputs[i])
      end
    end,
  })
end

local function visitor_for(m, other)
  local apart = private.is_model(other) and private.own(m).optimize and not private.own(other).optimize
  return apart and visit_optimised or visit_plain
end

-- For each value that goes through QuantizeLinear and DequantizeLinear, the name of what comes out.
local function rounded_names(m)
  local graph, rounded = graphs.get(m), {}
  for _, node in ipairs(graph.nodes) do
    local quantizer = node.op == "DequantizeLinear" and graph.producers[node.inputs[1]]
    local name = quantizer and quantizer.op == "QuantizeLinear" and quantizer.inputs[1]
    if name and graph.producers[name] and not m.outputs[name] then
      rounded[name] = rounded[name] or node.outputs[1]
    end
  end
  return rounded
end

-- A quantiser drops a Relu or a Clip that its rounding does anyway, and gives that node's name to the value before
-- it. So where only one side rounds a value, the name stands for what comes out of the rounding. Gives a visitor
-- that passes values on under those names.
local function by_meaning(m, other_has, visit)
  local renamed, replaced = {}, {}
  for name, rounded in pairs(rounded_names(m)) do
    if not other_has(rounded) then
      renamed[rounded], replaced[name] = name, true
    end
  end
  return function(node, name, x)
    if renamed[name] then
      visit(graphs.get(m).producers[renamed[name]], renamed[name], x)
    elseif not replaced[name] then
      visit(node, name, x)
    end
  end
end

local function maker_test(m)
  return function(name)
    return graphs.get(m).producers[name] ~= nil
  end
end

-- Where both sides round a value, one may have dropped its activation and the other kept it.
local function forget_unlike(found, m, other)
  local ours = rounded_names(m)
  for name, rounded in pairs(rounded_names(other)) do
    if ours[name] == rounded and graphs.get(m).producers[name].op ~= graphs.get(other).producers[name].op then
      found[name] = nil
    end
  end
end

-- Each of these gives a function for the other side's value of a name, and one for whether it has any.
local function values_of_model(other, m, inputs)
  local found = {}
  local function keep(_, name, x)
    found[name] = x
  end
  visitor_for(other, m)(other, inputs, by_meaning(other, maker_test(m), keep))
  forget_unlike(found, m, other)
  local function get(name)
    return found[name]
  end
  return get, maker_test(other)
end

-- A file's arrays are read one at a time. It has no graph, so what was rounded is told by the name that ONNX
-- Runtime's quantiser gives it.
local function saved_values(saved, m)
  local members, is_ours = values.members(saved), maker_test(m)
  local function member_named(name)
    return members[name] or members[values.plain_name(name)]
  end
  local function get(name, dtype)
    local rounded = name .. "_DequantizeLinear_Output"
    local member = not is_ours(rounded) and member_named(rounded) or member_named(name)
    return member and (core.is_tensor(member) and member or values.read(member, dtype))
  end
  return get, member_named
end

---@param m table
---@param other any
---@param inputs table
---@param options table `rtol`, `atol`
---@return table
return function(m, other, inputs, options)
  other = type(other) == "string" and ts.open(other) or other
  if type(other) ~= "table" then
    text.fail("expected a model, a file of values or a table of them, not %s", core.type_phrase(other))
  end
  for name, value in pairs(options) do
    if value and not (type(value) == "number" and value >= 0) then
      text.fail("%s must be a number, 0 or more, not %s", name, core.type_phrase(value))
    end
  end
  local source = private.is_model(other) and values_of_model or saved_values
  local theirs, other_has = source(other, m, inputs)
  local report = { rows = {}, differing = 0, rtol = options.rtol, atol = options.atol }
  local function hold(node, name, x)
    add_row(report, node, name, x, theirs(name, core.is_tensor(x) and walk.is_float(x) and x.dtype or nil))
  end
  visitor_for(m, other)(m, inputs, by_meaning(m, other_has, hold))
  if not report.rows[1] then
    text.fail("%s: none of its values has a name that the other has", m.path)
  end
  report.worst = table.move(report.rows, 1, #report.rows, 1, {})
  table.sort(report.worst, function(a, b)
    if a.differs ~= b.differs then
      return a.differs
    elseif a.relative ~= b.relative then
      return a.relative > b.relative
    end
    return a.place < b.place
  end)
  return setmetatable(report, Report)
end
