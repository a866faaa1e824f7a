#include "tensor/core/tensor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/recycle.h"
#include "tensor/core/device.h"
#include "tensor/core/operation.h"

static _Thread_local ts_recycler headers;

// Takes over a reference to `storage`. The strides are left to the caller.
static ts_tensor *header_new(ts_storage *storage, ts_dtype dtype, const ts_shape *shape,
                             int64_t size) {
    if (!storage)
        return NULL;
    ts_tensor *x = ts_recycler_take(&headers, sizeof *x);
    if (!x) {
        ts_storage_release(storage);
        return ts_heap_exhausted(1, sizeof(ts_tensor));
    }
    atomic_init(&x->references, 1);
    x->dtype = dtype;
    x->calendar = 0;
    x->weak = false;
    x->deferred = NULL;
    x->serial = 0;
    x->storage = storage;
    x->data = storage->base;
    x->size = size;
    x->shape = *shape;
    return x;
}

static void set_dense_strides(ts_tensor *x, const int *order) {
    int64_t stride = 1;
    for (int i = x->shape.rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        x->strides[axis] = stride;
        stride *= TS_MAX(x->shape.dims[axis], 1);
    }
}

ts_tensor *ts_tensor_new_ordered(ts_device *device, ts_dtype dtype, const ts_shape *shape,
                                 const int *order) {
    int64_t size;
    if (ts_shape_size(shape, &size))
        return NULL;
    size_t bytes = (size_t)size * (size_t)ts_dtype_size(dtype);
    ts_tensor *x = header_new(ts_storage_new(device, bytes), dtype, shape, size);
    if (!x)
        return NULL;
    set_dense_strides(x, order);
    if (dtype == TS_STRING && device == &ts_cpu)
        memset(x->data, 0, bytes);
    return dtype == TS_STRING && device->clear && bytes
               ? ts_tensor_checked(x, device->clear(device, x->data, bytes))
               : x;
}

ts_tensor *ts_tensor_new_unfilled(ts_device *device, ts_dtype dtype, const ts_shape *shape,
                                  const int *order) {
    int64_t size;
    if (ts_shape_size(shape, &size))
        return NULL;
    ts_tensor *x =
        header_new(ts_storage_new_unfilled(device, (size_t)size * (size_t)ts_dtype_size(dtype)),
                   dtype, shape, size);
    if (x)
        set_dense_strides(x, order);
    return x;
}

ts_tensor *ts_tensor_new(ts_device *device, ts_dtype dtype, const ts_shape *shape) {
    return ts_tensor_new_ordered(device, dtype, shape, NULL);
}

ts_tensor *ts_tensor_new_like(const ts_tensor *like, const ts_shape *shape) {
    ts_tensor *x = like ? ts_tensor_new(ts_tensor_device(like), like->dtype, shape) : NULL;
    if (x)
        x->calendar = like->calendar;
    return x;
}

ts_tensor *ts_tensor_new_same_layout(const ts_tensor *like) {
    ts_tensor *x = header_new(ts_storage_new(ts_tensor_device(like), ts_tensor_bytes(like)),
                              like->dtype, &like->shape, like->size);
    if (x) {
        x->calendar = like->calendar;
        memcpy(x->strides, like->strides, sizeof x->strides);
    }
    return x;
}

ts_tensor *ts_tensor_from(ts_dtype dtype, const ts_shape *shape, const void *values) {
    ts_tensor *x = ts_tensor_new(&ts_cpu, dtype, shape);
    if (x && x->size)
        memcpy(x->data, values, ts_tensor_bytes(x));
    return x;
}

ts_tensor *ts_tensor_over(ts_storage *storage, size_t offset, ts_dtype dtype,
                          const ts_shape *shape) {
    int64_t size;
    if (ts_shape_size(shape, &size))
        return NULL;
    ts_tensor *x = header_new(ts_storage_retain(storage), dtype, shape, size);
    if (x) {
        x->data += offset;
        set_dense_strides(x, NULL);
    }
    return x;
}

static ts_tensor *view_of(const ts_tensor *x, int64_t offset, const ts_shape *shape,
                          const int64_t *strides) {
    int64_t size;
    if (!x || ts_shape_size(shape, &size))
        return NULL;
    ts_tensor *view = header_new(ts_storage_retain(x->storage), x->dtype, shape, size);
    if (!view)
        return NULL;
    view->calendar = x->calendar;
    if (x->weak)
        x->storage->literal = true;
    view->data = size && x->data ? x->data + offset * ts_dtype_size(x->dtype) : x->data;
    for (int i = 0; i < shape->rank; i++)
        view->strides[i] = strides[i];
    return view;
}

ts_tensor *ts_tensor_view(const ts_tensor *x, int64_t offset, const ts_shape *shape,
                          const int64_t *strides) {
    return TS_OPERATION(view_of(x, offset, shape, strides), "unknown", TS_INPUTS(x));
}

static ts_tensor *weak_new(ts_dtype dtype, const void *value) {
    static const ts_shape scalar = {0};
    ts_tensor *x = ts_tensor_from(dtype, &scalar, value);
    if (x)
        x->weak = true;
    return x;
}

ts_tensor *ts_weak_float(double value) {
    return weak_new(TS_FLOAT64, &value);
}

ts_tensor *ts_weak_integer(int64_t value) {
    return weak_new(TS_INT64, &value);
}

ts_tensor *ts_tensor_retain(const ts_tensor *x) {
    ts_tensor *shared = (ts_tensor *)x;
    if (shared)
        atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
    return shared;
}

void ts_tensor_release(ts_tensor *x) {
    if (!x || (x->references != 1 && --x->references > 0))
        return;
    if (x->deferred)
        x->deferred->forget(x);
    ts_storage_release(x->storage);
    ts_recycler_give(&headers, x);
}

ts_status ts_tensor_replace(ts_tensor **slot, ts_tensor *next) {
    ts_tensor_release(*slot);
    *slot = next;
    return next ? TS_OK : TS_FAILED;
}

ts_tensor *ts_tensor_checked(ts_tensor *x, ts_status status) {
    if (status == TS_OK)
        return x;
    ts_tensor_release(x);
    return NULL;
}

ts_shape_text ts_tensor_describe(const ts_tensor *x) {
    ts_shape_text result;
    snprintf(result.text, sizeof result.text, "%s %.*s", ts_dtype_name(x->dtype), 24 * TS_MAX_RANK,
             ts_shape_format(&x->shape).text);
    return result;
}

ts_tensor *ts_temp(ts_temps *temps, ts_tensor *x) {
    if (temps->count == TS_COUNT(temps->items))
        return ts_tensor_checked(x, ts_fail("too many temporary tensors in one operation"));
    if (x)
        temps->items[temps->count++] = x;
    return x;
}

ts_tensor *ts_temps_end(ts_temps *temps, ts_tensor *result) {
    while (temps->count > 0)
        ts_tensor_release(temps->items[--temps->count]);
    return result;
}

ts_status ts_temps_end_status(ts_temps *temps, ts_status status) {
    ts_temps_end(temps, NULL);
    return status;
}
