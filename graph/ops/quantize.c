// Quantised operators. Products of integers are exact: in int32 with packed weights, and else in
// float64.
#include "graph/ops/quantize.h"

#include <math.h>

#include "tensor/core/narrow.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/integer.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/reduce.h"

static bool is_integral(ts_dtype dtype) {
    return ts_dtype_is_integer(dtype) || (dtype >= TS_INT4 && dtype <= TS_UINT2);
}

static bool is_byte(const ts_tensor *x) {
    return x->dtype == TS_INT8 || x->dtype == TS_UINT8;
}

// A scale or a zero point, as it applies to `x`: one for all, for each entry of an axis, or for
// each block along it.
static ts_tensor *spread(ts_invocation *c, const ts_tensor *parameter, const ts_tensor *x,
                         ts_dtype dtype) {
    int64_t given = ts_attribute_int(c, "axis", 1), block = ts_attribute_int(c, "block_size", 0);
    parameter = ts_term_as(&c->temps, parameter, dtype);
    int axis;
    if (parameter && parameter->size == 1)
        return ts_keep(c, ts_reshape(parameter, TS_SCALAR_SHAPE));
    if (ts_shape_axis(&x->shape, given, &axis))
        return NULL;
    if (block < 1)
        return ts_keep(c, ts_along_axis(parameter, x, axis));
    ts_tensor *blocks = ts_keep(
        c, ts_with_integer(TS_OP_floor_divide,
                           ts_keep(c, ts_positions(ts_host(), x->shape.dims[axis])), block));
    return ts_keep(c, ts_take(parameter, blocks, axis));
}

// One step of a chain, which is run as one kernel when that is worth it.
static ts_tensor *chained(ts_temps *t, ts_op op, const ts_tensor *a, const ts_tensor *b,
                          const ts_tensor *c) {
    enum { WORTH_A_CHAIN = 1 << 12 };
    const ts_tensor *in[] = {a, b, c};
    if (!a || (ts_ops[op].arity > 1 && !b) || (ts_ops[op].arity > 2 && !c))
        return NULL;
    return ts_temp(t, a->deferred || a->size >= WORTH_A_CHAIN ? ts_map_deferred(op, in)
                                                              : ts_map(op, in, NULL));
}

static ts_tensor *cast_chained(ts_temps *t, const ts_tensor *x, ts_dtype dtype) {
    return x ? ts_temp(t, ts_cast_deferred(x, dtype)) : NULL;
}

static ts_tensor *computed(const ts_tensor *x) {
    return x && ts_deferred_run(x) == TS_OK ? ts_tensor_retain(x) : NULL;
}

ts_tensor *ts_settle(ts_temps *t, const ts_tensor *scaled, const ts_tensor *zero, ts_dtype dtype,
                     bool saturate) {
    bool is_narrow = ts_dtype_kind(dtype) == TS_KIND_NARROW,
         is_signed = ts_dtype_kind(dtype) == TS_KIND_SIGNED || dtype == TS_INT4 || dtype == TS_INT2;
    double most =
        is_narrow ? ts_narrow_largest(dtype) : ldexp(1, 8 * ts_dtype_size(dtype) - is_signed) - 1;
    double least = -most;
    if (is_integral(dtype))
        least = is_signed ? -most - 1 : 0;
    const ts_tensor *y =
        cast_chained(t, scaled, ts_dtype_size(dtype) > 2 ? TS_FLOAT64 : TS_FLOAT32);
    y = is_integral(dtype) ? chained(t, TS_OP_rint, y, NULL, NULL) : y;
    y = zero ? chained(t, TS_OP_add, y, zero, NULL) : y;
    if (saturate || is_integral(dtype))
        y = chained(t, TS_OP_clip, y, ts_term_of(t, least), ts_term_of(t, most));
    return computed(cast_chained(t, y, dtype));
}

