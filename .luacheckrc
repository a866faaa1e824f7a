std = "lua54"
max_line_length = 120
read_globals = { "ts" }
files["tests/lua"] = { std = "+busted" }
files["examples"] = { allow_defined_top = true, ignore = { "131" } }
