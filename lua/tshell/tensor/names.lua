-- Finds the function behind a public name, in the annotated modules or in the op table.
local core = require("tshell.core")

local M = {}

-- The array API standard's names, and NumPy's second names.
M.aliases = {
  absolute = "abs", acos = "arccos", acosh = "arccosh", amax = "max", amin = "min",
  around = "round", array = "tensor", asin = "arcsin", asinh = "arcsinh", atan = "arctan",
  atan2 = "arctan2", atanh = "arctanh", bitwise_invert = "invert", bitwise_not = "invert",
  bitwise_left_shift = "left_shift", bitwise_right_shift = "right_shift", concatenate = "concat",
  conjugate = "conj", degrees = "rad2deg", empty = "zeros", empty_like = "zeros_like",
  mod = "remainder", permute_dims = "transpose", pow = "power", radians = "deg2rad",
  swish = "silu", to_device = "to", tolist = "totable", true_divide = "divide",
  ["linalg.matmul"] = "matmul", ["linalg.matrix_transpose"] = "matrix_transpose",
  ["linalg.tensordot"] = "tensordot", ["linalg.vecdot"] = "vecdot", ["linalg.cross"] = "cross",
  ["linalg.outer"] = "outer",
}

local function published(path)
  local row = require("tshell.signatures")[path]
  if not row then
    return nil
  end
  local module, signature = row:match("([^:]*):(.*)")
  local found = require(module)[path:match("[^.]*$")]
  return type(found) == "table" and found or core.publish(path:sub(4), found, signature)
end

-- `x:clip_(0, 1)` is `x:clip(0, 1, {out = x})`, for the elementwise functions written in Lua.
local function in_place(name)
  local row = require("tshell.signatures")["ts." .. name]
  if not row or not row:find("^tshell.tensor.elementwise:T") then
    return nil
  end
  local pure = published("ts." .. name)
  return core.publish(name .. "_", function(x, ...)
    for _, argument in pairs({ ... }) do
      if type(argument) == "table" and rawget(argument, "out") then
        core.fail("it writes to its first operand, and takes no out")
      end
    end
    local operand = core.is_tracing() and core.copy(x) or x -- a derivative may need it as it was
    return core.op("where")(true, pure(operand, ...), x, { out = x })
  end, "- ...")
end

---@param path string such as "ts.linalg.solve"
---@return function|table? a function, or a class
function M.resolve(path)
  local name = path:sub(4)
  local stem = name:match("(.+)_$")
  if M.aliases[name] or M.aliases[stem] then
    return M.resolve("ts." .. (M.aliases[name] or M.aliases[stem] .. "_"))
  end
  return published(path) or stem and in_place(stem) or core.op(name)
end

--- The names directly under a prefix such as "ts.fft.", sorted.
---@param prefix string
---@return string[]
function M.within(prefix)
  local found = {}
  local function collect(set, before)
    for key in pairs(set) do
      local path = before .. key
      if path:sub(1, #prefix) == prefix and not path:find(".", #prefix + 1, true) then
        found[path:sub(#prefix + 1)] = true
      end
    end
  end
  collect(require("tshell.signatures"), "")
  collect(core.op_tables(), "ts.")
  collect(M.aliases, "ts.")
  return require("tshell.base.text").sorted_keys(found)
end

-- In PyTorch and xarray, `x.where(condition, y)` has the values first. Here they would pass for the condition.
local function where_as_method(condition, ...)
  if condition.dtype ~= "bool" then
    core.fail(("as a method it is for a condition, not %s: write ts.where(condition, x, y)"):format(condition.dtype))
  end
  return core.op("where")(condition, ...)
end

--- `x:f(...)` is `ts.f(x, ...)`.
---@param name string
---@return function
function M.method(name)
  local found = M.resolve("ts." .. name)
  if type(found) == "table" then
    local callable = found
    found = core.publish(name, function(...)
      return callable(...)
    end, "- ...")
  end
  if name == "where" then
    found = core.publish(name, where_as_method, "- ...")
  end
  if found then
    return core.as_method(found)
  end
  local known = M.within("ts.")
  table.move({ "shape", "dtype", "ndim", "size", "device", "nbytes" }, 1, 6, #known + 1, known)
  core.fail(("a tensor has no field '%s'%s"):format(name, require("tshell.base.habits").hint("tensor", name, known)))
end

return M
