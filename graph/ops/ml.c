#include "graph/ops/ml.h"

#include <math.h>

#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/sort.h"

enum { SORTED, ORDER };

ts_tensor *ts_key_index(const ts_tensor *keys) {
    ts_temps t = {0};
    ts_tensor *order = ts_temp(&t, ts_sort(keys, 0, (ts_sort_parameters){.positions = true}));
    const ts_tensor *parts[] = {ts_temp(&t, ts_take(keys, order, 0)), order};
    return ts_temps_end(&t, ts_collection_from(TS_SEQUENCE, parts, 2));
}

ts_tensor *ts_key_find(ts_temps *t, const ts_tensor *index, const ts_tensor *x) {
    if (!index || !x)
        return NULL;
    const ts_tensor *sorted = ts_collection_in(index)->items[SORTED];
    if ((sorted->dtype == TS_STRING) != (x->dtype == TS_STRING))
        return ts_fail_null("its keys are %s, not %s", ts_dtype_name(sorted->dtype),
                            ts_dtype_name(x->dtype));
    if (sorted->size == 0)
        return ts_temp(t, ts_zeros(ts_host(), TS_INT64, &x->shape));
    ts_temps temps = {0}, *own = &temps;
    ts_tensor *past = ts_temp(own, ts_search_sorted(sorted, x, true));
    ts_tensor *found =
        ts_term2(own, TS_OP_greater, past, ts_temp(own, ts_search_sorted(sorted, x, false)));
    ts_tensor *places =
        ts_temp(own, ts_take(ts_collection_in(index)->items[ORDER],
                             ts_term2(own, TS_OP_subtract, past, ts_term_integer(own, 1)), 0));
    return ts_temp(t, ts_temps_end(own, ts_ternary(TS_OP_where, found, places,
                                                   ts_term_integer(own, sorted->size))));
}

ts_tensor *ts_samples(ts_invocation *c, ts_dtype dtype) {
    const ts_tensor *x = c->in[0];
    if (ts_dtype_require_number(x->dtype))
        return NULL;
    return ts_term_host(&c->temps, ts_term_matrix(&c->temps, x, x->shape.rank > 1), dtype);
}

ts_transform ts_read_transform(ts_invocation *c) {
    return (ts_transform)ts_attribute_choice(c, "post_transform",
                                             "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT");
}

// Winitzki's approximation of the inverse error function, which ONNX's reference has too.
static ts_tensor *probit(ts_temps *t, const ts_tensor *scores) {
    ts_tensor *y = ts_temp(t, ts_copy(ts_term_as(t, scores, TS_FLOAT64)));
    for (double *p = y ? TS_ELEMENTS(double, y) : NULL; y && p < TS_ELEMENTS(double, y) + y->size;
         p++) {
        double x = 2 * *p - 1, logarithm = log(1 - x * x), v = 2 / (M_PI * 0.147) + logarithm / 2;
        *p = copysign(sqrt(2 * (sqrt(v * v - logarithm / 0.147) - v)), x);
    }
    return y;
}

const ts_tensor *ts_transform_scores(ts_invocation *c, const ts_tensor *scores,
                                     ts_transform transform) {
    ts_temps *t = &c->temps;
    switch (transform) {
    case TS_SOFTMAX_OF_NONZERO:
        scores = ts_term3(
            t, TS_OP_where,
            ts_term2(t, TS_OP_greater, ts_term1(t, TS_OP_abs, scores), ts_term_of(t, 1e-7)), scores,
            ts_term_of(t, -1e30));
        return ts_keep(c, ts_softmax(scores, -1, false));
    case TS_SOFTMAX_OF:
        return ts_keep(c, ts_softmax(scores, -1, false));
    case TS_LOGISTIC_OF:
        return ts_term1(t, TS_OP_sigmoid, scores);
    case TS_PROBIT_OF:
        return probit(t, scores);
    default:
        return scores;
    }
}

const ts_tensor *ts_both_scores(ts_invocation *c, const ts_tensor *second, double total) {
    const ts_tensor *both[] = {
        ts_term2(&c->temps, TS_OP_subtract, ts_term_of(&c->temps, total), second), second};
    return ts_keep(c, ts_concat(both, 2, 1));
}

const ts_tensor *ts_class_labels(ts_invocation *c) {
    return ts_attribute_needed_tensor(c, "classlabels_strings classlabels_int64s classlabels_ints");
}

ts_tensor *ts_classify(ts_invocation *c, const ts_tensor *votes, const ts_tensor *scores) {
    return ts_give(c, 1, ts_term_as(&c->temps, scores, TS_FLOAT32))
               ? NULL
               : ts_take(ts_class_labels(c), ts_keep(c, ts_extreme_position(votes, 1, true, false)),
                         0);
}
