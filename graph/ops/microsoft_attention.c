// Attention, in the forms of ONNX Runtime's own domain.
#include "tensor/ops/attention.h"

#include <math.h>

#include "graph/ops/heads.h"
#include "graph/ops/operator.h"
#include "graph/ops/quantize.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/matmul.h"

static double read_scale(ts_invocation *c) {
    double scale = ts_attribute_float(c, "scale", 0);
    return scale == 0 ? NAN : scale;
}

static void require_unset(ts_invocation *c, const char *name) {
    if (ts_attribute_int(c, name, 0) > 0)
        ts_refuse(c, "%s is not supported", name);
}

// The keys that are not padding: from each sequence's length, from its end and its start, or from a
// mask of ones for each sequence or each query.
static const ts_tensor *unpadded(ts_temps *t, const ts_tensor *given, const ts_tensor *key) {
    int64_t batch = key->shape.dims[0];
    if (given->shape.rank == 2 || given->shape.rank == 3)
        return ts_temp(
            t, ts_expand_dims(given, given->shape.rank == 2 ? TS_SHAPE(1, 2) : TS_SHAPE(1)));
    if (given->shape.rank != 1 || (given->size != batch && given->size != 2 * batch))
        return ts_fail_null("a mask of shape %s is not supported",
                            ts_shape_format(&given->shape).text);
    ts_tensor *bounds = ts_temp(t, ts_reshape(given, TS_SHAPE(-1, batch, 1, 1, 1))),
              *places = ts_term_count(t, key, key->shape.dims[2], 3, 4);
    ts_tensor *kept = ts_term2(t, TS_OP_less, places, ts_term_at(t, bounds, 0, 0));
    return given->size == batch
               ? kept
               : ts_term2(t, TS_OP_logical_and, kept,
                          ts_term2(t, TS_OP_greater_equal, places, ts_term_at(t, bounds, 0, 1)));
}

static ts_tensor *attend(ts_invocation *c, const ts_tensor *const *heads, const ts_tensor *padding,
                         const ts_tensor *bias) {
    double penalty = ts_attribute_float(c, "mask_filter_value", -10000);
    ts_attention_options options = {bias, ts_attribute_int(c, "unidirectional", 0), read_scale(c)};
    if (!heads[TS_QUERY] || !heads[TS_KEY] || !heads[TS_VALUE])
        return NULL;
    ts_temps t = {0};
    int64_t past = heads[TS_KEY]->shape.dims[2] - heads[TS_QUERY]->shape.dims[2];
    bool ready = !padding ||
                 (options.mask = ts_hide(&t, bias, unpadded(&t, padding, heads[TS_KEY]), penalty));
    if (ready && options.causal && past && heads[TS_QUERY]->shape.dims[2] > 1)
        ready = (options.mask = ts_hide(&t, options.mask,
                                        ts_in_reach(&t, heads[TS_QUERY], heads[TS_KEY],
                                                    ts_term_integer(&t, past), -1, 0),
                                        -INFINITY));
    options.causal &= past == 0;
    ts_tensor *result =
        ready ? ts_temp(&t, ts_attention(heads[TS_QUERY], heads[TS_KEY], heads[TS_VALUE], options))
              : NULL;
    return ts_temps_end(&t, ts_tensor_retain(ts_merge_heads(&t, result)));
}

// `all` has the queries, keys and values side by side, and `past` the earlier keys and values.
static ts_tensor *attend_projected(ts_invocation *c, const ts_tensor *all, const ts_tensor *past,
                                   const ts_tensor *padding, const ts_tensor *bias) {
    ts_temps *t = &c->temps;
    int64_t count = ts_attribute_needed_int(c, "num_heads"), start = 0;
    ts_list widths = ts_attribute_list(c, "qkv_hidden_sizes");
    require_unset(c, "do_rotary"), require_unset(c, "past_present_share_buffer");
    ts_attribute_int(c, "rotary_embedding_dim", 0); // only for do_rotary
    const ts_tensor *heads[3] = {0};
    for (int i = 0; all && i < 3; i++) {
        int64_t width = widths.count == 3 ? widths.items[i] : ts_length_from_end(all, 1) / 3;
        const ts_tensor *before = past && i != TS_QUERY ? ts_term_at(t, past, 0, i - TS_KEY) : NULL;
        if ((past && i != TS_QUERY && !before) ||
            !(heads[i] = ts_after_past(
                  t, before,
                  ts_split_heads(t, ts_keep(c, ts_narrow(all, -1, start, width)), count))))
            return NULL;
        start += width;
    }
    const ts_tensor *both[] = {ts_keep(c, ts_expand_dims(heads[TS_KEY], TS_SHAPE(0))),
                               ts_keep(c, ts_expand_dims(heads[TS_VALUE], TS_SHAPE(0)))};
    if (c->output_count > 1 && !(c->out[1] = ts_concat(both, 2, 0)))
        return NULL;
    return attend(c, heads, padding, bias);
}

