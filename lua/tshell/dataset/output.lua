-- Where a writer's bytes go. An output has a `blob`, and unless that is in memory, the `transaction` of which
-- it is part. Nobody sees any of it before that is committed: see io/store/transaction.h.
local core = require("tshell.core")

local M = {}

--- Calls action(put). `put` takes strings, and tensors for their bytes, and adds them at the end.
---@param output table
---@param action function
function M.write(output, action)
  action(function(...)
    for _, part in ipairs({ ... }) do
      core.blob_write(output.blob, nil, part)
    end
  end)
end

--- Calls fill(output) for a file that is to take the place of a transaction's target.
---@param transaction userdata
---@param fill fun(output: table)
function M.replace(transaction, fill)
  local blob <close> = core.transaction_replace_file(transaction)
  fill({ blob = blob, transaction = transaction })
end

--- The same for a file that is given as a string.
---@param fill fun(output: table)
---@return string
function M.in_memory(fill)
  local blob <close> = core.blob_new()
  fill({ blob = blob })
  return core.blob_read(blob)
end

--- Makes or replaces a file, in a transaction of its own.
---@param path string
---@param contents string
function M.put(path, contents)
  local transaction <close> = core.transaction_begin(path)
  M.replace(transaction, function(output)
    core.blob_write(output.blob, 0, contents)
  end)
  core.transaction_commit(transaction)
end

--- Writes a zip archive. `fill(member)` calls member(name) before each, and writes it to the output that this gives.
---@param output table
---@param compress any
---@param fill fun(member: fun(name: string): table)
function M.zip(output, compress, fill)
  local contents <close> = output.transaction and core.transaction_scratch(output.transaction) or core.blob_new()
  local names, ends = {}, {}
  fill(function(name)
    ends[#names] = core.blob_size(contents)
    table.insert(names, name)
    return { blob = contents }
  end)
  ends[#names] = core.blob_size(contents)
  ends[0] = nil
  core.zip_pack(output.blob, core.tensor(names, "string", "cpu"), contents, core.tensor(ends, "int64", "cpu"), compress)
end

return M
