// Operators that reduce or order along axes.
#include "tensor/ops/reduce.h"

#include <math.h>

#include "graph/ops/operator.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/map.h"
#include "tensor/ops/sort.h"
#include "tensor/ops/view.h"

typedef enum { SUM, PRODUCT, MAX, MIN, MEAN, SUM_SQUARE, L1, L2, LOG_SUM, LOG_SUM_EXP } reduction;

static ts_tensor *sum(const ts_tensor *x, ts_over over) {
    return ts_reduce(TS_REDUCE_sum, x, over, TS_NO_DTYPE);
}

// What ONNX gives for the largest or the smallest of nothing.
static ts_tensor *extreme_of_none(ts_invocation *c, const ts_tensor *x, ts_over over,
                                  bool largest) {
    int unused = 64 - 8 * ts_dtype_size(x->dtype);
    bool is_signed = ts_dtype_kind(x->dtype) == TS_KIND_SIGNED;
    ts_tensor *value;
    if (ts_dtype_is_inexact(x->dtype))
        value = ts_weak_float(largest ? -INFINITY : INFINITY);
    else if (is_signed)
        value = ts_weak_integer((largest ? INT64_MIN : INT64_MAX) >> unused);
    else
        value = ts_weak_integer(largest ? 0 : -1);
    const ts_tensor *filler = ts_keep(c, ts_cast(ts_keep(c, value), x->dtype)),
                    *like = ts_keep(c, sum(x, over));
    return filler && like ? ts_full(ts_tensor_device(x), x->dtype, &like->shape, filler) : NULL;
}

static ts_tensor *extreme(ts_invocation *c, const ts_tensor *x, ts_over over, bool largest) {
    if (x && x->size == 0)
        return extreme_of_none(c, x, over, largest);
    return ts_reduce(largest ? TS_REDUCE_max : TS_REDUCE_min, x, over, TS_NO_DTYPE);
}

static ts_tensor *log_sum_exp(ts_invocation *c, const ts_tensor *x, ts_over over) {
    ts_tensor *peak = ts_keep(c, extreme(c, x, (ts_over){over.axes, true}, true));
    peak = ts_keep(c, ts_ternary(TS_OP_where, ts_keep(c, ts_unary(TS_OP_isfinite, peak)), peak,
                                 ts_keep(c, ts_weak_integer(0))));
    ts_tensor *total = ts_keep(
        c,
        sum(ts_keep(c, ts_unary(TS_OP_exp, ts_keep(c, ts_binary(TS_OP_subtract, x, peak)))), over));
    return total ? ts_binary(TS_OP_add, ts_keep(c, ts_unary(TS_OP_log, total)),
                             ts_keep(c, ts_reshape(peak, &total->shape)))
                 : NULL;
}

static ts_tensor *reduce_over(ts_invocation *c, const ts_tensor *x, ts_over over) {
    switch ((reduction)ts_variant(c)) {
    case SUM:
        return sum(x, over);
    case PRODUCT:
        return ts_reduce(TS_REDUCE_prod, x, over, TS_NO_DTYPE);
    case MAX:
    case MIN:
        return extreme(c, x, over, ts_variant(c) == MAX);
    case MEAN:
        return ts_mean(x, over, TS_NO_DTYPE);
    case SUM_SQUARE:
        return ts_reduce(TS_REDUCE_sum_squares, x, over, TS_NO_DTYPE);
    case L1:
        return sum(ts_keep(c, ts_unary(TS_OP_abs, x)), over);
    case L2:
        return ts_unary(TS_OP_sqrt,
                        ts_keep(c, ts_reduce(TS_REDUCE_sum_squares, x, over, TS_NO_DTYPE)));
    case LOG_SUM:
        return ts_unary(TS_OP_log, ts_keep(c, sum(x, over)));
    default:
        return log_sum_exp(
            c, ts_dtype_is_inexact(c->in[0]->dtype) ? x : ts_keep(c, ts_cast(x, TS_FLOAT64)), over);
    }
}

static ts_tensor *reduce(ts_invocation *c) {
    ts_shape axes = ts_list_shape(c, ts_moved_list(c, "axes", ts_variant(c) == SUM ? 13 : 18, 1));
    bool all = !ts_attribute_int(c, "noop_with_empty_axes", 0) && axes.rank == 0;
    ts_over over = {all ? NULL : &axes, ts_attribute_int(c, "keepdims", 1)};
    const ts_tensor *x = ts_variant(c) >= L2
                             ? ts_keep(c, ts_cast(c->in[0], ts_dtype_computed(c->in[0]->dtype)))
                             : c->in[0];
    return ts_cast(ts_keep(c, reduce_over(c, x, over)), c->in[0]->dtype);
}

static ts_tensor *extreme_position(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    bool keepdims = ts_attribute_int(c, "keepdims", 1),
         last = ts_attribute_int(c, "select_last_index", 0);
    int axis;
    if (ts_shape_axis(&x->shape, ts_attribute_int(c, "axis", 0), &axis))
        return NULL;
    if (!last)
        return ts_extreme_position(x, axis, ts_variant(c) == MAX, keepdims);
    ts_tensor *reversed =
        ts_keep(c, ts_slice_axis(x, axis, (ts_slice){TS_SLICE_OPEN, TS_SLICE_OPEN, -1}));
    ts_tensor *from_end =
        ts_keep(c, ts_extreme_position(reversed, axis, ts_variant(c) == MAX, keepdims));
    return ts_binary(TS_OP_subtract, ts_keep(c, ts_weak_integer(x->shape.dims[axis] - 1)),
                     from_end);
}

