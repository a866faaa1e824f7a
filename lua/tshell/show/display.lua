-- ts.display. A value's metatable may have `__terminal`, which gives what to write to a terminal in place of its
-- text, and `__rich`, which gives other forms by their MIME types.
local kinds = require("tshell.base.kinds")

---@class ts
local M = {}

-- `headings`: whether dtypes and shapes are shown with small tensors, as they are at a terminal's prompt.
-- `sink`: a notebook's function that takes a value's forms.
M.settings = {}

local function plain(value)
  local is_object = type(value) == "table" or type(value) == "userdata"
  local rows = M.settings.headings and kinds.is_plain(value) and require("tshell.show.records").of_list(value)
  if rows then
    return table.concat(require("tshell.base.text").columns(rows, ""), "\n")
  end
  return is_object and require("tshell.show.value").show(value, M.settings.headings) or tostring(value)
end

-- The text of several values, in one line if each has one.
local function texts(values, on_terminal)
  local shown, separator = {}, "\t"
  for i = 1, values.n do
    shown[i] = (on_terminal and kinds.metafield(values[i], "__terminal") or plain)(values[i])
    separator = (shown[i]:find("\n") or kinds.metafield(values[i], "__terminal")) and "\n" or separator
  end
  return table.concat(shown, separator)
end

-- Values by MIME types, and Jupyter's metadata for them. Several have only their text.
function M.forms(...)
  local values, forms, about = table.pack(...), {}, {}
  if values.n == 1 and type(values[1]) == "table" then
    forms, about = (kinds.metafield(values[1], "__rich") or require("tshell.show.records").rich)(values[1])
  end
  forms["text/plain"] = texts(values)
  return forms, about or {}
end

-- `kind` is Jupyter's name for the output. If one of several values is a picture, each is an output of its own.
function M.show(kind, ...)
  local values, sink, apart = table.pack(...), M.settings.sink, false
  for i = 1, values.n do
    apart = apart or values.n > 1 and kinds.metafield(values[i], "__rich")
  end
  if not sink then
    print(texts(values, true))
  elseif not apart then
    sink(kind, M.forms(...))
  else
    for i = 1, values.n do
      sink("display_data", M.forms(values[i]))
    end
  end
end

--- Shows values as the prompt shows results. In a notebook, plots and tables are shown inline.
---@param value any
---@usage ts.display({rows = 3})
function M.display(value, ...)
  M.show("display_data", value, ...)
end

return M
