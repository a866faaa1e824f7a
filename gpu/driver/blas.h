// Matrix products by cuBLAS, through one of its functions.
#ifndef TS_GPU_BLAS_H
#define TS_GPU_BLAS_H

#include "gpu/driver/card.h"

// A batch of matrices, with strides in elements. Rows are `leading` apart, or with `transposed`
// columns are, and the other stride is 1.
typedef struct {
    void *data;
    int64_t leading, batch_stride;
    bool transposed;
} ts_matrices;

// c (m, n) = a (m, k) times b (k, n), plus c if it accumulates. Nothing may be past 2^31 - 1 but
// the strides of the batch, and c is not transposed. In a batch of several, no stride may be 0.
typedef struct {
    ts_dtype dtype; // a float; or int8, with c of int32, b transposed, and lengths in whole words
    int64_t m, n, k, batch;
    ts_matrices a, b, c;
    bool accumulate;
} ts_blas_product;

ts_status ts_blas_multiply(ts_card *card, const ts_blas_product *p);

// Frees the card's handle.
void ts_blas_drop(ts_card *card);

#endif
