-- The ways in which a dimension is cut into the windows that a model runs on.
--
--   Exact     windows with a margin that is thrown away: see track.lua
--   Blended   windows of one length that overlap, whose results fade into one another
--
-- A cut has its `dim`, and the length of the `whole` input, which is more than the data's if that is padded.
--
-- `cut:pieces(name, place, cells)` gives the runs for some cells of an output. The cells are {start, count, step}. The
-- place is where the output lies along the dimension: see layout.lua. A piece has:
--   start, length   its window of the input
--   from, to        the first and the last cell of that which matter; the rest need not be read
--   origin          the number, in the whole output, of the first cell that the run gives
--   first, count    the wanted cells that it gives; `at` is the place of the first among all the wanted
--   weights         their shares, where other pieces give the same cells
--
-- `cut:windows(names)` goes through the whole input once, for tools that look at every value.
local core = require("tshell.core")
local slabs = require("tshell.dataset.slabs")
local ts = require("tshell")

local M = {}

local function ceiling(a, b)
  return -(-a // b)
end

local function last_of(cells)
  return cells.start + (cells.count - 1) * cells.step
end

-- A piece with those of the wanted cells that lie in [from, to); or nil.
local function piece_within(cells, from, to)
  local slab = { start = { cells.start }, count = { cells.count }, step = { cells.step } }
  local at, count = slabs.overlap(slab, 1, from, to)
  if count > 0 then
    return { at = at, count = count, first = cells.start + at * cells.step }
  end
end

local Exact = { is_exact = true }
Exact.__index = Exact

-- A window can be too short for the graph, as for a padding that mirrors it. Then it grows.
function Exact:usable(start, past)
  local growth = self.track.period
  while past - start < self.whole and self.track:objection(past - start) do
    start = math.max(start - growth, 0)
    past = math.min(past + growth, self.whole)
    growth = 2 * growth
  end
  return start, past
end

function Exact:fit(piece, wanted)
  local needs = self.track:needs(wanted, self.whole)
  local start, past = self.track:window(needs, self.whole)
  if self.fixed then
    assert(past - start <= self.fixed, "a tile needs more than the model's input")
    past = math.min(start + self.fixed, self.whole)
    start = past - self.fixed
  else
    start, past = self:usable(start, past)
  end
  piece.start = start
  piece.length = past - start
  piece.from = needs[1].first
  piece.to = needs[1].last
  return needs
end

function Exact:cells_in_tile(place)
  return self.tile * place.up // place.down
end

function Exact:pieces(name, place, cells)
  local pieces, most, from = {}, self:cells_in_tile(place), cells.start
  if self.fixed then
    from = from // most * most -- only a tile on the grid is sure to fit
  end
  for start = from, last_of(cells), most do
    local piece = piece_within(cells, start, start + most)
    if piece then
      self:fit(piece, { [name] = { first = piece.first, last = piece.first + (piece.count - 1) * cells.step } })
      piece.origin = piece.start * place.up // place.down
      table.insert(pieces, piece)
    end
  end
  return pieces
end

function Exact:windows(names)
  local pieces, start = {}, 0
  repeat
    local wanted = {}
    for _, name in ipairs(names) do
      local grid = self.track.grids[name]
      if grid then
        local first, length = start * grid.up // grid.down, self.track:length_of(name, self.whole)
        if first < length then
          wanted[name] = { first = first, last = math.min(first + self:cells_in_tile(grid), length) - 1 }
        end
      end
    end
    if next(wanted) then
      local piece = {}
      piece.needs = self:fit(piece, wanted)
      table.insert(pieces, piece)
    end
    start = start + self.tile
  until not next(wanted)
  return pieces
end

--- How much longer than its tile a window is, far from the borders.
function Exact:margin()
  local followed = self.track
  local own = followed.sizes[self.dim]
  local middle = followed.period << 24
  local wanted = {}
  for _, name in ipairs(followed.outputs) do
    local grid = followed.grids[name]
    if grid then
      local first = middle * grid.up // grid.down
      wanted[name] = { first = first, last = first + followed.period * grid.up // grid.down - 1 }
    end
  end
  local start, past = followed:window(followed:needs(wanted, own + 2 * middle), own + 2 * middle)
  return past - start - followed.period
end

--- The `tile` is in cells of the input, without the margin, and is whole periods. With `fixed`, every window has that
--- length.
---@param cut table `dim`, `whole`, `track`; `tile` and `fixed` may be set later
---@return table
function M.exact(cut)
  return setmetatable(cut, Exact)
end

local Blended = {}
Blended.__index = Blended

-- The last window ends where the input does. A model that gives one result for a window keeps to its steps.
function Blended:count()
  if self.gives_one_cell then
    return (self.whole - self.tile) // self.step + 1
  end
  return ceiling(self.whole - self.tile, self.step) + 1
end

function Blended:start_of(number)
  return math.min(number * self.step, self.whole - self.tile)
end

function Blended:window(number)
  local start = self:start_of(number)
  return { start = start, length = self.tile, from = start, to = start + self.tile - 1 }
end

function Blended:windows()
  local pieces = {}
  for number = 0, self:count() - 1 do
    table.insert(pieces, self:window(number))
  end
  return pieces
end

function Blended:cells_in_tile(place)
  return self.step * place.up // place.down
end

function Blended:origin_of(number, place)
  return self:start_of(number) * place.up // place.down
end

-- Classes cannot be blended, so each cell comes from the window in which it lies deepest.
function Blended:border_before(number, place)
  if number == 0 then
    return 0
  elseif number == self:count() then
    return place.length
  end
  return (self:origin_of(number - 1, place) + place.in_window + self:origin_of(number, place)) // 2
end

-- A weight rises through the overlap. The weights of a cell are then made to add up to 1.
local function add_weights(pieces, cells, place, overlap)
  local total = ts.zeros({ cells.count }, { dtype = "float64", device = "cpu" })
  for _, piece in ipairs(pieces) do
    local numbers = ts.arange(piece.count, { dtype = "float64", device = "cpu" })
    local middles = numbers * cells.step + (piece.first - piece.origin + 0.5)
    piece.weights = ts.minimum(ts.minimum(middles, place.in_window - middles), math.max(overlap, 0.5))
    local own = ("%d:%d"):format(piece.at, piece.at + piece.count)
    total[own] = total[own] + piece.weights
  end
  for _, piece in ipairs(pieces) do
    piece.weights = piece.weights / core.slice(total, 0, piece.at, piece.at + piece.count)
  end
end

function Blended:pieces(_, place, cells)
  local pieces, stride = {}, self:cells_in_tile(place)
  local earliest = math.max((cells.start - place.in_window) // stride, 0)
  for number = earliest, math.min(last_of(cells) // stride + 1, self:count() - 1) do
    local origin = self:origin_of(number, place)
    local piece
    if place.is_blended then
      piece = piece_within(cells, origin, origin + place.in_window)
    else
      piece = piece_within(cells, self:border_before(number, place), self:border_before(number + 1, place))
    end
    if piece then
      for field, value in pairs(self:window(number)) do
        piece[field] = value
      end
      piece.origin = origin
      table.insert(pieces, piece)
    end
  end
  if place.is_blended then
    add_weights(pieces, cells, place, place.in_window - stride)
  end
  return pieces
end

--- Windows of the length `tile` start `step` apart.
---@param cut table `dim`, `whole`, `tile`, `step`; `holds_all`, if its one window is the padded whole
---@return table
function M.blended(cut)
  return setmetatable(cut, Blended)
end

--- An iterator over the ways to take one item from each list, in row-major order.
---@param lists table[]
---@return fun(): table?
function M.combinations(lists)
  local number, total = -1, 1
  for _, list in ipairs(lists) do
    total = total * #list
  end
  return function()
    number = number + 1
    if number >= total then
      return nil
    end
    local chosen, rest = {}, number
    for i = #lists, 1, -1 do
      chosen[i] = lists[i][rest % #lists[i] + 1]
      rest = rest // #lists[i]
    end
    return chosen
  end
end

return M
