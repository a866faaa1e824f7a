-- Puts the kernels' source into a C array, at build time.
--
--   lua embed.lua OUT.c ROOT FILE...
local output, root = ...

local arrays, rows, hash = {}, {}, 0xcbf29ce484222325 -- FNV-1a

for i, path in ipairs({ select(3, ...) }) do
  local file <close> = assert(io.open(root .. "/" .. path))
  local text = file:read("a")
  for at = 1, #text do
    hash = (hash ~ text:byte(at)) * 0x100000001b3
  end
  local bytes = text:gsub("[^\n]*\n", function(line)
    return table.concat({ line:byte(1, -1) }, ",") .. ",\n"
  end)
  arrays[i] = ("static const char text_%d[] = {\n%s0};\n"):format(i, bytes)
  rows[i] = ('{"%s", text_%d},\n'):format(path, i)
end

local file <close> = assert(io.open(output, "w"))
assert(file:write('#include "gpu/driver/compile.h"\n', table.concat(arrays)))
assert(file:write("const ts_gpu_source ts_gpu_sources[] = {\n", table.concat(rows), "{0}};\n"))
assert(file:write(('const char ts_gpu_sources_hash[] = "%016x";\n'):format(hash)))
