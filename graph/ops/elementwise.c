// Operators that work element by element.
#include <float.h>
#include <math.h>
#include <string.h>

#include "graph/operator.h"
#include "graph/ops/terms.h"
#include "tensor/copy.h"
#include "tensor/map.h"
#include "tensor/narrow.h"
#include "tensor/view.h"

static ts_tensor *unary(ts_invocation *c) {
    return ts_unary((ts_op)ts_variant(c), c->in[0]);
}

// NumPy would promote, and so hide a fault in the model.
static bool same_dtypes(ts_invocation *c, int first) {
    for (int i = first + 1; i < c->input_count; i++)
        if (c->in[i] && c->in[i]->dtype != c->in[first]->dtype)
            ts_refuse(c, "its inputs must have one dtype");
    return !c->failed;
}

static ts_tensor *binary(ts_invocation *c) {
    return same_dtypes(c, 0) ? ts_binary((ts_op)ts_variant(c), c->in[0], c->in[1]) : NULL;
}

static ts_tensor *variadic(ts_invocation *c) {
    ts_tensor *result = same_dtypes(c, 0) ? ts_tensor_retain(c->in[0]) : NULL;
    for (int i = 1; i < c->input_count; i++)
        ts_tensor_replace(&result, ts_binary((ts_op)ts_variant(c), result, c->in[i]));
    return result;
}

static ts_tensor *mean(ts_invocation *c) {
    return ts_with_integer(TS_OP_divide, ts_keep(c, variadic(c)), c->input_count);
}

// Integers round toward zero.
static ts_tensor *divide(ts_invocation *c) {
    if (!ts_dtype_is_integer(c->in[0]->dtype))
        return binary(c);
    ts_tensor *rest =
        same_dtypes(c, 0) ? ts_keep(c, ts_binary(TS_OP_fmod, c->in[0], c->in[1])) : NULL;
    return ts_binary(TS_OP_floor_divide, ts_keep(c, ts_binary(TS_OP_subtract, c->in[0], rest)),
                     c->in[1]);
}

static ts_tensor *modulo(ts_invocation *c) {
    ts_op op = ts_attribute_int(c, "fmod", 0) ? TS_OP_fmod : TS_OP_remainder;
    return same_dtypes(c, 0) ? ts_binary(op, c->in[0], c->in[1]) : NULL;
}

static ts_tensor *power(ts_invocation *c) {
    const ts_tensor *base = c->in[0], *exponent = c->in[1];
    if (ts_dtype_is_inexact(base->dtype))
        exponent = ts_keep(c, ts_cast(exponent, base->dtype));
    return ts_cast(ts_keep(c, ts_binary(TS_OP_power, base, exponent)), base->dtype);
}

static ts_tensor *shift(ts_invocation *c) {
    const char *direction = ts_attribute_string(c, "direction", "");
    if (strcmp(direction, "LEFT") != 0 && strcmp(direction, "RIGHT") != 0)
        ts_refuse(c, "the direction must be LEFT or RIGHT, not '%s'", direction);
    return same_dtypes(c, 0) ? ts_binary(*direction == 'L' ? TS_OP_left_shift : TS_OP_right_shift,
                                         c->in[0], c->in[1])
                             : NULL;
}

static ts_tensor *where(ts_invocation *c) {
    return same_dtypes(c, 1) ? ts_map(TS_OP_where, c->in, NULL) : NULL;
}

static ts_tensor *is_infinite(ts_invocation *c) {
    bool negative = ts_attribute_int(c, "detect_negative", 1),
         positive = ts_attribute_int(c, "detect_positive", 1);
    if (negative && positive)
        return ts_unary(TS_OP_isinf, c->in[0]);
    return ts_with_float(TS_OP_equal, c->in[0], positive ? INFINITY : negative ? -INFINITY : NAN);
}

static ts_tensor *clip(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *least = ts_input(c, 1), *most = ts_input(c, 2);
    if (c->opset < 11)
        return ts_ternary(TS_OP_clip, x,
                          ts_term_of(&c->temps, ts_attribute_float(c, "min", -FLT_MAX)),
                          ts_term_of(&c->temps, ts_attribute_float(c, "max", FLT_MAX)));
    if (!same_dtypes(c, 0))
        return NULL;
    if (least && most)
        return ts_ternary(TS_OP_clip, x, least, most);
    return least  ? ts_binary(TS_OP_maximum, x, least)
           : most ? ts_binary(TS_OP_minimum, x, most)
                  : ts_tensor_retain(x);
}