static ts_tensor *projected_attention(ts_invocation *c) {
    enum { INPUT, WEIGHTS, BIAS, PADDING, PAST, SCORE_BIAS };
    ts_tensor *all = ts_keep(c, ts_matmul(c->in[INPUT], c->in[WEIGHTS]));
    all = ts_input(c, BIAS) ? ts_term2(&c->temps, TS_OP_add, all, c->in[BIAS]) : all;
    return attend_projected(c, all, ts_input(c, PAST), ts_input(c, PADDING),
                            ts_input(c, SCORE_BIAS));
}

static ts_tensor *quantized_attention(ts_invocation *c) {
    enum {
        INPUT,
        WEIGHTS,
        BIAS,
        INPUT_SCALE,
        WEIGHT_SCALE,
        PADDING,
        INPUT_ZERO,
        WEIGHT_ZERO,
        PAST
    };
    ts_temps *t = &c->temps;
    ts_roles roles = {INPUT, INPUT_ZERO, WEIGHTS, WEIGHT_ZERO};
    ts_tensor *sums = ts_multiply_int8(c, roles, c->in[INPUT], ts_input(c, INPUT_ZERO));
    ts_tensor *scale = ts_term2(t, TS_OP_multiply, c->in[INPUT_SCALE], c->in[WEIGHT_SCALE]);
    ts_tensor *all =
        ts_term3(t, TS_OP_multiply_add, ts_term_as(t, sums, TS_FLOAT32), scale, c->in[BIAS]);
    return attend_projected(c, ts_term_as(t, all, c->in[BIAS]->dtype), ts_input(c, PAST),
                            ts_input(c, PADDING), NULL);
}

static void give_present(ts_invocation *c, const ts_tensor *const *heads) {
    for (int i = TS_KEY; i < TS_MIN(c->output_count, TS_VALUE + 1); i++)
        c->out[i] = ts_tensor_retain(heads[i]);
}

static ts_tensor *multi_head_attention(ts_invocation *c) {
    enum { BIAS = 3, PADDING, SCORE_BIAS, PAST_KEY };
    ts_temps *t = &c->temps;
    int64_t count = ts_attribute_needed_int(c, "num_heads"), start = 0;
    const ts_tensor *heads[3];
    for (int i = 0; i < 3; i++) {
        const ts_tensor *x = c->in[i];
        // Keys and values that come already split have had their bias.
        if (ts_input(c, BIAS) && x->shape.rank == 3) {
            x = ts_term2(t, TS_OP_add, x,
                         ts_keep(c, ts_narrow(c->in[BIAS], 0, start, x->shape.dims[2])));
            start += c->in[i]->shape.dims[2];
        }
        heads[i] = ts_after_past(t, i == TS_QUERY ? NULL : ts_input(c, PAST_KEY + i - TS_KEY),
                                 ts_split_heads(t, x, count));
    }
    give_present(c, heads);
    return attend(c, heads, ts_input(c, PADDING), ts_input(c, SCORE_BIAS));
}

enum {
    PAST_KEY = 3,
    LAST_PLACES = 5,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    GROUP_BIAS,
    SINKS,
    GROUPED_INPUTS
};

