#include "tensor/ops/map_special.h"

#include "tensor/ops/copy.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/view.h"

static bool is_comparison(ts_op op) {
    return op >= TS_OP_equal && op <= TS_OP_greater_equal;
}

static bool weak_misfit(const ts_tensor *literal, const ts_tensor *other) {
    return literal->weak && literal->dtype == TS_INT64 &&
           !ts_dtype_holds(other->dtype, ts_weak_value(literal));
}

// Whether promotion would lose the answer: uint64 beside a signed integer meets in float64, and a
// literal may lie outside the other operand's dtype.
static bool needs_exact_comparison(const ts_tensor *a, const ts_tensor *b) {
    if (!ts_dtype_is_integer(a->dtype) || !ts_dtype_is_integer(b->dtype))
        return false;
    if (a->weak || b->weak)
        return weak_misfit(a, b) || weak_misfit(b, a);
    return ts_dtype_promote(a->dtype, b->dtype) == TS_FLOAT64;
}

// Where the signed operand is negative it decides the answer, as it would against zero.
static ts_tensor *compare_exactly(ts_op op, const ts_tensor *const *in) {
    ts_temps t = {0};
    if (in[0]->dtype != TS_UINT64 && in[1]->dtype != TS_UINT64)
        return ts_temps_end(&t, ts_binary(op, ts_temp(&t, ts_cast(in[0], TS_INT64)),
                                          ts_temp(&t, ts_cast(in[1], TS_INT64))));
    bool first = in[1]->dtype == TS_UINT64;
    const ts_tensor *sign = in[!first], *zero = ts_temp(&t, ts_weak_integer(0));
    ts_tensor *if_negative = ts_temp(&t, ts_binary(op, first ? sign : zero, first ? zero : sign));
    ts_tensor *otherwise = ts_temp(&t, ts_binary(op, ts_temp(&t, ts_cast(in[0], TS_UINT64)),
                                                 ts_temp(&t, ts_cast(in[1], TS_UINT64))));
    ts_tensor *negative = ts_temp(&t, ts_binary(TS_OP_less, sign, zero));
    return ts_temps_end(&t, ts_ternary(TS_OP_where, negative, if_negative, otherwise));
}

static double weak_number(const ts_tensor *x) {
    if (x->dtype == TS_FLOAT64)
        return *(const double *)(const void *)x->data;
    return x->dtype == TS_INT64 ? (double)ts_weak_value(x) : 0;
}

// pow() is slower and less exact than a product or a root.
ts_op ts_map_simpler(ts_op op, const ts_tensor *const *in) {
    if (op != TS_OP_power || !in[1]->weak || in[0]->weak || !ts_dtype_is_inexact(in[0]->dtype))
        return op;
    if (weak_number(in[1]) == 2)
        return TS_OP_square;
    return weak_number(in[1]) == 0.5 ? TS_OP_sqrt : op;
}

static ts_tensor *simple_power(ts_op op, const ts_tensor *const *in) {
    return ts_unary(ts_map_simpler(op, in), in[0]);
}

// Choosing moves bits, so storage formats need no arithmetic for it.
static ts_tensor *choose_bytes(ts_op op, const ts_tensor *const *in) {
    ts_temps t = {0};
    ts_tensor *bytes =
        ts_temp(&t, ts_ternary(op, in[0], ts_temp(&t, ts_reinterpret(in[1], TS_UINT8)),
                               ts_temp(&t, ts_reinterpret(in[2], TS_UINT8))));
    return ts_temps_end(&t, ts_reinterpret(bytes, in[1]->dtype));
}

// The float32 step gives the direction. Away from zero, the next float has the next bits.
ts_tensor *ts_map_next_half(ts_op op, const ts_tensor *const *in) {
    ts_temps t = {0};
    ts_dtype dtype =
        in[0]->dtype == TS_BFLOAT16 || in[1]->dtype == TS_BFLOAT16 ? TS_BFLOAT16 : TS_FLOAT16;
    ts_tensor *from = ts_temp(&t, ts_cast(ts_temp(&t, ts_cast(in[0], dtype)), TS_FLOAT32));
    ts_tensor *to = ts_temp(&t, ts_cast(ts_temp(&t, ts_cast(in[1], dtype)), TS_FLOAT32));
    ts_tensor *nudged = ts_temp(&t, ts_binary(op, from, to));
    ts_tensor *was = ts_temp(&t, ts_unary(TS_OP_abs, from)),
              *is = ts_temp(&t, ts_unary(TS_OP_abs, nudged));
    ts_tensor *start = ts_temp(&t, ts_cast(nudged, dtype));
    ts_tensor *bits = ts_temp(&t, ts_reinterpret(start, TS_UINT16));
    bits = ts_temp(&t, ts_binary(TS_OP_add, bits, ts_temp(&t, ts_binary(TS_OP_greater, is, was))));
    bits =
        ts_temp(&t, ts_binary(TS_OP_subtract, bits, ts_temp(&t, ts_binary(TS_OP_less, is, was))));
    return ts_temps_end(&t, ts_reinterpret(bits, dtype));
}

ts_map_composite ts_map_special(ts_op op, const ts_tensor *const *in) {
    for (int i = 0; i < ts_ops[op].arity; i++)
        if (in[i]->dtype == TS_DATETIME)
            return ts_map_times;
    if (is_comparison(op) && needs_exact_comparison(in[0], in[1]))
        return compare_exactly;
    if (ts_map_simpler(op, in) != op)
        return simple_power;
    if (op == TS_OP_where && in[1]->dtype == in[2]->dtype &&
        ts_dtype_kind(in[1]->dtype) == TS_KIND_NARROW)
        return choose_bytes;
    return NULL;
}

ts_status ts_map_check_values(ts_op op, const ts_tensor *const *in, ts_dtype dtype) {
    if (op != TS_OP_power || ts_dtype_kind(dtype) != TS_KIND_SIGNED)
        return TS_OK;
    int64_t least, most;
    TS_TRY(ts_integer_range(in[1], &least, &most));
    if (least < 0)
        return ts_fail("an integer to the negative power %" PRId64 " is no integer: use floats",
                       least);
    return TS_OK;
}
