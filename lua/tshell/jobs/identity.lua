-- What tells one job of ts.map_batches from another, as digests that can be kept.
--
-- Equal digests mean equal things. Unequal ones may still give equal results, which resume.lua finds out. What
-- cannot be described in full has the digest UNKNOWN, which is equal to nothing.
local core = require("tshell.core")
local digest = require("tshell.jobs.digest")
local kinds = require("tshell.base.kinds")
local text = require("tshell.base.text")
local tree = require("tshell.nn.tree")
local ts = require("tshell")
local variable = require("tshell.dataset.variable")
local walks = require("tshell.jobs.walk")

local M = { UNKNOWN = "unknown" }

local function known(mark, is_partial)
  return is_partial and M.UNKNOWN or mark
end

--- The `path` and inner `name` of each file at or under a path, in order. Drafts and locks are left out.
---@param path string
---@return table[]
function M.files_under(path)
  local files = {}
  local function add(inner_path, name)
    if core.file_kind(inner_path) == "folder" then
      local names = core.list_folder(inner_path)
      table.sort(names)
      for _, inner in ipairs(names) do
        if not inner:find("^%.tshell%-") then
          add(inner_path .. "/" .. inner, name .. "/" .. inner)
        end
      end
    elseif core.file_kind(inner_path) == "file" then
      table.insert(files, { path = inner_path, name = name })
    end
  end
  add(path, "")
  return files
end

-- The version of a source's file, folder or URL; or nil if it has none. A file's time of last status change
-- cannot be set back, so it also shows a rewrite that kept the size and the time of modification.
local function stamp_of(file)
  -- A source goes on giving what it opened after this process has changed the file.
  local is_current = file.changes_before == require("tshell.dataset.source").changes_made
  if file.path and is_current and not file.reaches_others then
    local stamps = { file.version }
    for _, found in ipairs(M.files_under(file.path)) do
      local stamp, status = core.file_stamp(found.path), core.file_status(found.path)
      table.insert(stamps, ("%s %s %s"):format(found.name, stamp, status))
    end
    return digest.of_texts(stamps)
  end
  local is_in_bucket = require("tshell.base.url").is_bucket(file.location or "")
  if is_in_bucket and is_current and file.version and not file.reaches_others then
    return digest.of_texts({ file.location, file.version }) -- which has its ETag
  end
end

--- The same for a path as it is now.
---@param path string
---@return string
function M.of_path(path)
  local file, kind = require("tshell.dataset.source").new(path), core.file_kind(path)
  if file.path and not kind then
    return "missing"
  end
  return (kind == "file" or kind == "folder") and stamp_of(file) or M.UNKNOWN
end

local function is_source(value)
  return type(value) == "table" and rawget(value, "held") and kinds.metafield(value, "call")
end

local of_model

-- A lazy array is closures over closures, down to tensors and sources. So their code and their upvalues tell every
-- operation, operand and option. A function of the user's may read anything. One that keeps what it has worked out, as
-- a model's output does, has a `recipe` that stands for it.
local function describe_data(walk, value)
  if core.is_tensor(value) then
    walk:mark(digest.of_tensor(value))
  elseif is_source(value) then
    local version = value.bytes or stamp_of(value)
    walk:add(version)
    walk.is_partial = walk.is_partial or not version
  elseif kinds.class_name(value) == "model" then
    local private = require("tshell.onnx.private")
    walk:mark(of_model(value))
    walk:add(rawget(value, private.MANAGER) and private.manager(value).pairs)
    walk.is_partial = walk.is_partial or private.registry.entries[1] ~= nil or private.facts(value).hooks ~= nil
  elseif type(value) == "table" and type(rawget(value, "recipe")) == "table" and rawget(value, "read") then
    walk:add(value.recipe)
  elseif walks.is_users(value) or walks.is_in_c(value) then
    walk.is_partial = true
  elseif type(value) == "function" then
    walk:add_code(value)
    walk:add_upvalues(value, {})
  elseif type(value) == "table" then
    walk:add_entries(value)
    if type(rawget(value, "snapshot")) == "userdata" then
      walk:add(value.tensor)
    end
  end
