// Attention for a few queries, and what the way for many shares with it.
#ifndef TS_CPU_ATTENTION_FEW_H
#define TS_CPU_ATTENTION_FEW_H

#include <math.h>

#include "tensor/core/device.h"
#include "tensor/cpu/loops.h"
#include "tensor/ops/attention.h"

enum { TS_IN_QUERY, TS_IN_KEY, TS_IN_VALUE, TS_IN_MASK };

// The matrix of an operand for head number `index` of the result. An operand with fewer heads
// serves a group with each.
static inline ts_plane ts_head_matrix(const ts_tensor *x, const ts_shape *out, int64_t index) {
    int64_t offset = 0, size = ts_dtype_size(x->dtype);
    for (int i = out->rank - 3; i >= 0; index /= out->dims[i--])
        offset += index % out->dims[i] / (out->dims[i] / x->shape.dims[i]) * x->strides[i];
    return (ts_plane){x->data + offset * size, x->strides[out->rank - 2] * size,
                      x->strides[out->rank - 1] * size, x->dtype};
}

// The first `count` entries of a query's row of the mask, as numbers to add; NULL without a mask.
// They may be put in `spare`. Scores that a bool mask hides may be anything, and are cleared.
static inline const float *ts_mask_row(ts_plane mask, int64_t query, int64_t count, float *spare,
                                       float *scores) {
    if (!mask.data)
        return NULL;
    mask.data += query * mask.row_stride;
    if (mask.dtype == TS_FLOAT32 && mask.stride == sizeof(float))
        return (const float *)(void *)mask.data;
    for (int64_t i = 0; i < count; i++) {
        const char *entry = mask.data + i * mask.stride;
        if (mask.dtype == TS_FLOAT32) {
            spare[i] = *(const float *)(const void *)entry;
        } else if (*entry) {
            spare[i] = 0;
        } else {
            spare[i] = -INFINITY;
            scores[i] = 0;
        }
    }
    return spare;
}

// Whether a query whose weights have this total gives zeros.
static inline bool ts_gives_zeros(const ts_attention_options *options, float total) {
    if (options->blind == TS_ANY_NAN_GIVES_ZEROS)
        return !(total > 0);
    return options->blind == TS_BLIND_GIVES_ZEROS && total == 0;
}

// How many of the first `keys` a query may see.
static inline int64_t ts_keys_seen(const ts_attention_options *options, int64_t query,
                                   int64_t keys) {
    return options->causal ? TS_MIN(keys, options->past + query + 1) : keys;
}

// Attention for a few queries, whose operands have adjacent elements in each row.
ts_status ts_cpu_attend_few(const ts_call *call);

#endif
