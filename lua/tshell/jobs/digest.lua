-- Short texts that stand for contents, and are the same in every process.
local array = require("tshell.dataset.array")
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

-- A tensor that is strided or on a card is copied to be hashed, so a large one goes in blocks.
local BLOCK_BYTES = 16 << 20

---@param texts string[]
---@return string
function M.of_texts(texts)
  local counted = {}
  for i, item in ipairs(texts) do
    counted[i] = #item .. ":" .. item
  end
  return core.digest(table.concat(counted))
end

local function of_elements(x)
  return core.digest(x.dtype == "string" and core.strings_counted(x) or x)
end

--- From its dtype, its shape and all its elements.
---@param x Tensor
---@return string
function M.of_tensor(x)
  if core.is_freed(x) or x.device == "meta" then
    return "no elements"
  end
  local texts = { x.dtype, x.calendar or "", tostring(x.shape) }
  if x.size * array.width(x.dtype) <= BLOCK_BYTES then
    texts[#texts + 1] = of_elements(x)
  else
    for slab in array.blocks(x.shape:totable(), array.width(x.dtype), nil, BLOCK_BYTES, "hashing") do
      local block <close> = array.part(x, slab)
      texts[#texts + 1] = of_elements(block)
    end
  end
  return M.of_texts(texts)
end

--- From a list of tensors, or a table of name = tensor.
---@param tensors table
---@return string
function M.of_tensors(tensors)
  local _ <close> = core.on_host()
  local texts = {}
  for _, key in ipairs(text.sorted_keys(tensors)) do
    texts[#texts + 1] = ("%q %s"):format(key, M.of_tensor(tensors[key]))
  end
  return M.of_texts(texts)
end

return M
