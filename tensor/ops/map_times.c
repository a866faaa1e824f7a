// Elementwise operations on times, built from those on their int64 counts. NaT acts as NaN does.
#include <math.h>

#include "tensor/ops/convert.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/map_special.h"
#include "tensor/ops/view.h"

typedef struct {
    ts_temps temps;
    ts_calendar calendar;
} scope;

static ts_tensor *keep(scope *s, ts_tensor *x) {
    return ts_temp(&s->temps, x);
}

// Text beside a time is read as a time.
static ts_tensor *counts_of(scope *s, const ts_tensor *x) {
    if (x->dtype == TS_STRING)
        x = keep(s, ts_convert_text(x, TS_DATETIME, s->calendar));
    if (!x || ts_calendar_require_comparable(s->calendar, x->calendar))
        return NULL;
    return keep(s, ts_reinterpret(x, TS_INT64));
}

static ts_tensor *times_of(const scope *s, const ts_tensor *counts) {
    ts_tensor *times = ts_reinterpret(counts, TS_DATETIME);
    if (times)
        times->calendar = (uint8_t)s->calendar;
    return times;
}

static ts_tensor *missing(scope *s, const ts_tensor *counts) {
    return keep(s, ts_with_integer(TS_OP_equal, counts, TS_NOT_A_TIME));
}

static ts_tensor *either(scope *s, const ts_tensor *a, const ts_tensor *b) {
    return keep(s, ts_binary(TS_OP_logical_or, a, b));
}

static ts_tensor *shift(scope *s, ts_op op, const ts_tensor *time, const ts_tensor *seconds) {
    ts_tensor *counts = counts_of(s, time), *wide = keep(s, ts_cast(seconds, TS_FLOAT64));
    ts_tensor *micro =
        keep(s, ts_unary(TS_OP_rint, keep(s, ts_with_float(TS_OP_multiply, wide, TS_SECOND))));
    ts_tensor *moved = keep(s, ts_binary(op, counts, keep(s, ts_cast(micro, TS_INT64))));
    // What leaves the dtype's range of some 290,000 years is missing, and does not wrap.
    ts_tensor *reach = keep(s, ts_unary(TS_OP_abs, keep(s, ts_binary(op, counts, micro))));
    ts_tensor *beyond =
        keep(s, ts_unary(TS_OP_logical_not, keep(s, ts_with_float(TS_OP_less, reach, 9.2e18))));
    return times_of(s, keep(s, ts_ternary(TS_OP_where, either(s, missing(s, counts), beyond),
                                          keep(s, ts_weak_integer(TS_NOT_A_TIME)), moved)));
}

static ts_tensor *between(scope *s, ts_op op, const ts_tensor *first, const ts_tensor *second) {
    ts_tensor *a = counts_of(s, first), *b = a ? counts_of(s, second) : NULL;
    ts_tensor *unknown = either(s, missing(s, a), missing(s, b));
    ts_tensor *plain = keep(s, ts_binary(op, a, b));
    if (op == TS_OP_subtract)
        return ts_ternary(TS_OP_where, unknown, keep(s, ts_weak_float(NAN)),
                          keep(s, ts_with_float(TS_OP_divide, plain, TS_SECOND)));
    if (op == TS_OP_maximum || op == TS_OP_minimum)
        return times_of(s, keep(s, ts_ternary(TS_OP_where, unknown,
                                              keep(s, ts_weak_integer(TS_NOT_A_TIME)), plain)));
    if (op == TS_OP_not_equal)
        return ts_binary(TS_OP_logical_or, plain, unknown);
    return ts_binary(TS_OP_logical_and, plain, keep(s, ts_unary(TS_OP_logical_not, unknown)));
}

static bool is_time(const ts_tensor *x) {
    return x->dtype == TS_DATETIME || x->dtype == TS_STRING;
}

static bool is_seconds(const ts_tensor *x) {
    return ts_dtype_is_integer(x->dtype) || ts_dtype_kind(x->dtype) == TS_KIND_FLOAT;
}

static ts_tensor *dispatch(scope *s, ts_op op, const ts_tensor *const *in) {
    bool ordered = (op >= TS_OP_equal && op <= TS_OP_greater_equal) || op == TS_OP_maximum ||
                   op == TS_OP_minimum;
    if (op == TS_OP_isnan)
        return ts_tensor_retain(missing(s, counts_of(s, in[0])));
    if (op == TS_OP_isfinite)
        return ts_unary(TS_OP_logical_not, missing(s, counts_of(s, in[0])));
    if ((ordered || op == TS_OP_subtract) && is_time(in[0]) && is_time(in[1]))
        return between(s, op, in[0], in[1]);
    if ((op == TS_OP_add || op == TS_OP_subtract) && is_seconds(in[1]))
        return shift(s, op, in[0], in[1]);
    if (op == TS_OP_add && is_seconds(in[0]))
        return shift(s, op, in[1], in[0]);
    if (op == TS_OP_where && !is_time(in[0]) && is_time(in[1]) && is_time(in[2]))
        return times_of(s,
                        keep(s, ts_ternary(op, in[0], counts_of(s, in[1]), counts_of(s, in[2]))));
    return ts_tensor_checked(NULL, ts_map_refuse(in, ts_ops[op].arity, "not defined for"));
}

ts_tensor *ts_map_times(ts_op op, const ts_tensor *const *in) {
    scope s = {0};
    for (int i = ts_ops[op].arity - 1; i >= 0; i--)
        if (in[i]->dtype == TS_DATETIME)
            s.calendar = in[i]->calendar;
    return ts_temps_end(&s.temps, dispatch(&s, op, in));
}
