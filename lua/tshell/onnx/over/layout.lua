-- How a model is run over some data, for some of its outputs.
--
-- Each dimension of the model's input is taken whole, or is cut into windows: see cuts.lua. A layout has:
--   cuts      those of the dimensions that are cut
--   sizes     lengths at which the model works. For an exact cut they differ from the data's by whole periods
--   results   by name: the `shape` and `dtype` that a run at those sizes gives, its `batch_axis`, and its `places`,
--             of which places.lua tells
--   batch     the samples in a run
--   trimming  if margins shrink in the course of a run: see trimming.lua
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local cuts = require("tshell.onnx.over.cuts")
local graphs = require("tshell.onnx.look.graphs")
local places = require("tshell.onnx.over.places")
local results = require("tshell.onnx.over.results")
local rules = require("tshell.onnx.over.rules")
local survey = require("tshell.onnx.over.survey")
local text = require("tshell.base.text")
local tiles = require("tshell.onnx.over.tiles")
local track = require("tshell.onnx.over.track")
local trimming = require("tshell.onnx.over.trimming")

local M = {}

-- Beyond this, the float32 lengths of a Resize are not exact, and so the whole cannot be asked about.
local MOST_CHECKED_LENGTH = 1 << 22

-- How far a length that the model takes is looked for, and the longest tile that is a sample for calibration.
local MOST_SEARCHED, LONGEST_SAMPLE = 256, 256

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
    local obstacle = followed:obstacle()
    if self:is_named(dim) and not followed.is_spatial and obstacle and obstacle.reason == rules.FEATURES then
      request:refuse_shapes("'%s' cannot be cut, since %s", dim, survey.describe(obstacle))
    elseif survey.is_spatial(followed, declared) or self:is_named(dim) or is_resized and not obstacle then
      self.spatial[dim] = true
      table.insert(self.spatial, dim)
    elseif is_resized then
      request:refuse_shapes("the dimension in the place of '%s' must have the length %d", dim, declared)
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

-- For a length at which the model is not local, or which it does not take, although it is local at others.
function Layout:goes_without_padding(dim)
  local length, is_padded = self.request.sizes[dim], self.request.options.pad ~= nil
  if self:takes(dim, length) then
    return not is_padded or (self:option("tile", dim) or 0) >= length
  end
  return not is_padded and self:option("overlap", dim) ~= nil
end

-- For a local dimension that the graph takes at any length. Tells whether it could be cut so.
function Layout:cut_freely(dim)
  local followed, length = self.tracks[dim], self.request.sizes[dim]
  local own, period = followed.sizes[dim], followed.period
  local whole, congruent = length, self:congruent_track(followed, length)
  if congruent then
    followed = congruent
  else
    whole = length + (own - length) % period
    if self:goes_without_padding(dim) then
      self.obstacles[dim] = followed:at(length):obstacle() or followed:objection(length)
      self.exact_lengths[dim] = whole
      return false
    end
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
    self.obstacles[dim] = { node = self.obstacles[dim].node, reason = "fixes a size that holds no exact tile" }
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
  if not self.request.declared[dim] then
    return false
  elseif survey.fitting_node(followed) then
    self.obstacles[dim] = survey.fitting_node(followed)
    return false
  end
  return self:cut_at_declared(dim)
end

-- An input or a tensor that has cells of its own where the dimension is, but does not have the dimension; or nil.
function Layout:misaligned_input(dim)
  local obstacle, request = self.obstacles[dim], self.request
  if not (obstacle and obstacle.reason == rules.POSITIONS) then
    return nil
  end
  local graph = graphs.get(self.network.model)
  for _, operand in ipairs(obstacle.node.inputs) do
    local needs = self.tracks[dim].grids[operand] and {} or select(2, graphs.needed(graph, {}, { operand }))
    for _, input in ipairs(request.inputs) do
      if needs[input.name] and not self.tracks[dim].grids[input.name] then
        return input.name
      end
    end
    for _, name in ipairs(text.sorted_keys(request.constants)) do
      if needs[name] and request.constants[name].size > 1 then
        return name
      end
    end
  end
end

--- "tile = {48, 64} to take it whole"
function Layout:whole_advice()
  local lengths = {}
  for i, dim in ipairs(self.spatial) do
    lengths[i] = self.request.sizes[dim]
  end
  return ("tile = {%s} to take it whole"):format(table.concat(lengths, ", "))
end

