-- The inputs of a decoder that follow from the tokens that it has seen.
local ts = require("tshell")

local M = {}

local HOST = { dtype = "int64", device = "cpu" }

local function first_named(ports, ...)
  for _, name in ipairs({ ... }) do
    if ports[name] then
      return name
    end
  end
end

--- The name of the input that takes the tokens, or nil; and the names of the helpers, by their roles.
---@param m table
---@return string?
---@return table<string, string>
function M.find(m)
  local tokens = first_named(m.inputs, "decoder_input_ids", "input_ids", "inputs_embeds", "tokens")
  local prefix = tokens == "decoder_input_ids" and "decoder_" or ""
  return tokens,
    {
      mask = first_named(m.inputs, prefix .. "attention_mask"),
      positions = first_named(m.inputs, prefix .. "position_ids"),
      places = first_named(m.inputs, "cache_position"),
      branch = first_named(m.inputs, "use_cache_branch"),
      offset = first_named(m.inputs, "offset"),
      kept_logits = first_named(m.inputs, "num_logits_to_keep", "logits_to_keep"),
    }
end

--- One value, as a scalar or a vector of one, whichever the port declares.
---@param port table
---@param value integer|boolean
---@return Tensor
function M.single(port, value)
  local shape = port.shape and #port.shape == 0 and {} or { 1 }
  return ts.full(shape, value, { dtype = type(value) == "boolean" and "bool" or "int64", device = "cpu" })
end

local MAKERS = {}

function MAKERS.positions(port, mask, past)
  local positions = (mask:cumsum(1)[(":, %d:"):format(past)] - 1):maximum(0)
  if port.shape and #port.shape == 3 then
    -- A model that also sees pictures has a position in time, height and width. For text they are the same.
    local kinds = math.type(port.shape[0]) and port.shape[0] or 3
    return ts.broadcast_to(positions, { kinds, positions.shape:unpack() })
  end
  return positions
end

function MAKERS.places(_, mask, past)
  return ts.arange(past, mask.shape[1], HOST)
end

function MAKERS.branch(port, _, past)
  return M.single(port, past > 0)
end

function MAKERS.offset(port, _, past)
  return M.single(port, past)
end

-- 0 stands for the logits of every token.
function MAKERS.kept_logits(port)
  return M.single(port, 0)
end

--- Sets the mask among `inputs`, and each other helper that is not there.
---@param m table
---@param helpers table<string, string>
---@param inputs table
---@param mask Tensor of all the tokens, old and new
---@param past integer the number of old ones
function M.feed(m, helpers, inputs, mask, past)
  for role, name in pairs(helpers) do
    if role == "mask" then
      inputs[name] = mask
    elseif inputs[name] == nil then
      inputs[name] = MAKERS[role](m.inputs[name], mask, past)
    end
  end
end

return M
