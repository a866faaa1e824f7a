-- How a model is run over some data, for some of its outputs.
--
-- Each dimension of the model's input is taken whole, or is cut into windows: see cuts.lua. A layout has:
--   cuts      those of the dimensions that are cut
--   sizes     lengths at which the model works. For an exact cut they differ from the data's by whole periods
--   results   by name: the `shape` and `dtype` that a run at those sizes gives, its `batch_axis`, and its `places`
--   batch     the samples in a run
--
-- A place tells where a result has a dimension of the input. It has the `axis`, from 1 and without the batch; the
-- `length` over all the data; and as in track.lua `down`, `up` and `offset`. One that has only its name from the input,
-- as three classes have from three bands, `is_unlabelled`.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local cuts = require("tshell.onnx.over.cuts")
local results = require("tshell.onnx.over.results")
local rules = require("tshell.onnx.over.rules")
local survey = require("tshell.onnx.over.survey")
local tiles = require("tshell.onnx.over.tiles")
local track = require("tshell.onnx.over.track")

local M = {}

-- Beyond this, the float32 lengths of a Resize are not exact, and so the whole cannot be asked about.
local MOST_CHECKED_LENGTH = 1 << 22

local PAD_ADVICE = 'pad = "reflect", "edge" or a number extends the data, and crops the result'

local Layout = {}
Layout.__index = Layout

function Layout:option(name, dim)
  return self.request:length_for(name, dim, self.spatial)
end

function Layout:is_named(dim)
  local tile = self.request.options.tile
  return type(tile) == "table" and tile[dim] ~= nil
end

function Layout:find_spatial()
  local request = self.request
  for _, dim in ipairs(request.dims) do
    local followed, declared = track.new(self.network, self.outputs, self.sizes, dim), request.declared[dim]
    local is_resized = declared and declared ~= request.sizes[dim]
    self.tracks[dim] = followed
    if survey.is_spatial(followed, declared) or self:is_named(dim) or is_resized and not followed:obstacle() then
      self.spatial[dim] = true
      table.insert(self.spatial, dim)
    elseif is_resized then
      request:refuse_shapes("'%s' must have the length %d", dim, declared)
    end
  end
end

function Layout:add_cut(cut)
  self.cut_of[cut.dim] = cut
  table.insert(self.cuts, cut)
end

function Layout:require_pad(dim, least, period)
  if not self.request.options.pad then
    local takes = ("lengths from %d on"):format(least)
    if period then
      takes = ("lengths such as %d and %d"):format(least, least + period)
    end
    self.request:refuse_shapes("along '%s' it can be tiled at %s: %s", dim, takes, PAD_ADVICE)
  end
end

-- The track at a length that differs from the data's by whole periods; nil if the model is not local there.
function Layout:congruent_track(followed, length)
  local own = followed.sizes[followed.dim]
  local rest = (length - own) % followed.period
  if rest == 0 then
    return followed
  end
  local other = followed:at(own + rest)
  local works = not other.view:first_unknown(self.nodes) and not other:obstacle()
  if works and other.period == followed.period and not survey.binding_node(other) then
    return other
  end
end

