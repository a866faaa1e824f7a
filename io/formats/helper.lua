-- The answers of libraries that run in a helper process: see io/helper/helper.h.
local refuse = require("tshell.dataset.source").refuse

local M = {}

local FORMATS = { i = "i8", d = "d", s = "s8" }

--- A function that gives the values of an answer one by one.
---@param answer string
---@return fun(): any
function M.values(answer)
  local at = 1
  return function()
    local letter, value = answer:sub(at, at), nil
    if letter == "n" then
      at = at + 1
    elseif FORMATS[letter] then
      value, at = string.unpack(FORMATS[letter], answer, at + 1)
    else
      refuse("the file is damaged: a library has made no sense of it")
    end
    return value
  end
end

return M
