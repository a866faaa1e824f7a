-- The parameters of a kernel, from its CUDA source.
local text = require("tshell.text")

local M = {}

local DTYPES = {
  bool = "bool",
  char = "int8",
  short = "int16",
  int = "int32",
  long = "int64",
  float = "float32",
  double = "float64",
  half = "float16",
  __half = "float16",
  nv_bfloat16 = "bfloat16",
  __nv_bfloat16 = "bfloat16",
  float2 = "complex64",
  double2 = "complex128",
  size_t = "uint64",
  ptrdiff_t = "int64",
  void = "void",
}

local QUALIFIERS = { const = true, volatile = true, __restrict__ = true, __restrict = true, signed = true, std = true }

local function blank(comment)
  return (comment:gsub("[^\n]", " "))
end

-- With spaces for comments and for the preprocessor's lines, so that places stay as they are.
local function code_of(source)
  return (("\n" .. source):gsub("/%*.-%*/", blank):gsub("//[^\n]*", blank):gsub("\n%s*#[^\n]*", blank):sub(2))
end

local function dtype_of(words)
  local dtype, unsigned
  for _, word in ipairs(words) do
    local own = DTYPES[word] or word:match("^(u?int%d+)_t$")
    if not own and not QUALIFIERS[word] and word ~= "unsigned" then
      return nil
    end
    dtype, unsigned = (word ~= "int" or not dtype) and own or dtype, unsigned or word == "unsigned"
  end
  return unsigned and "u" .. (dtype or "int32") or dtype
end

local function parameter_of(declared)
  local words, _, stars = {}, declared:gsub("%*", "")
  for word in declared:gmatch("[%a_][%w_]*") do
    table.insert(words, word)
  end
  local name = #words > 1 and not dtype_of(words) and table.remove(words) or "?"
  local parameter = { name = name, dtype = dtype_of(words), declared = declared:match("^%s*(.-)%s*$"):gsub("%s+", " ") }
  parameter.is_pointer = stars == 1 or stars == 0 and declared:find("%[%s*%]") ~= nil
  parameter.is_written = not declared:match("^[^*]*"):find("%f[%w_]const%f[^%w_]")
  if not parameter.dtype or stars > 1 or declared:find("&") then
    text.fail("the parameter '%s' is not a number or a pointer to numbers, in a type of C's own", parameter.declared)
  end
  return parameter
end

--- The parameters of the kernel, and the source with that kernel under its plain name.
---@param name string
---@param source string
---@return table[] each with `name`, `declared`, `dtype`, `is_pointer` and `is_written`
---@return string
function M.read(name, source)
  local code, others = code_of(source), {}
  for start, heading in code:gmatch("()([^;{}]*__global__[^;{}]*)") do
    local own, list = heading:gsub("__launch_bounds__%s*%b()", ""):match("([%a_][%w_]*)%s*(%b())%s*$")
    others[#others + 1] = own
    if own == name and heading:find("%f[%w_]template%f[^%w_]") then
      text.fail("the kernel '%s' is a template: call it from a plain one", name)
    elseif own == name then
      local parameters, at = {}, start + #heading:match("^%s*")
      for declared in list:sub(2, -2):gsub("^%s*void%s*$", ""):gmatch("[^,]*[^,%s][^,]*") do
        table.insert(parameters, parameter_of(declared))
      end
      return parameters,
        source:sub(1, at - 1) .. (heading:find('extern%s*"C"') and "" or 'extern "C" ') .. source:sub(at)
    end
  end
  text.fail("the source has no __global__ function '%s'%s", name, text.hint(name, others))
end

return M