function Layout:refuse_not_local(dim, advice)
  local obstacle, misaligned = self.obstacles[dim], self:misaligned_input(dim)
  if misaligned then
    local message = "to be cut along '%s', '%s' must be a variable with that dimension too; or give %s"
    self.request:refuse_shapes(message, dim, misaligned, self:whole_advice())
  end
  local cause = obstacle and survey.describe(obstacle) or "it does not depend on that dimension"
  if self.exact_lengths[dim] then
    local more = "%s. Its tiles are exact at lengths such as %d, and %s"
    advice = more:format(advice, self.exact_lengths[dim], PAD_ADVICE)
  end
  local outputs = table.concat(self.outputs, "' or '")
  self.request:refuse_shapes("'%s' is not local along '%s', since %s: %s", outputs, dim, cause, advice)
end

function Layout:takes(dim, length)
  if length % (self.request.coarsest[dim] or 1) ~= 0 then
    return false
  end
  return not self.network:view(track.resized(self.sizes, dim, length)):first_unknown(self.nodes)
end

-- From a length on, upwards or downwards, the first that the model takes. Nil if there is none near, or if inference
-- cannot tell.
function Layout:nearest_taken(dim, length, direction)
  for distance = 0, self:takes(dim, self.sizes[dim]) and MOST_SEARCHED or -1 do
    local tried = length + direction * distance
    if tried > 0 and self:takes(dim, tried) then
      return tried
    end
  end
end

-- The length of a window that holds all of a dimension, which is padded if need be.
function Layout:whole_window(dim)
  local length = self.request.sizes[dim]
  local taken = self:nearest_taken(dim, length, 1) or length
  if taken ~= length and not self.request.options.pad then
    local advice = "give tile and overlap to run it on each tile by itself. It takes a length of %d but not %d, and %s"
    self:refuse_not_local(dim, advice:format(taken, length, PAD_ADVICE))
  end
  return taken
end

function Layout:check_tile(dim, tile, overlap)
  if not overlap or self:misaligned_input(dim) then
    local advice = ("give overlap, and it runs on each tile of %d by itself"):format(tile)
    if not self.request.declared[dim] then
      advice = ("%s; or %s"):format(advice, self:whole_advice())
    end
    self:refuse_not_local(dim, advice)
  elseif overlap >= tile then
    self.request:fail("along '%s', the overlap of %d must be less than the tile of %d", dim, overlap, tile)
  end
  local taken = self:nearest_taken(dim, tile, 1) or tile
  if taken ~= tile then
    self.request:refuse_shapes("along '%s' it takes a tile of %d, but not one of %d", dim, taken, tile)
  end
end

-- Sets the length that runs have along a dimension that is not local.
function Layout:choose_window(dim)
  local request = self.request
  local length, declared = request.sizes[dim], request.declared[dim]
  local tile, overlap = self:option("tile", dim), self:option("overlap", dim)
  if declared == length and not overlap and not self:is_named(dim) then
    tile = length
  elseif request.is_sampled then
    overlap = 0
    tile = tile or declared or self:nearest_taken(dim, math.min(length, LONGEST_SAMPLE), -1)
  end
  self.is_chosen[dim] = (tile or declared) ~= nil
  tile = tile or declared or length
  if tile < length then
    self:check_tile(dim, tile, overlap)
  elseif not declared then
    tile = self:whole_window(dim)
  elseif tile > length then
    self:require_pad(dim, tile)
  end
  self.sizes = track.resized(self.sizes, dim, tile)
  if tile < length then
    self:add_cut(cuts.blended({ dim = dim, whole = length, tile = tile, step = tile - overlap }))
  elseif tile > length then
    self:add_cut(cuts.blended({ dim = dim, whole = tile, tile = tile, step = tile, holds_all = true }))
  end
end

function Layout:describe_results()
  local network = self.network
  self.takes_any_batch = true
  for _, name in ipairs(self.outputs) do
    local result, reason = results.describe(network, name, self.sizes, network.fixed_batch or 1)
    if not result then
      self.request:refuse_shapes("%s", reason)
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

-- A result without a dimension, such as a class, takes it whole if nothing else is said. That must fit.
function Layout:require_room()
  for _, dim in ipairs(self.spatial) do
    if self.is_chosen[dim] == false and tiles.bytes_of_run(self) > array.budget then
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
  for field in ("tracks spatial cuts cut_of obstacles is_chosen exact_lengths results"):gmatch("%S+") do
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
      places.find(self, self.results[name])
    end
  end
  self.peak = network:peak(self.sizes, self.nodes, outputs)
  self.trimming = trimming.new(self)
  tiles.choose(self)
  self:require_room()
  self:choose_batch()
  return self
end

return M
