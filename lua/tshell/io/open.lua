-- ts.open: from a path to a dataset, a tensor or a model.
local core = require("tshell.core")
local source = require("tshell.io.source")
local text = require("tshell.text")

---@class ts
local M = {}

local OPENERS = {}

function OPENERS.dataset(path, engine, options, description)
  text.check_options(options, { "engine", "group", "decode" })
  local file = source.open(path, engine, description)
  file.raw = options.decode == false
  return require("tshell.io.dataset").open(file, options.group)
end

function OPENERS.tensor(path, engine, options)
  text.check_options(options, { "engine" })
  local file <close> = source.open(path, engine)
  return file:call(core.store_read, "/")
end

function OPENERS.model(path, _, options)
  text.check_options(options, { "engine", "optimize", "device", "fail_fast" })
  return require("tshell.onnx.model").open(path, options)
end

--- Opens a file by its content. HDF5 and npz give a dataset, whose arrays are read only when they
--- are indexed; npy gives a tensor; ONNX gives a model.
---@param path string
---@param options? table `engine`; for a dataset `group`, `decode`; for a model `optimize`, `device`
---@return any
---@usage ts.save("x.npy", ts.arange(3)); return ts.open("x.npy"):sum() --> 3
function M.open(path, options)
  options = options or {}
  if type(options) ~= "table" then
    text.fail("options must be a table, not %s", core.type_phrase(options))
  end
  path = source.expand(path)
  local engine, content, description = core.engine_for(path, options.engine)
  return OPENERS[content](path, engine, options, description)
end

return M
