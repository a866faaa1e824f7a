// Linear models and support vector machines.
#include <math.h>

#include "graph/ops/ml.h"
#include "tensor/ops/matmul.h"

// A list of the node as rows that are as long as a sample.
static ts_tensor *rows_like(ts_invocation *c, const char *name, const ts_tensor *x) {
    const ts_tensor *list = x ? ts_attribute_needed_tensor(c, name) : NULL;
    if (list && (x->shape.dims[1] == 0 || list->size % x->shape.dims[1]))
        return ts_fail_null("its %" PRId64 " %s do not fit %" PRId64 " features", list->size, name,
                            x->shape.dims[1]);
    return list ? ts_keep(c, ts_reshape(ts_term_as(&c->temps, list, x->dtype),
                                        TS_SHAPE(-1, x->shape.dims[1])))
                : NULL;
}

static ts_tensor *dot_rows(ts_invocation *c, const ts_tensor *x, const ts_tensor *rows) {
    return ts_keep(c, ts_matmul(x, ts_keep(c, ts_transpose(rows, NULL))));
}

static const ts_tensor *plus(ts_invocation *c, const ts_tensor *x, const char *name) {
    const ts_tensor *addend = ts_attribute_tensor(c, name);
    return addend && x
               ? ts_term2(&c->temps, TS_OP_add, x, ts_keep(c, ts_broadcast_to(addend, &x->shape)))
               : x;
}

static const ts_tensor *linear_scores(ts_invocation *c, int64_t wanted) {
    const ts_tensor *x = ts_samples(c, TS_FLOAT32),
                    *scores = dot_rows(c, x, rows_like(c, "coefficients", x));
    if (scores && scores->shape.dims[1] != wanted)
        return ts_fail_null("its coefficients are not for %" PRId64 " features", x->shape.dims[1]);
    return plus(c, scores, "intercepts");
}

static ts_tensor *regress_linearly(ts_invocation *c) {
    return ts_cast(ts_transform_scores(c, linear_scores(c, ts_attribute_int(c, "targets", 1)),
                                       ts_read_transform(c)),
                   TS_FLOAT32);
}

static ts_tensor *classify_linearly(ts_invocation *c) {
    const ts_tensor *labels = ts_class_labels(c),
                    *intercepts = ts_attribute_tensor(c, "intercepts");
    const ts_tensor *scores =
                        labels ? linear_scores(c, (intercepts ? intercepts : labels)->size) : NULL,
                    *votes = scores;
    ts_transform transform = ts_read_transform(c);
    ts_attribute_int(c, "multi_class", 0); // how it was trained
    if (scores && scores->shape.dims[1] == 1 && labels->size == 2) {
        votes = ts_both_scores(c, scores, 0);
        scores = ts_both_scores(c, scores, transform == TS_AS_THEY_ARE);
    }
    return ts_classify(c, votes, ts_transform_scores(c, scores, transform));
}

// Between each sample and each vector. Distances come from products, which float64 makes safe.
static const ts_tensor *kernel(ts_invocation *c, bool has_vectors) {
    const char *name = has_vectors ? "support_vectors" : "coefficients";
    enum { LINEAR, POLY, RBF, SIGMOID };
    ts_temps *t = &c->temps;
    const ts_tensor *x = ts_samples(c, TS_FLOAT64), *vectors = rows_like(c, name, x),
                    *dots = dot_rows(c, x, vectors);
    const ts_onnx_attribute *given = ts_attribute(c, "kernel_params", TS_ATTRIBUTE_FLOATS);
    const float *p = given && given->count >= 3 ? given->floats : (float[]){0, 0, 0};
    int kind = ts_attribute_choice(c, "kernel_type", "LINEAR POLY RBF SIGMOID");
    if (kind == LINEAR || !has_vectors)
        return dots;
    if (kind != RBF) {
        dots = ts_term3(t, TS_OP_multiply_add, dots, ts_term_of(t, p[0]), ts_term_of(t, p[1]));
        return kind == POLY ? ts_term2(t, TS_OP_power, dots, ts_term_of(t, p[2]))
                            : ts_term1(t, TS_OP_tanh, dots);
    }
    ts_tensor *squares = ts_term2(
        t, TS_OP_add,
        ts_keep(c, ts_reduce(TS_REDUCE_sum_squares, x, (ts_over){TS_SHAPE(1), true}, TS_NO_DTYPE)),
        ts_keep(c, ts_reduce(TS_REDUCE_sum_squares, vectors, (ts_over){TS_SHAPE(1)}, TS_NO_DTYPE)));
    return ts_term1(t, TS_OP_exp,
                    ts_term2(t, TS_OP_multiply,
                             ts_term3(t, TS_OP_multiply_add, dots, ts_term_of(t, -2), squares),
                             ts_term_of(t, -p[0])));
}