static ts_status split_grouped(ts_invocation *c, const ts_tensor **heads) {
    int64_t counts[] = {ts_attribute_needed_int(c, "num_heads"),
                        ts_attribute_needed_int(c, "kv_num_heads")};
    if (counts[0] > INT32_MAX || counts[1] > INT32_MAX || counts[0] < 1 || counts[1] < 1)
        return ts_fail("its numbers of heads are out of range");
    const ts_tensor *packed =
        c->in[TS_KEY] ? NULL
                      : ts_split_heads(&c->temps, c->in[TS_QUERY], counts[0] + 2 * counts[1]);
    for (int i = 0; i < 3; i++) {
        heads[i] = c->in[TS_KEY]
                       ? ts_split_heads(&c->temps, c->in[i], counts[i > 0])
                       : ts_keep(c, ts_narrow(packed, 1, i ? counts[0] + (i - 1) * counts[1] : 0,
                                              counts[i > 0]));
        if (!heads[i])
            return c->in[TS_KEY] && !c->in[i] ? ts_fail("it has keys and no values") : TS_FAILED;
    }
    return TS_OK;
}

// The cache is as long as the past or as the total, and each sequence's new entries go at its
// `places`.
static ts_tensor *extend_cache(ts_invocation *c, const ts_tensor *past, const ts_tensor *x,
                               const ts_tensor *places, int64_t total) {
    if (!x || (past && past->shape.rank != 4))
        return x ? ts_fail_null("the past must have four axes") : NULL;
    int64_t before[TS_MAX_RANK] = {0},
            after[TS_MAX_RANK] = {0, 0, TS_MAX(total - (past ? past->shape.dims[2] : 0), 0)};
    ts_tensor *cache = ts_keep(c, ts_pad(past ? past : ts_keep(c, ts_narrow(x, 2, 0, 0)), before,
                                         after, TS_PAD_CONSTANT, NULL));
    return ts_put_along_axis(cache, places, x, 2, TS_OVERWRITE) ? NULL : cache;
}

// A sliding cache has `room` rows, which start with the latest entries. When they are full, all but
// a `window` of them are dropped at once.
typedef struct {
    int64_t window, room;
} sliding;

// The place in its sequence of a sliding cache's first row, once it has `seen` so many tokens.
static ts_tensor *oldest_place(ts_temps *t, sliding s, const ts_tensor *seen) {
    ts_tensor *dropped = ts_term_integer(t, s.room - s.window + 1);
    ts_tensor *excess = ts_term2(t, TS_OP_subtract, seen, ts_term_integer(t, s.window));
    ts_tensor *times = ts_term2(t, TS_OP_floor_divide, excess, dropped);
    return ts_term2(t, TS_OP_multiply, ts_term2(t, TS_OP_maximum, times, ts_term_integer(t, 0)),
                    dropped);
}

// `count` rows of each sequence, from where `move` by `oldest_place` puts them. Those that the
// cache lacks repeat its first or last, and are never attended to.
static const ts_tensor *moved_rows(ts_invocation *c, const ts_tensor *cache, int64_t count,
                                   sliding s, ts_op move, const ts_tensor *seen) {
    if (!cache || cache->shape.rank != 4)
        return cache ? ts_fail_null("the past must have four axes") : NULL;
    ts_temps temps = {0}, *t = &temps;
    ts_tensor *rows = ts_term2(t, move, ts_term_count(t, cache, count, 2, 4),
                               ts_term_beside(t, oldest_place(t, s, seen), cache));
    rows = ts_term3(t, TS_OP_clip, rows, ts_term_integer(t, 0),
                    ts_term_integer(t, cache->shape.dims[2] - 1));
    return ts_keep(c, ts_temps_end(t, ts_take_along_axis(cache, rows, 2)));
}

// Sets the keys and values to those of all tokens so far, and gives them as outputs. A sliding
// cache is laid out at full length for that. If it is empty, it starts with room for one window.
static ts_status extend_caches(ts_invocation *c, const ts_tensor **heads, const ts_tensor *first,
                               const ts_tensor *places, int64_t total) {
    bool slides = ts_attribute_int(c, "sliding_window_cache", 0);
    const ts_tensor *lasts = ts_keep(c, ts_reshape(c->in[LAST_PLACES], TS_SHAPE(-1, 1, 1, 1)));
    const ts_tensor *seen = slides ? ts_keep(c, ts_with_integer(TS_OP_add, lasts, 1)) : NULL;
    for (int i = TS_KEY; i <= TS_VALUE; i++) {
        const ts_tensor *past = ts_unless_empty(c->in[PAST_KEY + i - TS_KEY]);
        sliding s = {ts_attribute_int(c, "local_window_size", -1)};
        s.room = past && past->shape.rank == 4 ? past->shape.dims[2] : s.window;
        if (slides && (s.window < 1 || s.room < s.window))
            return ts_fail("a sliding cache needs a local_window_size, and room for it");
        if (slides && past && !(past = moved_rows(c, past, total, s, TS_OP_subtract, first)))
            return TS_FAILED;
        heads[i] = extend_cache(c, past, heads[i], places, total);
        TS_TRY(
            ts_give(c, i, slides ? moved_rows(c, heads[i], s.room, s, TS_OP_add, seen) : heads[i]));
        heads[i] = ts_keep(c, ts_narrow(heads[i], 2, 0, total));
    }
    return TS_OK;
}

