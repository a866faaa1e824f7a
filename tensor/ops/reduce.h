// Reductions, from the rows of reductions.def, and their kin.
//
// TS_KERNEL_REDUCE: out[0], contiguous, has the shape of in[0] with the reduced axes at length 1.
// TS_KERNEL_EXTREME: in[0] is contiguous (outer, n, inner); out[0] is int64 (outer, 1, inner), the
// first position of the largest or smallest element, or of a NaN.
// TS_KERNEL_SCAN: in[0] and out[0] are contiguous (outer, n, inner).
#ifndef TS_REDUCE_H
#define TS_REDUCE_H

#include "tensor/core/device.h"

typedef enum {
#define REDUCTION(name, ...) TS_REDUCE_##name,
#include "tensor/ops/reductions.def"
#undef REDUCTION
    TS_REDUCTION_COUNT
} ts_reduction;

typedef enum {
    TS_FOLD_WIDE,  // accumulates in 64 bits, so float32 sums stay accurate at any length
    TS_FOLD_PICK,  // picks an element, so there is no result for none
    TS_FOLD_LOGIC, // bool to bool
    TS_FOLD_COUNT, // bool to int64
} ts_fold_rule;

typedef struct {
    const char *name, *help;
    ts_fold_rule rule;
    bool on_complex;
} ts_reduction_info;

extern const ts_reduction_info ts_reductions[TS_REDUCTION_COUNT];

typedef struct {
    ts_reduction reduction;
    ts_dtype loop;  // the native dtype to which elements are cast
    ts_axes axes;   // not for scans
    double divisor; // for a float result; not for scans
} ts_reduce_parameters;

// The dtype of the accumulator for elements of the native dtype `loop`.
ts_dtype ts_reduce_accumulator(ts_reduction reduction, ts_dtype loop);

// Which axes to reduce; NULL means all.
typedef struct {
    const ts_shape *axes;
    bool keepdims;
} ts_over;

// `dtype` may be TS_NO_DTYPE for NumPy's default.
ts_tensor *ts_reduce(ts_reduction reduction, const ts_tensor *x, ts_over over, ts_dtype dtype);
ts_tensor *ts_mean(const ts_tensor *x, ts_over over, ts_dtype dtype);

// The mean squared distance from the mean, with `correction` taken off the count.
ts_tensor *ts_variance(const ts_tensor *x, ts_over over, double correction);

// argmax or argmin. Its parameters are a ts_reduce_parameters with max or min.
ts_tensor *ts_extreme_position(const ts_tensor *x, int64_t axis, bool largest, bool keepdims);

// Running sums or products along an axis.
ts_tensor *ts_scan(ts_reduction reduction, const ts_tensor *x, int64_t axis, ts_dtype dtype);

// The least and the most of integers. With none to look at, least > most.
ts_status ts_integer_range(const ts_tensor *x, int64_t *least, int64_t *most);

// `x`, contiguous, as (axes before, `axis`, axes after).
ts_tensor *ts_around_axis(const ts_tensor *x, int64_t axis);

#endif
