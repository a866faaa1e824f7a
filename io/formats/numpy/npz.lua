-- A zip archive of npy files. It is one group, whose names may hold slashes, as those of ONNX values do.
local core = require("tshell.core")
local npy = require("tshell.formats.numpy.npy")
local refuse = require("tshell.dataset.source").refuse

local M = {}

-- A compressed member can only be read from its start, so the last one that was sliced is kept.
local function member_node(file, name)
  local blob <close>, compressed = file:member(name)
  return blob
    and npy.node(blob, function(whole)
      if file.kept_name ~= name or not file.held.kept then
        file:release("kept")
        file.kept_name = name
      end
      return file:hold("kept", function()
        local member = file:member(name)
        return compressed and not whole and core.blob_in_memory(member) or member
      end)
    end)
end

---@param file table
---@return table
function M.open(file)
  local names, _, all = {}, file:archive()
  for _, name in ipairs(all) do
    names[#names + 1] = name:match("^(.*)%.npy$")
  end
  local listing = #names == 0 and #all > 0 and table.concat(all, "\n")
  if listing then
    local what = listing:find("xl/workbook") and "an Excel workbook: save it as CSV"
    refuse("the file is %s", what or "a zip archive without NumPy arrays")
  end
  return {
    names = function()
      return names
    end,
    member = function(name)
      return member_node(file, name .. ".npy")
    end,
  }
end

---@param options table
---@return table
function M.target(_, _, options)
  if options.compress and options.compress ~= true then
    refuse("an npz file has only one kind of compression: give compress = true")
  end
  return {}
end

---@param output table
---@param top table
---@param options table
function M.write(output, top, options)
  local plan = require("tshell.dataset.plan")
  require("tshell.dataset.output").zip(output, options.compress, function(member)
    for _, stored in ipairs(plan.variables(top)) do
      plan.about(stored, npy.write_array, member(stored.path:sub(2) .. ".npy"), stored)
    end
  end)
end

return M
