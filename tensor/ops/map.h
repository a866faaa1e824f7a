// Elementwise operations, from the rows of ops.def.
//
// TS_KERNEL_MAP: out[0] = op(in[0], ...). The inputs broadcast to the output, and are cast to the
// loop's dtype; an input either is the output or does not overlap it.
#ifndef TS_MAP_H
#define TS_MAP_H

#include "tensor/core/device.h"

typedef enum {
#define OP(name, ...) TS_OP_##name,
#include "tensor/ops/ops.def"
#undef OP
    TS_OP_COUNT
} ts_op;

// How a row turns its operands' promoted dtype into the dtypes of its work and of its result.
typedef enum {
    TS_RULE_SAME,    // unchanged
    TS_RULE_NUMBER,  // unchanged, but bool becomes int8
    TS_RULE_INEXACT, // the smallest float that holds each operand
    TS_RULE_DIVIDE,  // integers become float64
    TS_RULE_COMPARE, // unchanged, and the result is bool
    TS_RULE_LOGIC,   // bool
    TS_RULE_REAL,    // unchanged, and a complex result is real
    TS_RULE_SELECT,  // the first operand is a condition, and takes no part in promotion
} ts_rule;

typedef struct {
    const char *name, *help;
    int arity;
    ts_rule rule;
    bool on_kind[TS_KIND_COMPLEX + 1];
} ts_op_info;

extern const ts_op_info ts_ops[TS_OP_COUNT];

typedef struct {
    ts_op op;
    ts_dtype loop_in, loop_out; // native dtypes, or string
} ts_map_parameters;

// `in` holds as many operands as the row's arity. With `out`, the result is written there, under
// NumPy's same_kind rule, and `out` is returned.
ts_tensor *ts_map(ts_op op, const ts_tensor *const *in, const ts_tensor *out);

ts_tensor *ts_unary(ts_op op, const ts_tensor *a);
ts_tensor *ts_binary(ts_op op, const ts_tensor *a, const ts_tensor *b);
ts_tensor *ts_ternary(ts_op op, const ts_tensor *a, const ts_tensor *b, const ts_tensor *c);

// op(a, b) with `b` a weak scalar.
ts_tensor *ts_with_float(ts_op op, const ts_tensor *a, double b);
ts_tensor *ts_with_integer(ts_op op, const ts_tensor *a, int64_t b);

// NumPy's result_type: the dtype in which the operands meet.
ts_status ts_result_dtype(const ts_tensor *const *in, int count, ts_dtype *dtype);

// Writes a finished `result` to a user's `out`, which must have its shape and a dtype of the same
// kind, and returns `out`.
ts_tensor *ts_deliver(const ts_tensor *result, const ts_tensor *out);

#endif