static ts_tensor *quantize(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *zero = ts_input(c, 2);
    ts_dtype dtype = ts_attribute_dtype(c, "output_dtype", zero ? zero->dtype : TS_UINT8),
             precision = ts_attribute_dtype(c, "precision",
                                            ts_dtype_is_inexact(c->in[1]->dtype) ? c->in[1]->dtype
                                                                                 : TS_FLOAT32);
    if (zero && !(zero = spread(c, zero, x, TS_FLOAT32)))
        return NULL;
    ts_tensor *scaled = chained(&c->temps, TS_OP_divide, ts_term_as(&c->temps, x, precision),
                                spread(c, c->in[1], x, precision), NULL);
    return ts_settle(&c->temps, scaled, zero, dtype, ts_attribute_int(c, "saturate", 1));
}

static ts_tensor *dequantize(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0];
    ts_dtype dtype = ts_dtype_is_inexact(c->in[1]->dtype) ? c->in[1]->dtype : TS_FLOAT32;
    const ts_tensor *steps =
        is_byte(x) ? x : ts_term_as(t, x, TS_FLOAT32); // a byte promotes to that
    if (ts_input(c, 2))
        steps = chained(t, TS_OP_subtract, steps, spread(c, c->in[2], x, TS_FLOAT32), NULL);
    steps = chained(t, TS_OP_multiply, steps, spread(c, c->in[1], x, TS_FLOAT32), NULL);
    return computed(cast_chained(t, steps, ts_attribute_dtype(c, "output_dtype", dtype)));
}

// The range always has zero in it. All zeros get a scale of 1, as in ONNX Runtime.
ts_quantized ts_quantize_by_range(ts_temps *t, const ts_tensor *x) {
    const ts_tensor *zero = ts_term_of(t, 0);
    const ts_tensor *seen =
        x->size ? x : ts_temp(t, ts_zeros(ts_tensor_device(x), x->dtype, TS_SHAPE(1)));
    ts_tensor *most =
        ts_term2(t, TS_OP_maximum,
                 ts_temp(t, ts_reduce(TS_REDUCE_max, seen, (ts_over){0}, TS_NO_DTYPE)), zero);
    ts_tensor *least =
        ts_term2(t, TS_OP_minimum,
                 ts_temp(t, ts_reduce(TS_REDUCE_min, seen, (ts_over){0}, TS_NO_DTYPE)), zero);
    ts_tensor *scale =
        ts_term2(t, TS_OP_divide, ts_term2(t, TS_OP_subtract, most, least), ts_term_of(t, 255));
    scale = ts_term3(t, TS_OP_where, scale, scale, ts_term_of(t, 1));
    ts_tensor *point = ts_temp(
        t, ts_settle(t, ts_term2(t, TS_OP_divide, ts_term1(t, TS_OP_negative, least), scale), NULL,
                     TS_UINT8, true));
    return (ts_quantized){point ? ts_temp(t, ts_settle(t, chained(t, TS_OP_divide, x, scale, NULL),
                                                       point, TS_UINT8, true))
                                : NULL,
                          scale, point};
}

static ts_tensor *quantize_dynamically(ts_invocation *c) {
    ts_quantized q = ts_quantize_by_range(&c->temps, c->in[0]);
    return ts_give(c, 1, q.scale) || ts_give(c, 2, q.zero) ? NULL : ts_tensor_retain(q.steps);
}

// A parameter with an entry for each place on `axis` of `x`, or one that already broadcasts.
static const ts_tensor *along(ts_invocation *c, const ts_tensor *parameter, const ts_tensor *x,
                              int axis) {
    if (!parameter || !x || parameter->shape.rank != 1)
        return parameter;
    return ts_keep(c, parameter->size == 1 ? ts_reshape(parameter, TS_SCALAR_SHAPE)
                                           : ts_along_axis(parameter, x, TS_MAX(axis, 0)));
}

