-- What the scripts of the bundle share. Every check runs, whatever has become of those before it.
local M = {}

local passed, failed = 0, 0

--- A check fails by raising.
function M.run(name, check, ...)
  local is_fine, reason = pcall(check, ...)
  if is_fine then
    passed = passed + 1
  else
    failed = failed + 1
    print(("FAILED %s: %s"):format(name, reason))
    io.stdout:flush()
  end
end

--- `got` is on a card, and within that share of the largest of `expected`.
function M.require_close(got, expected, share)
  assert(got.device ~= "cpu", "the result is not on the card")
  assert(got.dtype == expected.dtype and got.shape == expected.shape, "the dtype or the shape differs")
  local limit = share > 0 and share * expected:abs():max() or 0
  assert(ts.allclose(got:to("cpu"), expected, 0, limit), "the values differ from the CPU's")
end

function M.card()
  return ts.gpu.status().devices[1] or { name = "no GPU" }
end

function M.finish()
  print(("%s: %d passed, %d failed"):format(M.card().name, passed, failed))
  os.exit(failed == 0, true)
end

return M
