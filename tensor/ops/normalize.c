#include "tensor/ops/normalize.h"

#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/map.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/view.h"

static ts_dtype result_dtype(const ts_tensor *x) {
    return ts_dtype_kind(x->dtype) == TS_KIND_FLOAT ? x->dtype : TS_FLOAT64;
}

static ts_status require_real(ts_affine affine) {
    TS_TRY(affine.weight ? ts_dtype_require_real(affine.weight->dtype) : TS_OK);
    return affine.bias ? ts_dtype_require_real(affine.bias->dtype) : TS_OK;
}

static bool has_dtype(ts_affine affine, ts_dtype dtype) {
    return (!affine.weight || affine.weight->dtype == dtype) &&
           (!affine.bias || affine.bias->dtype == dtype);
}

// Gives the kernel's dtype, so that callers round to float16 only once.
static ts_tensor *normalize_rows(const ts_tensor *rows, ts_affine affine,
                                 ts_normalize_parameters p) {
    if (!rows || require_real(affine))
        return NULL;
    if (ts_dtype_kind(rows->dtype) > TS_KIND_FLOAT)
        return ts_fail_null("not defined for %s", ts_dtype_name(rows->dtype));
    ts_temps t = {0};
    ts_dtype dtype =
        ts_device_dtype(ts_tensor_device(rows), TS_KERNEL_NORMALIZE, result_dtype(rows));
    if (!has_dtype(affine, dtype)) // halves would round it
        dtype = ts_dtype_computed(dtype);
    ts_call call = {TS_KERNEL_NORMALIZE, .in = {rows, affine.weight, affine.bias},
                    .parameters = &p};
    for (int i = 0; i < 3; i++)
        if (call.in[i] && !(call.in[i] = ts_temp(&t, ts_arrange(call.in[i], dtype, NULL))))
            return ts_temps_end(&t, NULL);
    return ts_temps_end(&t, ts_call_fill(ts_tensor_new_like(call.in[0], &rows->shape), call));
}

static ts_tensor *softmax(const ts_tensor *x, int64_t axis, bool logarithm) {
    ts_normalize_parameters p = {.kind = logarithm ? TS_LOG_SOFTMAX : TS_SOFTMAX};
    ts_tensor *y = ts_move_axis(x, axis, -1);
    if (ts_tensor_replace(&y, normalize_rows(y, (ts_affine){0}, p)) == TS_OK)
        ts_tensor_replace(&y, ts_cast(y, result_dtype(x)));
    ts_tensor_replace(&y, ts_move_axis(y, -1, axis));
    return y;
}

ts_tensor *ts_softmax(const ts_tensor *x, int64_t axis, bool logarithm) {
    return TS_OPERATION(softmax(x, axis, logarithm), logarithm ? "log_softmax" : "softmax",
                        TS_INPUTS(x), TS_SETTINGS(TS_INTEGER("axis", axis)));
}

static ts_status spread_over_row(ts_temps *t, const ts_tensor **part, const ts_shape *row) {
    if (*part && !(*part = ts_temp(t, ts_broadcast_to(*part, row))))
        return ts_fail_within("the weight or bias does not fit the normalised axes");
    return TS_OK;
}

static ts_tensor *layer_norm(const ts_tensor *x, int64_t axis, ts_affine affine,
                             ts_normalize_parameters p) {
    int at;
    ts_shape row = {0};
    ts_temps t = {0};
    if (!x || ts_shape_axis(&x->shape, axis, &at) ||
        ts_shape_extend(&row, &x->shape, at, x->shape.rank) ||
        spread_over_row(&t, &affine.weight, &row) || spread_over_row(&t, &affine.bias, &row))
        return ts_temps_end(&t, NULL);
    ts_tensor *rows = ts_temp(&t, ts_reshape(x, TS_SHAPE(ts_shape_span(&x->shape, 0, at),
                                                         ts_shape_span(&row, 0, row.rank))));
    ts_tensor *y = ts_temp(&t, ts_reshape(ts_temp(&t, normalize_rows(rows, affine, p)), &x->shape));
    return ts_temps_end(&t, ts_cast(y, result_dtype(x)));
}

