// ONNX's own Attention, and the cache that may go with it.
#include <math.h>

#include "graph/ops/heads.h"
#include "graph/ops/operator.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"

enum { MASK = 3, PAST_KEY, PAST_VALUE, LENGTHS };

// The node's own mask as numbers to add. Keys past its end are hidden.
static const ts_tensor *given_bias(ts_invocation *c, int64_t keys) {
    const ts_tensor *mask = c->in[MASK];
    if (mask->dtype == TS_BOOL)
        mask = ts_hide(&c->temps, NULL, mask, -INFINITY);
    if (!mask || mask->shape.rank == 0 || ts_length_from_end(mask, 1) >= keys)
        return mask;
    int64_t before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0};
    after[mask->shape.rank - 1] = keys - ts_length_from_end(mask, 1);
    return ts_keep(c,
                   ts_pad(mask, before, after, TS_PAD_CONSTANT, ts_term_of(&c->temps, -INFINITY)));
}

static ts_status make_bias(ts_invocation *c, const ts_tensor *const *heads,
                           const ts_tensor **bias) {
    ts_temps *t = &c->temps;
    const ts_tensor *past = ts_input(c, PAST_KEY), *lengths = ts_input(c, LENGTHS);
    int64_t keys = heads[TS_KEY]->shape.dims[2],
            before = ts_attribute_int(c, "left_window_size", -1),
            after = ts_attribute_int(c, "right_window_size", -1);
    after = ts_attribute_int(c, "is_causal", 0) ? 0 : after;
    if (ts_input(c, MASK) && !(*bias = given_bias(c, keys)))
        return TS_FAILED;
    const ts_tensor *first = ts_term_integer(t, past ? past->shape.dims[2] : 0);
    if (lengths) {
        lengths = ts_keep(c, ts_reshape(lengths, TS_SHAPE(-1, 1, 1, 1)));
        first = past ? first
                     : ts_term2(t, TS_OP_subtract, lengths,
                                ts_term_integer(t, heads[TS_QUERY]->shape.dims[2]));
        if (!(*bias = ts_hide(
                  t, *bias, ts_term2(t, TS_OP_less, ts_term_count(t, lengths, keys, 3, 4), lengths),
                  -INFINITY)))
            return TS_FAILED;
    }
    if (before < 0 && after < 0)
        return TS_OK;
    *bias = ts_hide(t, *bias, ts_in_reach(t, heads[TS_QUERY], heads[TS_KEY], first, before, after),
                    -INFINITY);
    return *bias ? TS_OK : TS_FAILED;
}

static ts_tensor *attention(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *heads[3];
    int64_t counts[] = {ts_attribute_int(c, "q_num_heads", 0),
                        ts_attribute_int(c, "kv_num_heads", 0)},
            shown = ts_attribute_int(c, "qk_matmul_output_mode", 0);
    ts_attribute_int(c, "softmax_precision", 0); // it is never less than float32
    for (int i = 0; i < 3; i++) {
        heads[i] = ts_extend_past(c, i, i ? ts_input(c, PAST_KEY + i - TS_KEY) : NULL,
                                  ts_split_heads(t, c->in[i], counts[i > 0]));
        if (!heads[i] || (i && ts_give(c, i, heads[i])))
            return NULL;
    }
    const ts_tensor *stages[TS_SCORE_STAGES] = {0};
    ts_scoring how = {.scale = ts_attribute_float(c, "scale", NAN),
                      .cap = ts_attribute_float(c, "softcap", 0),
                      .stages = ts_wants(c, 3) ? stages : NULL};
    if (shown < 0 || shown >= TS_SCORE_STAGES)
        return ts_fail_null("qk_matmul_output_mode must be from 0 to 3");
    ts_tensor *y = make_bias(c, heads, &how.bias) ? NULL : ts_attend(t, heads, how);
    if (!y || (how.stages && ts_give(c, 3, ts_term_as(t, stages[shown], c->in[0]->dtype))))
        return NULL;
    return ts_cast(c->in[0]->shape.rank == 3 ? ts_merge_heads(t, y) : y, c->in[0]->dtype);
}

static ts_tensor *write_cache(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *past = c->in[0], *update = c->in[1];
    bool wraps = ts_attribute_choice(c, "mode", "linear circular");
    int axis, rank = past->shape.rank;
    if (ts_shape_axis(&past->shape, ts_attribute_int(c, "axis", -2), &axis))
        return NULL;
    if (axis == 0 || update->shape.rank != rank)
        return ts_fail_null("the update must have the axes of the cache, with the batch first");
    ts_tensor *places = ts_term_count(t, past, update->shape.dims[axis], axis, rank);
    if (ts_input(c, 2))
        places = ts_term2(
            t, TS_OP_add, places,
            ts_keep(c, ts_take(c->in[2], ts_term_count(t, past, past->shape.dims[0], 0, rank), 0)));
    if (wraps)
        places = ts_term2(t, TS_OP_remainder, places, ts_term_integer(t, past->shape.dims[axis]));
    ts_tensor *cache = ts_copy(past);
    return ts_tensor_checked(cache, ts_put_along_axis(cache, places, update, axis, TS_OVERWRITE));
}

const ts_operator ts_attention_operators[] = {
    {"Attention", 23, 3, 7, attention}, {"TensorScatter", 24, 2, 3, write_cache}, {0}};
