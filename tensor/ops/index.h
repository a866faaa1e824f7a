// NumPy's indexing: integers, slices, new axes, an ellipsis, masks and integer tensors.
#ifndef TS_INDEX_H
#define TS_INDEX_H

#include "tensor/ops/view.h"

typedef enum {
    TS_INDEX_INTEGER,
    TS_INDEX_SLICE,
    TS_INDEX_NEW_AXIS,
    TS_INDEX_ELLIPSIS,
    TS_INDEX_TENSOR,
} ts_index_kind;

typedef struct {
    ts_index_kind kind;
    ts_slice slice; // an integer is its start
    const ts_tensor *tensor;
    int axis;      // once resolved: the axis that it indexes
    int64_t count; // once resolved: a slice's length
} ts_index_item;

typedef struct ts_index {
    int count;
    ts_index_item items[2 * TS_MAX_RANK + 1];
} ts_index;

ts_status ts_index_append(ts_index *index, ts_index_item item);

// Appends the items of a text such as "0, 2:5, ::-1, None, ...".
ts_status ts_index_parse(ts_index *index, const char *text);

// An index checked against a shape. Every axis has one item; integers are positions; a mask has
// become an int64 tensor for each of its axes. It owns its tensors.
typedef struct {
    ts_index index;
    bool gathers;   // has a tensor
    bool separated; // its integers and tensors are not adjacent, so their axes go first
} ts_resolved_index;

// `resolved` must be cleared afterwards, even on failure.
ts_status ts_index_resolve(const ts_index *index, const ts_shape *shape,
                           ts_resolved_index *resolved);
void ts_resolved_clear(ts_resolved_index *resolved);

// A view, or a copy when the index has a tensor.
ts_tensor *ts_resolved_get(const ts_tensor *x, const ts_resolved_index *resolved);
ts_tensor *ts_index_get(const ts_tensor *x, const ts_index *index);

// Nothing is written unless the whole index is in range.
ts_status ts_index_set(const ts_tensor *x, const ts_index *index, const ts_tensor *value);

#endif
