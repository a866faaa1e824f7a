#include "tensor/ops/foreign.h"

#include "base/heap.h"

// ts_storage_release frees the storage, and with it the rest.
typedef struct {
    ts_storage storage;
    void (*release)(void *owner);
    void *owner;
} foreign_storage;

static void destroy(ts_storage *storage) {
    const foreign_storage *foreign = (foreign_storage *)storage;
    if (foreign->release)
        foreign->release(foreign->owner);
}

bool ts_storage_is_foreign(const ts_storage *storage) {
    return storage->destroy == destroy;
}

// The bytes before the first element, and those of the whole array, gaps included.
typedef struct {
    int64_t before, bytes;
} span;

static ts_status measure(const ts_foreign_array *array, int64_t size, span *found) {
    int64_t width = ts_dtype_size(array->dtype);
    *found = (span){0, size * width};
    if (size == 0 || !array->strides)
        return TS_OK;
    found->bytes = width;
    for (int i = 0; i < array->shape.rank; i++) {
        int64_t reach;
        if (__builtin_mul_overflow(array->shape.dims[i] - 1, array->strides[i], &reach) ||
            __builtin_mul_overflow(reach, reach < 0 ? -width : width, &reach) ||
            __builtin_add_overflow(found->bytes, reach, &found->bytes))
            return ts_fail("the strides reach beyond any memory");
        if (array->strides[i] < 0)
            found->before += reach;
    }
    return TS_OK;
}

static ts_status check_address(const ts_foreign_array *array) {
    if (!array->data)
        return ts_fail("the data is NULL");
    // A card loads a complex number in one piece.
    ts_dtype unit = ts_device_is_host(array->device) ? ts_dtype_real(array->dtype) : array->dtype;
    if ((uintptr_t)array->data % (uintptr_t)ts_dtype_size(unit) != 0)
        return ts_fail("the data is not aligned for %s", ts_dtype_name(array->dtype));
    return TS_OK;
}

ts_tensor *ts_foreign_tensor(const ts_foreign_array *array, void (*release)(void *owner),
                             void *owner) {
    // Other libraries give an empty array any address, and here only meta tensors have none.
    static max_align_t nothing;
    int64_t size;
    span extent;
    if (ts_shape_size(&array->shape, &size) || measure(array, size, &extent) ||
        (size > 0 && check_address(array)))
        return NULL;
    foreign_storage *foreign = ts_heap_zeros(1, sizeof *foreign);
    if (!foreign)
        return NULL;
    foreign->storage = (ts_storage){
        .references = 1,
        .read_only = array->read_only,
        .device = array->device,
        .base = size > 0 ? (char *)array->data - extent.before : (char *)&nothing,
        .bytes = (size_t)extent.bytes,
        .destroy = destroy,
    };
    ts_tensor *x =
        ts_tensor_over(&foreign->storage, (size_t)extent.before, array->dtype, &array->shape);
    if (x) {
        foreign->release = release;
        foreign->owner = owner;
        for (int i = 0; array->strides && size > 0 && i < x->shape.rank; i++)
            if (x->shape.dims[i] > 1) // other libraries give an axis of length 1 any stride
                x->strides[i] = array->strides[i];
    }
    ts_storage_release(&foreign->storage);
    return x;
}

static void release_tensor(void *x) {
    ts_tensor_release(x);
}

ts_tensor *ts_foreign_alias(const ts_tensor *x, bool read_only) {
    if (!x)
        return NULL;
    ts_foreign_array array = {
        .device = ts_tensor_device(x),
        .dtype = x->dtype,
        .shape = x->shape,
        .strides = x->strides,
        .data = x->data,
        .read_only = read_only || x->storage->read_only,
    };
    ts_tensor *alias = ts_foreign_tensor(&array, release_tensor, (void *)x);
    if (alias) {
        alias->calendar = x->calendar;
        ts_tensor_retain(x);
    }
    return alias;
}
