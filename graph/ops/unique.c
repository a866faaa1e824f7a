// Unique, by sorting.
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/sort.h"

static ts_tensor *order_of(const ts_tensor *x) {
    return ts_sort(x, 0, (ts_sort_parameters){.positions = true});
}

// The sort keeps ties in order, so going from the last column to the first orders whole rows.
static ts_tensor *order_rows(const ts_tensor *rows) {
    ts_tensor *order = ts_positions(ts_tensor_device(rows), rows->shape.dims[0]);
    for (int64_t column = rows->shape.dims[1] - 1; order && column >= 0; column--) {
        ts_temps t = {0};
        ts_tensor *keys = ts_temp(&t, ts_take(ts_term_at(&t, rows, 1, column), order, 0));
        ts_tensor_replace(&order, ts_temps_end(&t, ts_take(order, ts_temp(&t, order_of(keys)), 0)));
    }
    return order;
}

// Whether each of the sorted rows differs from the one before.
static ts_tensor *starts_of_runs(ts_temps *t, const ts_tensor *sorted) {
    if (!sorted)
        return NULL;
    int64_t count = sorted->shape.dims[0], pairs = TS_MAX(count - 1, 0);
    ts_tensor *differs =
        ts_term2(t, TS_OP_not_equal, ts_temp(t, ts_narrow(sorted, 0, count - pairs, pairs)),
                 ts_temp(t, ts_narrow(sorted, 0, 0, pairs)));
    differs = ts_temp(t, ts_reduce(TS_REDUCE_any, differs, (ts_over){TS_SHAPE(1)}, TS_NO_DTYPE));
    return ts_temp(t, ts_pad(differs, (int64_t[]){count - pairs}, (int64_t[]){0}, TS_PAD_CONSTANT,
                             ts_term_integer(t, 1)));
}

static ts_tensor *taken(ts_temps *t, const ts_tensor *x, const ts_tensor *positions) {
    return ts_temp(t, ts_take(x, positions, 0));
}

static ts_tensor *unique(ts_invocation *c) {
    ts_temps *t = &c->temps;
    int64_t axis = ts_attribute_int(c, "axis", 0);
    const ts_tensor *x =
        ts_attribute(c, "axis", TS_ATTRIBUTE_INT) ? c->in[0] : ts_keep(c, ts_flatten(c->in[0]));
    ts_tensor *rows = ts_keep(c, ts_move_axis(x, axis, 0));
    if (!rows || !(rows = ts_term_matrix(t, rows, 1)))
        return NULL;
    ts_tensor *order = ts_keep(c, order_rows(rows)),
              *starts = starts_of_runs(t, taken(t, rows, order)),
              *at = ts_keep(c, ts_flat_nonzero(starts));
    ts_tensor *firsts = taken(t, order, at);
    ts_tensor *runs =
        ts_term2(t, TS_OP_subtract, ts_keep(c, ts_scan(TS_REDUCE_sum, starts, 0, TS_INT64)),
                 ts_term_integer(t, 1));
    ts_tensor *inverse = taken(t, runs, ts_keep(c, order_of(order)));
    ts_tensor *bounds = ts_keep(c, ts_pad(at, (int64_t[]){0}, (int64_t[]){1}, TS_PAD_CONSTANT,
                                          ts_term_integer(t, rows->shape.dims[0])));
    ts_tensor *counts =
        ts_term2(t, TS_OP_subtract,
                 ts_keep(c, ts_slice_axis(bounds, 0, (ts_slice){1, TS_SLICE_OPEN, 1})), at);
    if (!ts_attribute_int(c, "sorted", 1)) {
        ts_tensor *as_met = ts_keep(c, order_of(firsts));
        firsts = taken(t, firsts, as_met);
        counts = taken(t, counts, as_met);
        inverse = taken(t, ts_keep(c, order_of(as_met)), inverse);
    }
    return ts_give(c, 1, firsts) || ts_give(c, 2, inverse) || ts_give(c, 3, counts)
               ? NULL
               : ts_take(x, firsts, axis);
}

const ts_operator ts_unique_operators[] = {{"Unique", 11, 1, 1, unique}, {0}};