static ts_tensor *with_alpha(ts_invocation *c) {
    ts_op op = (ts_op)ts_variant(c);
    return ts_with_float(op, c->in[0],
                         ts_attribute_float(c, "alpha", op == TS_OP_leaky_relu ? 0.01 : 1));
}

static ts_tensor *parametric_relu(ts_invocation *c) {
    return ts_cast(ts_keep(c, binary(c)), c->in[0]->dtype);
}

static ts_tensor *scaled_elu(ts_invocation *c) {
    ts_tensor *y = ts_keep(
        c, ts_with_float(TS_OP_elu, c->in[0], ts_attribute_float(c, "alpha", 1.6732632423543772)));
    return ts_with_float(TS_OP_multiply, y, ts_attribute_float(c, "gamma", 1.0507009873554805));
}

static ts_tensor *continuous_elu(ts_invocation *c) {
    double alpha = ts_attribute_float(c, "alpha", 1);
    ts_tensor *y = ts_keep(
        c, ts_with_float(TS_OP_elu, ts_keep(c, ts_with_float(TS_OP_divide, c->in[0], alpha)), 1));
    return ts_with_float(TS_OP_multiply, y, alpha);
}

static ts_tensor *thresholded_relu(ts_invocation *c) {
    ts_tensor *above =
        ts_keep(c, ts_with_float(TS_OP_greater, c->in[0], ts_attribute_float(c, "alpha", 1)));
    return ts_ternary(TS_OP_where, above, c->in[0], ts_term_of(&c->temps, 0));
}

static ts_tensor *shrink(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0];
    ts_tensor *beyond = ts_term2(t, TS_OP_greater, ts_term1(t, TS_OP_abs, x),
                                 ts_term_of(&c->temps, ts_attribute_float(c, "lambd", 0.5)));
    ts_tensor *pull = ts_term2(t, TS_OP_multiply, ts_term1(t, TS_OP_sign, x),
                               ts_term_of(&c->temps, ts_attribute_float(c, "bias", 0)));
    return ts_cast(ts_term3(t, TS_OP_where, beyond, ts_term2(t, TS_OP_subtract, x, pull),
                            ts_term_of(&c->temps, 0)),
                   x->dtype);
}

static ts_tensor *swish(ts_invocation *c) {
    double alpha = ts_attribute_float(c, "alpha", 1);
    if (alpha == 1)
        return ts_unary(TS_OP_silu, c->in[0]);
    return ts_binary(TS_OP_multiply, c->in[0],
                     ts_term1(&c->temps, TS_OP_sigmoid,
                              ts_keep(c, ts_with_float(TS_OP_multiply, c->in[0], alpha))));
}

static ts_tensor *bit_cast(ts_invocation *c) {
    ts_dtype dtype;
    if (ts_onnx_dtype(ts_attribute_needed_int(c, "to"), &dtype))
        return NULL;
    return ts_dtype_size(dtype) == ts_dtype_size(c->in[0]->dtype)
               ? ts_reinterpret(c->in[0], dtype)
               : ts_fail_null("%s has another width", ts_dtype_name(dtype));
}

static ts_tensor *hard_sigmoid(ts_invocation *c) {
    return ts_ternary(TS_OP_hardsigmoid, c->in[0],
                      ts_term_of(&c->temps, ts_attribute_float(c, "alpha", 0.2)),
                      ts_term_of(&c->temps, ts_attribute_float(c, "beta", 0.5)));
}

static ts_tensor *gelu(ts_invocation *c) {
    const char *form = ts_attribute_string(c, "approximate", "none");
    if (strcmp(form, "none") != 0 && strcmp(form, "tanh") != 0)
        ts_refuse(c, "approximate must be none or tanh, not '%s'", form);
    return ts_unary(*form == 't' ? TS_OP_gelu_tanh : TS_OP_gelu, c->in[0]);
}

static ts_tensor *cast_to(ts_invocation *c, ts_dtype dtype) {
    const ts_tensor *x = c->in[0];
    bool saturate = ts_attribute_int(c, "saturate", 1);
    if (dtype == TS_FLOAT8_E8M0FNU)
        return ts_fail_null("casts to %s are not supported", ts_dtype_name(dtype));
    if (saturate && dtype >= TS_FLOAT8_E4M3FN && dtype <= TS_FLOAT8_E5M2FNUZ) {
        double largest = ts_narrow_largest(dtype);
        x = ts_keep(c, ts_ternary(TS_OP_clip, ts_keep(c, ts_cast(x, TS_FLOAT64)),
                                  ts_term_of(&c->temps, -largest), ts_term_of(&c->temps, largest)));
    }
    return ts_cast(x, dtype);
}

