// ONNX's values that are not tensors. Each travels inside an empty tensor, its wrapper, so that
// whatever only holds and counts values needs no second kind. They never change once they are made.
#ifndef TS_COLLECTION_H
#define TS_COLLECTION_H

#include "tensor/core/tensor.h"

// An optional that has a value is that value, and one that has none is TS_NOTHING.
typedef enum { TS_SEQUENCE, TS_MAP, TS_NOTHING } ts_collection_kind;

// A map's two items, which are vectors of one length.
enum { TS_KEYS, TS_VALUES };

typedef struct {
    ts_collection_kind kind;
    int count;
    ts_tensor *items[]; // owned
} ts_collection;

// The wrapper of a new collection, whose items the caller sets.
ts_tensor *ts_collection_new(ts_collection_kind kind, int64_t count);

// The same, with these items. NULL among them gives NULL.
ts_tensor *ts_collection_from(ts_collection_kind kind, const ts_tensor *const *items, int count);

// What `x` carries; NULL for a plain tensor, and for NULL.
ts_collection *ts_collection_in(const ts_tensor *x);

// Sets an item of the new collection in *wrapper. When the item is NULL, releases the wrapper.
ts_status ts_collection_set(ts_tensor **wrapper, int index, ts_tensor *item);

// A copy of a tensor or a collection, on that device, which shares no memory with it.
ts_tensor *ts_value_copy(const ts_tensor *x, ts_device *device);

// "float32 (2, 3)", "a sequence of 4"
ts_shape_text ts_value_describe(const ts_tensor *x);

#endif