ts_tensor *ts_layer_norm(const ts_tensor *x, int64_t axis, ts_affine affine,
                         ts_normalize_parameters p) {
    return TS_OPERATION(layer_norm(x, axis, affine, p),
                        p.kind == TS_RMS_NORM ? "rms_norm" : "layer_norm",
                        TS_INPUTS(x, affine.weight, affine.bias),
                        TS_SETTINGS(TS_INTEGER("axis", axis), TS_NUMBER("epsilon", p.epsilon)));
}

static bool is_dense_like(const ts_tensor *x, const ts_tensor *like, const ts_shape *shape) {
    return x->dtype == like->dtype && ts_tensor_device(x) == ts_tensor_device(like) &&
           ts_shape_equal(&x->shape, shape) && ts_layout_is_contiguous(x);
}

// A tracer must hear of the two operations.
static bool suits_one_kernel(const ts_tensor *x, const ts_tensor *addend, ts_affine affine) {
    const ts_shape *row = TS_SHAPE(ts_length_from_end(x, 1));
    return !ts_is_on_host(x) && !ts_context.tracer && x->shape.rank > 0 &&
           ts_dtype_kind(x->dtype) == TS_KIND_FLOAT &&
           ts_device_dtype(ts_tensor_device(x), TS_KERNEL_NORMALIZE, x->dtype) == x->dtype &&
           ts_layout_is_contiguous(x) && is_dense_like(addend, x, &x->shape) &&
           (!affine.weight || is_dense_like(affine.weight, x, row)) &&
           (!affine.bias || is_dense_like(affine.bias, x, row));
}

ts_tensor *ts_layer_norm_of_sum(const ts_tensor *x, const ts_tensor *addend, ts_affine affine,
                                ts_normalize_parameters p, ts_tensor **sum) {
    if (!x || !addend || !suits_one_kernel(x, addend, affine)) {
        *sum = ts_binary(TS_OP_add, x, addend);
        return ts_layer_norm(*sum, -1, affine, p);
    }
    if (!(*sum = ts_tensor_new_like(x, &x->shape)))
        return NULL;
    ts_call call = {TS_KERNEL_NORMALIZE, {NULL, *sum}, {x, affine.weight, affine.bias, addend}, &p};
    return ts_call_fill(ts_tensor_new_like(x, &x->shape), call);
}

ts_tensor *ts_along_axis(const ts_tensor *vector, const ts_tensor *x, int axis) {
    if (!vector || !x)
        return NULL;
    if (x->shape.rank <= axis || !ts_shape_equal(&vector->shape, TS_SHAPE(x->shape.dims[axis])))
        return ts_fail_null(
            "shape %s does not give one value for each position on axis %d of shape %s",
            ts_shape_format(&vector->shape).text, axis, ts_shape_format(&x->shape).text);
    ts_shape shape = vector->shape;
    while (shape.rank < x->shape.rank - axis)
        shape.dims[shape.rank++] = 1;
    return ts_reshape(vector, &shape);
}

static ts_tensor *apply_to_channels(const ts_tensor *x, ts_affine affine, ts_dtype dtype) {
    if (!x || ts_dtype_require_real(x->dtype) || require_real(affine))
        return NULL;
    ts_temps t = {0};
    const ts_tensor *parts[] = {affine.weight, affine.bias};
    for (int i = 0; i < 2; i++)
        parts[i] = ts_temp(&t, parts[i] ? ts_cast(ts_temp(&t, ts_along_axis(parts[i], x, 1)),
                                                  ts_dtype_computed(dtype))
                                        : ts_weak_integer(1 - i));
    return ts_temps_end(
        &t, ts_cast(ts_temp(&t, ts_ternary(TS_OP_multiply_add, x, parts[0], parts[1])), dtype));
}

