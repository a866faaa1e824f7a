// Operators that read or write at positions which tensors hold.
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/gather.h"

// Writes `values` at the node's positions in `target`.
typedef ts_status (*scatterer)(ts_invocation *c, const ts_tensor *target, const ts_tensor *values,
                               ts_op merge);

static ts_tensor *scatter_mean(ts_invocation *c, scatterer put) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0], *one = ts_term_integer(t, 1);
    bool is_integer = ts_dtype_is_integer(x->dtype);
    ts_dtype wide = !is_integer ? TS_FLOAT64 : ts_dtype_of(ts_dtype_kind(x->dtype), 8);
    ts_tensor *sums = ts_keep(c, ts_full(ts_tensor_device(x), wide, &x->shape, x)),
              *counts = ts_keep(c, ts_full(ts_tensor_device(x), wide, &x->shape, one));
    if (!sums || !counts || put(c, sums, ts_term_as(t, c->in[2], wide), TS_OP_add) ||
        put(c, counts, one, TS_OP_add))
        return NULL;
    return ts_cast(ts_term2(t, is_integer ? TS_OP_floor_divide : TS_OP_divide, sums, counts),
                   x->dtype);
}

static ts_tensor *scatter(ts_invocation *c, scatterer put) {
    static const ts_op merges[] = {TS_OVERWRITE, TS_OP_add, TS_OP_multiply, TS_OP_maximum,
                                   TS_OP_minimum};
    int chosen = ts_attribute_choice(c, "reduction", "none add mul max min mean");
    if (chosen == TS_COUNT(merges))
        return scatter_mean(c, put);
    ts_tensor *result = ts_copy(c->in[0]);
    return result ? ts_tensor_checked(result, put(c, result, c->in[2], merges[chosen])) : NULL;
}

// ONNX lets the indices be shorter than the data on the other axes, where NumPy broadcasts.
static const ts_tensor *reached_part(ts_invocation *c, const ts_tensor *x, int64_t axis) {
    const ts_shape *wanted = &c->in[1]->shape;
    int at;
    if (!x || ts_shape_axis(&x->shape, axis, &at))
        return NULL;
    for (int i = 0; x && i < TS_MIN(wanted->rank, x->shape.rank); i++)
        if (i != at && wanted->dims[i] < x->shape.dims[i])
            x = ts_keep(c, ts_narrow(x, i, 0, wanted->dims[i]));
    return x;
}

static ts_tensor *gather_elements(ts_invocation *c) {
    int64_t axis = ts_attribute_int(c, "axis", 0);
    return ts_take_along_axis(reached_part(c, c->in[0], axis), c->in[1], axis);
}

static ts_status put_elements(ts_invocation *c, const ts_tensor *target, const ts_tensor *values,
                              ts_op merge) {
    int64_t axis = ts_attribute_int(c, "axis", 0);
    return ts_put_along_axis(reached_part(c, target, axis), c->in[1], values, axis, merge);
}

static ts_tensor *scatter_elements(ts_invocation *c) {
    return scatter(c, put_elements);
}

// The last axis of the indices holds coordinates, after `batch` axes that the two share.
static ts_status select_coordinates(ts_invocation *c, ts_selection *s, const ts_tensor *x,
                                    int64_t batch) {
    const ts_tensor *indices = c->in[1];
    int last = indices->shape.rank - 1, axes[TS_MAX_RANK];
    if (batch < 0 || batch > last || indices->shape.dims[last] < 1 ||
        indices->shape.dims[last] > x->shape.rank - batch)
        return ts_fail("the indices do not fit the data");
    int count = (int)(batch + indices->shape.dims[last]);
    ts_tensor *positions[TS_MAX_RANK];
    for (int i = 0; i < count; i++) {
        const ts_tensor *given =
            i < batch ? ts_term_count(&c->temps, indices, indices->shape.dims[i], i, last)
                      : ts_term_at(&c->temps, indices, last, i - batch);
        if (!(positions[i] = ts_keep(c, ts_checked_positions(given, &x->shape, axes[i] = i))))
            return TS_FAILED;
    }
    return ts_selection_init(s, x, count, axes, positions, 0);
}

static ts_tensor *gather_coordinates(ts_invocation *c) {
    ts_selection s = {0};
    ts_tensor *result = select_coordinates(c, &s, c->in[0], ts_attribute_int(c, "batch_dims", 0))
                            ? NULL
                            : ts_selection_get(&s);
    ts_selection_clear(&s);
    return result;
}

static ts_status put_coordinates(ts_invocation *c, const ts_tensor *target, const ts_tensor *values,
                                 ts_op merge) {
    ts_selection s = {0};
    ts_status status = select_coordinates(c, &s, target, 0)
                           ? TS_FAILED
                           : ts_selection_set(&s, target, values, merge);
    ts_selection_clear(&s);
    return status;
}

static ts_tensor *scatter_coordinates(ts_invocation *c) {
    return scatter(c, put_coordinates);
}

static ts_tensor *reverse_sequences(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0];
    int64_t time = ts_attribute_int(c, "time_axis", 0),
            batch = ts_attribute_int(c, "batch_axis", 1);
    if (x->shape.rank < 2 || time < 0 || time > 1 || batch != 1 - time)
        return ts_fail_null("time and the batch must be its first two axes");
    ts_tensor *steps = ts_term_count(t, x, x->shape.dims[time], (int)time, x->shape.rank);
    ts_tensor *lengths = ts_keep(
        c,
        ts_take(c->in[1], ts_term_count(t, x, x->shape.dims[batch], (int)batch, x->shape.rank), 0));
    ts_tensor *mirrored = ts_term2(
        t, TS_OP_subtract, ts_term2(t, TS_OP_subtract, lengths, ts_term_integer(t, 1)), steps);
    return ts_take_along_axis(
        x, ts_term3(t, TS_OP_where, ts_term2(t, TS_OP_less, steps, lengths), mirrored, steps),
        time);
}

const ts_operator ts_scatter_operators[] = {{"GatherElements", 11, 2, 2, gather_elements},
                                            {"GatherND", 11, 2, 2, gather_coordinates},
                                            {"ReverseSequence", 10, 2, 2, reverse_sequences},
                                            {"Scatter", 9, 3, 3, scatter_elements},
                                            {"ScatterElements", 11, 3, 3, scatter_elements},
                                            {"ScatterND", 11, 3, 3, scatter_coordinates},
                                            {0}};