static ts_tensor *centred(ts_invocation *c, const ts_tensor *x, const ts_tensor *zero, int axis,
                          ts_dtype dtype) {
    x = zero && is_byte(x) ? x : ts_term_as(&c->temps, x, dtype);
    return zero ? ts_term2(&c->temps, TS_OP_subtract, x,
                           ts_term_as(&c->temps, along(c, zero, x, axis), dtype))
                : (ts_tensor *)x;
}

static const ts_roles PLAIN = {0, 2, 1, 3}, SCALED = {0, 2, 3, 5};

// Whether the weights can be packed. Their results lie along `axis`.
static bool suit_packing(const ts_invocation *c, ts_roles r, const ts_tensor *a,
                         const ts_tensor *a_zero, int axis) {
    const ts_tensor *b = c->in[r.b], *zero = ts_input(c, r.b_zero);
    uint32_t needed = 1u << r.b | (zero ? 1u << r.b_zero : 0);
    return c->fusion.kept && (c->fusion.constants & needed) == needed && a && is_byte(a) &&
           is_byte(b) && (!a_zero || a_zero->dtype == a->dtype) && b->shape.rank > 1 &&
           b->size > 0 && b->size / b->shape.dims[axis] <= TS_INT8_DEPTH &&
           (!zero || (zero->dtype == b->dtype && zero->shape.rank <= 1 &&
                      (zero->size == 1 || zero->size == b->shape.dims[axis])));
}

// With 0 groups, for a matrix.
static ts_packed *packed_weights(ts_invocation *c, ts_roles r, const ts_tensor *b, int64_t groups) {
    const ts_tensor *zero = ts_input(c, r.b_zero);
    if (!*c->fusion.kept) {
        *c->fusion.kept =
            ts_packed_base(groups ? c->device->packer->integers->pack_filters(b, zero, groups)
                                  : c->device->packer->integers->pack_matrix(b, zero));
        ts_constant_page_out(b);
    }
    return (ts_packed *)*c->fusion.kept;
}

ts_tensor *ts_multiply_int8(ts_invocation *c, ts_roles r, const ts_tensor *a,
                            const ts_tensor *a_zero) {
    const ts_tensor *b = r.transposes ? ts_keep(c, ts_transpose(c->in[r.b], NULL)) : c->in[r.b];
    if (!a || !b)
        return NULL;
    if (b->shape.rank != 2 || !suit_packing(c, r, a, a_zero, !r.transposes))
        return ts_keep(
            c, ts_matmul(centred(c, a, a_zero, a->shape.rank - 2, TS_FLOAT64),
                         centred(c, b, ts_input(c, r.b_zero), b->shape.rank - 1, TS_FLOAT64)));
    ts_packed *packed = packed_weights(c, r, b, 0);
    return packed ? ts_keep(c, ts_packed_product(centred(c, a, a_zero, a->shape.rank - 2, TS_INT16),
                                                 packed, (ts_finish){0}))
                  : NULL;
}

static ts_tensor *multiply_integers(ts_invocation *c, ts_roles r) {
    return ts_multiply_int8(c, r, c->in[r.a], ts_input(c, r.a_zero));
}

static ts_tensor *convolve_integers(ts_invocation *c, ts_roles r, const ts_tensor *x) {
    const ts_tensor *x_zero = ts_input(c, r.a_zero), *weights = c->in[r.b];
    int64_t groups = ts_attribute_int(c, "group", 1);
    c->fusion.prepared = NULL; // unless they are packed, the weights are made anew each time
    if (!suit_packing(c, r, x, x_zero, 0) || groups < 1 || weights->shape.dims[0] % groups)
        return ts_keep(c, ts_convolve(c, centred(c, x, x_zero, 1, TS_FLOAT64),
                                      centred(c, weights, ts_input(c, r.b_zero), 0, TS_FLOAT64),
                                      NULL, NULL));
    if (!(c->fusion.packed = packed_weights(c, r, weights, groups)))
        return NULL;
    return ts_keep(c, ts_convolve(c, centred(c, x, x_zero, 1, TS_INT16), weights, NULL, NULL));
}

