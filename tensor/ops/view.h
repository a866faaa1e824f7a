// Other shapes over the same elements. Only ts_reshape ever copies.
#ifndef TS_VIEW_H
#define TS_VIEW_H

#include "tensor/core/tensor.h"

// One length may be -1. Copies when no strides over `x` give the new shape.
ts_tensor *ts_reshape(const ts_tensor *x, const ts_shape *shape);
ts_tensor *ts_flatten(const ts_tensor *x);

// Axis i of the result is axis order[i] of `x`. NULL reverses the axes.
ts_tensor *ts_transpose(const ts_tensor *x, const ts_shape *order);
ts_tensor *ts_move_axis(const ts_tensor *x, int64_t from, int64_t to);

ts_tensor *ts_broadcast_to(const ts_tensor *x, const ts_shape *shape);

// Drops the given axes of length 1; NULL drops all such axes.
ts_tensor *ts_squeeze(const ts_tensor *x, const ts_shape *axes);

// Inserts axes of length 1; `axes` are positions in the result.
ts_tensor *ts_expand_dims(const ts_tensor *x, const ts_shape *axes);

// Python's start:stop:step. An end that is not given is TS_SLICE_OPEN.
typedef struct {
    int64_t start, stop, step;
} ts_slice;
#define TS_SLICE_OPEN INT64_MIN

// Makes `start` a position on an axis of `length`, and gives the number of elements taken.
ts_status ts_slice_resolve(ts_slice *slice, int64_t length, int64_t *count);

ts_tensor *ts_slice_axis(const ts_tensor *x, int64_t axis, ts_slice slice);
ts_tensor *ts_narrow(const ts_tensor *x, int64_t axis, int64_t start, int64_t count);

// Drops both axes and appends their diagonal.
ts_tensor *ts_diagonal(const ts_tensor *x, int64_t offset, int64_t axis1, int64_t axis2);

// The same bytes as another dtype. When the sizes differ, the last axis must be contiguous, and
// changes length.
ts_tensor *ts_reinterpret(const ts_tensor *x, ts_dtype dtype);

// The real or imaginary parts of a complex tensor.
ts_tensor *ts_complex_part(const ts_tensor *x, bool imaginary);

#endif
