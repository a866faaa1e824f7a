// Reading and writing at positions held in tensors.
//
// TS_KERNEL_GATHER: each element of out[0] comes from the matching element of in[0], moved along
// the indexed axis by the matching element of in[1]. in[0] has stride 0 on the axes that in[1]
// spans; in[1] is int64 and in range.
// TS_KERNEL_SCATTER: the reverse, in row-major order. out[0] is such a view, in[0] holds the values
// in its dtype, and in[1] the positions.
// TS_KERNEL_NONZERO: in[0] is contiguous bool; out[0] is int64 (count), the flat positions.
#ifndef TS_GATHER_H
#define TS_GATHER_H

#include "tensor/ops/map.h"

// In place of an op, for a scatter that overwrites.
#define TS_OVERWRITE TS_OP_COUNT

typedef struct {
    int64_t length; // added to a negative position
    int64_t stride; // of the indexed axis
    ts_op merge;    // for a scatter: TS_OVERWRITE, add, multiply, maximum or minimum
} ts_gather_parameters;

// A place in a tensor, picked by positions: what a gather reads and a scatter writes.
typedef struct {
    ts_tensor *base, *positions;
    int64_t length, stride;
} ts_selection;

// Selects by `count` int64 tensors that are in range, and broadcast together. Their axes come in at
// position `at` among the axes of `x` that are not indexed.
ts_status ts_selection_init(ts_selection *selection, const ts_tensor *x, int count, const int *axes,
                            ts_tensor *const *positions, int at);
void ts_selection_clear(ts_selection *selection);

ts_tensor *ts_selection_get(const ts_selection *selection);

// `target` is the tensor that was selected from.
ts_status ts_selection_set(const ts_selection *selection, const ts_tensor *target,
                           const ts_tensor *values, ts_op merge);

// `indices` as int64, once they are known to be integers that lie on that axis.
ts_tensor *ts_checked_positions(const ts_tensor *indices, const ts_shape *shape, int axis);

ts_tensor *ts_take(const ts_tensor *x, const ts_tensor *indices, int64_t axis);
ts_tensor *ts_take_along_axis(const ts_tensor *x, const ts_tensor *indices, int64_t axis);

// Writes into `x`. Where positions repeat, the last value stays, or all are merged.
ts_status ts_put_along_axis(const ts_tensor *x, const ts_tensor *indices, const ts_tensor *values,
                            int64_t axis, ts_op merge);

// The row-major positions of the elements that are not zero.
ts_tensor *ts_flat_nonzero(const ts_tensor *x);

// Their coordinates, a tensor for each axis. On failure some may have been made.
ts_status ts_nonzero(const ts_tensor *x, ts_tensor **coordinates);

#endif