static ts_tensor *regress_by_vectors(ts_invocation *c) {
    ts_temps *t = &c->temps;
    bool has_vectors = ts_attribute_int(c, "n_supports", 0) > 0;
    ts_attribute_tensor(c, "support_vectors");
    const ts_tensor *y = kernel(c, has_vectors);
    y = plus(c, has_vectors ? dot_rows(c, y, rows_like(c, "coefficients", y)) : y, "rho");
    if (ts_attribute_int(c, "one_class", 0))
        y = ts_term3(t, TS_OP_where, ts_term2(t, TS_OP_greater, y, ts_term_of(t, 0)),
                     ts_term_of(t, 1), ts_term_of(t, -1));
    return ts_cast(ts_transform_scores(c, y, ts_read_transform(c)), TS_FLOAT32);
}

// The weight of each vector in the contest between each pair of classes, as (pairs, vectors).
static ts_tensor *pair_weights(ts_invocation *c, const ts_onnx_attribute *counts,
                               const ts_tensor *kernels) {
    const ts_tensor *coefficients =
        ts_term_host(&c->temps, rows_like(c, "coefficients", kernels), TS_FLOAT64);
    if (!coefficients)
        return NULL;
    int64_t classes = counts->count, vectors = coefficients->shape.dims[1], left = vectors;
    for (int i = 0; i < classes; i++)
        left =
            counts->integers[i] < 0 || counts->integers[i] > left ? -1 : left - counts->integers[i];
    if (left != 0 || coefficients->shape.dims[0] != classes - 1)
        return ts_fail_null("its vectors and coefficients do not fit its classes");
    ts_tensor *weights =
        ts_keep(c, ts_zeros(ts_host(), TS_FLOAT64, TS_SHAPE(classes * (classes - 1) / 2, vectors)));
    for (int64_t own = 0, vector = 0; weights && own < classes; own++)
        for (int64_t end = vector + counts->integers[own]; vector < end; vector++)
            for (int64_t row = 0; row < classes - 1; row++) {
                int64_t first = TS_MIN(own, row), second = row < own ? own : row + 1;
                int64_t pair = first * (2 * classes - first - 3) / 2 + second - 1;
                double *contest = TS_ELEMENTS(double, weights) + pair * vectors;
                contest[vector] = TS_ELEMENTS(double, coefficients)[row * vectors + vector];
            }
    return weights;
}

// Wu, Lin and Weng's second method: the class probabilities `p` that best explain the pairwise
// ones. It stops where LIBSVM does, so that the results are the same.
static void couple(int64_t k, const double *q, double *p, double *qp) {
    for (int64_t i = 0; i < k; i++)
        p[i] = 1 / (double)k;
    for (int round = 0; round < TS_MAX(100, k); round++) {
        double total = 0, error = 0;
        for (int64_t i = 0; i < k; i++) {
            qp[i] = 0;
            for (int64_t j = 0; j < k; j++)
                qp[i] += q[i * k + j] * p[j];
            total += p[i] * qp[i];
        }
        for (int64_t i = 0; i < k; i++)
            error = fmax(error, fabs(qp[i] - total));
        if (error < 0.005 / (double)k)
            return;
        for (int64_t i = 0; i < k; i++) {
            double step = (total - qp[i]) / q[i * k + i], sum = 1 + step;
            p[i] += step;
            total = (total + step * (step * q[i * k + i] + 2 * qp[i])) / (sum * sum);
            for (int64_t j = 0; j < k; j++) {
                qp[j] = (qp[j] + step * q[i * k + j]) / sum;
                p[j] /= sum;
            }
        }
    }
}

