// Questions about where a tensor's elements lie in memory.
#ifndef TS_LAYOUT_H
#define TS_LAYOUT_H

#include "tensor/core/tensor.h"

bool ts_layout_is_contiguous(const ts_tensor *x);

// Whether `x` is dense with axis order[0] outermost.
bool ts_layout_is_ordered(const ts_tensor *x, const int *order);

// The axes from the longest stride to the shortest. Axes of length 1 keep their places.
void ts_layout_order(const ts_tensor *x, int *order);

// The order in which axis 1 is innermost: channels last, for (batch, channels, ...).
void ts_layout_channels_last(int rank, int *order);

// Whether an axis repeats one element, as after broadcasting.
bool ts_layout_is_broadcast(const ts_tensor *x);

// The bytes of its storage from the first that it shows to the last.
typedef struct {
    size_t start, end;
} ts_extent;
ts_extent ts_layout_extent(const ts_tensor *x);

// Two storages share bytes only if one of them is foreign: see tensor/ops/foreign.h.
bool ts_layout_storages_overlap(const ts_storage *a, const ts_storage *b);

// False only when the two certainly share no byte.
bool ts_layout_may_overlap(const ts_tensor *a, const ts_tensor *b);

// Whether the two have each element at the same address.
bool ts_layout_same(const ts_tensor *a, const ts_tensor *b);

// Fails, with the reason, if `x` may not be written to.
ts_status ts_layout_require_writable(const ts_tensor *x);

#endif
