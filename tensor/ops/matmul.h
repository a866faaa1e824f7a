// Matrix products.
//
// TS_KERNEL_MATMUL: out[0], contiguous (..., m, n), is in[0] (..., m, k) times in[1] (..., k, n).
// All have the same leading axes and the same dtype: float32, float64 or int64, or a 16-bit float
// on a device that `computes` it. k is not 0.
#ifndef TS_MATMUL_H
#define TS_MATMUL_H

#include "tensor/core/device.h"

// NumPy's matmul: vectors gain and lose an axis, and leading axes broadcast.
ts_tensor *ts_matmul(const ts_tensor *a, const ts_tensor *b);

// NumPy's einsum. Operands are contracted in pairs, smallest result first, through ts_matmul.
ts_tensor *ts_einsum(const char *equation, const ts_tensor *const *operands, int count);

#endif
