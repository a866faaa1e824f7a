-- Giving a frame other labels along a dimension, of which it may lack some.
local array = require("tshell.dataset.array")
local compute = require("tshell.labelled.compute")
local convert = require("tshell.labelled.convert")
local core = require("tshell.core")
local frames = require("tshell.labelled.frame")
local kinds = require("tshell.base.kinds")
local labels = require("tshell.labelled.labels")
local lazy = require("tshell.dataset.lazy")
local meaning = require("tshell.labelled.meaning")
local select_part = require("tshell.labelled.select")
local series = require("tshell.labelled.series")
local spans = require("tshell.dataset.cf.spans")
local steps = require("tshell.labelled.steps")
local text = require("tshell.base.text")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")

local M = {}

--- Labels as the user gives them, as a tensor like those of a coordinate. Lua's floats keep their digits.
---@param coordinate table
---@param given any a value, a list, a tensor or a variable
---@return Tensor
function M.as_labels(coordinate, given)
  local a = coordinate.array
  given = labels.counted_spans(coordinate, given)
  if variable.is_variable(given) then
    local own = variable.spec(given)
    given = array.whole((spans.convert(own, coordinate.attrs.units) or own).array)
  end
  if kinds.is_plain(given) and next(given) == nil then
    return array.blank(a, { 0 })
  end
  local x = core.tensor(given, nil, "cpu")
  if a.dtype == "datetime" and x.dtype == "string" then
    return core.tensor(given, "datetime", "cpu", a.calendar)
  elseif (x.dtype == "string") ~= (a.dtype == "string") or (x.dtype == "datetime") ~= (a.dtype == "datetime") then
    text.fail("%s: its labels are %s, and %s was given", coordinate.name, a.dtype, x.dtype)
  elseif a.dtype == "datetime" and not array.calendars_mix(a.calendar, x.calendar) then
    local message = "%s is in the %s calendar, and times of the %s calendar were given: see convert_calendar"
    text.fail(message, coordinate.name, a.calendar, x.calendar)
  end
  return x.dtype == "float32" and not core.is_tensor(given) and core.tensor(given, "float64", "cpu") or x
end

--- A coordinate with other labels, which the user has given as a variable or otherwise.
---@param old table
---@param x Tensor
---@param dims string[]
---@return table
function M.relabelled(old, x, dims)
  local attrs = meaning.attrs(old.attrs, { kind = "interpolate" })
  attrs.scale_factor, attrs.add_offset = nil, nil
  return frames.change(old, { array = array.of_tensor(x), dims = dims, attrs = attrs, encoding = {}, files = {} })
end

--- Puts the bounds that a variable of labels has into a frame, whose coordinate has those labels.
---@param frame table
---@param name string
---@param given any
function M.adopt_bounds(frame, name, given)
  if variable.is_variable(given) and given.dims:totable()[1] == frame.coords[name].dims[1] then
    local own = convert.of(given)
    local bounds = frames.bounds(own, own.vars[1])
    if bounds and own.vars[1].attrs.units == frame.coords[name].attrs.units then
      require("tshell.labelled.cells").put(frame, own.vars[1], frame.coords[name], bounds)
    end
  end
end

--- A spec with a filler wherever a mask of some of its dimensions is false.
---@param spec table
---@param mask table a spec
---@param method string
---@param value any nil for the missing value
---@return table
function M.masked(spec, mask, method, value)
  local a, filler = series.with_filler(spec.array, value)
  local keep = series.laid_out(mask, spec.dims, a.shape)
  local function where(values, other)
    return compute.of_arrays(function(x, is_kept)
      return ts.where(is_kept, x, other)
    end, { values, keep })
  end
  local made, integer_filler = where(a, filler), series.integer_filler(a, filler)
  made.integers = integer_filler and where(a.integers, integer_filler)
  return steps.result(spec, method, { array = made, filler = value })
end

-- One entry, so that there is something to pick.
local function with_an_entry(frame, dim)
  return frames.map(frame, function(spec)
    local axis = variable.axis_of(spec, dim)
    if not axis then
      return spec
    end
    return frames.change(spec, { array = series.placed(spec.array, axis, 0, 1, array.blank(spec.array, {})) })
  end)
end

