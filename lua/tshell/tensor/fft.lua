-- Discrete Fourier transforms through FFTW. float32 stays in single precision, as in NumPy 2.
local common = require("tshell.tensor.common")
local core = require("tshell.core")
local text = require("tshell.base.text")
local op, fail = common.op, common.fail

---@class ts.fft
local M = {}

-- The power of the length by which the forward transform is divided.
local NORMS = { backward = 0, ortho = 0.5, forward = 1 }

local function transform(inverse, real)
  return function(x, n, axis, norm)
    axis = core.axis(x, axis or -1)
    n = n or (inverse and real and 2 * (x.shape[axis] - 1) or x.shape[axis])
    local power = text.choose("norm", norm or "backward", NORMS)
    return core.fft(x, axis, n, inverse, real, n ^ -(inverse and 1 - power or power))
  end
end

--- The discrete Fourier transform along an axis.
---@param x Tensor
---@param n? integer the input is cut, or padded with zeros, to this length
---@param axis? integer -1 by default
---@param norm? string "backward", "ortho" or "forward"
---@return Tensor
---@usage ts.fft.fft({1, 1}):real() --> [2., 0.]
M.fft = transform(false, false)

--- The inverse of `fft`.
---@param x Tensor
---@param n? integer
---@param axis? integer
---@param norm? string
---@return Tensor
---@usage ts.fft.ifft({2, 0}):real() --> [1., 1.]
M.ifft = transform(true, false)

--- The transform of a real signal, without the negative frequencies.
---@param x Tensor
---@param n? integer
---@param axis? integer
---@param norm? string
---@return Tensor
---@usage ts.fft.rfft({1, 1, 1, 1}):abs() --> [4., 0., 0.]
M.rfft = transform(false, true)

--- The inverse of `rfft`.
---@param x Tensor
---@param n? integer the length of the result; even by default
---@param axis? integer
---@param norm? string
---@return Tensor
---@usage ts.fft.irfft({4, 0, 0}) --> [1., 1., 1., 1.]
M.irfft = transform(true, true)

local function opposite(norm)
  return text.choose("norm", norm or "backward", { backward = "forward", ortho = "ortho", forward = "backward" })
end

--- The transform of a signal with Hermitian symmetry, given by its first half.
---@param x Tensor
---@param n? integer
---@param axis? integer
---@param norm? string
---@return Tensor
---@usage ts.fft.hfft({1, 0, 0}) --> [1., 1., 1., 1.]
function M.hfft(x, n, axis, norm)
  return M.irfft(common.kind(x) == "complex" and op.conj(x) or x, n, axis, opposite(norm))
end

--- The inverse of `hfft`.
---@param x Tensor
---@param n? integer
---@param axis? integer
---@param norm? string
---@return Tensor
---@usage ts.fft.ihfft({1, 1, 1, 1}):abs() --> [1., 0., 0.]
function M.ihfft(x, n, axis, norm)
  return op.conj(M.rfft(x, n, axis, opposite(norm)))
end