static ts_tensor *attend_in_window(ts_invocation *c, const ts_tensor *const *heads,
                                   const ts_tensor *first, int64_t total) {
    ts_temps temps = {0}, *t = &temps;
    int64_t window = ts_attribute_int(c, "local_window_size", -1);
    ts_scoring how = {ts_temp(t, ts_narrow(ts_input(c, GROUP_BIAS), -1, 0, total)), read_scale(c),
                      ts_attribute_float(c, "softcap", 0), ts_input(c, SINKS)};
    if (ts_attribute_int(c, "smooth_softmax", 0) > 0 && !how.sinks)
        how.sinks = ts_term_of(t, 0);
    if (how.bias || !ts_input(c, GROUP_BIAS))
        how.bias = ts_hide(
            t, how.bias,
            ts_in_reach(t, heads[TS_QUERY], heads[TS_KEY], first, window > 0 ? window - 1 : -1, 0),
            -INFINITY);
    return ts_temps_end(t, how.bias ? ts_tensor_retain(ts_merge_heads(t, ts_attend(t, heads, how)))
                                    : NULL);
}

static ts_tensor *grouped_attention(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *heads[3];
    int64_t total = ts_input_int(c, TOTAL_LENGTH, 0);
    bool rotates = ts_attribute_int(c, "do_rotary", 0),
         interleaved = ts_attribute_int(c, "rotary_interleaved", 0);
    require_unset(c, "qk_output");
    if (!ts_attribute_int(c, "causal", 1))
        ts_refuse(c, "it must be causal");
    for (int i = GROUPED_INPUTS; i < c->input_count; i++)
        if (c->in[i])
            ts_refuse(c, "input %d is not supported", i);
    if (!ts_input(c, LAST_PLACES) || !ts_input(c, TOTAL_LENGTH) ||
        (rotates && (!ts_input(c, COSINES) || !ts_input(c, SINES))))
        return ts_fail_null("its lengths or its angles are missing");
    if (split_grouped(c, heads))
        return NULL;
    int64_t length = heads[TS_QUERY]->shape.dims[2];
    // A first prompt is padded at its end, so it starts at 0 whatever its length.
    ts_tensor *first =
        length == total ? ts_term_integer(t, 0)
                        : ts_keep(c, ts_with_integer(TS_OP_add,
                                                     ts_keep(c, ts_reshape(c->in[LAST_PLACES],
                                                                           TS_SHAPE(-1, 1, 1, 1))),
                                                     1 - length));
    ts_tensor *places =
                  ts_term2(t, TS_OP_add, ts_term_count(t, heads[TS_QUERY], length, 2, 4), first),
              *rows = ts_keep(c, ts_reshape(ts_input(c, POSITIONS) ? c->in[POSITIONS] : places,
                                            TS_SHAPE(-1, length)));
    for (int i = TS_QUERY; rotates && i <= TS_KEY; i++)
        heads[i] = ts_rotate_at(t, heads[i], c->in + COSINES, rows, interleaved);
    if (extend_caches(c, heads, first, places, total))
        return NULL;
    return attend_in_window(c, heads, first, total);
}

const ts_operator ts_microsoft_attention_operators[] = {
    {"com.microsoft.Attention", 1, 2, 6, projected_attention},
    {"com.microsoft.GroupQueryAttention", 1, 1, TS_ANY, grouped_attention},
    {"com.microsoft.MultiHeadAttention", 1, 3, 8, multi_head_attention},
    {"com.microsoft.QAttention", 1, 5, 9, quantized_attention},
    {0}};
