#include "tensor/core/layout.h"

#include <stdlib.h>

bool ts_layout_is_ordered(const ts_tensor *x, const int *order) {
    int64_t expected = 1;
    for (int i = x->shape.rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        if (x->shape.dims[axis] != 1 && x->strides[axis] != expected)
            return x->size == 0;
        expected *= x->shape.dims[axis];
    }
    return true;
}

bool ts_layout_is_contiguous(const ts_tensor *x) {
    return ts_layout_is_ordered(x, NULL);
}

void ts_layout_order(const ts_tensor *x, int *order) {
    for (int i = 0; i < x->shape.rank; i++)
        order[i] = i;
    for (int i = 0; i < x->shape.rank; i++) {
        if (x->shape.dims[i] == 1)
            continue;
        for (int at = i, before = i - 1; before >= 0; before--) {
            if (x->shape.dims[before] == 1)
                continue;
            if (llabs(x->strides[order[before]]) >= llabs(x->strides[i]))
                break;
            order[at] = order[before];
            order[before] = i;
            at = before;
        }
    }
}

void ts_layout_channels_last(int rank, int *order) {
    for (int i = 0; i < rank; i++)
        order[i] = i == 0 ? 0 : i + 1;
    if (rank > 1)
        order[rank - 1] = 1;
}

bool ts_layout_is_broadcast(const ts_tensor *x) {
    for (int i = 0; i < x->shape.rank; i++)
        if (x->strides[i] == 0 && x->shape.dims[i] > 1)
            return true;
    return false;
}

ts_extent ts_layout_extent(const ts_tensor *x) {
    size_t first = (size_t)(x->data - x->storage->base), size = (size_t)ts_dtype_size(x->dtype);
    ts_extent e = {first, x->size ? first + size : first};
    for (int i = 0; x->size && i < x->shape.rank; i++)
        *(x->strides[i] < 0 ? &e.start : &e.end) +=
            (size_t)((x->shape.dims[i] - 1) * x->strides[i]) * size;
    return e;
}

bool ts_layout_storages_overlap(const ts_storage *a, const ts_storage *b) {
    uintptr_t a_start = (uintptr_t)a->base;
    uintptr_t b_start = (uintptr_t)b->base;
    return a->device == b->device && a_start && b_start && a_start < b_start + b->bytes &&
           b_start < a_start + a->bytes;
}

bool ts_layout_may_overlap(const ts_tensor *a, const ts_tensor *b) {
    if (a->size == 0 || b->size == 0)
        return false;
    if (a->storage != b->storage)
        return ts_layout_storages_overlap(a->storage, b->storage);
    ts_extent first = ts_layout_extent(a), second = ts_layout_extent(b);
    return a->data && first.start < second.end && second.start < first.end;
}

bool ts_layout_same(const ts_tensor *a, const ts_tensor *b) {
    if (a->data != b->data || ts_dtype_size(a->dtype) != ts_dtype_size(b->dtype) ||
        !ts_shape_equal(&a->shape, &b->shape))
        return false;
    for (int i = 0; i < a->shape.rank; i++)
        if (a->shape.dims[i] > 1 && a->strides[i] != b->strides[i])
            return false;
    return true;
}

ts_status ts_layout_require_writable(const ts_tensor *x) {
    if (x->storage->read_only)
        return ts_fail("this %s is read-only, as a model's weights are: write to a copy",
                       ts_tensor_describe(x).text);
    if (x->size && ts_layout_is_broadcast(x))
        return ts_fail("this %s is broadcast, so its elements share memory: write to a copy",
                       ts_tensor_describe(x).text);
    return TS_OK;
}
