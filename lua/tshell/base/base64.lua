-- Base 64.
local M = {}

local DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

local VALUES = {}
for value = 0, 63 do
  VALUES[DIGITS:byte(value + 1)] = value
end

local function decode_group(group)
  local a, b, c, d = group:byte(1, 4)
  local bits = VALUES[a] << 18 | (VALUES[b] or 0) << 12 | (VALUES[c] or 0) << 6 | (VALUES[d] or 0)
  return string.pack(">I3", bits):sub(1, #group - 1)
end

--- What is not a digit is passed over.
---@param encoded string
---@return string
function M.decode(encoded)
  return (encoded:gsub("[^%w+/]+", ""):gsub("..?.?.?", decode_group))
end

local function encode_group(three)
  local bits, encoded = string.unpack(">I3", three .. "\0\0"), ""
  for i = 0, 3 do
    local digit = (bits >> 18 - 6 * i & 63) + 1
    encoded = encoded .. (i > #three and "=" or DIGITS:sub(digit, digit))
  end
  return encoded
end

---@param bytes string
---@return string
function M.encode(bytes)
  return (bytes:gsub("..?.?", encode_group))
end

return M
