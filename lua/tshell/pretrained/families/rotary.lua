-- How fast each pair of a head's features turns with the position. Models that were stretched to a longer context slow
-- down the pairs that turn least.
local core = require("tshell.core")
local json = require("tshell.base.json")
local refuse = require("tshell.dataset.source").refuse
local text = require("tshell.base.text")
local ts = require("tshell")

local DEEPEST_HEAD = 1 << 16

-- Each has the settings that it `reads`, and `stretch`, which gives the frequencies and a gain for cosines and sines.
local KINDS = {
  default = { reads = "" },
  linear = { reads = "factor" },
  llama3 = { reads = "factor low_freq_factor high_freq_factor" },
  yarn = { reads = "factor attention_factor beta_fast beta_slow mscale mscale_all_dim truncate finetuned" },
}

function KINDS.default.stretch(frequencies)
  return frequencies, 1
end

function KINDS.linear.stretch(frequencies, p)
  return frequencies / p.factor, 1
end

-- By how often a pair turns within the context that the model was first trained on.
function KINDS.llama3.stretch(frequencies, p)
  local turns = frequencies * p.original_max_position_embeddings / (2 * math.pi)
  local kept = ((turns - p.low_freq_factor) / (p.high_freq_factor - p.low_freq_factor)):clip(0, 1)
  return frequencies * (kept + (1 - kept) / p.factor), 1
end

local function yarn_gain(p, factor)
  local function gain(weight)
    return factor > 1 and 1 + 0.1 * weight * math.log(factor) or 1
  end
  if p.attention_factor then
    return p.attention_factor
  elseif (p.mscale or 0) ~= 0 and (p.mscale_all_dim or 0) ~= 0 then
    return gain(p.mscale) / gain(p.mscale_all_dim)
  end
  return gain(1)
end

function KINDS.yarn.stretch(frequencies, p, context)
  local factor = p.factor or context / p.original_max_position_embeddings
  local function pair_with(turns)
    return #frequencies * math.log(p.original_max_position_embeddings / (2 * math.pi * turns), p.rope_theta)
  end
  local first, last = pair_with(p.beta_fast or 32), pair_with(p.beta_slow or 1)
  if p.truncate ~= false then
    first = math.floor(first)
    last = math.ceil(last)
  end
  first = math.max(first, 0)
  last = math.min(last, 2 * #frequencies - 1)
  local places = ts.arange(#frequencies, { dtype = "float64", device = "cpu" })
  local slowed = ((places - first) / (last == first and 0.001 or last - first)):clip(0, 1)
  return frequencies * (1 - slowed + slowed / factor), yarn_gain(p, factor)
end

local ALWAYS_READ = "type rope_type rope_theta original_max_position_embeddings "

local function parameters_of(s)
  local setting = s.rope_scaling and "rope_scaling" or "rope_parameters"
  local p = { rope_theta = s.rope_theta, original_max_position_embeddings = s.max_position_embeddings }
  if s.rope_parameters and s.rope_parameters.rope_theta then
    p.rope_theta = s.rope_parameters.rope_theta
  end
  for name, value in pairs(s[setting] or {}) do
    p[name] = value
  end
  local name = p.rope_type or p.type or "default"
  local kind = KINDS[name] or refuse("its setting %s has the rope_type '%s', which is not supported", setting, name)
  local known = text.set_of(ALWAYS_READ .. kind.reads)
  for key, value in pairs(p) do
    if not known[key] and not (key:find("factor$") and value == 1) then
      refuse("its setting %s has %s = %s, which is not supported", setting, key, json.encode(value))
    end
  end
  return p, kind
end

---@param net table
---@param depth integer of a head
---@return Tensor
---@return number
return function(net, depth)
  if depth % 2 ~= 0 or depth > DEEPEST_HEAD then
    refuse("its heads have a depth of %d, which must be even and at most %d", depth, DEEPEST_HEAD)
  end
  net:require({ partial_rotary_factor = 1 })
  local s = net:settings({
    rope_theta = 1e4, rope_scaling = false, rope_parameters = false, max_position_embeddings = 2048,
  })
  local p, kind = parameters_of(s)
  local exponents = ts.arange(0, depth, 2, { dtype = "float64", device = "cpu" }) / depth
  local frequencies, gain = kind.stretch(p.rope_theta ^ -exponents, p, s.max_position_embeddings)
  return core.tensor(frequencies / (net.checkpoint.rotary_divisors or 1), "float32", "cpu"), gain
end
