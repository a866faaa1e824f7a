-- `m:over`: a model's outputs over labelled data, as lazy variables.
--
--   request.lua               checks the data and the options
--   network.lua               a copy of the model for inputs of any size, and its shapes
--   rules.lua, track.lua      follow a dimension through the graph, and find the windows that give exact results
--   layout.lua                decides how each dimension is cut: see cuts.lua, tiles.lua, results.lua and places.lua
--   compute.lua               the lazy array of an output; feed.lua reads for it, and gaps.lua sees to missing cells
--   sequence.lua              the same for a stateful model
--   labels.lua                makes the dataset
--
-- Each output has a layout of its own, and runs only the nodes that it needs. So an early layer is cheap to look at,
-- and is exact even if a later one is not local.
local array = require("tshell.dataset.array")
local compute = require("tshell.onnx.over.compute")
local core = require("tshell.core")
local find = require("tshell.onnx.look.find")
local labels = require("tshell.onnx.over.labels")
local layouts = require("tshell.onnx.over.layout")
local lazy = require("tshell.dataset.lazy")
local naming = require("tshell.onnx.naming")
local networks = require("tshell.onnx.over.network")
local private = require("tshell.onnx.private")
local requests = require("tshell.onnx.over.request")
local text = require("tshell.base.text")

local M = {}

local OPTIONS = text.words("dims outputs names tile overlap pad batch missing fill along")

-- All that an output's values depend on, for the identity of a job: see jobs/identity.lua.
local function recipe_of(request, model, name)
  local recipe = { model = model, output = name, options = request.options, constants = request.constants }
  for i, input in ipairs(request.inputs) do
    recipe[i] = { input.name, input.dims, input.spec.dims, input.spec.array }
  end
  return recipe
end

local function note_unused_options(request, all)
  local is_tiled, is_blended = false, false
  for _, layout in ipairs(all) do
    is_tiled = is_tiled or layout.spatial[1] ~= nil
    for _, dim in ipairs(layout.spatial) do
      is_blended = is_blended or not (layout.cut_of[dim] and layout.cut_of[dim].is_exact)
    end
  end
  if not is_tiled and (request.options.tile or request.options.overlap) then
    request:refuse_shapes("it has no spatial axis to cut: give tile by name, as in {%s = ...}", request.dims[1] or "x")
  elseif request.options.overlap and not is_blended then
    core.notice(text.printable(("%s is local, so its tiles are exact, and need no overlap"):format(request.model.path)))
  end
end

local function without_hidden_axes(request, a, places)
  local dropped, shown = {}, {}
  for _, place in pairs(places) do
    dropped[#request.others + place.axis] = place.is_hidden or nil
  end
  if not next(dropped) then
    return a, places
  end
  for dim, place in pairs(places) do
    if not place.is_hidden then
      shown[dim] = place -- only axes after these are hidden
    end
  end
  return lazy.slice(a, array.slab(a.shape), dropped), shown
end

local function stateless_outputs(request, names)
  local network = networks.new(request.model, request.inputs, request.constants)
  local outputs, all = {}, {}
  for _, name in ipairs(names) do
    local layout = layouts.new(request, network, { name })
    local result = layout.results[name]
    if result then
      local a = compute.array(layout, result)
      a.recipe = recipe_of(request, network.model, name)
      local output = { value = name, is_tiled = layout.cuts[1] ~= nil }
      output.array, output.places = without_hidden_axes(request, a, result.places)
      table.insert(outputs, output)
      table.insert(all, layout)
    elseif request.options.outputs or #names == 1 then
      request:fail("'%s' is no tensor, so it cannot be a variable", name)
    else
      core.notice(text.printable(("%s: '%s' is no tensor, and is left out"):format(request.model.path, name)))
    end
  end
  note_unused_options(request, all)
  return outputs
end

local function check_along(request)
  local options, along = request.options, request.options.along
  local is_axis = naming.set_of(request.dims)[along]
  if not request.sizes[along] then
    local known = text.sorted_keys(request.sizes)
    request:fail("there is no dimension '%s' to run along (there are: %s)", along, table.concat(known, ", "))
  elseif not request.model.state_pairs[1] then
    request:fail("along is for a model with states, and it has none: m:register_state declares them")
  elseif options.overlap then
    request:fail("overlap has no effect with along")
  elseif not is_axis and (options.tile or options.pad) then
    request:fail("with along, tile and pad are only for a dimension that is also among dims")
  end
  for dim in pairs(type(options.tile) == "table" and options.tile or {}) do
    if dim ~= along and dim ~= 1 then
      request:fail("with along, only '%s' can be cut", along)
    end
  end
end

local function stateful_outputs(request, names)
  check_along(request)
  local outputs = {}
  for i, name in ipairs(names) do
    local a, places = require("tshell.onnx.over.sequence").array(request, name)
    a.inputs[1].recipe = recipe_of(request, request.model, name)
    outputs[i] = { value = name, array = a, places = places }
  end
  return outputs
end

---@param m table
---@param data any
---@param options? table
---@return table
function M.dataset(m, data, options)
  local _ <close> = core.on_host()
  local request = requests.new(m, data, text.check_options(options, OPTIONS))
  local along = request.options.along
  local names = find.values(m, request.options.outputs or along and private.manager(m).outputs or naming.of(m.outputs))
  if not names[1] then
    request:fail("no outputs are asked for")
  end
  local make = along and stateful_outputs or stateless_outputs
  return labels.dataset(request, make(request, names))
end

return M
