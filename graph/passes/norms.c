// Layer and RMS normalisation over the last axis, spelt out in means, powers and roots.
#include "graph/passes/pattern.h"
#include "tensor/ops/normalize.h"

static bool is_row_of(const ts_tensor *row, const ts_tensor *x) {
    return !row || (row->dtype == TS_FLOAT32 && row->shape.rank == 1 &&
                    row->size == ts_length_from_end(x, 1));
}

static bool fits(const ts_shortcut *s, const ts_tensor *const *in) {
    return in[0]->dtype == TS_FLOAT32 && ts_shortcut_is_on_last_axis(s, in[0]->shape.rank) &&
           is_row_of(in[1], in[0]) && is_row_of(in[2], in[0]);
}

static ts_tensor *run(ts_shortcut *s, const ts_tensor *const *in) {
    return ts_layer_norm(in[0], -1, (ts_affine){in[1], in[2]},
                         (ts_normalize_parameters){(ts_normalization)s->variant, s->number});
}

static bool take_axis(ts_shortcut *s, int64_t axis) {
    bool agrees = axis == -1 || s->axis == -1 || s->axis == axis;
    s->axis = TS_MAX(s->axis, axis);
    return agrees && axis >= -1;
}

static bool understand(ts_invocation *part, ts_shortcut *s) {
    if (ts_node_is(part->node, "Cast"))
        return ts_attribute_dtype(part, "to", TS_NO_DTYPE) == TS_FLOAT32;
    if (!ts_node_is(part->node, "ReduceMean"))
        return true;
    ts_attribute_int(part, "noop_with_empty_axes", 0);
    if (part->node->input_count == 2)
        return ts_attribute_int(part, "keepdims", 1);
    ts_list axes = ts_attribute_list(part, "axes");
    return ts_attribute_int(part, "keepdims", 1) && axes.count == 1 && take_axis(s, axes.items[0]);
}

static bool accept(const ts_plan *plan, const ts_match *m, ts_shortcut *s) {
    double axis;
    for (const char *letter = "ij"; *letter; letter++)
        if (ts_plan_number(plan, ts_matched(m, *letter), &axis) &&
            !(axis >= -1 && axis < TS_MAX_RANK && take_axis(s, (int64_t)axis)))
            return false;
    return ts_plan_number(plan, ts_matched(m, 'e'), &s->number);
}

#define MEAN(x, axis) "[ReduceMean(" x ")|ReduceMean(" x ",#" axis ")]"
#define ROOT(x) "Sqrt(Add(" MEAN("[Pow(" x ",2)|Mul(" x "," x ")]", "j") ",#e))"
#define OVER_ROOT(x, again) \
    "[Div(" x "," ROOT(again) ")|Mul(" x ",[Div(1," ROOT(again) ")|Reciprocal(" ROOT(again) ")])]"
#define CENTRED "Sub(x," MEAN("x", "i") ")"
#define NORM(kind, pattern) \
    { pattern, "xwb", {fits, run, kind, -1}, understand, accept }
#define FORMS(kind, n) \
    NORM(kind, "Add(Mul(" n ",$w),$b)"), NORM(kind, "Mul([Cast(" n ")|" n "],$w)"), NORM(kind, n)

ts_status ts_find_norms(ts_plan *plan) {
    static const ts_formula formulas[] = {FORMS(TS_LAYER_NORM, OVER_ROOT(CENTRED, CENTRED)),
                                          FORMS(TS_RMS_NORM, OVER_ROOT("x", "x"))};
    return ts_find_formulas(plan, formulas, TS_COUNT(formulas));
}
