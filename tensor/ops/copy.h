// Copies, casts and assignment.
//
// TS_KERNEL_COPY: out[0] = in[0], broadcast and cast. Both are numbers, or have the same dtype, and
// they do not overlap.
#ifndef TS_COPY_H
#define TS_COPY_H

#include "tensor/ops/transfer.h"

// Writes `from`, broadcast and cast, into a tensor that the caller has made. They may overlap.
ts_status ts_copy_into(const ts_tensor *to, const ts_tensor *from);

// What a user may assign to elements of `to`: `value` without its extra leading axes of length 1.
// Fails if `to` is not writable, or if a literal does not fit or an imaginary part would be lost.
ts_tensor *ts_assignable(const ts_tensor *to, const ts_tensor *value, int rank);

// ts_copy_into behind the checks of ts_assignable.
ts_status ts_assign(const ts_tensor *to, const ts_tensor *value);

// A new row-major tensor.
ts_tensor *ts_copy(const ts_tensor *x);

// The same, in a dtype. Text or numbers that become times get that calendar.
ts_tensor *ts_convert(const ts_tensor *x, ts_dtype dtype, int calendar);

// Each gives `x` itself when that already is what was asked for.
ts_tensor *ts_contiguous(const ts_tensor *x);
ts_tensor *ts_cast(const ts_tensor *x, ts_dtype dtype);

// Dense, in `dtype`, with axis order[0] outermost; NULL is row-major.
ts_tensor *ts_arrange(const ts_tensor *x, ts_dtype dtype, const int *order);

// Writes all of `x` to host memory, row-major, as a dtype other than string.
ts_status ts_read(const ts_tensor *x, ts_dtype dtype, void *values);

#endif
