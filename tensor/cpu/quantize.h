// The loops of a quantiser. Their tensors are on the host.
#ifndef TS_CPU_QUANTIZE_H
#define TS_CPU_QUANTIZE_H

#include "tensor/core/tensor.h"

// Adds to `counts`, a contiguous vector of int64, how many elements of `x` have a magnitude in
// each of its even bins from 0 to `top`. Zeros are not counted, since they are never rounded.
ts_status ts_count_magnitudes(const ts_tensor *x, double top, const ts_tensor *counts);

// How many of such bins to keep, so that `levels` levels over them lose the least information, by
// Kullback and Leibler's measure.
int64_t ts_least_divergent_bins(const ts_tensor *counts, int64_t levels);

// A matrix as MatMulNBits stores it: each row in blocks, and each block as codes of a few bits with
// a scale and a zero point.
typedef struct {
    int bits;      // 4 or 8
    int64_t block; // a multiple of 16
    ts_tensor *codes, *scales, *zeros;
} ts_coded_rows;

// Fills in the three tensors, which the caller releases, also after a failure. `importance` may be
// NULL, or weighs the error in each column.
ts_status ts_code_rows(const ts_tensor *matrix, const ts_tensor *importance, ts_coded_rows *coded);

#endif
