-- The derivatives of solving and of the factorisations. As in PyTorch, the input of `cholesky` and of `eigh` counts as
-- Hermitian, so its gradient is Hermitian too.
local common = require("tshell.tensor.common")
local core = require("tshell.core")
local layout = require("tshell.grad.layout")
local op, matmul, solve = common.op, core.matmul, core.solve

local rules = {}

local function adjoint(a)
  return op.conj(a).mT
end

local function as_row(vector)
  return core.expand_dims(vector, -2)
end

local function as_column(vector)
  return core.expand_dims(vector, -1)
end

local function diagonal_of(a)
  return core.diagonal(a, 0, -2, -1)
end

-- The row minus the column, at each place of a square matrix.
local function depths(count, like)
  local places = common.positions(count, like)
  return as_column(places) - places
end

local function diagonal_matrix(vector)
  return op.where(op.equal(depths(vector.shape[-1], vector), 0), as_row(vector), 0)
end

local function real_part(x)
  return core.complex_part(x, false)
end

-- `x` times the inverse of the adjoint of `a`.
local function over_adjoint(x, a)
  return adjoint(solve(a, adjoint(x)))
end

local function hermitian_part(a)
  return (a + adjoint(a)) / 2
end

local function or_zeros(g, like)
  return g or core.zeros(like.shape, like.dtype, like.device)
end

-- `x[i, j] / (values[j] - values[i])`, and zeros on the diagonal.
local function over_gaps(x, values)
  local is_diagonal = op.equal(depths(values.shape[-1], x), 0)
  return op.where(is_diagonal, 0, x / op.where(is_diagonal, 1, as_row(values) - as_column(values)))
end

function rules.solve(step, a, b)
  local x, is_vector = step.result, layout.of(b).rank == 1
  step:keep(a)
  step:keep(x, 1)
  return function(g)
    if is_vector then
      g = as_column(g)
      x = step.parents[1] and as_column(x)
    end
    local of_b = solve(adjoint(a), g)
    local of_a = step.parents[1] and -matmul(of_b, adjoint(x))
    if is_vector then
      of_b = core.squeeze(of_b, -1)
    end
    return of_a, of_b
  end
end

local function of_log_determinant(a, results, gradients)
  local sign = results[1]
  local weight = core.cast(or_zeros(gradients[2], results[2]), a.dtype)
  if gradients[1] and common.kind(a) == "complex" then
    local turn = op.conj(sign) * gradients[1]
    weight = weight + (turn - op.conj(turn)) / 2
  end
  return solve(adjoint(a), diagonal_matrix(core.broadcast_to(as_column(weight), diagonal_of(a).shape)))
end

local function of_cholesky(_, results, gradients)
  local lower = results[1]
  local depth = depths(lower.shape[-1], lower)
  local inner = matmul(adjoint(lower), op.where(op.less(depth, 0), 0, gradients[1]))
  inner = op.where(op.less(depth, 0), 0, op.where(op.equal(depth, 0), inner / 2, inner))
  return hermitian_part(over_adjoint(solve(adjoint(lower), inner), adjoint(lower)))
end

local function of_tall_qr(q, r, of_q, of_r)
  local depth = depths(r.shape[-1], r)
  local inner = matmul(of_r, adjoint(r)) - matmul(adjoint(q), of_q)
  local upper = op.where(op.greater(depth, 0), 0, op.where(op.equal(depth, 0), inner / 2, inner))
  return over_adjoint(of_q + matmul(q, upper + adjoint(upper)), r)
end

-- A wide matrix is a square one, which decides Q, and further columns.
local function of_qr(a, results, gradients)
  local q, r = results[1], results[2]
  local of_q, of_r, rows = or_zeros(gradients[1], q), or_zeros(gradients[2], r), a.shape[-2]
  if rows >= a.shape[-1] then
    return of_tall_qr(q, r, of_q, of_r)
  end
  local of_rest = core.slice(of_r, -1, rows)
  of_q = of_q + matmul(core.slice(a, -1, rows), adjoint(of_rest))
  local of_square = of_tall_qr(q, core.slice(r, -1, 0, rows), of_q, core.slice(of_r, -1, 0, rows))
  return core.concat({ of_square, matmul(q, of_rest) }, -1)
