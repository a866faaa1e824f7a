// Operators that read or write at positions which tensors hold.
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/core/operation.h"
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

// The positions on each of the first `count` axes of the data.
typedef struct {
    int count;
    int axes[TS_MAX_RANK];
    ts_tensor *positions[TS_MAX_RANK];
} coordinates;

// The last axis of the indices holds coordinates, after `batch` axes that the two share.
static ts_status read_coordinates(ts_invocation *c, coordinates *at, const ts_tensor *x,
                                  int64_t batch) {
    const ts_tensor *indices = c->in[1];
    int last = indices->shape.rank - 1;
    if (batch < 0 || batch > last || indices->shape.dims[last] < 1 ||
        indices->shape.dims[last] > x->shape.rank - batch)
        return ts_fail("the indices do not fit the data");
    at->count = (int)(batch + indices->shape.dims[last]);
    for (int i = 0; i < at->count; i++) {
        const ts_tensor *given =
            i < batch ? ts_term_count(&c->temps, indices, indices->shape.dims[i], i, last)
                      : ts_term_at(&c->temps, indices, last, i - batch);
        at->axes[i] = i;
        if (!(at->positions[i] = ts_keep(c, ts_checked_positions(given, &x->shape, i))))
            return TS_FAILED;
    }
    return TS_OK;
}

// A selection is no operation that a tracer knows. For that, the indexed axes are taken as one.
static ts_tensor *merged_positions(const coordinates *at, const ts_shape *shape) {
    ts_tensor *merged = ts_weak_integer(0);
    for (int i = 0; i < at->count; i++) {
        ts_temps t = {0};
        ts_tensor *length = ts_term_integer(&t, shape->dims[i]);
        ts_tensor *from_start = ts_term2(&t, TS_OP_remainder, at->positions[i], length);
        ts_tensor_replace(
            &merged, ts_temps_end(&t, ts_ternary(TS_OP_multiply_add, merged, length, from_start)));
    }
    return merged;
}

static ts_tensor *with_merged_axes(ts_invocation *c, const ts_tensor *x, int count) {
    ts_shape shape = *TS_SHAPE(ts_shape_span(&x->shape, 0, count));
    if (ts_shape_extend(&shape, &x->shape, count, x->shape.rank))
        return NULL;
    return ts_keep(c, ts_reshape(x, &shape));
}

static ts_tensor *gather_coordinates(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    coordinates at = {0};
    if (read_coordinates(c, &at, x, ts_attribute_int(c, "batch_dims", 0)))
        return NULL;
    if (ts_is_tracing())
        return ts_take(with_merged_axes(c, x, at.count),
                       ts_keep(c, merged_positions(&at, &x->shape)), 0);
    ts_selection s = {0};
    ts_status status = ts_selection_init(&s, x, at.count, at.axes, at.positions, 0);
    ts_tensor *result = status ? NULL : ts_selection_get(&s);
    ts_selection_clear(&s);
    return result;
}

// `target` is row-major, so its matrix is a view.
static ts_status put_rows(ts_invocation *c, const ts_tensor *target, const coordinates *at,
                          const ts_tensor *values, ts_op merge) {
    ts_tensor *rows = ts_keep(c, merged_positions(at, &target->shape));
    if (!rows || !values)
        return TS_FAILED;
    if (values->size != 1)
        values = ts_term_matrix(&c->temps, values, rows->shape.rank);
    else if (!values->weak)
        values = ts_keep(c, ts_reshape(values, TS_SCALAR_SHAPE));
    return ts_put_along_axis(ts_term_matrix(&c->temps, target, at->count),
                             ts_keep(c, ts_reshape(rows, TS_SHAPE(rows->size, 1))), values, 0,
                             merge);
}

static ts_status put_coordinates(ts_invocation *c, const ts_tensor *target, const ts_tensor *values,
                                 ts_op merge) {
    coordinates at = {0};
    TS_TRY(read_coordinates(c, &at, target, 0));
    if (ts_is_tracing())
        return put_rows(c, target, &at, values, merge);
    ts_selection s = {0};
    ts_status status = ts_selection_init(&s, target, at.count, at.axes, at.positions, 0);
    if (status == TS_OK)
        status = ts_selection_set(&s, target, values, merge);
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
