-- tshell info: what is in files, from their metadata.
local attempt = require("tshell.shell.attempt")
local attributes = require("tshell.dataset.attributes")
local dataset = require("tshell.dataset.dataset")
local format = require("tshell.dataset.show")
local options = require("tshell.shell.options")
local text = require("tshell.base.text")

local HELP = [[
tshell info FILE... [--json]

Shows what is in each dataset or model. With --json, each file is a line, with nothing folded.]]

local KINDS = { ["--json"] = "flag" }

local function variable_facts(v)
  local facts = {
    dtype = v.dtype,
    shape = v.shape,
    dims = v.dims,
    attrs = attributes.plain(v.attrs),
    encoding = attributes.plain(v.encoding),
    fields = v.fields,
  }
  local done, first, last = pcall(format.time_range, v)
  facts.calendar, facts.range = v.calendar, done and first and { first, last } or nil
  facts.unreadable = require("tshell.dataset.variable").spec(v).note
  return facts
end

local function group_facts(ds)
  local facts = { attrs = attributes.plain(ds.attrs), dims = ds.dims, variables = {}, groups = {} }
  facts.coords = require("tshell.base.json").list(text.sorted_keys(ds.coords))
  for name, member in pairs(ds) do
    local above = dataset.is_dataset(member) and dataset.leads_back(member)
    if above then
      facts.groups[name] = { link_to = above }
    elseif dataset.is_dataset(member) then
      facts.groups[name] = group_facts(member)
    end
    facts.variables[name] = not facts.groups[name] and variable_facts(member) or nil
  end
  return facts
end

local function model_facts(m)
  if not require("tshell.onnx.model").is_model(m) then
    return { engine = "tokenizer", kind = m.kind, size = m.size }
  end
  local list, own = require("tshell.base.json").list, require("tshell.onnx.model").own(m)
  local operators, weight_bytes = require("tshell.core").model_counts(own.handle)
  return {
    operators = operators,
    weight_bytes = weight_bytes,
    inputs = list({ table.unpack(m.inputs) }),
    outputs = list({ table.unpack(m.outputs) }),
    opsets = m.opsets,
    producer = m.producer,
    metadata = m.metadata,
    nodes = own.node_count,
    unsupported = list(m.unsupported),
    states = list({ table.unpack(m.state_pairs) }),
  }
end

local function description(opened, path, as_json)
  local is_dataset = dataset.is_dataset(opened)
  if not as_json then
    return is_dataset and format.dataset(opened, true) or tostring(opened)
  end
  local facts = is_dataset and group_facts(opened) or model_facts(opened)
  facts.path = require("tshell.base.url").printable(path)
  facts.engine = is_dataset and select(2, dataset.origin(opened)).engine or facts.engine or "onnx"
  return require("tshell.base.json").encode(facts)
end

local function show(path, as_json)
  print(require("tshell.dataset.open").describe(path, function(opened)
    local _ <close> = opened
    return description(opened, path, as_json)
  end))
end

return options.command(HELP, KINDS, function(parsed)
  local status = 0
  if #parsed == 0 then
    options.refuse("info needs a file")
  end
  for i, path in ipairs(parsed) do
    io.write(i > 1 and not parsed["--json"] and "\n" or "")
    status = math.max(status, attempt("tshell: ", show, path, parsed["--json"]))
  end
  return status
end)
