-- Limits on what rendering one template may spend. A template comes with a model, and is not to be trusted.
local M = {}

local MOST_STEPS, MOST_BYTES = 5 * 1000 * 1000, 64 << 20

-- Going through so many bytes of text counts as a step.
local BYTES_PER_STEP = 256

local steps = 0

--- Raises a message, to which the renderer adds the line.
---@param format string
function M.fail(format, ...)
  error({ message = format:format(...) }, 0)
end

function M.start()
  steps = 0
end

---@param count number
function M.spend(count)
  steps = steps + count
  if steps > MOST_STEPS then
    M.fail("it takes over %d steps", MOST_STEPS)
  end
end

--- Goes before making or searching a text of that size.
---@param bytes number
function M.spend_bytes(bytes)
  if bytes > MOST_BYTES then
    M.fail("it makes a text of over %d MiB", MOST_BYTES >> 20)
  end
  M.spend(bytes / BYTES_PER_STEP)
end

--- As `table.concat`.
---@param pieces string[]
---@param separator? string
---@return string
function M.concat(pieces, separator)
  local bytes = #pieces * #(separator or "")
  for _, piece in ipairs(pieces) do
    bytes = bytes + #piece
  end
  M.spend_bytes(bytes)
  return table.concat(pieces, separator)
end

return M
