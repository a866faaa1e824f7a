// Operators that work element by element.
#include <float.h>
#include <math.h>

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

// A chain begins where floats are too many for the nearest cache, or are on a card.
static bool begins_chain(const ts_invocation *c, const ts_tensor *x) {
    enum { WORTH_A_CHAIN = 1 << 14 };
    bool is_half = ts_device_takes_halves(c->device, TS_KERNEL_MATMUL, x->dtype);
    return c->fusion.defers && (x->dtype == TS_FLOAT32 || is_half) &&
           ts_tensor_device(x) == c->device &&
           (!ts_device_is_host(c->device) || x->size >= WORTH_A_CHAIN);
}

static ts_tensor *apply(const ts_invocation *c, ts_op op, const ts_tensor *const *in) {
    bool chains = false;
    for (int i = 0; i < ts_ops[op].arity; i++) {
        if (!in[i])
            return NULL;
        chains |= in[i]->deferred || begins_chain(c, in[i]);
    }
    ts_tensor *y = chains ? ts_map_deferred(op, in) : ts_map(op, in, NULL);
    return y && !c->fusion.defers ? ts_tensor_checked(y, ts_deferred_run(y)) : y;
}

static ts_tensor *unary(ts_invocation *c) {
    return apply(c, (ts_op)ts_variant(c), c->in);
}

// NumPy would promote, and so hide a fault in the model.
static bool same_dtypes(ts_invocation *c, int first) {
    for (int i = first + 1; i < c->input_count; i++)
        if (c->in[i] && c->in[i]->dtype != c->in[first]->dtype)
            ts_refuse(c, "its inputs must have one dtype");
    return !c->failed;
}

// Before opset 7, the second input's axes start at `axis` of the first.
static const ts_tensor *second(ts_invocation *c) {
    const ts_tensor *x = c->in[1];
    if (c->opset >= 7)
        return x;
    int rank = c->in[0]->shape.rank;
    int64_t axis = ts_attribute_int(c, "axis", rank - x->shape.rank);
    ts_shape shape = x->shape;
    if (!ts_attribute_int(c, "broadcast", 0))
        return x;
    if (axis < 0 || axis > rank - shape.rank)
        return ts_fail_null("the second input does not fit at axis %" PRId64, axis);
    while (axis + shape.rank < rank)
        shape.dims[shape.rank++] = 1;
    return ts_keep(c, ts_reshape(x, &shape));
}

static ts_tensor *binary(ts_invocation *c) {
    return same_dtypes(c, 0)
               ? apply(c, (ts_op)ts_variant(c), (const ts_tensor *[]){c->in[0], second(c)})
               : NULL;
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
    const ts_tensor *divisor = same_dtypes(c, 0) ? second(c) : NULL;
    if (!divisor || ts_deferred_run(c->in[0]) || ts_deferred_run(divisor))
        return NULL;
    ts_tensor *rest = ts_keep(c, ts_binary(TS_OP_fmod, c->in[0], divisor));
    return ts_binary(TS_OP_floor_divide, ts_keep(c, ts_binary(TS_OP_subtract, c->in[0], rest)),
                     divisor);
}

static ts_tensor *modulo(ts_invocation *c) {
    ts_op op = ts_attribute_int(c, "fmod", 0) ? TS_OP_fmod : TS_OP_remainder;
    return same_dtypes(c, 0) ? ts_binary(op, c->in[0], c->in[1]) : NULL;
}

static ts_tensor *power(ts_invocation *c) {
    const ts_tensor *base = c->in[0], *exponent = second(c);
    if (!exponent || ts_deferred_run(exponent))
        return NULL;
    if (!ts_dtype_is_inexact(base->dtype))
        return ts_deferred_run(base)
                   ? NULL
                   : ts_cast(ts_keep(c, ts_binary(TS_OP_power, base, exponent)), base->dtype);
    double number = 0;
    bool squares = exponent->size == 1 && exponent->shape.rank <= base->shape.rank &&
                   ts_is_on_host(exponent) && ts_dtype_kind(exponent->dtype) <= TS_KIND_FLOAT &&
                   ts_read(exponent, TS_FLOAT64, &number) == TS_OK && number == 2;
    return squares
               ? apply(c, TS_OP_square, &base)
               : apply(c, TS_OP_power,
                       (const ts_tensor *[]){base, ts_term_as(&c->temps, exponent, base->dtype)});
}

static ts_tensor *shift(ts_invocation *c) {
    if (!ts_attribute(c, "direction", TS_ATTRIBUTE_STRING))
        ts_refuse(c, "the attribute 'direction' is missing");
    ts_op op =
        ts_attribute_choice(c, "direction", "LEFT RIGHT") ? TS_OP_right_shift : TS_OP_left_shift;
    return same_dtypes(c, 0) ? ts_binary(op, c->in[0], c->in[1]) : NULL;
}

static ts_tensor *where(ts_invocation *c) {
    return same_dtypes(c, 1) ? apply(c, TS_OP_where, c->in) : NULL;
}

static ts_tensor *is_infinite(ts_invocation *c) {
    bool negative = ts_attribute_int(c, "detect_negative", 1),
         positive = ts_attribute_int(c, "detect_positive", 1);
    if (negative && positive)
        return ts_unary(TS_OP_isinf, c->in[0]);
    if (!negative && !positive) // nothing equals NaN
        return ts_with_float(TS_OP_equal, c->in[0], NAN);
    return ts_with_float(TS_OP_equal, c->in[0], positive ? INFINITY : -INFINITY);
}

static ts_tensor *clip_between(const ts_tensor *x, const ts_tensor *least, const ts_tensor *most) {
    if (least && most)
        return ts_ternary(TS_OP_clip, x, least, most);
    if (least)
        return ts_binary(TS_OP_maximum, x, least);
    return most ? ts_binary(TS_OP_minimum, x, most) : ts_tensor_retain(x);
}

static ts_tensor *clip(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    if (c->opset < 11)
        return ts_ternary(TS_OP_clip, x,
                          ts_term_of(&c->temps, ts_attribute_float(c, "min", -FLT_MAX)),
                          ts_term_of(&c->temps, ts_attribute_float(c, "max", FLT_MAX)));
    ts_tensor *y = same_dtypes(c, 0) ? clip_between(x, ts_input(c, 1), ts_input(c, 2)) : NULL;
    // Exporters also write a limit as a list of one, which adds no axis.
    return x->shape.rank ? y : ts_reshape(ts_keep(c, y), TS_SCALAR_SHAPE);
}

#define UNARY(name, since, op) \
    { name, since, 1, 1, unary, TS_OP_##op, .traits = TS_CHAINS }
#define BINARY(name, since, op) \
    { name, since, 2, 2, binary, TS_OP_##op, .traits = TS_CHAINS }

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
    {"BitShift", 11, 2, 2, shift},
    {"Clip", 1, 1, 3, clip},
    {"Div", 1, 2, 2, divide, TS_OP_divide, .traits = TS_CHAINS},
    {"IsInf", 10, 1, 1, is_infinite},
    {"Max", 1, 1, TS_MANY, variadic, TS_OP_maximum},
    {"Mean", 1, 1, TS_MANY, mean, TS_OP_add},
    {"Min", 1, 1, TS_MANY, variadic, TS_OP_minimum},
    {"Mod", 10, 2, 2, modulo},
    {"Pow", 1, 2, 2, power, .traits = TS_CHAINS},
    {"Sum", 1, 1, TS_MANY, variadic, TS_OP_add},
    {"Where", 9, 3, 3, where, .traits = TS_CHAINS},
    {0}};