end

--- From the files and tensors that the inputs come from, and from the lazy operations on those.
---@param inputs table[] frames of one variable each
---@return string
function M.of_source(inputs)
  local parts = { ts.version }
  for _, frame in ipairs(inputs) do
    table.insert(parts, { frame.vars[1].array, variable.files(frame.vars[1]) })
  end
  return known(walks.digest(parts, describe_data))
end

-- Without indexing a class of the user's, which may raise.
local function is_module(value)
  return (kinds.class_name(value) == "module" or kinds.class_name(value) == "model") and tree.is_module(value)
end

-- A model can be run in part without some of its external weights.
local function add_weights(texts, m, number)
  local handle = require("tshell.onnx.private").facts(m).handle
  for _, name in ipairs(text.sorted_keys(core.model_weight_facts(handle, number))) do
    local is_there, weight = core.try(core.model_weight, handle, name, number)
    texts[#texts + 1] = is_there and digest.of_tensor(weight) or "missing"
  end
end

-- An edit makes a new model in memory, so the model's bytes tell of every edit. A weight of any graph may lie in
-- another file, and so may a tensor that is an attribute.
function of_model(m)
  local own = require("tshell.onnx.private").own(m) -- which brings in weights that have been trained
  if own.closed then
    return "closed"
  end
  local texts = { tostring(own.optimize), own.device:match("^%a+"), core.digest((core.model_bytes(own.handle))) }
  local graphs = { [0] = true }
  for _, node in ipairs(require("tshell.onnx.look.graphs").all_nodes(m)) do
    graphs[node.graph] = true
    for _, name in ipairs(text.sorted_keys(node.attributes)) do
      texts[#texts + 1] = core.is_tensor(node.attributes[name]) and digest.of_tensor(node.attributes[name]) or nil
    end
  end
  for _, number in ipairs(text.sorted_keys(graphs)) do
    add_weights(texts, m, number)
  end
  return digest.of_texts(texts)
end

-- The Lua that takes part in a model's runs: its hooks, and the registered operators, which `supply` holds.
local function add_extensions(extensions, m)
  for _, hook in ipairs(require("tshell.onnx.private").facts(m).hooks or {}) do
    table.insert(extensions, { hook.action, hook.after, hook.nodes })
  end
  local registry = require("tshell.onnx.private").registry
  if registry.entries[1] then
    for i = 1, debug.getinfo(registry.supply, "u").nups do
      table.insert(extensions, (select(2, debug.getupvalue(registry.supply, i))))
    end
  end
end

local function add_settings(weights, fields)
  for _, key in ipairs(text.sorted_keys(fields)) do
    local kind = type(fields[key])
    if kind == "number" or kind == "string" or kind == "boolean" then
      table.insert(weights, ("%s = %q"):format(key, fields[key]))
    end
  end
end

local function describe_module(walk, module, found)
  if kinds.class_name(module) == "model" then
    table.insert(found.models, of_model(module))
    add_extensions(found.extensions, module)
    for _, key in ipairs(text.sorted_keys(module.metadata)) do
      walk:add(("%s = %s"):format(key, module.metadata[key]))
    end
  else
    walk:add(tree.own(module).class)
    walk:add(tree.own(module).fields)
    walk:add(tree.own(module).states.defaults)
    add_settings(found.weights, tree.own(module).fields)
  end
  walk:add(module.is_stateful)
  if module.is_stateful then
    table.insert(found.states, tree.own(module).states)
  end
end

-- Of a function of tshell's own, such as a GPU function, only what it may wrap counts.
local function is_wrapped(value)
  return type(value) == "function" or kinds.class_name(value) ~= nil -- which files have too
end

-- With these, a function can reach what no walk finds. Those that read are watched only where they are looked up as the
-- function runs, and not where it holds them: see outside.lua.
local UNSEEN = { "_G.require", "_G.dofile", "_G.loadfile", "package" }
local WATCHED = { "io.open", "io.lines", "io.read", "io.popen", "os.getenv" }

-- Functions from these parts of tshell keep nothing to themselves that bears on a result. Any other may, as the
-- iterator of `v:batches` and the table `m.weights` do.
local OPEN_PARTS = text.set_of("base gpu init nn tensor")

local function may_hide_values(f)
  local about = debug.getinfo(f, "Su")
  if about.what == "C" then
    return about.nups > 0 and not core.name_of(f)
  end
  return not OPEN_PARTS[about.source:match("^=tshell%.(%w+)")]
end

local function describe_function(walk, f, found)
  if not walks.is_users(f) then
    found.is_partial = found.is_partial or may_hide_values(f)
    walk:add_upvalues(f, {}, is_wrapped)
    return
  end
  local compiled, has = walk:add_code(f), {}
  walk:add_upvalues(f, compiled.words)
  for _, word in ipairs(compiled.words) do
    has[word] = true
  end
  found.is_partial = found.is_partial or has.stdin or has.debug and (has.getlocal or has.getupvalue)
  if compiled.computes_names or has.load then
    walk:add(_G)
  end
end

-- What it has yet to give cannot be told. One that is only written to has no part in any result.
local function is_readable(file)
  if io.type(file) == "closed file" or file == io.stdout or file == io.stderr or file == io.stdin then
    return false
  end
  return not file:seek() or not select(2, file:read(0))
end

-- Walks the user's code, and sorts what it reaches into the lists of `found`.
local function walk_code(start, found)
  local mark, is_partial, met = walks.digest(start, function(walk, value)
    local class = kinds.class_name(value)
    if core.is_tensor(value) then
      table.insert(found.weights, digest.of_tensor(value))
    elseif is_module(value) then
      describe_module(walk, value, found)
    elseif class == "variable" or class == "dataset" then
      table.insert(found.data, value)
    elseif class == "tokenizer" then
      table.insert(found.weights, require("tshell.pretrained.tokenizer.tokenizer").digest(value))
    elseif type(value) == "function" then
      describe_function(walk, value, found)
    elseif type(value) == "thread" or io.type(value) and is_readable(value) then
      found.is_partial = true
    elseif type(value) == "table" and class ~= "library" and class ~= "logger" then
      walk:add_entries(value)
    end
  end)
  for _, names in ipairs({ UNSEEN, WATCHED }) do
    for _, name in ipairs(names) do
      found.is_partial = found.is_partial or met[name]
    end
  end
  return mark, is_partial
end

local function nothing_found()
  return { models = {}, weights = {}, extensions = {}, data = {}, states = {} }
end

--- Digests of a model, a module or a function, and of all that it reaches through upvalues and globals:
--- `function`, for Lua code and values; `model`; `weights`, for tensors and the settings of modules; `hooks`, also
--- for registered operators; and `datasets`.
---@param f any
---@return table
---@return table[] the states of its stateful modules, for `of_states`
function M.of_function(f)
  local found = nothing_found()
  -- Any string has the methods that the user has added to that library.
  local marks = { ["function"] = known(walk_code({ f, string }, found)) }
  marks.model = digest.of_texts(found.models)
  marks.weights = known(digest.of_texts(found.weights), found.is_partial)
  marks.datasets = known(walks.digest(found.data, describe_data))

  -- A hook often reaches its own model, so the hooks that this walk finds are not followed in turn.
  local inner = nothing_found()
  local code, is_code_partial = walk_code(found.extensions, inner)
  local data, is_data_partial = walks.digest(inner.data, describe_data)
  local all = digest.of_texts({ code, data, digest.of_texts(inner.models), digest.of_texts(inner.weights) })
  marks.hooks = known(all, is_code_partial or is_data_partial or inner.is_partial)
  return marks, found.states
end

--- From the values that those states have now.
---@param all table[]
---@return string
function M.of_states(all)
  local values = {}
  for _, states in ipairs(all) do
    for _, name in ipairs(states.names) do
      table.insert(values, { states:peek(name) })
    end
  end
  return known(walks.digest(values, describe_data))
end

--- Whether a digest that was kept and one of now show that nothing has changed.
---@param kept any
---@param now string
---@return boolean
function M.same(kept, now)
  return kept == now and now ~= M.UNKNOWN
end

return M
