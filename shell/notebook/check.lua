-- Holds a cell's outputs against those that were stored. Standard error does not count, and a picture counts
-- as its drawing in text.
local text = require("tshell.base.text")

local function lines_of(outputs)
  local parts, lines = {}, {}
  for _, output in ipairs(outputs) do
    parts[#parts + 1] = output.name == "stdout" and output.text
      or output.data and tostring(output.data["text/plain"] or "") .. "\n"
      or output.output_type == "error" and "an error\n"
      or nil
  end
  for line in table.concat(parts):gmatch("[^\n]*") do
    lines[#lines + 1] = line
  end
  return lines
end

--- What differs first, or nil.
return function(cell)
  local stored, now = lines_of(cell.stored), lines_of(cell.outputs)
  for i = 1, math.max(#stored, #now) do
    if stored[i] ~= now[i] then
      return ("line %d of its output differs\n  stored: %s\n  now:    %s"):format(
        i,
        text.printable(stored[i] or "(nothing)"),
        text.printable(now[i] or "(nothing)")
      )
    end
  end
end
