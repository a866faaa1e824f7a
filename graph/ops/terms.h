// Steps of a formula. Each result is owned by `t`, and a NULL operand gives NULL.
#ifndef TS_TERMS_H
#define TS_TERMS_H

#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/map.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/transfer.h"
#include "tensor/ops/view.h"

static inline ts_tensor *ts_term_of(ts_temps *t, double value) {
    return ts_temp(t, ts_weak_float(value));
}

static inline ts_tensor *ts_term_integer(ts_temps *t, int64_t value) {
    return ts_temp(t, ts_weak_integer(value));
}

static inline ts_tensor *ts_term1(ts_temps *t, ts_op op, const ts_tensor *a) {
    return ts_temp(t, ts_unary(op, a));
}

static inline ts_tensor *ts_term2(ts_temps *t, ts_op op, const ts_tensor *a, const ts_tensor *b) {
    return ts_temp(t, ts_binary(op, a, b));
}

static inline ts_tensor *ts_term3(ts_temps *t, ts_op op, const ts_tensor *a, const ts_tensor *b,
                                  const ts_tensor *c) {
    return ts_temp(t, ts_ternary(op, a, b, c));
}

static inline ts_tensor *ts_term_as(ts_temps *t, const ts_tensor *x, ts_dtype dtype) {
    return ts_temp(t, ts_cast(x, dtype));
}

// Over those axes, or with NULL over all.
static inline ts_tensor *ts_term_sum(ts_temps *t, const ts_tensor *x, const ts_shape *axes,
                                     bool keepdims) {
    return ts_temp(t, ts_reduce(TS_REDUCE_sum, x, (ts_over){axes, keepdims}, TS_NO_DTYPE));
}

// Contiguous and on the host, for TS_ELEMENTS.
static inline ts_tensor *ts_term_host(ts_temps *t, const ts_tensor *x, ts_dtype dtype) {
    ts_tensor *host = ts_to_device(x, ts_host());
    ts_tensor_replace(&host, ts_arrange(host, dtype, NULL));
    return ts_temp(t, host);
}

// On the device of `other`.
static inline ts_tensor *ts_term_beside(ts_temps *t, const ts_tensor *x, const ts_tensor *other) {
    return other ? ts_temp(t, ts_to_device(x, ts_tensor_device(other))) : NULL;
}

// `x` as a matrix, whose rows are the axes before `axis` and whose columns are the rest.
static inline ts_tensor *ts_term_matrix(ts_temps *t, const ts_tensor *x, int axis) {
    const ts_shape *shape = &x->shape;
    return ts_temp(t, ts_reshape(x, TS_SHAPE(ts_shape_span(shape, 0, axis),
                                             ts_shape_span(shape, axis, shape->rank))));
}

// Entry `index` of an axis, without that axis.
static inline ts_tensor *ts_term_at(ts_temps *t, const ts_tensor *x, int64_t axis, int64_t index) {
    ts_tensor *entry = ts_narrow(x, axis, index, 1);
    ts_tensor_replace(&entry, ts_squeeze(entry, TS_SHAPE(axis)));
    return ts_temp(t, entry);
}

// 0, 1, ... length - 1 along one of `rank` axes, on the device of `like`.
static inline ts_tensor *ts_term_count(ts_temps *t, const ts_tensor *like, int64_t length, int axis,
                                       int rank) {
    ts_shape shape = {rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = i == axis ? length : 1;
    ts_tensor *counts = like ? ts_positions(ts_tensor_device(like), length) : NULL;
    ts_tensor_replace(&counts, ts_reshape(counts, &shape));
    return ts_temp(t, counts);
}

#endif
