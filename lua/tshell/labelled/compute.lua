-- Elementwise work on operands that are broadcast by the names of their dimensions.
local array = require("tshell.io.array")
local attributes = require("tshell.io.attributes")
local core = require("tshell.core")
local frames = require("tshell.labelled.frame")
local lazy = require("tshell.labelled.lazy")
local same_value = require("tshell.io.diff").same_value
local text = require("tshell.text")
local ts = require("tshell")
local variable = require("tshell.io.variable")

local M = {}

local function same_labels(a, b)
  if a.array == b.array or #a.dims ~= #b.dims or table.concat(a.dims, "\0") ~= table.concat(b.dims, "\0") then
    return a.array == b.array
  end
  local done, same =
    core.try(ts.array_equal, lazy.values(a.array), lazy.values(b.array), { equal_nan = a.array.dtype ~= "string" })
  return done and same
end

local function refuse_labels(a, b)
  local x, y = lazy.values(a.array), lazy.values(b.array)
  local done, apart = core.try(ts.not_equal, x, y)
  local at = done and apart:argmax()
  local detail = at and ("%s against %s at position %d"):format(x[at], y[at], at)
    or ("%s against %s"):format(x.dtype, y.dtype)
  text.fail("the coordinates '%s' disagree, with %s: select the same labels from both first", a.name, detail)
end

--- The coordinates of all. Those of dimensions must agree, and any others that do not are left out.
---@param list table[] frames
---@return table
function M.align(list)
  local sizes, coords, dropped = {}, {}, {}
  for _, frame in ipairs(list) do
    for dim, length in pairs((frames.sizes(frame))) do
      if (sizes[dim] or length) ~= length then
        text.fail("the dimension '%s' has length %d in one, and %d in another", dim, sizes[dim], length)
      end
      sizes[dim] = length
    end
    for name, spec in pairs(frame.coords) do
      local other = coords[name]
      if other and variable.is_index(spec) == variable.is_index(other) and not same_labels(other, spec) then
        dropped[name] = not variable.is_index(spec) or refuse_labels(other, spec)
      end
      coords[name] = other and (variable.is_index(other) or not variable.is_index(spec)) and other or spec
    end
  end
  for name, spec in pairs(coords) do
    coords[name] = (variable.is_index(spec) or not dropped[name] and not sizes[name]) and spec or nil
  end
  return coords
end

