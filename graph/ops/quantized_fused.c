// The quantised operators of ONNX Runtime's own domain, which its quantisers write.
#include "graph/ops/quantize.h"
#include "tensor/ops/join.h"
#include "tensor/ops/pool.h"

static ts_tensor *with_bias(ts_invocation *c, const ts_tensor *x, int index) {
    return ts_input(c, index) ? ts_binary(TS_OP_add, x, c->in[index]) : ts_tensor_retain(x);
}

static ts_tensor *centred(ts_temps *t, const ts_tensor *steps, const ts_tensor *zero,
                          ts_dtype dtype) {
    return zero ? ts_term2(t, TS_OP_subtract, ts_term_as(t, steps, dtype), zero)
                : ts_term_as(t, steps, dtype);
}

static ts_tensor *scaled_by(ts_temps *t, const ts_tensor *sums, const ts_tensor *a_scale,
                            const ts_tensor *b_scale) {
    return ts_term2(t, TS_OP_multiply, ts_term_as(t, sums, TS_FLOAT32),
                    ts_term2(t, TS_OP_multiply, a_scale, b_scale));
}

static ts_tensor *dynamic_matmul(ts_invocation *c) {
    ts_temps own = {0}, *t = &c->temps;
    ts_quantized a = ts_quantize_by_range(&own, c->in[0]);
    ts_tensor *factors = ts_term2(t, TS_OP_multiply, a.scale, c->in[2]);
    ts_tensor *y = ts_multiply_int8_to_float(c, (ts_roles){.b = 1, 3}, a.steps, a.zero, factors,
                                             ts_input(c, 4));
    return ts_temps_end(&own, ts_tensor_retain(y));
}

static ts_tensor *matmul_to_float(ts_invocation *c) {
    ts_tensor *factors = ts_term2(&c->temps, TS_OP_multiply, c->in[2], c->in[3]);
    return ts_tensor_retain(ts_multiply_int8_to_float(c, (ts_roles){.b = 1, 5}, c->in[0],
                                                      ts_input(c, 4), factors, ts_input(c, 6)));
}

// Each of these takes an input that is followed by its scale and its zero point.
static ts_tensor *as_floats(ts_invocation *c, ts_temps *t, int index) {
    if (!ts_input(c, index) || !ts_input(c, index + 1))
        return ts_fail_null("input %d or its scale is missing", index);
    const ts_tensor *x = c->in[index];
    ts_quantization q;
    if (ts_integer_layers_for(x) &&
        ts_read_quantization(c->in[index + 1], ts_input(c, index + 2), x->dtype, &q))
        return ts_temp(t, ts_integer_layers_for(x)->dequantize(x, q.scale, q.zero));
    return ts_term2(t, TS_OP_multiply, centred(t, c->in[index], ts_input(c, index + 2), TS_FLOAT32),
                    c->in[index + 1]);
}

static ts_tensor *as_steps(ts_invocation *c, const ts_tensor *y, int scale, ts_dtype dtype) {
    if (!ts_input(c, scale))
        return ts_fail_null("the scale of its output is missing");
    ts_quantization q;
    if (ts_integer_layers_for(y) && y->dtype == TS_FLOAT32 &&
        ts_read_quantization(c->in[scale], ts_input(c, scale + 1), dtype, &q))
        return ts_integer_layers_for(y)->quantize(y, q.scale, ts_byte_form_of(dtype, q.zero));
    return ts_settle(&c->temps, ts_term2(&c->temps, TS_OP_divide, y, c->in[scale]),
                     ts_input(c, scale + 1), dtype, true);
}

static ts_tensor *gemm(ts_invocation *c) {
    enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, BIAS, SCALE, ZERO };
    ts_temps *t = &c->temps;
    const ts_tensor *a =
        ts_attribute_int(c, "transA", 0) ? ts_keep(c, ts_transpose(c->in[A], NULL)) : c->in[A];
    ts_roles roles = {A, A_ZERO, B, B_ZERO, ts_attribute_int(c, "transB", 0)};
    ts_tensor *sums = ts_keep(c, with_bias(c, ts_multiply_int8(c, roles, a, c->in[A_ZERO]), BIAS));
    ts_tensor *y = scaled_by(t, sums,
                             ts_keep(c, ts_with_float(TS_OP_multiply, c->in[A_SCALE],
                                                      ts_attribute_float(c, "alpha", 1))),
                             c->in[B_SCALE]);
    return ts_input(c, ZERO) ? as_steps(c, y, SCALE, c->in[ZERO]->dtype) : ts_tensor_retain(y);
}

// Input number `scale`, and the zero point after it.
static bool read_quantization(const ts_invocation *c, int scale, ts_dtype dtype,
                              ts_quantization *q) {
    return ts_read_quantization(ts_input(c, scale), ts_input(c, scale + 1), dtype, q);
}

