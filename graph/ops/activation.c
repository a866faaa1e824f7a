// Activations that take parameters.
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/normalize.h"

static ts_tensor *with_alpha(ts_invocation *c) {
    ts_op op = (ts_op)ts_variant(c);
    return ts_with_float(op, c->in[0],
                         ts_attribute_float(c, "alpha", op == TS_OP_leaky_relu ? 0.01 : 1));
}

// Before opset 7, a vector of slopes has one for each channel.
static ts_tensor *parametric_relu(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *slopes = c->in[1];
    if (c->opset < 7 && slopes->shape.rank == 1 && slopes->size > 1 && x->shape.rank > 1)
        slopes = ts_keep(c, ts_along_axis(slopes, x, 1));
    return ts_cast(ts_term2(&c->temps, TS_OP_leaky_relu, x, slopes), x->dtype);
}

static ts_tensor *scaled_elu(ts_invocation *c) {
    ts_tensor *y = ts_keep(
        c, ts_with_float(TS_OP_elu, c->in[0], ts_attribute_float(c, "alpha", 1.6732632423543772)));
    return ts_with_float(TS_OP_multiply, y, ts_attribute_float(c, "gamma", 1.0507009873554805));
}

static ts_tensor *continuous_elu(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0], *alpha = ts_term_of(t, ts_attribute_float(c, "alpha", 1));
    ts_tensor *curve = ts_term1(t, TS_OP_expm1, ts_term2(t, TS_OP_divide, x, alpha));
    return ts_ternary(TS_OP_where, ts_term2(t, TS_OP_greater, x, ts_term_of(t, 0)), x,
                      ts_term2(t, TS_OP_multiply, curve, alpha));
}

static ts_tensor *thresholded_relu(ts_invocation *c) {
    ts_tensor *above =
        ts_keep(c, ts_with_float(TS_OP_greater, c->in[0], ts_attribute_float(c, "alpha", 1)));
    return ts_ternary(TS_OP_where, above, c->in[0], ts_term_of(&c->temps, 0));
}

static ts_tensor *shrink(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0], *bias = ts_term_of(t, ts_attribute_float(c, "bias", 0));
    double limit = ts_attribute_float(c, "lambd", 0.5);
    ts_tensor *y = ts_term3(t, TS_OP_where, ts_term2(t, TS_OP_greater, x, ts_term_of(t, limit)),
                            ts_term2(t, TS_OP_subtract, x, bias), ts_term_of(t, 0));
    y = ts_term3(t, TS_OP_where, ts_term2(t, TS_OP_less, x, ts_term_of(t, -limit)),
                 ts_term2(t, TS_OP_add, x, bias), y);
    return ts_cast(y, x->dtype);
}

static ts_tensor *hard_sigmoid(ts_invocation *c) {
    return ts_ternary(TS_OP_hardsigmoid, c->in[0],
                      ts_term_of(&c->temps, ts_attribute_float(c, "alpha", 0.2)),
                      ts_term_of(&c->temps, ts_attribute_float(c, "beta", 0.5)));
}

static ts_tensor *swish_of(ts_invocation *c, const ts_tensor *x, double usual_alpha) {
    double alpha = ts_attribute_float(c, "alpha", usual_alpha);
    if (alpha == 1)
        return ts_unary(TS_OP_silu, x);
    return ts_binary(
        TS_OP_multiply, x,
        ts_term1(&c->temps, TS_OP_sigmoid, ts_keep(c, ts_with_float(TS_OP_multiply, x, alpha))));
}

static ts_tensor *swish(ts_invocation *c) {
    return swish_of(c, c->in[0], 1);
}

static ts_tensor *quick_gelu(ts_invocation *c) {
    return swish_of(c, c->in[0], 1.702);
}

static ts_tensor *gelu_of(ts_invocation *c, const ts_tensor *x) {
    return ts_unary(
        ts_attribute_choice(c, "approximate", "none tanh") ? TS_OP_gelu_tanh : TS_OP_gelu, x);
}

static ts_tensor *gelu(ts_invocation *c) {
    return gelu_of(c, c->in[0]);
}

static ts_tensor *gated(ts_invocation *c) {
    if (!ts_shape_equal(&c->in[0]->shape, &c->in[1]->shape))
        return ts_fail_null("the gate and the value must have one shape");
    const ts_tensor *x = ts_term_as(&c->temps, c->in[0], ts_dtype_computed(c->in[0]->dtype));
    ts_tensor *gate = ts_keep(c, ts_variant(c) ? gelu_of(c, x) : swish_of(c, x, 1));
    return ts_cast(ts_term2(&c->temps, TS_OP_multiply, gate, c->in[1]), c->in[0]->dtype);
}

const ts_operator ts_activation_operators[] = {{"Celu", 12, 1, 1, continuous_elu},
                                               {"Elu", 1, 1, 1, with_alpha, TS_OP_elu},
                                               {"GeGLU", 29, 2, 2, gated, true},
                                               {"Gelu", 20, 1, 1, gelu},
                                               {"HardSigmoid", 1, 1, 1, hard_sigmoid},
                                               {"LeakyRelu", 1, 1, 1, with_alpha, TS_OP_leaky_relu},
                                               {"PRelu", 1, 2, 2, parametric_relu},
                                               {"Selu", 1, 1, 1, scaled_elu},
                                               {"Shrink", 9, 1, 1, shrink},
                                               {"SwiGLU", 28, 2, 2, gated, false},
                                               {"Swish", 24, 1, 1, swish},
                                               {"ThresholdedRelu", 1, 1, 1, thresholded_relu},
                                               {"com.microsoft.QuickGelu", 1, 1, 1, quick_gelu},
                                               {0}};