static ts_shape spatial_axes(const ts_tensor *x) {
    ts_shape axes = {0};
    for (int i = 2; i < x->shape.rank; i++)
        axes.dims[axes.rank++] = i;
    return axes;
}

static ts_tensor *global_pool(ts_invocation *c) {
    ts_shape axes = spatial_axes(c->in[0]);
    return reduce_over(c, c->in[0], (ts_over){&axes, true});
}

static ts_tensor *global_norm_pool(ts_invocation *c) {
    double p = (double)ts_attribute_int(c, "p", 2);
    ts_shape axes = spatial_axes(c->in[0]);
    ts_tensor *powers =
        ts_keep(c, ts_with_float(TS_OP_power, ts_keep(c, ts_unary(TS_OP_abs, c->in[0])), p));
    return ts_with_float(TS_OP_power, ts_keep(c, sum(powers, (ts_over){&axes, true})), 1 / p);
}

// Running sums or products, which may leave out their own element, and may run backwards.
static ts_tensor *accumulate(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    ts_slice order = {TS_SLICE_OPEN, TS_SLICE_OPEN, ts_attribute_int(c, "reverse", 0) ? -1 : 1};
    bool exclusive = ts_attribute_int(c, "exclusive", 0), multiplies = ts_variant(c) == PRODUCT;
    int axis;
    if (ts_shape_axis(&x->shape, ts_input_int(c, 1, 0), &axis))
        return NULL;
    ts_tensor *y = ts_keep(c, ts_slice_axis(x, axis, order));
    if (exclusive && x->size) {
        int64_t before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0};
        before[axis] = 1;
        after[axis] = -1;
        y = ts_keep(
            c, ts_pad(y, before, after, TS_PAD_CONSTANT, ts_keep(c, ts_weak_integer(multiplies))));
    }
    return ts_slice_axis(
        ts_keep(c, ts_scan(multiplies ? TS_REDUCE_prod : TS_REDUCE_sum, y, axis, x->dtype)), axis,
        order);
}

// Each round adds in what lies twice as far back as in the one before.
static ts_tensor *running_log_sum_exp(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    int axis;
    if (ts_shape_axis(&x->shape, ts_attribute_int(c, "axis", 0), &axis))
        return NULL;
    ts_tensor *y = ts_cast(x, TS_FLOAT64), *nothing = ts_keep(c, ts_weak_float(-INFINITY));
    for (int64_t reach = 1; y && reach < x->shape.dims[axis]; reach *= 2) {
        int64_t before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0};
        before[axis] = reach;
        after[axis] = -reach;
        ts_tensor *earlier = ts_pad(y, before, after, TS_PAD_CONSTANT, nothing);
        ts_tensor_replace(&y, ts_binary(TS_OP_logaddexp, y, earlier));
        ts_tensor_release(earlier);
    }
    return ts_cast(ts_keep(c, y), x->dtype);
}

static ts_tensor *top(ts_invocation *c) {
    int64_t k = c->opset < 10 ? ts_attribute_needed_int(c, "k") : ts_input_int(c, 1, -1),
            axis = ts_attribute_int(c, "axis", -1);
    ts_attribute_int(c, "sorted", 1); // they always are
    ts_tensor *positions =
        ts_keep(c, ts_top_positions(c->in[0], k, axis, ts_attribute_int(c, "largest", 1)));
    return ts_give(c, 1, positions) ? NULL : ts_take_along_axis(c->in[0], positions, axis);
}

const ts_operator ts_reduce_operators[] = {
    {"ArgMax", 1, 1, 1, extreme_position, MAX},
    {"ArgMin", 1, 1, 1, extreme_position, MIN},
    {"GlobalAveragePool", 1, 1, 1, global_pool, MEAN},
    {"CumProd", 26, 2, 2, accumulate, PRODUCT, 1},
    {"CumSum", 11, 2, 2, accumulate, SUM, 1},
    {"GlobalLpPool", 2, 1, 1, global_norm_pool},
    {"GlobalMaxPool", 1, 1, 1, global_pool, MAX},
    {"LogCumSumExp", 29, 1, 1, running_log_sum_exp},
    {"ReduceL1", 1, 1, 2, reduce, L1, .data_inputs = 1},
    {"ReduceL2", 1, 1, 2, reduce, L2, .data_inputs = 1},
    {"ReduceLogSum", 1, 1, 2, reduce, LOG_SUM, .data_inputs = 1},
    {"ReduceLogSumExp", 1, 1, 2, reduce, LOG_SUM_EXP, .data_inputs = 1},
    {"ReduceMax", 1, 1, 2, reduce, MAX, .data_inputs = 1},
    {"ReduceMean", 1, 1, 2, reduce, MEAN, .data_inputs = 1},
    {"ReduceMin", 1, 1, 2, reduce, MIN, .data_inputs = 1},
    {"ReduceProd", 1, 1, 2, reduce, PRODUCT, .data_inputs = 1},
    {"ReduceSum", 1, 1, 2, reduce, SUM, .data_inputs = 1},
    {"ReduceSumSquare", 1, 1, 2, reduce, SUM_SQUARE, .data_inputs = 1},
    {"TopK", 1, 1, 2, top, .data_inputs = 1},
    {0}};
