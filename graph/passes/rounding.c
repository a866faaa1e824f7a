// A value that is quantised and at once dequantised is only clipped and rounded. That is an
// activation, which the layer before it can take in.
#include "graph/passes/pattern.h"

static bool understand(ts_invocation *part, ts_shortcut *s) {
    (void)s;
    ts_attribute_int(part, "axis", 1); // one scale serves every axis
    return true;
}

static bool read_twice(const ts_plan *plan, const ts_match *m, const char *letters,
                       double *number) {
    int first = ts_matched(m, letters[0]), second = ts_matched(m, letters[1]);
    double again;
    return ts_plan_number(plan, first, number) && ts_plan_number(plan, second, &again) &&
           *number == again &&
           plan->slots[first].constant->dtype == plan->slots[second].constant->dtype;
}

static bool accept(const ts_plan *plan, const ts_match *m, ts_shortcut *s) {
    double scale, zero;
    if (!read_twice(plan, m, "st", &scale) || !read_twice(plan, m, "yz", &zero))
        return false;
    ts_dtype dtype = ts_plan_constant(plan, ts_matched(m, 'z'))->dtype;
    double least = (dtype == TS_INT8 ? INT8_MIN : 0) - zero;
    s->activation = (ts_activation){true,
                                    TS_OP_clip,
                                    {(float)(least * scale), (float)((least + UINT8_MAX) * scale)},
                                    (float)scale};
    return (dtype == TS_INT8 || dtype == TS_UINT8) && scale > 1e-30 && scale < 1e30 &&
           ts_plan_constant(plan, ts_matched(m, 's'))->dtype == TS_FLOAT32;
}

ts_status ts_find_rounding(ts_plan *plan) {
    static const ts_formula formula = {"DequantizeLinear(QuantizeLinear(x,#s,#y),#t,#z)",
                                       "x",
                                       {ts_activation_fits, ts_activation_run},
                                       understand,
                                       accept};
    return ts_find_formulas(plan, &formula, 1);
}