static ts_tensor *matmul_integer(ts_invocation *c) {
    return ts_cast(multiply_integers(c, PLAIN), TS_INT32);
}

static ts_tensor *conv_integer(ts_invocation *c) {
    return ts_cast(convolve_integers(c, PLAIN, c->in[0]), TS_INT32);
}

enum { A_SCALE = 1, B_SCALE = 4, SCALE = 6, ZERO, BIAS };

static ts_tensor *factor_of(ts_invocation *c, const ts_tensor *sums, int a_axis, int b_axis) {
    ts_temps *t = &c->temps;
    ts_tensor *factor = ts_term2(t, TS_OP_multiply,
                                 ts_term_as(t, along(c, c->in[A_SCALE], sums, a_axis), TS_FLOAT32),
                                 along(c, c->in[B_SCALE], sums, b_axis));
    return ts_term2(t, TS_OP_divide, factor, along(c, c->in[SCALE], sums, a_axis));
}

static ts_tensor *requantize(ts_invocation *c, const ts_tensor *sums, int a_axis, int b_axis) {
    ts_temps *t = &c->temps;
    const ts_tensor *factor = factor_of(c, sums, a_axis, b_axis);
    const ts_tensor *zero = ts_term_as(t, along(c, c->in[ZERO], sums, a_axis), TS_FLOAT32);
    return zero
               ? ts_settle(
                     t, chained(t, TS_OP_multiply, cast_chained(t, sums, TS_FLOAT32), factor, NULL),
                     zero, c->in[ZERO]->dtype, true)
               : NULL;
}

static ts_tensor *matmul_quantized(ts_invocation *c) {
    ts_tensor *sums = multiply_integers(c, SCALED);
    return sums ? requantize(c, sums, sums->shape.rank - 2, sums->shape.rank - 1) : NULL;
}

static ts_tensor *convolve_steps(ts_invocation *c, const ts_tensor *x) {
    const ts_tensor *sums = convolve_integers(c, SCALED, x), *bias = ts_input(c, BIAS),
                    *zero = c->in[ZERO];
    if (sums && c->fusion.packed && sums->size && zero->size == 1 && is_byte(zero) &&
        c->in[A_SCALE]->size == 1)
        return c->device->packer->integers->requantize(sums, bias, factor_of(c, sums, 1, 1), zero);
    if (bias)
        sums = chained(&c->temps, TS_OP_add, sums, ts_keep(c, ts_along_axis(bias, sums, 1)), NULL);
    return requantize(c, sums, 1, 1);
}

// ONNX Runtime's own form may have its channels last.
static ts_tensor *conv_quantized(ts_invocation *c) {
    if (!ts_variant(c) || !ts_attribute_int(c, "channels_last", 0))
        return convolve_steps(c, c->in[0]);
    const ts_tensor *x = ts_keep(c, ts_move_axis(c->in[0], -1, 1));
    return x ? ts_move_axis(ts_keep(c, convolve_steps(c, x)), 1, -1) : NULL;
}

const ts_operator ts_quantize_operators[] = {
    {"ConvInteger", 10, 2, 4, conv_integer},
    {"DequantizeLinear", 10, 2, 3, dequantize},
    {"DynamicQuantizeLinear", 11, 1, 1, quantize_dynamically},
    {"MatMulInteger", 10, 2, 4, matmul_integer},
    {"QLinearConv", 10, 8, 9, conv_quantized},
    {"QLinearMatMul", 10, 8, 8, matmul_quantized},
    {"QuantizeLinear", 10, 2, 3, quantize},
    {"com.microsoft.DequantizeLinear", 1, 2, 3, dequantize},
    {"com.microsoft.QLinearConv", 1, 8, 9, conv_quantized, true},
    {"com.microsoft.QuantizeLinear", 1, 2, 3, quantize},
    {0}};