// `wins` has, for each pair, the chance that its first class beats its second.
static ts_tensor *class_probabilities(ts_invocation *c, const ts_tensor *wins, int64_t k) {
    wins = ts_term_host(&c->temps, wins, TS_FLOAT64);
    ts_tensor *p =
        wins ? ts_keep(c, ts_tensor_new_like(wins, TS_SHAPE(wins->shape.dims[0], k))) : NULL;
    ts_tensor *room = ts_keep(c, ts_tensor_new_like(p, TS_SHAPE(k + 1, k)));
    if (!p || !room)
        return NULL;
    double *q = TS_ELEMENTS(double, room);
    const double *win = TS_ELEMENTS(double, wins);
    for (int64_t row = 0; row < p->shape.dims[0]; row++) {
        for (int64_t i = 0; i < k; i++)
            q[i * k + i] = 0;
        for (int64_t i = 0; i < k; i++)
            for (int64_t j = i + 1; j < k; j++) {
                double r = fmin(fmax(*win++, 1e-7), 1 - 1e-7);
                q[i * k + i] += (1 - r) * (1 - r), q[j * k + j] += r * r;
                q[i * k + j] = q[j * k + i] = -r * (1 - r);
            }
        couple(k, q, TS_ELEMENTS(double, p) + row * k, q + k * k);
    }
    return p;
}

static ts_tensor *count_votes(ts_invocation *c, const ts_tensor *margins, int64_t k) {
    margins = ts_term_host(&c->temps, margins, TS_FLOAT64);
    ts_tensor *votes =
        margins ? ts_keep(c, ts_zeros(ts_host(), TS_INT64, TS_SHAPE(margins->shape.dims[0], k)))
                : NULL;
    for (int64_t row = 0, pair = 0; votes && row < votes->shape.dims[0]; row++) {
        int64_t *counts = TS_ELEMENTS(int64_t, votes) + row * k;
        for (int64_t i = 0; i < k; i++)
            for (int64_t j = i + 1; j < k; j++)
                counts[TS_ELEMENTS(double, margins)[pair++] > 0 ? i : j]++;
    }
    return votes;
}

static ts_tensor *classify_by_vectors(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_onnx_attribute *counts = ts_attribute(c, "vectors_per_class", TS_ATTRIBUTE_INTS);
    const ts_tensor *slopes = ts_attribute_tensor(c, "prob_a"),
                    *shifts = ts_attribute_tensor(c, "prob_b");
    bool has_vectors = ts_attribute_tensor(c, "support_vectors") && counts;
    const ts_tensor *y = kernel(c, has_vectors);
    y = plus(c, has_vectors ? dot_rows(c, y, pair_weights(c, counts, y)) : y, "rho");
    const ts_tensor *votes = has_vectors ? count_votes(c, y, counts->count) : y;
    if (y && has_vectors && slopes && shifts) {
        ts_tensor *against =
            ts_term3(t, TS_OP_multiply_add, y, ts_keep(c, ts_broadcast_to(slopes, &y->shape)),
                     ts_keep(c, ts_broadcast_to(shifts, &y->shape)));
        y = class_probabilities(c, ts_term1(t, TS_OP_sigmoid, ts_term1(t, TS_OP_negative, against)),
                                counts->count);
    } else if (y && y->shape.dims[1] == 1) {
        y = ts_both_scores(c, y, 0);
        votes = has_vectors ? votes : y;
    }
    return ts_classify(c, votes, ts_transform_scores(c, y, ts_read_transform(c)));
}

const ts_operator ts_linear_operators[] = {TS_ML_OPERATOR("LinearClassifier", classify_linearly),
                                           TS_ML_OPERATOR("LinearRegressor", regress_linearly),
                                           TS_ML_OPERATOR("SVMClassifier", classify_by_vectors),
                                           TS_ML_OPERATOR("SVMRegressor", regress_by_vectors),
                                           {0}};
