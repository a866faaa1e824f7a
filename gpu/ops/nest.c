// From tensors' strides to the loops of a kernel.
#include <stdlib.h>

#include "gpu/ops/ops.h"
#include "tensor/core/layout.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/join.h"

_Static_assert((int)TS_GPU_AXES == (int)TS_MAX_RANK, "a nest has room for any shape");

static ts_gpu_axis axis_of(const ts_tensor *const *operands, int count, int at) {
    ts_gpu_axis axis = {operands[0]->shape.dims[at]};
    for (int k = 0; k < count; k++) {
        int own = operands[k] ? at - (operands[0]->shape.rank - operands[k]->shape.rank) : -1;
        axis.strides[k] =
            own >= 0 && operands[k]->shape.dims[own] != 1 ? operands[k]->strides[own] : 0;
    }
    return axis;
}

static bool continues(const ts_gpu_axis *inner, const ts_gpu_axis *outer) {
    for (int k = 0; k < TS_GPU_OPERANDS; k++)
        if (outer->strides[k] != inner->strides[k] * inner->length)
            return false;
    return true;
}

static void join_axes(ts_gpu_nest *nest) {
    int last = 0;
    for (int i = 1; i < nest->rank; i++) {
        if (continues(&nest->axes[last], &nest->axes[i]))
            nest->axes[last].length *= nest->axes[i].length;
        else
            nest->axes[++last] = nest->axes[i];
    }
    nest->rank = last + 1;
}

void ts_gpu_nest_init(ts_gpu_nest *nest, const ts_tensor *const *operands, int count, ts_axes axes,
                      bool reorder) {
    nest->rank = 0;
    nest->axes[0] = (ts_gpu_axis){1};
    for (int i = operands[0]->shape.rank - 1; i >= 0; i--) {
        if (!ts_axes_has(axes, i) || operands[0]->shape.dims[i] == 1)
            continue;
        ts_gpu_axis axis = axis_of(operands, count, i);
        int64_t at = nest->rank++;
        for (; reorder && at > 0 && llabs(nest->axes[at - 1].strides[0]) > llabs(axis.strides[0]);
             at--)
            nest->axes[at] = nest->axes[at - 1];
        nest->axes[at] = axis;
    }
    join_axes(nest);
    ts_gpu_nest_finish(nest);
}

// Granlund and Montgomery's division by a constant.
ts_gpu_divisor ts_gpu_divisor_of(int64_t value) {
    uint64_t by = (uint64_t)TS_MIN(TS_MAX(value, 1), INT32_MAX);
    uint32_t shift = by > 1 ? 64 - (uint32_t)__builtin_clzll(by - 1) : 0;
    return (ts_gpu_divisor){(uint32_t)by,
                            (uint32_t)((((UINT64_C(1) << shift) - by) << 32) / by + 1), shift};
}

void ts_gpu_nest_finish(ts_gpu_nest *nest) {
    nest->size = nest->axes[nest->rank - 1].length;
    for (ts_gpu_axis *axis = nest->axes; axis < nest->axes + nest->rank - 1; axis++) {
        ts_gpu_divisor divisor = ts_gpu_divisor_of(axis->length);
        nest->size *= axis->length;
        axis->shift = divisor.shift;
        axis->magic = divisor.magic;
    }
}

bool ts_gpu_nest_aligned(const ts_gpu_nest *nest, int first, int operand, const ts_tensor *x,
                         int vector) {
    for (int i = first; i < nest->rank; i++)
        if (nest->axes[i].strides[operand] % vector)
            return false;
    return (uintptr_t)x->data % (uintptr_t)(vector * ts_dtype_size(x->dtype)) == 0;
}

void ts_gpu_nest_vectorize(ts_gpu_nest *nest, int vector) {
    nest->axes[0].length = ts_divide_up(nest->axes[0].length, vector);
    for (int k = 0; k < TS_GPU_OPERANDS; k++)
        nest->axes[0].strides[k] *= vector;
    ts_gpu_nest_finish(nest);
}

void *ts_gpu_scratch(ts_temps *temps, const ts_tensor *like, int64_t count, int size) {
    return ts_gpu_data(
        ts_temp(temps, ts_tensor_new(ts_tensor_device(like), TS_UINT8, TS_SHAPE(count, size))));
}

int ts_gpu_vector_for(ts_dtype dtype, int64_t length) {
    int vector = 16 / ts_dtype_size(dtype);
    return length % vector == 0 ? vector : 1;
}

ts_tensor *ts_gpu_dense(ts_card *card, const ts_tensor *x, ts_dtype dtype, const int *order) {
    ts_tensor *dense = ts_to_device(x, &card->device);
    if (ts_tensor_replace(&dense, ts_arrange(dense, dtype, order)) ||
        ts_gpu_is_aligned(dense->data))
        return dense;
    ts_tensor *copy = ts_tensor_new_ordered(&card->device, dtype, &dense->shape, order);
    copy = ts_tensor_checked(copy, ts_copy_into(copy, dense));
    ts_tensor_release(dense);
    return copy;
}

ts_tensor *ts_gpu_padded(const ts_tensor *x, int axis, int64_t length) {
    if (!x || x->shape.dims[axis] >= length)
        return ts_tensor_retain(x);
    int64_t before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0};
    after[axis] = length - x->shape.dims[axis];
    return ts_pad(x, before, after, TS_PAD_CONSTANT, NULL);
}

ts_tensor *ts_gpu_new_laid_out_as(const ts_tensor *x, ts_dtype dtype) {
    int order[TS_MAX_RANK];
    ts_layout_order(x, order);
    return ts_tensor_new_ordered(ts_tensor_device(x), dtype, &x->shape, order);
}
