-- The parameters of a kernel, from its CUDA source.
local core = require("tshell.core")
local text = require("tshell.base.text")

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

-- Where the comment or the literal that opens at `at` ends; nil if none does.
local function end_of_aside(source, at)
  local quote = source:match("^[\"']", at)
  if not quote then
    return select(2, source:find(source:find("^/%*", at) and "^/%*.-%*/" or "^//[^\n]*", at))
  end
  repeat
    at = source:find("[\\\n" .. quote .. "]", at + (source:find("^\\", at) and 2 or 1))
  until not at or not source:find("^\\", at)
  return at and source:sub(at, at) == quote and at or nil
end

-- With spaces for comments, literals and the preprocessor's lines, so that places stay as they are.
local function code_of(source)
  local pieces, done = {}, 0
  source = source:gsub("\\\r?\n", function(splice)
    return (" "):rep(#splice)
  end)
  for at in source:gmatch("()[/\"']") do
    local last = at > done and end_of_aside(source, at)
    if last then
      local aside = source:sub(at, last)
      pieces[#pieces + 1], done = source:sub(done + 1, at - 1) .. (aside == '"C"' and aside or blank(aside)), last
    end
  end
  return (("\n" .. table.concat(pieces) .. source:sub(done + 1)):gsub("\n%s*#[^\n]*", blank):sub(2))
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
  for word in declared:gsub("%b[]", ""):gmatch("[%a_][%w_]*") do
    table.insert(words, word)
  end
  local name = #words > 1 and not dtype_of(words) and table.remove(words) or "?"
  local parameter = { name = name, dtype = dtype_of(words), declared = declared:match("^%s*(.-)%s*$"):gsub("%s+", " ") }
  parameter.is_pointer = stars == 1 or stars == 0 and declared:find("%b[]") ~= nil
  parameter.is_written = not declared:match("^[^*]*"):find("%f[%w_]const%f[^%w_]")
  if not parameter.dtype or stars > 1 or declared:find("&") then
    text.fail("the parameter '%s' is not a number or a pointer to numbers, in a type of C's own", parameter.declared)
  end
  return parameter
end

-- Also gives a text that is the same for lists of the same types.
local function parameters_of(name, heading, list)
  if heading:find("%f[%w_]template%f[^%w_]") then
    text.fail("the kernel '%s' is a template: call it from a plain one", name)
  end
  local parameters, types = {}, {}
  for declared in list:sub(2, -2):gsub("^%s*void%s*$", ""):gmatch("[^,]*[^,%s][^,]*") do
    local parameter = parameter_of(declared)
    table.insert(parameters, parameter)
    table.insert(types, parameter.dtype .. (parameter.is_pointer and (parameter.is_written and "*" or " const*") or ""))
  end
  return parameters, table.concat(types, ",")
end

-- The heading lies in the code at `start`. A static kernel cannot be asked for by its name.
local function with_plain_name(source, start, heading)
  local static, at = heading:find("%f[%w_]static%f[^%w_]"), start + #heading:match("^%s*")
  source = static and source:sub(1, start + static - 2) .. blank("static") .. source:sub(start + static + 5) or source
  return source:sub(1, at - 1) .. (heading:find('extern%s*"C"') and "" or 'extern "C" ') .. source:sub(at)
end

--- The parameters of the kernel, and the source with that kernel under its plain name. Of overloads, the first
--- is taken.
---@param name string
---@param source string
---@return table[] each with `name`, `declared`, `dtype`, `is_pointer` and `is_written`
---@return string
function M.read(name, source)
  local others, program, parameters, types = {}, source, nil, nil
  for start, heading in code_of(source):gmatch("()([^;{}]*__global__[^;{}]*)") do
    local own, list = heading:gsub("__launch_bounds__%s*%b()", ""):match("([%a_][%w_]*)%s*(%b())%s*$")
    others[#others + 1] = own
    if own == name and not parameters then
      parameters, types = parameters_of(name, heading, list)
    end
    if own == name and select(3, core.try(parameters_of, name, heading, list)) == types then
      program = with_plain_name(program, start + #program - #source, heading)
    elseif own == name and heading:find('extern%s*"C"') then
      text.fail("the source has several kernels '%s' with different parameters: keep one", name)
    end
  end
  return parameters or text.fail("the source has no __global__ function '%s'%s", name, text.hint(name, others)), program
end

return M