--- The dimensions of all the specs in the order in which they are met, their lengths, and for each spec the
--- places of its own among them.
---@param specs table[]
---@return string[]
---@return integer[]
---@return table
function M.layout(specs)
  local dims, shape, places, place_of = {}, {}, {}, {}
  for _, spec in ipairs(specs) do
    places[spec] = {}
    for axis, dim in ipairs(spec.dims) do
      if not place_of[dim] then
        dims[#dims + 1], shape[#dims + 1], place_of[dim] = dim, spec.array.shape[axis], #dims + 1
      elseif shape[place_of[dim]] ~= spec.array.shape[axis] or variable.axis_of(spec, dim) ~= axis then
        text.fail("%s: its dimension '%s' is there twice, or has another length elsewhere", spec.path, dim)
      end
      places[spec][axis] = place_of[dim]
    end
  end
  return dims, shape, places
end

-- A tensor has no names, so its axes are the last ones.
local function spec_for_tensor(x, dims, shape)
  local own, lengths = {}, {}
  for axis = 1, x.ndim do
    local place, length = #dims - x.ndim + axis, x.shape[axis - 1]
    if place < 1 or length ~= 1 and length ~= shape[place] then
      text.fail(
        "a tensor of shape %s does not fit (%s) of %s",
        x.shape,
        table.concat(dims, ", "),
        core.tuple(array.copy(shape))
      )
    end
    own[#own + 1], lengths[#lengths + 1] = length ~= 1 and dims[place] or nil, length ~= 1 and length or nil
  end
  return { dims = own, array = array.snapshot(core.reshape(x:to("cpu"), lengths)), files = {} }
end

local function common_attributes(specs)
  local attrs, dropped = {}, {}
  for _, spec in ipairs(specs) do
    for name, value in pairs(spec.attrs) do
      dropped[name] = dropped[name] or attrs[name] ~= nil and not same_value(attrs[name], value)
      attributes.carry(spec.attrs, attrs, name)
    end
  end
  for name, conflicts in pairs(dropped) do
    attrs[name] = not conflicts and attrs[name] or nil
  end
  return attrs
end

local function described(specs, dims, a)
  local name, files = specs[1].name, variable.files_of_all(specs)
  for _, spec in ipairs(specs) do
    name = spec.name == name and name or frames.UNNAMED
  end
  return frames.change(
    specs[1],
    { name = name, dims = dims, array = a, attrs = common_attributes(specs), encoding = {}, files = files }
  )
end

local function call_with(f, operands, value_of)
  local values = { n = operands.n }
  for i = 1, operands.n do
    values[i] = operands[i]
    if type(operands[i]) == "table" and operands[i].array then
      values[i] = value_of(operands[i])
    end
  end
  local y = f(table.unpack(values, 1, values.n))
  return core.is_tensor(y) and y or core.tensor(y, math.type(y) == "float" and "float64" or nil, "cpu")
end

-- As beside tensors, the floats in a list keep all their digits if another operand does.
local function list_as_tensor(list, labelled)
  local x = core.tensor(list, nil, "cpu")
  for _, spec in ipairs(x.dtype == "float32" and labelled or {}) do
    local mixes, dtype = core.try(core.result_type, { array.blank(spec.array, { 0 }), x })
    if mixes and (dtype == "float64" or dtype == "complex128") then
      return core.tensor(list, "float64", "cpu")
    end
  end
  return x
end

-- `operands` are specs, tensors, lists and Lua values, and `labelled` those that are specs.
local function combine(f, operands, labelled)
  local dims, shape = M.layout(labelled)
  local specs, chunks = array.copy(labelled), {}
  for i = 1, operands.n do
    if type(operands[i]) == "table" and operands[i][1] ~= nil then
      operands[i] = list_as_tensor(operands[i], labelled)
    end
    if core.is_tensor(operands[i]) then
      operands[i] = spec_for_tensor(operands[i], dims, shape)
      specs[#specs + 1] = operands[i]
    end
  end
  local places = select(3, M.layout(specs))
  local blank = call_with(f, operands, function(spec)
    return array.blank(spec.array, { 0 })
  end)
  for _, spec in ipairs(specs) do
    chunks = lazy.spread_chunks(chunks, spec.array, places[spec], #dims)
  end
  local function read(slab)
    local held = {}
    local y = call_with(f, operands, function(spec)
      held[#held + 1] = lazy.peek_spread(spec.array, places[spec], slab)
      return #slab.count == 0 and core.reshape(held[#held], { 1 }) or held[#held]
    end)
    y = #slab.count == 0 and core.reshape(y, {}) or y.shape == slab.count and y or core.broadcast_to(y, slab.count)
    for _, x in ipairs(held) do
      y = x == y and core.reshape(y, slab.count) or y
      x:free()
    end
    return core.is_alone(y) and y or core.copy(y)
  end
  local a = { shape = shape, dtype = blank.dtype, calendar = blank.calendar, chunks = chunks, read = read }
  return described(labelled, dims, lazy.in_blocks(a, 8))
end

-- Datasets are paired by the names of their variables, and those that one of them lacks are left out.
local function operands_for(name, given, frame_of)
  local operands, labelled = { n = given.n }, {}
  for i = 1, given.n do
    local frame = frame_of[i]
    local found = frame and not frame.is_dataset and frame.vars[1] or nil
    for _, spec in ipairs(frame and frame.is_dataset and frame.vars or {}) do
      found = spec.name == name and spec or found
    end
    if frame and not found then
      return nil
    end
    operands[i], labelled[#labelled + 1] = found or given[i], found
  end
  return operands, labelled
end

--- The frame of `f` on tensors, for operands of which some are frames, in the table `frame_of` by place.
---@param f function
---@param given table the operands, with their number as `n`
---@param frame_of table
---@return table
function M.on_frames(f, given, frame_of)
  local _ <close>, list, leader = core.on_host(), {}, nil
  for i = 1, given.n do
    list[#list + 1] = frame_of[i]
    leader = frame_of[i] and (not leader or frame_of[i].is_dataset and not leader.is_dataset) and frame_of[i] or leader
  end
  local result = { vars = {}, coords = M.align(list), attrs = leader.attrs, is_dataset = leader.is_dataset }
  result.companions = frames.companions_of(list)
  for _, spec in ipairs(leader.vars) do
    local operands, labelled = operands_for(spec.name, given, frame_of)
    local made = operands and combine(f, operands, labelled)
    result.vars[#result.vars + 1] = made and (leader.is_dataset and frames.change(made, { name = spec.name }) or made)
  end
  return (result.vars[1] or not leader.vars[1]) and result or text.fail("the datasets have no variable in common")
end

--- The same for variables, datasets, tensors, lists and Lua values, as users give them.
---@param f function
---@return table
function M.apply(f, ...)
  local given, frame_of = table.pack(...), {}
  for i = 1, given.n do
    frame_of[i] = frames.is_labelled(given[i]) and frames.of(given[i]) or nil
    if type(given[i]) == "table" and not frame_of[i] and getmetatable(given[i]) then
      given[i] = core.tensor(given[i], nil, "cpu")
    elseif type(given[i]) == "table" and not frame_of[i] and given[i].out then
      text.fail("a lazy result cannot be written to `out`")
    elseif type(given[i]) == "table" and not frame_of[i] and given[i][1] == nil then
      given[i] = attributes.copy(given[i]) -- options, which are used at each read
    end
  end
  return frames.wrap(M.on_frames(f, given, frame_of))
end

M.same_labels = same_labels

return M