static ts_tensor *cast(ts_invocation *c) {
    ts_dtype dtype;
    return ts_onnx_dtype(ts_attribute_needed_int(c, "to"), &dtype) ? NULL : cast_to(c, dtype);
}

static ts_tensor *cast_like(ts_invocation *c) {
    return cast_to(c, c->in[1]->dtype);
}

#define UNARY(name, since, op) \
    { name, since, 1, 1, unary, TS_OP_##op }
#define BINARY(name, since, op) \
    { name, since, 2, 2, binary, TS_OP_##op }

const ts_operator ts_elementwise_operators[] = {
    UNARY("Abs", 1, abs),
    UNARY("Acos", 7, arccos),
    UNARY("Acosh", 9, arccosh),
    UNARY("Asin", 7, arcsin),
    UNARY("Asinh", 9, arcsinh),
    UNARY("Atan", 7, arctan),
    UNARY("Atanh", 9, arctanh),
    UNARY("BitwiseNot", 18, invert),
    UNARY("Ceil", 1, ceil),
    UNARY("Cos", 7, cos),
    UNARY("Cosh", 9, cosh),
    UNARY("Erf", 9, erf),
    UNARY("Exp", 1, exp),
    UNARY("Expm1", 29, expm1),
    UNARY("Floor", 1, floor),
    UNARY("HardSwish", 14, hardswish),
    UNARY("IsNaN", 9, isnan),
    UNARY("Log", 1, log),
    UNARY("Log1p", 29, log1p),
    UNARY("Mish", 18, mish),
    UNARY("Neg", 1, negative),
    UNARY("Not", 1, logical_not),
    UNARY("Reciprocal", 1, reciprocal),
    UNARY("Relu", 1, relu),
    UNARY("Round", 11, rint),
    UNARY("Sigmoid", 1, sigmoid),
    UNARY("Sign", 9, sign),
    UNARY("Sin", 7, sin),
    UNARY("Sinh", 9, sinh),
    UNARY("Softplus", 1, softplus),
    UNARY("Softsign", 1, softsign),
    UNARY("Sqrt", 1, sqrt),
    UNARY("Tan", 7, tan),
    UNARY("Tanh", 1, tanh),
    BINARY("Add", 1, add),
    BINARY("And", 1, logical_and),
    BINARY("BitwiseAnd", 18, bitwise_and),
    BINARY("BitwiseOr", 18, bitwise_or),
    BINARY("BitwiseXor", 18, bitwise_xor),
    BINARY("Equal", 1, equal),
    BINARY("Greater", 1, greater),
    BINARY("GreaterOrEqual", 12, greater_equal),
    BINARY("Less", 1, less),
    BINARY("LessOrEqual", 12, less_equal),
    BINARY("Mul", 1, multiply),
    BINARY("Or", 1, logical_or),
    BINARY("Sub", 1, subtract),
    BINARY("Xor", 1, logical_xor),
    {"BitCast", 26, 1, 1, bit_cast},
    {"BitShift", 11, 2, 2, shift},
    {"Cast", 6, 1, 1, cast},
    {"CastLike", 15, 2, 2, cast_like, .data_inputs = 1},
    {"Celu", 12, 1, 1, continuous_elu},
    {"Clip", 1, 1, 3, clip},
    {"Div", 1, 2, 2, divide, TS_OP_divide},
    {"Elu", 1, 1, 1, with_alpha, TS_OP_elu},
    {"Gelu", 20, 1, 1, gelu},
    {"HardSigmoid", 1, 1, 1, hard_sigmoid},
    {"IsInf", 10, 1, 1, is_infinite},
    {"LeakyRelu", 1, 1, 1, with_alpha, TS_OP_leaky_relu},
    {"Max", 1, 1, TS_MANY, variadic, TS_OP_maximum},
    {"Mean", 1, 1, TS_MANY, mean, TS_OP_add},
    {"Min", 1, 1, TS_MANY, variadic, TS_OP_minimum},
    {"Mod", 10, 2, 2, modulo},
    {"Pow", 1, 2, 2, power},
    {"PRelu", 7, 2, 2, parametric_relu, TS_OP_leaky_relu},
    {"Selu", 6, 1, 1, scaled_elu},
    {"Shrink", 9, 1, 1, shrink},
    {"Swish", 24, 1, 1, swish},
    {"Sum", 1, 1, TS_MANY, variadic, TS_OP_add},
    {"ThresholdedRelu", 10, 1, 1, thresholded_relu},
    {"Where", 9, 3, 3, where},
    {0}};