end

local function of_svd(a, results, gradients)
  local s, u, vh = core.factorize("svd", a, "reduced")
  local inner = core.cast(diagonal_matrix(or_zeros(gradients[1], s)), u.dtype)
  if not gradients[2] and not gradients[3] then
    return matmul(matmul(u, inner), vh)
  end
  local count = s.shape[-1]
  u = core.slice(results[2], -1, 0, count)
  vh = core.slice(results[3], -2, 0, count)
  local of_u = core.slice(or_zeros(gradients[2], results[2]), -1, 0, count)
  local of_vh = core.slice(or_zeros(gradients[3], results[3]), -2, 0, count)
  local left, right = matmul(adjoint(u), of_u), matmul(vh, adjoint(of_vh))
  local left_turn, right_turn = left - adjoint(left), right - adjoint(right)
  inner = inner + over_gaps(left_turn * as_row(s) + as_column(s) * right_turn, s * s)
  if common.kind(a) == "complex" then
    inner = inner + diagonal_matrix(diagonal_of(left_turn) / (s * 2))
  end
  local gradient = matmul(matmul(u, inner), vh)
  if a.shape[-2] > count then
    gradient = gradient + matmul((of_u - matmul(u, left)) / as_row(s), vh)
  elseif a.shape[-1] > count then
    gradient = gradient + matmul(u, (of_vh - matmul(adjoint(right), vh)) / as_column(s))
  end
  return gradient
end

local function eigenvectors(job, a, results)
  return results[2] or select(2, core.factorize(job, a, "full"))
end

local function of_eigh(a, results, gradients)
  local values, vectors = results[1], eigenvectors("eigh", a, results)
  local inner = diagonal_matrix(or_zeros(gradients[1], values))
  if gradients[2] then
    inner = inner + over_gaps(matmul(adjoint(vectors), gradients[2]), values)
  end
  return hermitian_part(matmul(matmul(vectors, inner), adjoint(vectors)))
end

local function of_eig(a, results, gradients)
  local values, vectors = results[1], eigenvectors("eig", a, results)
  local inner = diagonal_matrix(or_zeros(gradients[1], values))
  if gradients[2] then -- whose part along each vector counts for nothing, since those have length 1
    local turn = matmul(adjoint(vectors), gradients[2])
    turn = turn - matmul(adjoint(vectors), vectors) * as_row(real_part(diagonal_of(turn)))
    inner = inner + over_gaps(turn, op.conj(values))
  end
  return solve(adjoint(vectors), matmul(inner, adjoint(vectors)))
end

-- In the order of ts_linalg_job.
local JOBS = {
  { "slogdet", of_log_determinant },
  { "cholesky", of_cholesky },
  { "qr", of_qr },
  { "svd", of_svd },
  { "eigh", of_eigh },
  { "eig", of_eig },
}

local FULL = 2

-- The vectors that only complete a basis can be chosen in many ways, so nothing may depend on them.
local function require_unused(name, g, axis, count)
  local _ <close> = core.untraced()
  if g and common.any(core.slice(g, axis, count)) then
    common.fail("the further vectors of a full %s have no derivative: ask for the reduced one", name)
  end
end

function rules.factorize(step, a)
  local results = step.result
  local name, gradient_of = table.unpack(JOBS[step.settings.job])
  step.name = name
  step:keep(a)
  for _, y in ipairs(results) do
    step:keep(y)
  end
  if name == "qr" and step.settings.vectors == FULL and a.shape[-2] > a.shape[-1] then
    return nil, "the complete Q of a tall matrix can be chosen in many ways"
  end
  return function(gradients)
    if name == "svd" then
      require_unused(name, gradients[2], -1, results[1].shape[-1])
      require_unused(name, gradients[3], -2, results[1].shape[-1])
    end
    return gradient_of(a, results, gradients)
  end
end

return rules
