// Tensors over memory that belongs to something else, such as an array of NumPy's.
//
// The owner may change such memory without telling, so even a read-only foreign tensor is no
// constant. A host that keeps one from call to call must say when that may have happened: see
// shared.h.
#ifndef TS_FOREIGN_H
#define TS_FOREIGN_H

#include "tensor/core/device.h"

typedef struct {
    ts_device *device;
    ts_dtype dtype;
    ts_shape shape;
    const int64_t *strides; // in elements; NULL is row-major
    void *data;             // the element at index 0 of every axis
    bool read_only;
} ts_foreign_array;

// `release` may be NULL. It is called once nothing views the memory, on the thread that lets go of
// it last; and not at all if this fails.
ts_tensor *ts_foreign_tensor(const ts_foreign_array *array, void (*release)(void *owner),
                             void *owner);

// A foreign tensor with the same elements at the same addresses, which holds on to `x`. Nothing
// that is noted on its storage reaches that of `x`, so another thread can use it. `x` must be
// computed, and hold no strings.
ts_tensor *ts_foreign_alias(const ts_tensor *x, bool read_only);

bool ts_storage_is_foreign(const ts_storage *storage);

#endif
