-- The derivative of attention. The scores were never stored, so they are worked out again, for some queries at a time.
local common = require("tshell.tensor.common")
local core = require("tshell.core")
local layout = require("tshell.grad.layout")
local op, matmul = common.op, core.matmul

local rules = {}

local SCORES_AT_ONCE, LEAST_QUERIES = 1 << 21, 48

local function head_count(x)
  if x.ndim < 3 then
    return 1
  end
  return x.shape[-3]
end

-- How many heads of queries each head of `x` serves, where broadcasting would not do it.
local function group_size(x, query)
  if head_count(x) > 1 and head_count(x) < head_count(query) then
    return head_count(query) // head_count(x)
  end
  return 1
end

local function repeat_heads(x, size)
  if size == 1 then
    return x
  end
  return core.take(x, common.positions(head_count(x) * size, x) // size, -3)
end

local function sum_heads(g, size)
  if not g or size == 1 then
    return g
  end
  local shape = common.shape_with(g, -3, head_count(g) // size)
  table.insert(shape, #shape - 1, size)
  return core.reduce.sum(core.reshape(g, shape), -3)
end

local function has_rows(mask)
  return mask.ndim >= 2 and mask.shape[-2] > 1
end

local function probabilities(query, key, mask, is_causal, first)
  local scores = matmul(query, key.mT)
  if mask and mask.dtype == "bool" then
    scores = op.where(mask, scores, -math.huge)
  elseif mask then
    scores = scores + core.cast(mask, scores.dtype)
  end
  if is_causal then
    local own = core.expand_dims(common.positions(query.shape[-2], query) + first, 1)
    scores = op.where(op.less_equal(common.positions(key.shape[-2], query), own), scores, -math.huge)
  end
  if not mask or scores.size == 0 then
    return core.softmax(scores, -1)
  end
  local sees_nothing = op.equal(core.reduce.max(scores, -1, true), -math.huge)
  return op.where(sees_nothing, 0, core.softmax(op.where(sees_nothing, 0, scores), -1))
end

local function plus(total, term)
  if total then
    return total + term
  end
  return term
end

local function joined(blocks)
  if #blocks > 1 then
    return core.concat(blocks, -2)
  end
  return blocks[1]
end

local function gradients(step, g, query, key, value, mask)
  local parents, scale, count = step.parents, step.settings.scale, query.shape[-2]
  if scale ~= scale then
    scale = 1 / math.sqrt(query.shape[-1])
  end
  local scores_in_row = math.max(g.size // math.max(count * g.shape[-1], 1) * key.shape[-2], 1)
  local block = math.max(SCORES_AT_ONCE // scores_in_row, LEAST_QUERIES)
  local of_queries, of_masks, of_key, of_value = {}, {}, nil, nil
  for first = 0, math.max(count, 1) - 1, block do
    local function rows(x)
      if count <= block then
        return x
      end
      return core.slice(x, -2, first, first + block)
    end
    local scaled, own_mask = rows(query) * scale, mask
    if mask and has_rows(mask) then
      own_mask = rows(mask)
    end
    local weights = probabilities(scaled, key, own_mask, step.settings.causal, first)
    local of_weights = matmul(rows(g), value.mT)
    local of_scores = weights * (of_weights - core.reduce.sum(weights * of_weights, -1, true))
    table.insert(of_queries, parents[1] and matmul(of_scores, key) * scale)
    table.insert(of_masks, parents[4] and of_scores)
    of_key = parents[2] and plus(of_key, matmul(of_scores.mT, scaled))
    of_value = parents[3] and plus(of_value, matmul(weights.mT, rows(g)))
  end
  return parents[1] and joined(of_queries), of_key, of_value, parents[4] and joined(of_masks)
end

function rules.attention(step, query, key, value, mask)
  for _, x in ipairs({ query, key, value, mask }) do
    step:keep(x)
  end
  step.fuses = true
  return function(g)
    local dtype = layout.of(g).dtype:find("16") and "float32" or g.dtype
    local key_group, value_group = group_size(key, query), group_size(value, query)
    local keys = repeat_heads(core.cast(key, dtype), key_group)
    local values = repeat_heads(core.cast(value, dtype), value_group)
    local of_query, of_key, of_value, of_mask =
      gradients(step, core.cast(g, dtype), core.cast(query, dtype), keys, values, mask)
    return of_query, sum_heads(of_key, key_group), sum_heads(of_value, value_group), of_mask
  end
end

return rules