-- `last` is for the last of the axes, and comes first unless it ends in real numbers.
local function over_axes(others, last, default_axes)
  return function(x, s, axes, norm)
    local lengths = core.integers(s, "s")
    local list = common.axes(x, axes or default_axes)
    list = s and not axes and table.move(list, #list - #lengths + 1, #list, 1, {}) or list
    if s and #lengths ~= #list then
      fail("%d lengths do not fit the axes of shape %s", #lengths, x.shape)
    end
    for step = 1, #list do
      local i = last == M.irfft and step or #list + 1 - step
      local length = lengths[i] == -1 and x.shape[list[i]] or lengths[i]
      x = (i == #list and last or others)(x, length, list[i], norm)
    end
    return x
  end
end

--- The transform over several axes; all by default.
---@param x Tensor
---@param s? integer[] a length for each of the axes
---@param axes? integer[]
---@param norm? string
---@return Tensor
---@usage ts.fft.fftn(ts.ones({2, 2})):real()[0] --> [4., 0.]
M.fftn = over_axes(M.fft, M.fft)

--- The inverse of `fftn`.
---@param x Tensor
---@param s? integer[]
---@param axes? integer[]
---@param norm? string
---@return Tensor
---@usage ts.fft.ifftn(ts.ones({2, 2})):real()[0] --> [1., 0.]
M.ifftn = over_axes(M.ifft, M.ifft)

--- The transform of a real signal over several axes, halved along the last of them.
---@param x Tensor
---@param s? integer[]
---@param axes? integer[]
---@param norm? string
---@return Tensor
---@usage ts.fft.rfftn(ts.ones({2, 4})).shape --> (2, 3)
M.rfftn = over_axes(M.fft, M.rfft)

--- The inverse of `rfftn`.
---@param x Tensor
---@param s? integer[]
---@param axes? integer[]
---@param norm? string
---@return Tensor
---@usage ts.fft.irfftn(ts.ones({2, 3})).shape --> (2, 4)
M.irfftn = over_axes(M.ifft, M.irfft)

--- `fftn` over the last two axes.
---@param x Tensor
---@param s? integer[]
---@param axes? integer[]
---@param norm? string
---@return Tensor
---@usage ts.fft.fft2(ts.ones({2, 2})):real()[0] --> [4., 0.]
M.fft2 = over_axes(M.fft, M.fft, { -2, -1 })

--- The inverse of `fft2`.
---@param x Tensor
---@param s? integer[]
---@param axes? integer[]
---@param norm? string
---@return Tensor
---@usage ts.fft.ifft2(ts.ones({2, 2})):real()[0] --> [1., 0.]
M.ifft2 = over_axes(M.ifft, M.ifft, { -2, -1 })

--- `rfftn` over the last two axes.
---@param x Tensor
---@param s? integer[]
---@param axes? integer[]
---@param norm? string
---@return Tensor
---@usage ts.fft.rfft2(ts.ones({2, 4})).shape --> (2, 3)
M.rfft2 = over_axes(M.fft, M.rfft, { -2, -1 })

--- The inverse of `rfft2`.
---@param x Tensor
---@param s? integer[]
---@param axes? integer[]
---@param norm? string
---@return Tensor
---@usage ts.fft.irfft2(ts.ones({2, 3})).shape --> (2, 4)
M.irfft2 = over_axes(M.ifft, M.irfft, { -2, -1 })

--- The frequencies of `fft`, for `n` samples that lie `d` apart.
---@param n integer
---@param d? number
---@param dtype? string
---@param device? string
---@return Tensor
---@usage ts.fft.fftfreq(4, 0.25) --> [ 0.,  1., -2., -1.]
function M.fftfreq(n, d, dtype, device)
  local cycles = core.ramp(n, n // 2, 1, "int64", device) % n - n // 2
  return core.cast(cycles / (n * (d or 1.0)), dtype or "float32")
end

--- The frequencies of `rfft`.
---@param n integer
---@param d? number
---@param dtype? string
---@param device? string
---@return Tensor
---@usage ts.fft.rfftfreq(4, 0.25) --> [0., 1., 2.]
function M.rfftfreq(n, d, dtype, device)
  return core.ramp(n // 2 + 1, 0.0, 1 / (n * (d or 1.0)), dtype, device)
end

local function shift_halves(sign)
  return function(x, axes)
    local list, shifts = common.axes(x, axes), {}
    for i, axis in ipairs(list) do
      shifts[i] = sign * (x.shape[axis] // 2)
    end
    return require("tshell.tensor.join").roll(x, shifts, list)
  end
end

--- Moves frequency 0 to the middle.
---@param x Tensor
---@param axes? integer|integer[]
---@return Tensor
---@usage ts.fft.fftshift({0, 1, -1}) --> [-1,  0,  1]
M.fftshift = shift_halves(1)

--- The inverse of `fftshift`.
---@param x Tensor
---@param axes? integer|integer[]
---@return Tensor
---@usage ts.fft.ifftshift({-1, 0, 1}) --> [ 0,  1, -1]
M.ifftshift = shift_halves(-1)

return M
