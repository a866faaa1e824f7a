-- A notebook in Jupyter's format, version 4. A cell that has run has `outputs` in that format, and `seconds`.
local json = require("tshell.json")
local text = require("tshell.text")

local M = {}

M.LANGUAGE = { name = "lua", version = "5.4", mimetype = "text/x-lua", file_extension = ".lua", pygments_lexer = "lua" }

--- Text that may be stored as a list of lines.
---@param stored any
---@return string
function M.joined(stored)
  local done, whole = pcall(table.concat, stored)
  return type(stored) == "string" and stored or done and whole or ""
end

local function object(value)
  return json.is_object(value) and value or {}
end

local function has_tag(cell, tag)
  for _, own in ipairs(json.is_list(object(cell.metadata).tags) and cell.metadata.tags or {}) do
    if own == tag then
      return true
    end
  end
end

local function outputs_of(cell)
  local outputs = {}
  for i, output in ipairs(json.is_list(cell.outputs) and cell.outputs or {}) do
    outputs[i] = object(output)
    outputs[i].text, outputs[i].data =
      outputs[i].text and M.joined(output.text), outputs[i].data and object(output.data)
    for kind, form in pairs(outputs[i].data or {}) do
      output.data[kind] = kind:find("json$") and form or M.joined(form)
    end
  end
  return outputs
end

---@param contents string
---@param path string
---@return table[]
function M.read(contents, path)
  local document, cells = object(json.decode(contents, path)), {}
  local about = object(document.metadata)
  local language = object(about.language_info).name or object(about.kernelspec).language or "lua"
  if document.nbformat ~= 4 or not json.is_list(document.cells) then
    text.fail("%s: it is no Jupyter notebook of format 4", path)
  elseif tostring(language):lower() ~= "lua" then
    text.fail("%s: its language is %s, and tshell runs Lua", path, text.printable(tostring(language)))
  end
  for i, cell in ipairs(document.cells) do
    local kind = object(cell).cell_type
    if kind ~= "code" and kind ~= "markdown" and kind ~= "raw" then
      text.fail("%s: cell %d is not code, markdown or raw", path, i)
    end
    cells[i] =
      { kind = kind, source = M.joined(cell.source):gsub("\r\n", "\n"), stored = outputs_of(cell), original = cell }
    cells[i].is_parameters, cells[i].is_injected = has_tag(cell, "parameters"), has_tag(cell, "injected-parameters")
    cells[i].title = type(object(cell.metadata).title) == "string" and cell.metadata.title:match("[^\r\n]*") or nil
  end
  return cells
end

local function as_lines(whole)
  local lines = json.list()
  for line in whole:gmatch("[^\n]*\n?") do
    lines[#lines + 1] = line ~= "" and line or nil
  end
  return lines
end

local function cell_of(cell, ids)
  local original = cell.original or {}
  local id = type(original.id) == "string" and #original.id <= 64 and original.id:match("^[%w_-]+$")
  while not id or ids[id] do
    ids.count = ids.count + 1
    id = "cell-" .. ids.count
  end
  local made = {
    id = id,
    cell_type = cell.kind,
    source = as_lines(cell.source),
    metadata = object(original.metadata),
    attachments = original.attachments,
  }
  local tag = cell.is_parameters and "parameters" or cell.is_injected and "injected-parameters"
  ids[id], made.metadata.tags, made.metadata.title = true, made.metadata.tags or tag and { tag } or nil, cell.title
  made.metadata.tshell = cell.seconds and { seconds = math.floor(cell.seconds * 1e4) / 1e4 }
  if cell.kind == "code" then
    made.execution_count, made.outputs = cell.count or json.null, json.list(cell.outputs)
  end
  return made
end

---@param notebook table
---@return string
function M.write(notebook)
  local cells, ids = json.list(), { count = 0 }
  for i, cell in ipairs(notebook.cells) do
    cells[i] = cell_of(cell, ids)
  end
  local about =
    { kernelspec = { name = "tshell", display_name = "tshell", language = "lua" }, language_info = M.LANGUAGE }
  return json.encode({ cells = cells, metadata = about, nbformat = 4, nbformat_minor = 5 }, { indent = 1 }) .. "\n"
end

return M
