// Ordering. NaN and NaT count as the greatest values; complex numbers go by real part, then by
// imaginary part; equal elements keep their order.
//
// TS_KERNEL_SORT: in[0] is contiguous (..., n) and out[0] is contiguous (..., k): the first k
// values in order, or their positions. TS_KERNEL_SEARCH: in[0] is sorted, of rank 1; in[1] has its
// dtype; both are contiguous. out[0] is int64, where each of in[1] would go.
#ifndef TS_SORT_H
#define TS_SORT_H

#include "tensor/core/device.h"

typedef struct {
    bool descending;
    bool positions; // in place of the values
} ts_sort_parameters;

typedef struct {
    bool right; // after equal elements, not before them
} ts_search_parameters;

ts_tensor *ts_sort(const ts_tensor *x, int64_t axis, ts_sort_parameters how);

// The positions of the `k` greatest or least elements, in order.
ts_tensor *ts_top_positions(const ts_tensor *x, int64_t k, int64_t axis, bool largest);

ts_tensor *ts_search_sorted(const ts_tensor *sorted, const ts_tensor *values, bool right);

#endif
