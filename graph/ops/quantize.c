// Quantising and dequantising.
#include "graph/ops/quantize.h"

#include <math.h>

#include "tensor/core/narrow.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/reduce.h"

static bool is_integral(ts_dtype dtype) {
    return ts_dtype_is_integer(dtype) || (dtype >= TS_INT4 && dtype <= TS_UINT2);
}

const ts_integer_layers *ts_integer_layers_for(const ts_tensor *x) {
    const ts_packer *packer = x ? ts_tensor_device(x)->packer : NULL;
    return packer ? packer->integers : NULL;
}

bool ts_read_quantization(const ts_tensor *scale, const ts_tensor *zero, ts_dtype dtype,
                          ts_quantization *q) {
    *q = (ts_quantization){0};
    if (!scale || !ts_dtype_is_byte(dtype) || scale->dtype != TS_FLOAT32 || scale->size != 1 ||
        !ts_is_on_host(scale) || ts_read(scale, TS_FLOAT32, &q->scale))
        return false;
    return !zero || (zero->dtype == dtype && zero->size == 1 && ts_is_on_host(zero) &&
                     ts_read(zero, TS_INT32, &q->zero) == TS_OK);
}

// Whether the device has a kernel for the node, which has one scale for all of its input.
static bool has_one_scale(ts_invocation *c, ts_dtype dtype, ts_quantization *q) {
    ts_attribute_int(c, "axis", 1);
    ts_attribute_int(c, "block_size", 0);
    return ts_integer_layers_for(c->in[0]) &&
           ts_read_quantization(c->in[1], ts_input(c, 2), dtype, q);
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

ts_tensor *ts_chained(ts_temps *t, ts_op op, const ts_tensor *a, const ts_tensor *b,
                      const ts_tensor *c) {
    enum { WORTH_A_CHAIN = 1 << 12 };
    const ts_tensor *in[] = {a, b, c};
    if (!a || (ts_ops[op].arity > 1 && !b) || (ts_ops[op].arity > 2 && !c))
        return NULL;
    return ts_temp(t, a->deferred || a->size >= WORTH_A_CHAIN ? ts_map_deferred(op, in)
                                                              : ts_map(op, in, NULL));
}

ts_tensor *ts_cast_chained(ts_temps *t, const ts_tensor *x, ts_dtype dtype) {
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
        ts_cast_chained(t, scaled, ts_dtype_size(dtype) > 2 ? TS_FLOAT64 : TS_FLOAT32);
    y = is_integral(dtype) ? ts_chained(t, TS_OP_rint, y, NULL, NULL) : y;
    y = zero ? ts_chained(t, TS_OP_add, y, zero, NULL) : y;
    if (saturate || is_integral(dtype))
        y = ts_chained(t, TS_OP_clip, y, ts_term_of(t, least), ts_term_of(t, most));
    return computed(ts_cast_chained(t, y, dtype));
}

static ts_tensor *quantize(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *zero = ts_input(c, 2);
    ts_dtype dtype = ts_attribute_dtype(c, "output_dtype", zero ? zero->dtype : TS_UINT8),
             precision = ts_attribute_dtype(c, "precision",
                                            ts_dtype_is_inexact(c->in[1]->dtype) ? c->in[1]->dtype
                                                                                 : TS_FLOAT32);
    bool saturate = ts_attribute_int(c, "saturate", 1);
    ts_quantization q;
    if (x->dtype == TS_FLOAT32 && precision == TS_FLOAT32 && has_one_scale(c, dtype, &q))
        return ts_integer_layers_for(x)->quantize(x, q.scale, ts_byte_form_of(dtype, q.zero));
    if (zero && !(zero = spread(c, zero, x, TS_FLOAT32)))
        return NULL;
    ts_tensor *scaled = ts_chained(&c->temps, TS_OP_divide, ts_term_as(&c->temps, x, precision),
                                   spread(c, c->in[1], x, precision), NULL);
    return ts_settle(&c->temps, scaled, zero, dtype, saturate);
}

static ts_tensor *dequantize(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0];
    ts_dtype dtype = ts_dtype_is_inexact(c->in[1]->dtype) ? c->in[1]->dtype : TS_FLOAT32;
    dtype = ts_attribute_dtype(c, "output_dtype", dtype);
    ts_quantization q;
    if (dtype == TS_FLOAT32 && has_one_scale(c, x->dtype, &q))
        return ts_integer_layers_for(x)->dequantize(x, q.scale, q.zero);
    const ts_tensor *steps =
        ts_dtype_is_byte(x->dtype) ? x : ts_term_as(t, x, TS_FLOAT32); // a byte promotes to that
    if (ts_input(c, 2))
        steps = ts_chained(t, TS_OP_subtract, steps, spread(c, c->in[2], x, TS_FLOAT32), NULL);
    steps = ts_chained(t, TS_OP_multiply, steps, spread(c, c->in[1], x, TS_FLOAT32), NULL);
    return computed(ts_cast_chained(t, steps, dtype));
}

static ts_quantized quantize_by_kernel(ts_temps *t, const ts_tensor *x, float least, float most) {
    float scale = (most - least) / UINT8_MAX;
    if (scale == 0)
        scale = 1;
    uint8_t zero = (uint8_t)fminf(rintf(-least / scale), UINT8_MAX);
    ts_quantized q = {.scale = ts_temp(t, ts_tensor_from(TS_FLOAT32, TS_SCALAR_SHAPE, &scale)),
                      .zero = ts_temp(t, ts_tensor_from(TS_UINT8, TS_SCALAR_SHAPE, &zero))};
    if (q.scale && q.zero)
        q.steps = ts_temp(
            t, ts_integer_layers_for(x)->quantize(x, scale, ts_byte_form_of(TS_UINT8, zero)));
    return q;
}

// The range always has zero in it. All zeros get a scale of 1, as in ONNX Runtime.
ts_quantized ts_quantize_by_range(ts_temps *t, const ts_tensor *x) {
    if (x->dtype == TS_FLOAT32 && ts_integer_layers_for(x) &&
        ts_integer_layers_for(x)->find_range) {
        float low, high;
        if (ts_integer_layers_for(x)->find_range(x, &low, &high))
            return (ts_quantized){0};
        if (isfinite(high - low))
            return quantize_by_kernel(t, x, low, high);
    }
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
    return (ts_quantized){point
                              ? ts_temp(t, ts_settle(t, ts_chained(t, TS_OP_divide, x, scale, NULL),
                                                     point, TS_UINT8, true))
                              : NULL,
                          scale, point};
}

static ts_tensor *quantize_dynamically(ts_invocation *c) {
    ts_quantized q = ts_quantize_by_range(&c->temps, c->in[0]);
    return ts_give(c, 1, q.scale) || ts_give(c, 2, q.zero) ? NULL : ts_tensor_retain(q.steps);
}

const ts_operator ts_quantize_operators[] = {
    {"DequantizeLinear", 10, 2, 3, dequantize},
    {"DynamicQuantizeLinear", 11, 1, 1, quantize_dynamically},
    {"QuantizeLinear", 10, 2, 3, quantize},
    {"com.microsoft.DequantizeLinear", 1, 2, 3, dequantize},
    {"com.microsoft.QuantizeLinear", 1, 2, 3, quantize},
    {0}};