--- The entries of a dimension at some positions, with a filler where those are -1. They lie along `dims`, which take
--- that dimension's place. `fill` is a value, a table of them by name, or nil.
---@param frame table
---@param dim string
---@param positions table a spec
---@param method string
---@param fill any
---@return table
function M.taken(frame, dim, positions, method, fill)
  local places = lazy.values(positions.array)
  local mask = frames.coordinate("", positions.dims, places:greater_equal(0))
  local indexer = steps.as_variable(frames.coordinate(frames.UNNAMED, positions.dims, places:maximum(0)))
  if #positions.dims == 1 and positions.dims[1] == dim then
    indexer = places:maximum(0)
  end
  frame = frames.sizes(frame)[dim] == 0 and with_an_entry(frame, dim) or frame
  local picked = select_part.by_position(frame, { [dim] = indexer })
  for name in pairs(kinds.is_plain(fill) and fill or {}) do
    frames.member(frame, name)
  end
  if places.size == 0 or places:min() >= 0 then
    return picked
  end
  return frames.map(picked, function(spec, is_coordinate)
    if not variable.axis_of(spec, positions.dims[1]) or spec.name == dim and is_coordinate then
      return spec
    elseif kinds.is_plain(fill) then
      return M.masked(spec, mask, method, fill[spec.name])
    elseif is_coordinate then
      return M.masked(spec, mask, method)
    end
    return M.masked(spec, mask, method, fill)
  end)
end

--- The frame with those labels along a dimension.
---@param frame table
---@param dim string
---@param given any
---@param options table `method`, `tolerance`, `fill_value`
---@return table
function M.along(frame, dim, given, options)
  local _, length = frames.dim(frame, dim)
  local coordinate = frames.index(frame, dim) and frame.coords[dim]
  if not coordinate then -- it simply gets them
    local count = core.tensor(variable.is_variable(given) and given:read() or given, nil, "cpu").size
    if count ~= length then
      text.fail("'%s' has no labels, and its %d entries cannot be matched with %d", dim, length, count)
    end
    return require("tshell.labelled.combine").assign_coords(frame, { [dim] = given })
  end
  local wanted = M.as_labels(coordinate, given)
  if wanted.ndim ~= 1 then
    text.fail("%s: the new labels must be a list, not of shape %s", dim, wanted.shape)
  end
  local positions = labels.matches(coordinate, wanted, options)
  local made = M.taken(frame, dim, frames.coordinate("", { dim }, positions), "reindex", options.fill_value)
  if options.method or positions.size > 0 and positions:min() < 0 then
    local bounds = frames.bounds(frame, coordinate)
    made.companions[bounds and bounds.name or ""] = nil
    made.coords[dim] = M.relabelled(coordinate, wanted, { dim })
    M.adopt_bounds(made, dim, given)
  else
    made.coords[dim] = frames.change(made.coords[dim], { array = array.of_tensor(wanted), encoding = {} })
  end
  return made
end

-- Each gives the labels that two coordinates are to share.
local JOINS = {}

function JOINS.left(first)
  return lazy.values(first.array)
end

function JOINS.right(first, second)
  return M.as_labels(first, steps.as_variable(second))
end

function JOINS.inner(first, second)
  local own = JOINS.left(first)
  return own[labels.matches(second, M.as_labels(second, steps.as_variable(first)), {}):greater_equal(0)]
end

function JOINS.outer(first, second)
  local own, other = JOINS.left(first), JOINS.right(first, second)
  local all = core.concat({ own, other[labels.matches(first, other, {}):less(0)] }, 0)
  return ts.sort(all)
end

function JOINS.exact(first, second)
  compute.align({ { vars = {}, coords = { [first.name] = first } }, { vars = {}, coords = { [first.name] = second } } })
end

--- Frames that have the same labels along each dimension that they share.
---@param list table[]
---@param options table `join`, `fill_value`, `exclude`
---@return table[]
function M.aligned(list, options)
  local join = text.choose("join", options.join or "inner", JOINS)
  local is_excluded = require("tshell.dataset.node").name_set(options.exclude, "exclude")
  local shared, made = {}, {}
  for _, frame in ipairs(list) do
    for name, spec in pairs(frame.coords) do
      local before = shared[name]
      if variable.is_index(spec) and not is_excluded[name] then
        shared[name] = before or spec
        if before and not compute.same_labels(before, spec) then
          shared[name] = M.relabelled(before, core.copy(join(before, spec)), { name })
        end
      end
    end
  end
  for i, frame in ipairs(list) do
    for _, name in ipairs(text.sorted_keys(shared)) do
      local own = frame.coords[name]
      if frames.sizes(frame)[name] and not (own and compute.same_labels(own, shared[name])) then
        frame = M.along(frame, name, steps.as_variable(shared[name]), { fill_value = options.fill_value })
      end
    end
    made[i] = frame
  end
  return made
end

return M
