-- The functions of `ts` that are for labelled data, and are no methods.
local convert = require("tshell.labelled.convert")
local core = require("tshell.core")
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")

---@class ts
local M = {}

--- Some variables or datasets, with the same labels along the dimensions that they share. A last table has the options:
--- `join`, which is "inner", "outer", "left", "right" or "exact"; `fill_value`; and dimensions to `exclude`.
---@return table
---@usage select(2, ts.align(v:isel({time = {0, 1}}), v)).shape --> (2, 2)
function M.align(...)
  local _ <close> = core.on_host()
  local list, options = table.pack(...), nil
  if kinds.is_plain(list[list.n]) then
    options = list[list.n]
    list.n = list.n - 1
  end
  local all = {}
  for i = 1, list.n do
    all[i] = convert.of(list[i])
  end
  options = text.check_options(options, { "join", "fill_value", "exclude" })
  all = require("tshell.labelled.reindexing").aligned(all, options)
  for i, frame in ipairs(all) do
    all[i] = convert.wrap(frame)
  end
  return table.unpack(all)
end

--- Pearson's correlation of two variables over some dimensions, or all, where both have values.
---@param a table
---@param b table
---@param dims? any
---@param options? table `weights`, a variable
---@return any
---@usage ts.corr(v, v * 2, "time").shape --> (2)
function M.corr(a, b, dims, options)
  return require("tshell.labelled.api.fitting").corr(a, b, dims, options)
end

--- Times at a frequency, as for `resample`, in any calendar. Give two of `start`, `stop` and `periods`.
---@param start? string
---@param stop? string
---@param periods? integer
---@param freq? string "D" by default
---@param calendar? string
---@return Tensor
---@usage ts.date_range("2020-01-01", {periods = 3, freq = "MS"})[2] --> 2020-03-01T00:00:00
function M.date_range(start, stop, periods, freq, calendar)
  local _ <close> = core.on_host()
  local given = { start = start, stop = stop, periods = periods, freq = freq, calendar = calendar }
  return require("tshell.labelled.dates").range(given)
end

return M
