-- Samples of a model's inputs, as batches that are read one at a time.
--
-- They are a table of name = tensor or variable, or a dataset, whose first axis runs over samples; for a model of one
-- input, such a tensor or variable alone; or a list of tables of inputs, each of which is a batch.
local core = require("tshell.core")
local text = require("tshell.base.text")
local ts = require("tshell")
local values = require("tshell.onnx.values")
local variable = require("tshell.dataset.variable")

local M = {}

-- A batch has about so many elements in its inputs, and at most so many samples.
local BATCH_ELEMENTS, MOST_IN_BATCH = 1 << 17, 16

local Samples = {}
Samples.__index = Samples

local function is_array(value)
  return core.is_tensor(value) or variable.is_variable(value)
end

local function input_names(m)
  local names = {}
  for i, port in ipairs(m.inputs) do
    names[i] = port.name
  end
  return names
end

local function require_fit(m, port, column)
  local added = port.shape and #column.shape - #port.shape or 0
  local fits = (added == 0 or added == 1) and not (column.dtype:find("float") and (port.dtype or ""):find("int"))
  for axis, length in pairs(fits and port.shape or {}) do
    fits = fits and (axis + added == 0 or type(length) == "string" or column.shape[axis + added] == length)
  end
  if not fits then
    local message = "%s: the samples of '%s' are %s %s, and it takes %s %s"
    text.fail(message, m.path, port.name, column.dtype, column.shape, port.dtype, port.shape or "of any shape")
  end
end

-- A dataset may hold more, such as labels.
local function columns_of(m, given)
  local members, columns = is_array(given) and {} or values.members(given), {}
  if is_array(given) and #m.inputs ~= 1 then
    text.fail("%s: it has %d inputs, so its samples are a table of name = tensor", m.path, #m.inputs)
  elseif is_array(given) then
    members[m.inputs[1].name] = given
  end
  for _, port in ipairs(m.inputs) do
    local column = members[port.name] or members[values.plain_name(port.name)]
    if column == nil then
      local names = text.shorten(table.concat(text.sorted_keys(members), ", "), 200)
      text.fail("%s: the samples have no '%s' (they have: %s)", m.path, port.name, names)
    end
    column = is_array(column) and column or core.tensor(column, port.dtype)
    if #column.shape == 0 then
      text.fail("%s: the samples of '%s' have no axis that runs over samples", m.path, port.name)
    end
    require_fit(m, port, column)
    columns[port.name] = column
  end
  for name in pairs(members == given and given or {}) do
    if not m.inputs[name] then
      text.fail("%s: the samples have '%s', which is no input%s", m.path, name, text.hint(name, input_names(m)))
    end
  end
  return columns
end

-- With an axis more than its input has, each sample is a whole input.
function Samples:measure()
  local m, elements = self.model, 0
  for _, port in ipairs(m.inputs) do
    local shape = self.columns[port.name].shape
    if self.count and shape[0] ~= self.count then
      local message = "%s: there are %d samples of '%s', and %d of '%s'"
      text.fail(message, m.path, self.count, m.inputs[1].name, shape[0], port.name)
    end
    self.count = shape[0]
    local size = 1
    for axis = 1, #shape - 1 do
      size = size * shape[axis]
    end
    elements = elements + size
    if port.shape and #shape == #port.shape + 1 then
      self.batch = 1
      self.is_whole[port.name] = true
    elseif port.shape and #port.shape > 0 and math.type(port.shape[0]) then
      self.batch = self.batch or math.max(port.shape[0], 1)
      self.is_fixed = true
    end
  end
  self.batch = self.batch or math.max(1, math.min(BATCH_ELEMENTS // math.max(elements, 1), MOST_IN_BATCH))
  self.batches = (self.count + (self.is_fixed and 0 or self.batch - 1)) // self.batch
  if self.batches == 0 and self.count > 0 then
    text.fail("%s: too few samples: it takes %d at a time, and there are %d", m.path, self.batch, self.count)
  end
end

local function read(column, key)
  return core.is_tensor(column) and core.index(column, key) or core.tensor(column[key])
end

local function require_finite(m, name, x, first)
  if core.is_tensor(x) and x.dtype:find("float") and core.summary(core.to(x, "cpu")) < x.size then
    local bad = x:isfinite():logical_not()
    local row = x.ndim > 0 and ts.argmax(core.reshape(bad, { #x, -1 }):any(1, true)) or 0
    local kind = ts.any(x:isnan()) and "NaN" or "an infinity"
    text.fail("%s: sample %d of '%s' holds %s", m.path, first.number + (first.counts_rows and row or 0), name, kind)
  end
end

--- The inputs of a batch, counted from 1. Raises if they hold NaN or an infinity.
function Samples:get(number)
  local inputs, first = {}, (number - 1) * self.batch
  if self.list then
    for name, value in pairs(values.inputs_from(self.model, self.list[number])) do
      inputs[name] = variable.is_variable(value) and value:read() or value
    end
  end
  for name, column in pairs(self.columns) do
    local rows = read(column, { ts.range(first, math.min(first + self.batch, self.count)) })
    inputs[name] = self.is_whole[name] and core.index(rows, 0) or rows
  end
  for _, name in ipairs(text.sorted_keys(inputs)) do
    local counts_rows = not self.list and not self.is_whole[name]
    require_finite(self.model, name, inputs[name], { number = first, counts_rows = counts_rows })
  end
  return inputs
end

--- An iterator over the inputs and the numbers of all batches, or of at most so many that are spread over them.
function Samples:each(most)
  local count, at = math.min(most or self.batches, self.batches), 0
  return function()
    at = at + 1
    if at <= count then
      local number = (at - 1) * self.batches // count + 1
      return self:get(number), number
    end
  end
end

--- It has the `count` of samples, and the number of `batches`.
---@param m table
---@param given any
---@return table
function M.new(m, given)
  if type(given) ~= "table" and not core.is_tensor(given) then
    text.fail("samples are a table of name = tensor or variable, or a dataset, not %s", core.type_phrase(given))
  end
  local self = setmetatable({ model = m, is_whole = {}, columns = {} }, Samples)
  if not is_array(given) and rawlen(given) > 0 then
    self.list = {}
    self.count = 0
    self.batch = 1
    self.batches = #given
    for i, inputs in ipairs(given) do
      self.list[i] = is_array(inputs) and columns_of(m, inputs) or inputs
      local first = type(self.list[i]) == "table" and self.list[i][m.inputs[1].name]
      self.count = self.count + (is_array(first) and #first.shape > 1 and first.shape[0] or 1)
    end
  elseif getmetatable(given) or next(given) then
    self.columns = columns_of(m, given)
    self:measure()
  end
  if (self.count or 0) == 0 then
    text.fail("%s: too few samples: there are none", m.path)
  end
  return self
end

return M
