-- ts.display. A value's metatable may have `__terminal`, which gives what to write to a terminal in place of its
-- text, and `__rich`, which gives other forms by their MIME types.
---@class ts
local M = {}

local function form(value, name)
  local meta = getmetatable(value)
  return type(meta) == "table" and rawget(meta, name)
end

-- `headings`: whether dtypes and shapes are shown with small tensors, as they are at a terminal's prompt.
-- `sink`: a notebook's function that takes a value's forms.
M.settings = {}

function M.text(value)
  local is_object = type(value) == "table" or type(value) == "userdata"
  return is_object and require("tshell.format.value").show(value, M.settings.headings) or tostring(value)
end

-- The text of several values, in one line if each has one.
function M.texts(values, on_terminal)
  local shown, separator = {}, "\t"
  for i = 1, values.n do
    shown[i] = (on_terminal and form(values[i], "__terminal") or M.text)(values[i])
    separator = (shown[i]:find("\n") or form(values[i], "__terminal")) and "\n" or separator
  end
  return table.concat(shown, separator)
end

local function send(values, kind)
  local forms, about = {}, {}
  if values.n == 1 and type(values[1]) == "table" then
    forms, about = (form(values[1], "__rich") or require("tshell.format.records").rich)(values[1])
  end
  forms["text/plain"] = M.texts(values)
  M.settings.sink(kind, forms, about or {})
end

-- `kind` is Jupyter's name for the output.
function M.show(kind, ...)
  local values, apart = table.pack(...), false
  for i = 1, values.n do
    apart = apart or values.n > 1 and form(values[i], "__rich")
  end
  for i = 1, M.settings.sink and apart and values.n or 0 do
    send({ values[i], n = 1 }, "display_data")
  end
  if values.n > 0 and not M.settings.sink then
    print(M.texts(values, true))
  elseif values.n > 0 and not apart then
    send(values, kind)
  end
end

--- Shows values as the prompt shows results. In a notebook, plots and tables are shown inline.
---@param value any
---@usage ts.display({rows = 3})
function M.display(value, ...)
  M.show("display_data", value, ...)
end

return M
