// Softmax and the normalisations.
#include "tensor/ops/normalize.h"

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/join.h"
#include "tensor/ops/map.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/view.h"

#define DEFAULT_EPSILON 1e-5

// Before opset 13, all the axes from `axis` on count as one.
ts_tensor *ts_softmax_of_opset(ts_invocation *c, const ts_tensor *x, int64_t opset,
                               bool logarithm) {
    int axis;
    if (!x || ts_shape_axis(&x->shape, ts_attribute_int(c, "axis", opset < 13 ? 1 : -1), &axis))
        return NULL;
    if (opset >= 13)
        return ts_softmax(x, axis, logarithm);
    ts_tensor *rows = ts_term_matrix(&c->temps, x, axis);
    return ts_reshape(ts_keep(c, ts_softmax(rows, 1, logarithm)), &x->shape);
}

static ts_tensor *softmax(ts_invocation *c) {
    return ts_softmax_of_opset(c, c->in[0], c->opset, ts_variant(c));
}

static bool trains(ts_invocation *c) {
    bool tests = ts_attribute_int(c, "is_test", 1);
    return ts_attribute_int(c, "training_mode", 0) || !tests || ts_wants(c, 1) || ts_wants(c, 2);
}

double ts_batch_norm_epsilon(ts_invocation *c) {
    ts_attribute_float(c, "momentum", 0);
    if (trains(c) || !ts_attribute_int(c, "spatial", 1))
        ts_refuse(c, "it is not a fixed scale and shift of each channel");
    return ts_attribute_float(c, "epsilon", DEFAULT_EPSILON);
}

// Replaces the stored mean and variance by those of this batch, and gives their running averages.
static ts_status measure_batch(ts_invocation *c, const ts_tensor *x, const ts_tensor **statistics,
                               double momentum) {
    ts_temps *t = &c->temps;
    ts_shape axes = *TS_SHAPE(0);
    for (int i = 2; x && i < x->shape.rank; i++)
        axes.dims[axes.rank++] = i;
    for (int i = 0; i < 2; i++) {
        ts_tensor *now = ts_keep(c, i ? ts_variance(x, (ts_over){&axes}, 0)
                                      : ts_mean(x, (ts_over){&axes}, TS_NO_DTYPE));
        TS_TRY(
            ts_give(c, 1 + i,
                    ts_term3(t, TS_OP_multiply_add, ts_term2(t, TS_OP_subtract, statistics[i], now),
                             ts_term_of(t, momentum), now)));
        statistics[i] = now;
    }
    return TS_OK;
}

// When it is not `spatial`, each cell of an image counts as a channel. A vector has one channel.
static ts_tensor *batch_norm(ts_invocation *c) {
    const ts_tensor *in[5];
    bool spatial = ts_attribute_int(c, "spatial", 1) && c->in[0]->shape.rank != 1;
    double momentum = ts_attribute_float(c, "momentum", 0.9);
    if (c->in[0]->shape.rank == 0)
        return ts_fail_null("it needs a batch axis");
    for (int i = 0; i < 5; i++) {
        if (spatial)
            in[i] = c->in[i];
        else if (i == 0)
            in[i] = ts_term_matrix(&c->temps, c->in[0], 1);
        else
            in[i] = ts_keep(c, ts_flatten(c->in[i]));
        if (!in[i])
            return NULL;
    }
    if (trains(c) && measure_batch(c, in[0], in + 3, momentum))
        return NULL;
    ts_tensor *y = ts_batch_norm(in[0], in[3], in[4], (ts_affine){in[1], in[2]},
                                 ts_attribute_float(c, "epsilon", DEFAULT_EPSILON));
    return spatial ? y : ts_reshape(ts_keep(c, y), &c->in[0]->shape);
}

static ts_tensor *instance_norm(ts_invocation *c) {
    return ts_group_norm(c->in[0], c->in[1]->size, (ts_affine){c->in[1], c->in[2]},
                         ts_attribute_float(c, "epsilon", DEFAULT_EPSILON));
}

