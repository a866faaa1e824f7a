// ONNX Runtime's GroupQueryAttention, which is a decoder's rotary positions, cache and attention in
// one node. In general each sequence has its own place in the cache, and a mask follows from those.
// Ordinary decoding needs neither, and has a shorter way: see continues_past.
#include "graph/ops/grouped_attention.h"

#include "tensor/core/context.h"
#include "tensor/core/layout.h"
#include "tensor/ops/attention.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"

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

// The place of each sequence's last token plus `count`, beside the query.
static ts_tensor *after_last_places(ts_invocation *c, int64_t count) {
    const ts_tensor *lasts = ts_keep(c, ts_reshape(c->in[LAST_PLACES], TS_SHAPE(-1, 1, 1, 1)));
    return ts_term_beside(&c->temps, ts_keep(c, ts_with_integer(TS_OP_add, lasts, count)),
                          c->in[TS_QUERY]);
}

// Sets the keys and values to those of all tokens so far, and gives them as outputs. A sliding
// cache is laid out at full length for that. If it is empty, it starts with room for one window.
static ts_status extend_caches(ts_invocation *c, const ts_tensor **heads, const ts_tensor *first,
                               const ts_tensor *places, int64_t total) {
    bool slides = ts_attribute_int(c, "sliding_window_cache", 0);
    const ts_tensor *seen = slides ? after_last_places(c, 1) : NULL;
    for (int i = TS_KEY; i <= TS_VALUE; i++) {
        const ts_tensor *past = ts_unless_empty(c->in[PAST_KEY + i - TS_KEY]);
        sliding s = {ts_attribute_int(c, "local_window_size", -1)};
        s.room = past && past->shape.rank == 4 ? past->shape.dims[2] : s.window;
        if (slides && (s.window < 1 || s.room < s.window))
            return ts_fail("a sliding cache needs a local_window_size, and room for it");
        int64_t cached = past && past->shape.rank == 4 ? past->shape.dims[2] : 0;
        int64_t earlier = total - heads[TS_QUERY]->shape.dims[2];
        if (!slides && cached < earlier)
            return ts_fail("its lengths, which come from the attention mask, count %" PRId64
                           " earlier tokens, but its cache has %" PRId64,
                           earlier, cached);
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
    ts_scoring how = {ts_temp(t, ts_narrow(ts_input(c, GROUP_BIAS), -1, 0, total)),
                      ts_read_scale(c), ts_attribute_float(c, "softcap", 0), ts_input(c, SINKS)};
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

// Whether the past is just the tokens so far, and each sequence's new ones come right after it. So
// it is in ordinary decoding, which then needs no places and no mask.
static bool continues_past(const ts_invocation *c, const ts_tensor *query, int64_t total) {
    const ts_tensor *lasts = c->in[LAST_PLACES];
    int64_t before = total - query->shape.dims[2];
    if (!ts_is_on_host(lasts) || ts_context.tracer || lasts->dtype != TS_INT32 ||
        !ts_layout_is_contiguous(lasts) || lasts->size != query->shape.dims[0] || query->size == 0)
        return false;
    for (int i = PAST_KEY; i <= PAST_KEY + 1; i++) {
        const ts_tensor *past = c->in[i];
        if (past ? past->shape.rank != 4 || past->shape.dims[2] != before : before != 0)
            return false;
    }
    for (int64_t i = 0; before > 0 && i < lasts->size; i++)
        if (TS_ELEMENTS(int32_t, lasts)[i] != total - 1)
            return false;
    return true;
}

bool ts_has_plain_scores(ts_invocation *c, int64_t length, int64_t total) {
    int64_t window = ts_attribute_int(c, "local_window_size", -1);
    const ts_tensor *bias = ts_input(c, GROUP_BIAS);
    return (window <= 0 || window >= total || length == 1) &&
           ts_attribute_float(c, "softcap", 0) <= 0 &&
           ts_attribute_int(c, "smooth_softmax", 0) <= 0 && !ts_input(c, SINKS) &&
           (!bias || ts_dtype_kind(bias->dtype) == TS_KIND_FLOAT);
}

static ts_tensor *attend_plainly(ts_invocation *c, const ts_tensor *const *heads, int64_t total) {
    int64_t window = ts_attribute_int(c, "local_window_size", -1);
    int64_t count = window > 0 ? TS_MIN(window, total) : total, first = total - count;
    ts_attention_options options = {
        .causal = true, .scale = ts_read_scale(c), .past = count - heads[TS_QUERY]->shape.dims[2]};
    if (ts_input(c, GROUP_BIAS) &&
        !(options.mask = ts_keep(c, ts_narrow(c->in[GROUP_BIAS], -1, first, count))))
        return NULL;
    ts_tensor *y =
        ts_attention(heads[TS_QUERY], ts_keep(c, ts_narrow(heads[TS_KEY], 2, first, count)),
                     ts_keep(c, ts_narrow(heads[TS_VALUE], 2, first, count)), options);
    return ts_tensor_retain(ts_merge_heads(&c->temps, ts_keep(c, y)));
}

// The rows of a table of angles for `length` new tokens, as (batch or 1, length, pairs).
static const ts_tensor *angles_after(ts_invocation *c, const ts_tensor *table, int64_t before,
                                     int64_t length) {
    if (ts_input(c, POSITIONS))
        return ts_keep(
            c, ts_take(table, ts_keep(c, ts_reshape(c->in[POSITIONS], TS_SHAPE(-1, length))), 0));
    if (table->shape.rank != 2 || table->shape.dims[0] < before + length)
        return ts_fail_null("its table of angles %s is too short for %" PRId64 " tokens",
                            ts_shape_format(&table->shape).text, before + length);
    return ts_keep(c, ts_expand_dims(ts_keep(c, ts_narrow(table, 0, before, length)), TS_SHAPE(0)));
}

static ts_tensor *attend_after_past(ts_invocation *c, const ts_tensor **heads, int64_t total) {
    ts_temps *t = &c->temps;
    int64_t length = heads[TS_QUERY]->shape.dims[2], before = total - length;
    if (ts_attribute_int(c, "do_rotary", 0)) {
        const ts_tensor *cosines = angles_after(c, c->in[COSINES], before, length);
        const ts_tensor *sines = angles_after(c, c->in[SINES], before, length);
        for (int i = TS_QUERY; i <= TS_KEY; i++)
            heads[i] = ts_rotate(t, heads[i], cosines, sines,
                                 ts_attribute_int(c, "rotary_interleaved", 0));
    }
    for (int i = TS_KEY; i <= TS_VALUE; i++) {
        heads[i] = ts_extend_past(c, i, c->in[PAST_KEY + i - TS_KEY], heads[i]);
        if (ts_give(c, i, heads[i]))
            return NULL;
    }
    if (ts_has_plain_scores(c, length, total))
        return attend_plainly(c, heads, total);
    return attend_in_window(c, heads, ts_term_integer(t, before), total);
}

static ts_tensor *grouped_attention(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *heads[3];
    int64_t total = ts_input_int(c, TOTAL_LENGTH, 0);
    bool rotates = ts_attribute_int(c, "do_rotary", 0),
         interleaved = ts_attribute_int(c, "rotary_interleaved", 0);
    if (ts_attribute_int(c, "qk_output", 0) > 0)
        ts_refuse(c, "qk_output is not supported");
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
    ts_tensor *y = NULL;
    if (ts_attend_to_one_token(c, heads, &y) || y)
        return y;
    int64_t length = heads[TS_QUERY]->shape.dims[2];
    if (!ts_attribute_int(c, "sliding_window_cache", 0) && heads[TS_KEY]->shape.dims[2] == length &&
        continues_past(c, heads[TS_QUERY], total))
        return attend_after_past(c, heads, total);
    // A first prompt is padded at its end, so it starts at 0 whatever its length.
    ts_tensor *first = length == total ? ts_term_integer(t, 0) : after_last_places(c, 1 - length);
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

const ts_operator ts_grouped_attention_operators[] = {
    {"com.microsoft.GroupQueryAttention", 1, 1, TS_ANY, grouped_attention,
     .traits = TS_READS_INTEGERS, .briefer = &ts_token_briefer},
    {0}};
