// From tensors' strides to the loops of a kernel.
#include <stdlib.h>

#include "gpu/ops/ops.h"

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
void ts_gpu_nest_finish(ts_gpu_nest *nest) {
    nest->size = nest->axes[nest->rank - 1].length;
    for (ts_gpu_axis *axis = nest->axes; axis < nest->axes + nest->rank - 1; axis++) {
        uint64_t length = (uint64_t)TS_MIN(TS_MAX(axis->length, 1), INT32_MAX);
        nest->size *= axis->length;
        axis->shift = length > 1 ? 64 - (uint32_t)__builtin_clzll(length - 1) : 0;
        axis->magic = (uint32_t)((((UINT64_C(1) << axis->shift) - length) << 32) / length + 1);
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