// The mean and the inverse deviation, which training would use.
static ts_status add_statistics(ts_invocation *c, int64_t first, double epsilon) {
    const ts_tensor *x = ts_keep(c, ts_cast(c->in[0], TS_FLOAT32));
    ts_shape axes = {0};
    int axis;
    TS_TRY(ts_shape_axis(&c->in[0]->shape, first, &axis));
    while (axis < c->in[0]->shape.rank)
        axes.dims[axes.rank++] = axis++;
    TS_TRY(ts_tensor_replace(&c->out[1], ts_mean(x, (ts_over){&axes, true}, TS_NO_DTYPE)));
    if (c->output_count == 2)
        return TS_OK;
    ts_tensor *variance = ts_keep(c, ts_variance(x, (ts_over){&axes, true}, 0));
    return ts_tensor_replace(
        &c->out[2], ts_unary(TS_OP_rsqrt, ts_keep(c, ts_with_float(TS_OP_add, variance, epsilon))));
}

// The kernel takes a scale and a bias that are the same for every row, and ONNX any that broadcast.
static ts_tensor *normalize_from(ts_invocation *c, int64_t first, ts_normalize_parameters p) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0], *scale = c->in[1], *bias = ts_input(c, 2);
    int axis;
    if (ts_shape_axis(&x->shape, first, &axis))
        return NULL;
    if (TS_MAX(scale->shape.rank, bias ? bias->shape.rank : 0) <= x->shape.rank - axis)
        return ts_layer_norm(x, axis, (ts_affine){scale, bias}, p);
    ts_tensor *y = ts_keep(
        c, ts_layer_norm(ts_term_as(t, x, ts_dtype_computed(x->dtype)), axis, (ts_affine){0}, p));
    y = ts_term2(t, TS_OP_multiply, y, ts_keep(c, ts_broadcast_to(scale, &x->shape)));
    y = bias ? ts_term2(t, TS_OP_add, y, ts_keep(c, ts_broadcast_to(bias, &x->shape))) : y;
    return ts_cast(y, x->dtype);
}

static ts_tensor *layer_norm(ts_invocation *c) {
    ts_attribute_int(c, "stash_type", 1); // statistics are never less exact than float32
    ts_normalize_parameters p = {TS_LAYER_NORM, ts_attribute_float(c, "epsilon", DEFAULT_EPSILON)};
    int64_t axis = ts_attribute_int(c, "axis", -1);
    if (c->output_count > 1 && add_statistics(c, axis, p.epsilon))
        return NULL;
    return normalize_from(c, axis, p);
}

static ts_tensor *rms_norm(ts_invocation *c) {
    ts_attribute_int(c, "stash_type", 1);
    ts_normalize_parameters p = {TS_RMS_NORM, ts_attribute_float(c, "epsilon", DEFAULT_EPSILON)};
    return normalize_from(c, ts_attribute_int(c, "axis", -1), p);
}

// Before opset 21, the scale and the bias have an entry for each group, not for each channel.
static ts_tensor *group_norm(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *parts[] = {c->in[1], c->in[2]};
    int64_t groups = ts_attribute_needed_int(c, "num_groups");
    ts_attribute_int(c, "stash_type", 1);
    for (int i = 0; i < 2 && c->opset < 21 && groups > 0 && x->shape.rank > 1; i++) {
        ts_tensor *column = ts_keep(c, ts_reshape(parts[i], TS_SHAPE(groups, 1)));
        if (!(parts[i] = ts_keep(
                  c,
                  ts_flatten(ts_keep(
                      c, ts_broadcast_to(column, TS_SHAPE(groups, x->shape.dims[1] / groups)))))))
            return NULL;
    }
    return ts_group_norm(x, groups, (ts_affine){parts[0], parts[1]},
                         ts_attribute_float(c, "epsilon", DEFAULT_EPSILON));
}

// A vector of zeros stays so.
static ts_tensor *unit_length(ts_invocation *c) {
    ts_temps *t = &c->temps;
    ts_over over = {TS_SHAPE(ts_attribute_int(c, "axis", -1)), true};
    int64_t p = ts_attribute_int(c, "p", 2);
    if (p != 1 && p != 2)
        return ts_fail_null("p must be 1 or 2");
    ts_tensor *length = ts_keep(c, ts_reduce(p == 1 ? TS_REDUCE_sum : TS_REDUCE_sum_squares,
                                             ts_term1(t, TS_OP_abs, c->in[0]), over, TS_NO_DTYPE));
    length = ts_term3(t, TS_OP_where, length, p == 1 ? length : ts_term1(t, TS_OP_sqrt, length),
                      ts_term_of(t, 1));
    return ts_binary(TS_OP_divide, c->in[0], length);
}

