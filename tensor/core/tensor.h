// A tensor: a dtype, a shape and strides over a storage.
//
// Throughout the engine, arguments are borrowed, and a function that returns a tensor returns an
// owned reference, or NULL with the error set. Given NULL for a tensor that it requires, it returns
// NULL and leaves the error alone, so a chain of calls needs one check, at its end.
#ifndef TS_TENSOR_H
#define TS_TENSOR_H

#include "tensor/core/dtype.h"
#include "tensor/core/shape.h"
#include "tensor/core/storage.h"

typedef struct ts_tensor ts_tensor;

// How a result that has not been computed yet is let go. Its record starts with this: see
// deferred.h.
typedef struct {
    void (*forget)(ts_tensor *x);
} ts_promise;

struct ts_tensor {
    atomic_int references;
    ts_dtype dtype;
    uint8_t calendar; // for datetime: a ts_calendar
    bool weak;        // a literal, which takes the dtype of the tensor that it meets (NEP 50)
    ts_storage *storage;
    ts_promise *deferred;
    uint64_t serial; // what tracers know it by; 0 until one asks
    char *data;      // the element at index 0 of every axis
    int64_t size;
    ts_shape shape;
    int64_t strides[TS_MAX_RANK]; // in elements; may be zero or negative
};

// A row-major tensor whose numbers are not set. Strings start empty.
ts_tensor *ts_tensor_new(ts_device *device, ts_dtype dtype, const ts_shape *shape);

// The same, laid out with axis order[0] outermost.
ts_tensor *ts_tensor_new_ordered(ts_device *device, ts_dtype dtype, const ts_shape *shape,
                                 const int *order);

// The same, for ts_deferred_record. It has no memory yet.
ts_tensor *ts_tensor_new_unfilled(ts_device *device, ts_dtype dtype, const ts_shape *shape,
                                  const int *order);

// The same as ts_tensor_new, with the device, dtype and calendar of `like`.
ts_tensor *ts_tensor_new_like(const ts_tensor *like, const ts_shape *shape);

// The same, with the shape and the strides too. `like` must be dense.
ts_tensor *ts_tensor_new_same_layout(const ts_tensor *like);

// A host tensor holding a copy of row-major `values`.
ts_tensor *ts_tensor_from(ts_dtype dtype, const ts_shape *shape, const void *values);

// A row-major view of `storage`, which must hold that many elements from byte `offset` on.
ts_tensor *ts_tensor_over(ts_storage *storage, size_t offset, ts_dtype dtype,
                          const ts_shape *shape);

// A view of the storage of `x`, from `offset` elements after its first. The caller vouches for the
// strides.
ts_tensor *ts_tensor_view(const ts_tensor *x, int64_t offset, const ts_shape *shape,
                          const int64_t *strides);

// Weak scalars.
ts_tensor *ts_weak_float(double value);
ts_tensor *ts_weak_integer(int64_t value);

ts_tensor *ts_tensor_retain(const ts_tensor *x);
void ts_tensor_release(ts_tensor *x);

// Releases *slot and puts `next` there. Fails when `next` is NULL.
ts_status ts_tensor_replace(ts_tensor **slot, ts_tensor *next);

// Gives `x` when `status` is TS_OK; otherwise releases it and gives NULL.
ts_tensor *ts_tensor_checked(ts_tensor *x, ts_status status);

static inline ts_device *ts_tensor_device(const ts_tensor *x) {
    return x->storage->device;
}

// The elements of a contiguous host tensor.
#define TS_ELEMENTS(type, x) ((type *)(void *)(x)->data)

// The length of an axis, of which the last is 1 from the end. One that is not there has length 1,
// as it has in broadcasting.
static inline int64_t ts_length_from_end(const ts_tensor *x, int place) {
    return x->shape.rank < place ? 1 : x->shape.dims[x->shape.rank - place];
}

static inline size_t ts_tensor_bytes(const ts_tensor *x) {
    return (size_t)x->size * (size_t)ts_dtype_size(x->dtype);
}

// "float32 (2, 3)"
ts_shape_text ts_tensor_describe(const ts_tensor *x);

// The intermediate tensors of one function, released together.
typedef struct {
    int count;
    ts_tensor *items[48];
} ts_temps;

// Takes ownership of `x` and gives it back borrowed.
ts_tensor *ts_temp(ts_temps *temps, ts_tensor *x);

// Each releases the temporaries and passes its other argument on.
ts_tensor *ts_temps_end(ts_temps *temps, ts_tensor *result);
ts_status ts_temps_end_status(ts_temps *temps, ts_status status);

#endif
