// Attention, spelt out as a product, a scale, a mask, a softmax and another product.
#include "tensor/ops/attention.h"

#include <math.h>

#include "graph/passes/pattern.h"
#include "tensor/ops/view.h"

enum { QUERY, KEY_COLUMNS, VALUE, MASK };

// Leading axes that broadcast in any other way are left to the nodes.
static bool fits(const ts_shortcut *s, const ts_tensor *const *in) {
    const ts_shape *query = &in[QUERY]->shape;
    int rank = query->rank;
    bool fit = rank >= 2 && ts_shortcut_is_on_last_axis(s, rank);
    for (int i = QUERY; fit && i <= VALUE; i++) {
        fit = in[i]->dtype == TS_FLOAT32 && in[i]->shape.rank == rank && in[i]->size > 0;
        for (int axis = 0; fit && axis < rank - 2; axis++)
            fit = in[i]->shape.dims[axis] == query->dims[axis];
    }
    if (!fit || query->dims[rank - 1] != in[KEY_COLUMNS]->shape.dims[rank - 2] ||
        in[KEY_COLUMNS]->shape.dims[rank - 1] != in[VALUE]->shape.dims[rank - 2])
        return false;
    ts_shape scores = *query;
    scores.dims[rank - 1] = in[VALUE]->shape.dims[rank - 2];
    ts_shape masked = scores;
    return !in[MASK] ||
           (in[MASK]->dtype == TS_FLOAT32 && !ts_shape_broadcast(&masked, &in[MASK]->shape) &&
            ts_shape_equal(&masked, &scores));
}

static ts_tensor *run(ts_shortcut *s, const ts_tensor *const *in) {
    ts_tensor *y = ts_move_axis(in[KEY_COLUMNS], -1, -2);
    ts_tensor_replace(&y, ts_attention(in[QUERY], y, in[VALUE],
                                       (ts_attention_options){in[MASK], false, s->number,
                                                              (ts_blindness)s->variant}));
    return y;
}

static bool understand(ts_invocation *part, ts_shortcut *s) {
    if (ts_node_is(part->node, "Softmax"))
        s->axis = ts_attribute_int(part, "axis", part->opset < 13 ? 1 : -1);
    return !ts_node_is(part->node, "Cast") ||
           ts_attribute_dtype(part, "to", TS_NO_DTYPE) == TS_FLOAT32;
}

static bool accept(const ts_plan *plan, const ts_match *m, ts_shortcut *s) {
    double factor;
    s->number = 1;
    for (const char *letter = "abcd"; *letter; letter++)
        if (ts_plan_number(plan, ts_matched(m, *letter), &factor))
            s->number *= *letter == 'd' ? 1 / factor : factor;
    s->variant = ts_matched_part(m, "IsNaN") ? TS_ANY_NAN_GIVES_ZEROS : TS_BLIND_GIVES_NAN;
    return isfinite(s->number);
}

#define SCALED(product) "[Mul(" product ",#c)|Div(" product ",#d)|" product "]"
#define WEIGHTS(product) "Softmax([Add(" SCALED(product) ",m)|" SCALED(product) "])"
#define ATTENTION(product)                                                     \
    {                                                                          \
        "MatMul([Where(IsNaN(p=" WEIGHTS(product) "),0,p)|Cast(Cast(" WEIGHTS( \
            product) "))|Cast(" WEIGHTS(product) ")|" WEIGHTS(product) "],v)", \
            "qkvm", {fits, run}, understand, accept                            \
    }

ts_status ts_find_attention(ts_plan *plan) {
    static const ts_formula formulas[] = {ATTENTION("MatMul([Mul(q,#a)|q],[Mul(k,#b)|k])"),
                                          ATTENTION("MatMul(q,k)")};
    return ts_find_formulas(plan, formulas, TS_COUNT(formulas));
}
