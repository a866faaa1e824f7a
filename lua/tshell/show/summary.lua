-- The line that stands for a large tensor.
local core = require("tshell.core")
local text = require("tshell.base.text")

local M = {}

local function bars()
  for _, name in ipairs({ "LC_ALL", "LC_CTYPE", "LANG" }) do
    local locale = (os.getenv(name) or ""):lower()
    if locale:find("utf%-?8") then
      return { [0] = " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" }
    elseif locale ~= "" then
      break
    end
  end
  return { [0] = " ", "_", ".", ":", "-", "=", "+", "*", "#" }
end

-- A bin that holds anything shows, however little it is.
local function histogram(bins)
  local levels, tallest, cells = bars(), math.max(table.unpack(bins)), {}
  for i, count in ipairs(bins) do
    cells[i] = levels[math.ceil(count / tallest * #levels)]
  end
  return "|" .. table.concat(cells) .. "|"
end

local function add_statistics(parts, x, label)
  local finite, nan, infinite, least, most, mean, deviation, bins = core.summary(x)
  if finite > 0 then
    local bound = x.dtype:find("int") and math.max(-least, most) < 2 ^ 53 and "%.0f" or "%.4g"
    table.insert(parts, ("%s[" .. bound .. ", " .. bound .. "]"):format(label, least, most))
    table.insert(parts, ("mean %.4g"):format(mean))
    table.insert(parts, ("std %.4g"):format(deviation))
    parts[#parts + 1] = least < most and histogram(bins) or nil
  end
  parts[#parts + 1] = nan > 0 and nan .. " NaN" or nil
  parts[#parts + 1] = infinite > 0 and infinite .. " Inf" or nil
end

local function add_contents(parts, x)
  if x.dtype == "bool" then
    table.insert(parts, core.totable(core.reduce.count_nonzero(x)) .. " true")
  elseif x.dtype == "datetime" then
    local first, last = core.reduce.nanmin(x), core.reduce.nanmax(x)
    table.insert(parts, ("[%s, %s]"):format(core.totable(first), core.totable(last)))
  elseif x.dtype:find("complex") then
    add_statistics(parts, core.op("abs")(x), "abs ")
  elseif x.dtype ~= "string" then
    add_statistics(parts, x, "")
  end
end

--- "float32 (2, 3)"
---@param x Tensor
---@return string
function M.heading(x)
  local calendar = x.calendar ~= "proleptic_gregorian" and x.calendar
  return x.dtype .. " " .. x.shape .. (calendar and " " .. calendar or "")
end

--- Its range, mean and spread, on one line.
---@param x Tensor
---@return string
function M.statistics(x)
  local parts = {}
  if x.size > 0 then
    add_contents(parts, core.to(x, "cpu"))
  end
  return table.concat(parts, "  ")
end

--- One line if it fits the width.
---@param x Tensor
---@param width integer
---@return string
function M.describe(x, width)
  local parts = { M.heading(x), x.device, core.format_bytes(x.nbytes) }
  if x.size > 0 then
    add_contents(parts, core.to(x, "cpu"))
  end
  local lines = { table.remove(parts, 1) }
  for _, part in ipairs(parts) do
    if text.width(lines[#lines] .. part) + 2 > width then
      table.insert(lines, "")
    end
    lines[#lines] = lines[#lines] .. "  " .. part
  end
  return table.concat(lines, "\n")
end

return M