static ts_tensor *standardize(ts_invocation *c) {
    ts_temps *t = &c->temps;
    ts_list given = ts_attribute_list(c, "axes");
    ts_shape axes = given.given ? ts_list_shape(c, given) : *TS_SHAPE(0, 2, 3);
    if (c->opset < 9 && ts_attribute_int(c, "across_channels", 0))
        axes = *TS_SHAPE(0, 1, 2, 3);
    ts_tensor *centred =
        ts_term2(t, TS_OP_subtract, c->in[0],
                 ts_keep(c, ts_mean(c->in[0], (ts_over){&axes, true}, TS_NO_DTYPE)));
    if (c->opset < 9 && !ts_attribute_int(c, "normalize_variance", 1))
        return ts_tensor_retain(centred);
    ts_tensor *spread =
        ts_term1(t, TS_OP_sqrt, ts_keep(c, ts_variance(c->in[0], (ts_over){&axes, true}, 0)));
    return ts_binary(
        TS_OP_divide, centred,
        ts_term2(t, TS_OP_add, spread, ts_term_of(t, ts_attribute_float(c, "epsilon", 1e-9))));
}

// The sum over `size` neighbouring channels.
static ts_tensor *sum_nearby(ts_invocation *c, const ts_tensor *x, int64_t size) {
    int64_t before[TS_MAX_RANK] = {0, (size - 1) / 2}, after[TS_MAX_RANK] = {0, size / 2};
    ts_tensor *padded = ts_keep(c, ts_pad(x, before, after, TS_PAD_CONSTANT, NULL));
    ts_tensor *total = padded ? ts_narrow(padded, 1, 0, x->shape.dims[1]) : NULL;
    for (int64_t i = 1; total && i < size; i++) {
        ts_tensor *shifted = ts_narrow(padded, 1, i, x->shape.dims[1]);
        ts_tensor_replace(&total, ts_binary(TS_OP_add, total, shifted));
        ts_tensor_release(shifted);
    }
    return total;
}

static ts_tensor *local_response_norm(ts_invocation *c) {
    int64_t size = ts_attribute_needed_int(c, "size");
    double alpha = ts_attribute_float(c, "alpha", 1e-4), beta = ts_attribute_float(c, "beta", 0.75),
           bias = ts_attribute_float(c, "bias", 1);
    if (c->in[0]->shape.rank < 2 || size < 1)
        return ts_fail_null("it needs an axis of channels and a positive size");
    ts_tensor *x = ts_keep(c, ts_cast(c->in[0], ts_dtype_computed(c->in[0]->dtype)));
    ts_tensor *energy = ts_keep(c, sum_nearby(c, ts_keep(c, ts_unary(TS_OP_square, x)), size));
    ts_tensor *level = ts_keep(c, ts_ternary(TS_OP_multiply_add, energy,
                                             ts_keep(c, ts_weak_float(alpha / (double)size)),
                                             ts_keep(c, ts_weak_float(bias))));
    return ts_cast(
        ts_keep(c, ts_binary(TS_OP_divide, x, ts_keep(c, ts_with_float(TS_OP_power, level, beta)))),
        c->in[0]->dtype);
}

const ts_operator ts_normalize_operators[] = {{"BatchNormalization", 1, 5, 5, batch_norm},
                                              {"GroupNormalization", 18, 3, 3, group_norm},
                                              {"LpNormalization", 1, 1, 1, unit_length},
                                              {"MeanVarianceNormalization", 1, 1, 1, standardize},
                                              {"RMSNormalization", 23, 2, 2, rms_norm},
                                              {"SimplifiedLayerNormalization", 1, 2, 2, rms_norm},
                                              {"InstanceNormalization", 1, 3, 3, instance_norm},
                                              {"LayerNormalization", 1, 2, 3, layer_norm},
                                              {"LogSoftmax", 1, 1, 1, softmax, true},
                                              {"LRN", 1, 1, 1, local_response_norm},
                                              {"Softmax", 1, 1, 1, softmax, false},
                                              {0}};