-- For a local dimension that the graph takes at any length. Tells whether it could be cut so.
function Layout:cut_freely(dim)
  local followed, length = self.tracks[dim], self.request.sizes[dim]
  local own, period = followed.sizes[dim], followed.period
  local whole, congruent = length, self:congruent_track(followed, length)
  if not congruent and self:option("overlap", dim) and not self.request.options.pad then
    return false
  elseif congruent then
    followed = congruent
  else
    whole = length + (own - length) % period
  end
  while whole < MOST_CHECKED_LENGTH and followed:objection(whole) do
    if whole >= followed.sizes[dim] then
      self.obstacles[dim] = followed:objection(whole)
      return false
    end
    whole = whole + period
  end
  if whole ~= length then
    self:require_pad(dim, whole, period)
  end
  local tile = self:option("tile", dim)
  self.sizes = track.resized(self.sizes, dim, followed.sizes[dim])
  self:add_cut(cuts.exact({ dim = dim, whole = whole, track = followed, tile = tile and -(-tile // period) * period }))
  return true
end

-- The same for one whose length is written into the graph.
function Layout:cut_at_declared(dim)
  local followed, length = self.tracks[dim], self.request.sizes[dim]
  local fixed, period = followed.sizes[dim], followed.period
  local cut = cuts.exact({ dim = dim, track = followed, fixed = fixed })
  cut.whole = math.max(length + (fixed - length) % period, fixed)
  cut.tile = (fixed - cut:margin()) // period * period
  if (self:option("tile", dim) or fixed) ~= fixed then
    local reason = survey.describe(self.obstacles[dim])
    self.request:refuse_shapes("a tile along '%s' must have the length %d, since %s", dim, fixed, reason)
  elseif cut.whole == fixed then
    cut.tile = period << 24
  elseif cut.tile <= 0 then
    self.obstacles[dim] = { node = self.obstacles[dim].node, reason = "fixes a size that is less than the reach" }
    return false
  end
  if cut.whole ~= length then
    self:require_pad(dim, cut.whole, period)
  end
  self:add_cut(cut)
  return true
end

function Layout:cut_exactly(dim)
  local followed = self.tracks[dim]
  self.obstacles[dim] = followed:obstacle()
  local is_used = false
  for _, name in ipairs(self.outputs) do
    is_used = is_used or followed.grids[name] ~= nil
  end
  if self.obstacles[dim] or not is_used then
    return false
  end
  self.obstacles[dim] = survey.binding_node(followed)
  if not self.obstacles[dim] then
    return self:cut_freely(dim)
  end
  return self.request.declared[dim] ~= nil and self:cut_at_declared(dim)
end

function Layout:refuse_not_local(dim, advice)
  local obstacle = self.obstacles[dim]
  local cause = obstacle and survey.describe(obstacle) or "it does not take that length in one piece"
  self.request:refuse_shapes("it is not local along '%s', since %s: %s", dim, cause, advice)
end

function Layout:fails_at(dim, length)
  return self.network:view(track.resized(self.sizes, dim, length)):first_unknown(self.nodes) ~= nil
end

-- A model that is not local may not take the whole either, and then tiles are the way out.
function Layout:refuse_sizes(reason)
  for _, dim in ipairs(self.spatial) do
    local obstacle = self.obstacles[dim]
    if obstacle and not self.is_chosen[dim] and not self.cut_of[dim] and obstacle.reason ~= rules.UNKNOWN then
      self:refuse_not_local(dim, ("give tile and overlap, for it does not take the whole: %s"):format(reason))
    end
  end
  self.request:refuse_shapes("%s", reason)
end

-- Sets the length that runs have along a dimension that is not local.
function Layout:choose_window(dim)
  local length, declared = self.request.sizes[dim], self.request.declared[dim]
  local tile, overlap = self:option("tile", dim), self:option("overlap", dim)
  if declared == length and not overlap and not self:is_named(dim) then
    tile = length
  elseif not declared and tile and tile > length and not (self.request.options.pad and self:fails_at(dim, length)) then
    tile = length
  end
  self.is_chosen[dim] = (tile or declared) ~= nil
  tile = tile or declared or length
  if self.request.is_sampled then
    overlap = 0
  end
  if tile < length and not overlap then
    self:refuse_not_local(dim, ("give overlap, and tiles of %d are blended"):format(tile))
  elseif tile < length and overlap >= tile then
    self.request:fail("along '%s', the overlap of %d must be less than the tile of %d", dim, overlap, tile)
  elseif tile > length then
    self:require_pad(dim, tile)
  end
  self.sizes = track.resized(self.sizes, dim, tile)
  if tile ~= length then
    local step = tile > length and tile or tile - overlap
    self:add_cut(cuts.blended({ dim = dim, whole = math.max(length, tile), tile = tile, step = step }))
  end
end

function Layout:describe_results()
  local network = self.network
  self.takes_any_batch = true
  for _, name in ipairs(self.outputs) do
    local result, reason = results.describe(network, name, self.sizes, network.fixed_batch or 1)
    if not result then
      self:refuse_sizes(reason)
    elseif result.shape then
      result.name = name
      result.places = {}
      self.results[name] = result
      self.takes_any_batch = results.find_batch(network, result, self.sizes) and self.takes_any_batch
      if not result.batch_axis and (network.fixed_batch or 1) > 1 then
        self.request:fail("'%s' has the shape %s, which does not start with the batch", name, core.tuple(result.shape))
      end
    end
  end
end

local function place_on(result, grid)
  local place = { axis = grid.axis, length = grid.length, down = grid.down, up = grid.up, offset = grid.offset }
  if result.batch_axis and result.batch_axis < grid.axis then
    place.axis = grid.axis - 1
  end
  return place
end

-- Padding adds cells to a result, which are left out again.
function Layout:crop(place, cut)
  place.length = place.length - (cut.whole - self.request.sizes[cut.dim]) * place.up // place.down
  place.length = math.max(place.length, 0)
  return place
end

function Layout:place_exactly(result, cut)
  local grid = cut.track.grids[result.name]
  if grid then
    local place = place_on(result, grid)
    place.length = cut.track:length_of(result.name, cut.whole)
    place.offset = cut.track:offset_of(result.name)
    return self:crop(place, cut)
  end
end

-- A result that lacks the dimension has one cell for each window, on an axis after its own.
function Layout:place_by_window(result, cut)
  if self.request.options.pad then
    cut.whole = cut.whole + (cut.tile - cut.whole) % cut.step
  end
  cut.gives_one_cell = true
  result.added_axes = (result.added_axes or 0) + 1
  local axis = #result.shape - (result.batch_axis and 1 or 0) + result.added_axes
  return { axis = axis, length = cut:count(), in_window = 1, down = cut.step, up = 1, offset = (cut.tile - 1) / 2 }
end

-- Each window must start at a whole cell of the result.
function Layout:place_blended(result, cut)
  local grid = results.find_grid(self.network, result, self.sizes, cut.dim, self.spatial)
  if not grid then
    return self:place_by_window(result, cut)
  end
  local place = place_on(result, grid)
  cut.step = math.max(cut.step // grid.down, 1) * grid.down
  if (cut.whole - cut.tile) % grid.down ~= 0 then
    cut.whole = cut.whole + (cut.tile - cut.whole) % grid.down
    self:require_pad(cut.dim, cut.whole, grid.down)
  end
  place.in_window = grid.length
  place.length = grid.length + (cut.whole - cut.tile) * grid.up // grid.down
  place.is_blended = result.dtype:find("float") ~= nil
  if cut.whole > cut.tile and cut:cells_in_tile(place) > grid.length then
    local least = cut.tile - grid.length * grid.down // grid.up
    self.request:fail("'%s' is smaller than its tile, so the overlap must be at least %d", result.name, least)
  end
  return self:crop(place, cut)
end

function Layout:place_whole(result, dim)
  local grid
  if self.spatial[dim] then
    grid = results.find_grid(self.network, result, self.sizes, dim, self.spatial)
  else
    local followed = track.new(self.network, { result.name }, self.sizes, dim)
    grid = not followed:obstacle() and followed.grids[result.name]
  end
  if grid and self.spatial[dim] and not self.is_chosen[dim] then
    local advice = "give tile and overlap to blend tiles, or tile = %d to take it whole"
    self:refuse_not_local(dim, advice:format(self.sizes[dim]))
  end
  return grid and place_on(result, grid) or nil
end

-- An axis that is like one of the input's, in place and in length, has its name.
function Layout:add_like_axes(result)
  local dims, is_taken = self.request.inputs[1].dims, {}
  for _, place in pairs(result.places) do
    is_taken[place.axis] = true
  end
  for axis, dim in ipairs(result.batch_axis == 1 and #result.shape == #dims + 1 and dims or {}) do
    local is_free = not is_taken[axis] and not result.places[dim] and not self.spatial[dim]
    if is_free and result.shape[axis + 1] == self.sizes[dim] then
      result.places[dim] = { axis = axis, length = self.sizes[dim], is_unlabelled = true }
    end
  end
end

function Layout:place(result)
  for _, dim in ipairs(self.request.dims) do
    local cut = self.cut_of[dim]
    if not cut then
      result.places[dim] = self:place_whole(result, dim)
    elseif cut.is_exact then
      result.places[dim] = self:place_exactly(result, cut)
    else
      result.places[dim] = self:place_blended(result, cut)
    end
  end
  self:add_like_axes(result)
end

-- A result without a dimension, such as a class, takes it whole if nothing else is said. That must fit.
function Layout:require_room()
  for _, dim in ipairs(self.spatial) do
    if not self.cut_of[dim] and not self.is_chosen[dim] and tiles.bytes_of_run(self) > array.budget then
      self:refuse_not_local(dim, "the whole of it does not fit ts.memory_budget, so give tile and overlap")
    end
  end
end

function Layout:choose_batch()
  local asked, fixed = self.request.options.batch, self.network.fixed_batch
  if self.takes_any_batch then
    self.batch = math.tointeger(asked) or tiles.batch(self)
  elseif asked and asked ~= (fixed or 1) then
    self.request:fail("batch cannot be %d: its runs must have %d", asked, fixed or 1)
  else
    self.batch = fixed or 1
  end
end

---@param request table
---@param network table
---@param outputs string[]
---@return table
function M.new(request, network, outputs)
  local self = setmetatable({ request = request, network = network, outputs = outputs }, Layout)
  for field in ("tracks spatial cuts cut_of obstacles is_chosen results"):gmatch("%S+") do
    self[field] = {}
  end
  self.nodes = network:nodes_for(outputs)
  self.sizes = survey.working_sizes(network, self.nodes, request.dims, request.declared, request.sizes)
  self:find_spatial()
  for _, dim in ipairs(request.dims) do
    if not self.spatial[dim] then
      self.sizes = track.resized(self.sizes, dim, request.sizes[dim])
    elseif not self:cut_exactly(dim) then
      self:choose_window(dim)
    end
  end
  self:describe_results()
  for _, cut in ipairs(self.cuts) do
    if cut.is_exact then
      cut.track = track.new(network, outputs, self.sizes, cut.dim) -- with the other lengths as they now are
      if cut.track:obstacle() then
        request:refuse_shapes("at these sizes, %s", survey.describe(cut.track:obstacle()))
      end
    end
  end
  for _, name in ipairs(outputs) do
    if self.results[name] and not request.is_sampled then
      self:place(self.results[name])
    end
  end
  self.peak = network:peak(self.sizes, self.nodes)
  tiles.choose(self)
  self:require_room()
  self:choose_batch()
  return self
end

return M