// The float64 mean (batch, groups, 1) of each group, from `sums` (batch, channels).
static ts_tensor *group_means(ts_temps *t, ts_tensor *sums, int64_t groups, int64_t length) {
    if (!ts_temp(t, sums))
        return NULL;
    sums = ts_temp(t, ts_reshape(sums, TS_SHAPE(sums->shape.dims[0], groups, -1)));
    sums = ts_temp(t, ts_reduce(TS_REDUCE_sum, sums, (ts_over){TS_SHAPE(2), true}, TS_FLOAT64));
    return ts_temp(t, ts_with_float(TS_OP_divide, sums, (double)length));
}

// One number for each group, or (batch, groups, channels of a group), as float32 that spreads over
// `x`.
static ts_tensor *over_pixels(ts_temps *t, const ts_tensor *values, const ts_tensor *x) {
    if (!values)
        return NULL;
    const int64_t *dims = x->shape.dims, groups = values->shape.dims[1];
    values = ts_temp(t, ts_broadcast_to(values, TS_SHAPE(dims[0], groups, dims[1] / groups)));
    values = ts_temp(t, ts_arrange(values, TS_FLOAT32, NULL));
    return ts_temp(t, ts_reshape(values, TS_SHAPE(dims[0], dims[1], 1)));
}

// Rows of groups would take a transposed copy, and the next convolution another one back.
static ts_tensor *standardize_channels_last(const ts_tensor *x, int64_t groups, ts_affine affine,
                                            double epsilon) {
    const int64_t length = ts_shape_span(&x->shape, 1, x->shape.rank) / groups;
    const ts_over pixels = {TS_SHAPE(2)};
    ts_temps t = {0};
    const ts_tensor *flat =
        ts_temp(&t, ts_reshape(x, TS_SHAPE(x->shape.dims[0], x->shape.dims[1], -1)));
    ts_tensor *sums = ts_reduce(TS_REDUCE_sum, flat, pixels, TS_NO_DTYPE);
    ts_tensor *mean = over_pixels(&t, group_means(&t, sums, groups, length), x);
    ts_tensor *centred = ts_temp(&t, ts_binary(TS_OP_subtract, flat, mean));
    ts_tensor *squares = ts_reduce(TS_REDUCE_sum_squares, centred, pixels, TS_NO_DTYPE);
    ts_tensor *variance =
        ts_temp(&t, ts_with_float(TS_OP_add, group_means(&t, squares, groups, length), epsilon));
    const ts_tensor *scale = over_pixels(&t, ts_temp(&t, ts_unary(TS_OP_rsqrt, variance)), x);
    if (affine.weight)
        scale = ts_temp(&t, ts_binary(TS_OP_multiply, scale,
                                      ts_temp(&t, ts_along_axis(affine.weight, flat, 1))));
    const ts_tensor *shift =
        ts_temp(&t, affine.bias ? ts_along_axis(affine.bias, flat, 1) : ts_weak_integer(0));
    ts_tensor *y = ts_temp(
        &t, ts_map(TS_OP_multiply_add, (const ts_tensor *[]){centred, scale, shift}, centred));
    return ts_temps_end(&t, ts_reshape(y, &x->shape));
}

static bool is_large_and_channels_last(const ts_tensor *x, ts_affine affine) {
    enum { LEAST_CHANNELS = 16, LEAST_SIZE = 1 << 15 };
    int order[TS_MAX_RANK];
    ts_layout_channels_last(x->shape.rank, order);
    return x->dtype == TS_FLOAT32 && ts_is_on_host(x) && x->size >= LEAST_SIZE &&
           x->shape.dims[1] >= LEAST_CHANNELS && ts_layout_is_ordered(x, order) &&
           !ts_layout_is_contiguous(x) && (!affine.weight || affine.weight->dtype == TS_FLOAT32) &&
           (!affine.bias || affine.bias->dtype == TS_FLOAT32);
}

