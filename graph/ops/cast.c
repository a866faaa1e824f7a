// Operators that change the dtype.
#include <math.h>

#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/core/narrow.h"

static ts_tensor *bit_cast(ts_invocation *c) {
    ts_dtype dtype;
    if (ts_onnx_dtype(ts_attribute_needed_int(c, "to"), &dtype))
        return NULL;
    return ts_dtype_size(dtype) == ts_dtype_size(c->in[0]->dtype)
               ? ts_reinterpret(c->in[0], dtype)
               : ts_fail_null("%s has another width", ts_dtype_name(dtype));
}

// A plain cast gives the nearest power of two, which is then moved a step if that was the wrong
// way.
static ts_tensor *power_of_two(ts_temps *t, const ts_tensor *x, int rounding, bool saturate) {
    enum { UP, DOWN, NEAREST };
    x = ts_term1(t, TS_OP_abs, ts_term_as(t, x, TS_FLOAT64));
    ts_tensor *inside = ts_term3(t, TS_OP_clip, x, ts_term_of(t, 0x1p-127), ts_term_of(t, 0x1p127));
    ts_tensor *y = ts_term_as(t, ts_term_as(t, inside, TS_FLOAT8_E8M0FNU), TS_FLOAT64);
    if (rounding != NEAREST)
        y = ts_term3(t, TS_OP_where,
                     ts_term2(t, rounding == UP ? TS_OP_less : TS_OP_greater, y, inside),
                     ts_term2(t, TS_OP_multiply, y, ts_term_of(t, rounding == UP ? 2 : 0.5)), y);
    return saturate ? y
                    : ts_term3(t, TS_OP_where, ts_term2(t, TS_OP_equal, x, inside), y,
                               ts_term_of(t, NAN));
}

static ts_tensor *cast_to(ts_invocation *c, ts_dtype dtype) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0];
    bool saturate = ts_attribute_int(c, "saturate", 1);
    int rounding = ts_attribute_choice(c, "round_mode", "up down nearest");
    if (dtype == TS_FLOAT8_E8M0FNU)
        x = power_of_two(t, x, rounding, saturate);
    if (saturate && dtype >= TS_FLOAT8_E4M3FN && dtype <= TS_FLOAT8_E5M2FNUZ) {
        double largest = ts_narrow_largest(dtype);
        x = ts_term3(t, TS_OP_clip, ts_term_as(t, x, TS_FLOAT64), ts_term_of(t, -largest),
                     ts_term_of(t, largest));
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

const ts_operator ts_cast_operators[] = {{"BitCast", 26, 1, 1, bit_cast},
                                         {"Cast", 6, 1, 1, cast},
                                         {"CastLike", 15, 2, 2, cast_like, .data_inputs = 1},
                                         {0}};