static ts_tensor *binary(ts_invocation *c) {
    const ts_tensor *a = c->in[0], *b = ts_input(c, 3);
    ts_quantization first, second, result;
    if (ts_integer_layers_for(a) && ts_integer_layers_for(b) &&
        read_quantization(c, 1, a->dtype, &first) && read_quantization(c, 4, b->dtype, &second) &&
        read_quantization(c, 6, a->dtype, &result)) {
        bool multiplies = ts_variant(c) == TS_OP_multiply;
        ts_combination how = {
            multiplies,
            {{first.zero, first.scale / result.scale},
             {second.zero, multiplies ? second.scale : second.scale / result.scale}},
            ts_byte_form_of(a->dtype, result.zero)};
        return ts_integer_layers_for(a)->combine(a, b, &how);
    }
    ts_tensor *y = ts_term2(&c->temps, (ts_op)ts_variant(c), as_floats(c, &c->temps, 0),
                            as_floats(c, &c->temps, 3));
    return as_steps(c, y, 6, c->in[0]->dtype);
}

static ts_tensor *activation(ts_invocation *c) {
    ts_op op = (ts_op)ts_variant(c);
    ts_tensor *alpha =
        op == TS_OP_leaky_relu ? ts_term_of(&c->temps, ts_attribute_float(c, "alpha", 0.01)) : NULL;
    return as_steps(c, ts_term2(&c->temps, op, as_floats(c, &c->temps, 0), alpha), 3,
                    c->in[0]->dtype);
}

static ts_tensor *average(ts_invocation *c) {
    const ts_tensor *x = as_floats(c, &c->temps, 0);
    bool channels_last = ts_attribute_int(c, "channels_last", 0), global = ts_variant(c);
    ts_pool_parameters p = {.average = true,
                            .count_padding = ts_attribute_int(c, "count_include_pad", 0)};
    ts_window_lists lists = ts_read_window(c, &p.window);
    p.window.ceil_mode = ts_attribute_int(c, "ceil_mode", 0);
    x = channels_last ? ts_keep(c, ts_move_axis(x, -1, 1)) : x;
    if (!x || (global && ts_shape_extend(&lists.size, &x->shape, 2, x->shape.rank)) ||
        ts_window_init(&p.window, &x->shape, &lists))
        return NULL;
    x = ts_keep(c, ts_pool_window(x, p));
    return as_steps(c, channels_last ? ts_keep(c, ts_move_axis(x, 1, -1)) : x, 3, c->in[0]->dtype);
}

static ts_tensor *channels_last_maximum(ts_invocation *c) {
    ts_pool_parameters p = {0};
    ts_window_lists lists = ts_read_window(c, &p.window);
    p.window.ceil_mode = ts_attribute_int(c, "ceil_mode", 0);
    const ts_tensor *x = ts_keep(c, ts_move_axis(c->in[0], -1, 1));
    if (!x || ts_window_init(&p.window, &x->shape, &lists))
        return NULL;
    return ts_move_axis(ts_keep(c, ts_pool_window(x, p)), 1, -1);
}

static ts_tensor *choose(ts_invocation *c) {
    ts_temps *t = &c->temps;
    ts_tensor *y = ts_term3(t, TS_OP_where, c->in[0], as_floats(c, t, 1), as_floats(c, t, 4));
    return as_steps(c, y, 7, c->in[1]->dtype);
}

static ts_tensor *concat(ts_invocation *c) {
    ts_collection *parts =
        ts_collection_in(ts_keep(c, ts_collection_new(TS_SEQUENCE, c->input_count / 3)));
    for (int i = 0; parts && i < parts->count; i++) {
        ts_temps t = {0};
        parts->items[i] = ts_temps_end(&t, ts_tensor_retain(as_floats(c, &t, 2 + 3 * i)));
    }
    return parts ? as_steps(c,
                            ts_keep(c, ts_concat((const ts_tensor *const *)parts->items,
                                                 parts->count, ts_attribute_needed_int(c, "axis"))),
                            0, c->in[2]->dtype)
                 : NULL;
}

// It keeps the opset of the Softmax that it was.
static ts_tensor *softmax(ts_invocation *c) {
    int64_t opset = ts_attribute_needed_int(c, "opset");
    ts_tensor *y = ts_keep(c, ts_softmax_of_opset(c, as_floats(c, &c->temps, 0), opset, false));
    return as_steps(c, y, 3, c->in[0]->dtype);
}

const ts_operator ts_quantized_fused_operators[] = {
    {"com.microsoft.DynamicQuantizeMatMul", 1, 3, 5, dynamic_matmul},
    {"com.microsoft.MatMulIntegerToFloat", 1, 4, 7, matmul_to_float},
    {"com.microsoft.NhwcMaxPool", 1, 1, 1, channels_last_maximum},
    {"com.microsoft.QGemm", 1, 6, 9, gemm},
    {"com.microsoft.QLinearAdd", 1, 2, 8, binary, TS_OP_add},
    {"com.microsoft.QLinearAveragePool", 1, 2, 5, average, false},
    {"com.microsoft.QLinearConcat", 1, 5, TS_MANY, concat},
    {"com.microsoft.QLinearGlobalAveragePool", 1, 2, 5, average, true},
    {"com.microsoft.QLinearLeakyRelu", 1, 2, 5, activation, TS_OP_leaky_relu},
    {"com.microsoft.QLinearMul", 1, 2, 8, binary, TS_OP_multiply},
    {"com.microsoft.QLinearSigmoid", 1, 2, 5, activation, TS_OP_sigmoid},
    {"com.microsoft.QLinearSoftmax", 1, 2, 5, softmax},
    {"com.microsoft.QLinearWhere", 1, 9, 9, choose},
    {0}};