static ts_tensor *group_norm(const ts_tensor *x, int64_t groups, ts_affine affine, double epsilon) {
    if (!x)
        return NULL;
    if (x->shape.rank < 2 || groups < 1 || x->shape.dims[1] % groups)
        return ts_fail_null("cannot split the channels of shape %s into %" PRId64 " groups",
                            ts_shape_format(&x->shape).text, groups);
    if (is_large_and_channels_last(x, affine))
        return standardize_channels_last(x, groups, affine, epsilon);
    ts_temps t = {0};
    int64_t length = ts_shape_span(&x->shape, 1, x->shape.rank) / groups;
    ts_tensor *y = ts_temp(&t, ts_reshape(x, TS_SHAPE(x->shape.dims[0], groups, length)));
    if (ts_dtype_kind(x->dtype) == TS_KIND_FLOAT) // so that halves are rounded only once
        y = ts_temp(&t, ts_cast(y, ts_dtype_computed(x->dtype)));
    y = ts_temp(
        &t, normalize_rows(y, (ts_affine){0}, (ts_normalize_parameters){TS_LAYER_NORM, epsilon}));
    return ts_temps_end(
        &t, apply_to_channels(ts_temp(&t, ts_reshape(y, &x->shape)), affine, result_dtype(x)));
}

ts_tensor *ts_group_norm(const ts_tensor *x, int64_t groups, ts_affine affine, double epsilon) {
    return TS_OPERATION(group_norm(x, groups, affine, epsilon), "group_norm",
                        TS_INPUTS(x, affine.weight, affine.bias),
                        TS_SETTINGS(TS_INTEGER("groups", groups), TS_NUMBER("epsilon", epsilon)));
}

ts_status ts_batch_norm_fold(const ts_tensor *mean, const ts_tensor *variance, ts_affine affine,
                             double epsilon, ts_tensor **scale, ts_tensor **shift) {
    ts_temps t = {0};
    ts_tensor *spread =
        ts_temp(&t, ts_with_float(TS_OP_add, ts_temp(&t, ts_cast(variance, TS_FLOAT64)), epsilon));
    const ts_tensor *weight = affine.weight ? affine.weight : ts_temp(&t, ts_weak_integer(1));
    const ts_tensor *bias = affine.bias ? affine.bias : ts_temp(&t, ts_weak_integer(0));
    *scale = ts_binary(TS_OP_divide, weight, ts_temp(&t, ts_unary(TS_OP_sqrt, spread)));
    *shift = ts_binary(TS_OP_subtract, bias, ts_temp(&t, ts_binary(TS_OP_multiply, mean, *scale)));
    if (!*shift)
        ts_tensor_replace(scale, NULL);
    return ts_temps_end_status(&t, *shift ? TS_OK : TS_FAILED);
}

static ts_tensor *batch_norm(const ts_tensor *x, const ts_tensor *mean, const ts_tensor *variance,
                             ts_affine affine, double epsilon) {
    ts_tensor *scale, *shift;
    if (!x || ts_batch_norm_fold(mean, variance, affine, epsilon, &scale, &shift))
        return NULL;
    ts_tensor *y = apply_to_channels(x, (ts_affine){scale, shift}, result_dtype(x));
    ts_tensor_release(scale);
    ts_tensor_release(shift);
    return y;
}

ts_tensor *ts_batch_norm(const ts_tensor *x, const ts_tensor *mean, const ts_tensor *variance,
                         ts_affine affine, double epsilon) {
    return TS_OPERATION(batch_norm(x, mean, variance, affine, epsilon), "batch_norm",
                        TS_INPUTS(x, mean, variance, affine.weight, affine.bias),
                        TS_SETTINGS(TS_NUMBER("epsilon", epsilon)));
}
