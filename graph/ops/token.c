// GroupQueryAttention for one new token, as one kernel. All that changes from token to token is put
// into a briefing: the cache with room for one more row, its length, the angles and the bias.
// Anything unusual is left to the general way, which also has the messages for what is wrong.
#include "tensor/core/token.h"

#include "base/threads.h"
#include "graph/ops/grouped_attention.h"
#include "tensor/core/context.h"
#include "tensor/ops/append.h"
#include "tensor/ops/attention.h"
#include "tensor/ops/call.h"

static bool has_dense_rows(const ts_tensor *x, const ts_tensor *cache, int rank) {
    return x && x->shape.rank == rank && x->dtype == cache->dtype && x->size > 0 &&
           ts_tensor_device(x) == ts_tensor_device(cache) &&
           (x->strides[rank - 1] == 1 || x->shape.dims[rank - 1] == 1);
}

static bool has_integers_on_host(const ts_tensor *x, int64_t count) {
    return x && ts_is_on_host(x) && x->size == count &&
           (x->dtype == TS_INT32 || x->dtype == TS_INT64);
}

static bool caches_suit(ts_invocation *c) {
    const ts_tensor *keys = ts_input(c, PAST_KEY), *values = ts_input(c, PAST_VALUE);
    if (!keys || !ts_device_has(ts_tensor_device(keys), TS_KERNEL_TOKEN) || ts_context.tracer ||
        ts_dtype_computed(keys->dtype) != TS_FLOAT32 ||
        ts_dtype_kind(keys->dtype) != TS_KIND_FLOAT || !has_dense_rows(keys, keys, 4) ||
        !has_dense_rows(values, keys, 4))
        return false;
    const int64_t *dims = keys->shape.dims, heads = ts_attribute_int(c, "num_heads", 0);
    return ts_shape_equal(&keys->shape, &values->shape) && heads > 0 && heads <= UINT16_MAX &&
           heads % dims[1] == 0 && dims[2] < INT32_MAX / 2 && dims[3] % TS_TOKEN_DEPTH_STEP == 0 &&
           dims[3] <= TS_TOKEN_MOST_DEPTH && !ts_attribute_int(c, "sliding_window_cache", 0);
}

static bool bias_suits(ts_invocation *c, int64_t total) {
    const ts_tensor *bias = ts_input(c, GROUP_BIAS), *keys = c->in[PAST_KEY];
    if (!bias || !has_dense_rows(bias, keys, 4))
        return !bias;
    const int64_t *dims = bias->shape.dims;
    return (dims[0] == 1 || dims[0] == keys->shape.dims[0]) &&
           (dims[1] == 1 || dims[1] == ts_attribute_int(c, "num_heads", 0)) && dims[2] == 1 &&
           dims[3] >= total;
}

static bool angles_suit(ts_invocation *c) {
    const ts_tensor *cosines = ts_input(c, COSINES), *sines = ts_input(c, SINES);
    const ts_tensor *keys = c->in[PAST_KEY], *positions = ts_input(c, POSITIONS);
    return has_dense_rows(cosines, keys, 2) && has_dense_rows(sines, keys, 2) &&
           ts_shape_equal(&cosines->shape, &sines->shape) &&
           2 * cosines->shape.dims[1] <= keys->shape.dims[3] &&
           (!positions || has_integers_on_host(positions, keys->shape.dims[0]));
}

// Sets *positions to that of each sequence's new token, or to NULL if the kernel does not apply.
static ts_status find_positions(ts_invocation *c, const int64_t **positions) {
    *positions = NULL;
    if (!caches_suit(c))
        return TS_OK;
    const int64_t batch = c->in[PAST_KEY]->shape.dims[0], before = c->in[PAST_KEY]->shape.dims[2];
    const bool rotates = ts_attribute_int(c, "do_rotary", 0);
    if (!has_integers_on_host(ts_input(c, LAST_PLACES), batch) ||
        !has_integers_on_host(ts_input(c, TOTAL_LENGTH), 1) ||
        ts_input_int(c, TOTAL_LENGTH, 0) != before + 1 || !ts_has_plain_scores(c, 1, before + 1) ||
        !bias_suits(c, before + 1) || (rotates && !angles_suit(c)) || c->failed)
        return TS_OK;
    const ts_tensor *lasts = ts_term_host(&c->temps, c->in[LAST_PLACES], TS_INT64), *places = lasts;
    if (rotates && ts_input(c, POSITIONS))
        places = ts_term_host(&c->temps, c->in[POSITIONS], TS_INT64);
    if (!lasts || !places)
        return TS_FAILED;
    for (int64_t i = 0; i < batch; i++) {
        const int64_t place = TS_ELEMENTS(int64_t, places)[i];
        if (TS_ELEMENTS(int64_t, lasts)[i] != before ||
            (rotates && (place < 0 || place >= c->in[COSINES]->shape.dims[0])))
            return TS_OK;
    }
    *positions = TS_ELEMENTS(int64_t, places);
    return TS_OK;
}

// An axis of length 1 serves all.
static int64_t stride_of(const ts_tensor *x, int axis) {
    return x->shape.dims[axis] > 1 ? x->strides[axis] : 0;
}

static char *entry_of(const ts_tensor *x, int64_t index) {
    return x->data + index * stride_of(x, 0) * ts_dtype_size(x->dtype);
}

static ts_token_facts facts_for(ts_invocation *c, const ts_briefing *briefing, int64_t sequence,
                                int64_t position) {
    const ts_tensor *keys = briefing->outputs[TS_KEY], *values = briefing->outputs[TS_VALUE];
    const int64_t total = keys->shape.dims[2],
                  window = ts_attribute_int(c, "local_window_size", -1);
    ts_token_facts facts = {.keys = entry_of(keys, sequence),
                            .values = entry_of(values, sequence),
                            .key_stride = keys->strides[1],
                            .value_stride = values->strides[1],
                            .first = window > 0 ? TS_MAX(total - window, 0) : 0,
                            .total = total};
    if (ts_attribute_int(c, "do_rotary", 0)) {
        facts.cosines = entry_of(c->in[COSINES], position);
        facts.sines = entry_of(c->in[SINES], position);
        facts.pairs = c->in[COSINES]->shape.dims[1];
    }
    if (ts_input(c, GROUP_BIAS)) {
        facts.bias = entry_of(c->in[GROUP_BIAS], sequence);
        facts.bias_stride = stride_of(c->in[GROUP_BIAS], 1);
    }
    return facts;
}

static ts_status brief(ts_invocation *c, ts_briefing *briefing) {
    static const int pointed_into[] = {COSINES, SINES, GROUP_BIAS};
    const int64_t *positions;
    TS_TRY(find_positions(c, &positions));
    if (!positions)
        return TS_OK;
    TS_TRY(ts_tensor_replace(&briefing->outputs[TS_KEY], ts_append_room(c->in[PAST_KEY], 1, 2)));
    TS_TRY(
        ts_tensor_replace(&briefing->outputs[TS_VALUE], ts_append_room(c->in[PAST_VALUE], 1, 2)));
    for (int i = 0; i < TS_COUNT(pointed_into); i++)
        briefing->held[i] = ts_tensor_retain(ts_input(c, pointed_into[i]));
    const int64_t batch = c->in[PAST_KEY]->shape.dims[0];
    const int64_t words = (int64_t)(sizeof(ts_token_facts) / sizeof(int64_t)) +
                          ts_divide_up(ts_attribute_int(c, "num_heads", 0), 2);
    TS_TRY(
        ts_tensor_replace(&briefing->facts, ts_zeros(ts_host(), TS_INT64, TS_SHAPE(batch, words))));
    for (int64_t i = 0; i < batch; i++) {
        ts_token_facts facts = facts_for(c, briefing, i, positions[i]);
        memcpy(TS_ELEMENTS(int64_t, briefing->facts) + i * words, &facts, sizeof facts);
    }
    return TS_OK;
}

const ts_briefer ts_token_briefer = {~0U << PAST_KEY, brief};

// A briefing is made without sight of the new token.
static bool is_one_token(ts_invocation *c, const ts_tensor *const *heads) {
    const ts_tensor *keys = ts_input(c, PAST_KEY);
    bool fits = keys && keys->shape.rank == 4;
    for (int i = TS_QUERY; fits && i <= TS_VALUE; i++) {
        ts_shape shape = keys->shape;
        shape.dims[2] = 1;
        if (i == TS_QUERY)
            shape.dims[1] = ts_attribute_int(c, "num_heads", 0);
        fits = heads[i]->dtype == keys->dtype && ts_shape_equal(&heads[i]->shape, &shape);
    }
    return fits;
}

static ts_status attend(ts_invocation *c, const ts_tensor *const *heads, ts_briefing *briefing,
                        ts_tensor **y) {
    const int64_t *dims = heads[TS_QUERY]->shape.dims;
    ts_token_parameters p = {ts_read_scale(c), ts_attribute_int(c, "rotary_interleaved", 0)};
    if (isnan(p.scale))
        p.scale = 1 / sqrt((double)dims[3]);
    const ts_tensor *facts = ts_term_beside(&c->temps, briefing->facts, heads[TS_QUERY]);
    if (!facts)
        return TS_FAILED;
    ts_call call = {TS_KERNEL_TOKEN, .in = {heads[0], heads[1], heads[2], facts}, .parameters = &p};
    *y = ts_call_fill(ts_tensor_new_like(heads[TS_QUERY], TS_SHAPE(dims[0], 1, dims[1] * dims[3])),
                      call);
    for (int i = TS_KEY; i <= TS_VALUE; i++)
        ts_give(c, i, briefing->outputs[i]);
    briefing->is_used = true;
    // Only the briefing needed these, and a node must read every attribute that it has.
    ts_has_plain_scores(c, 1, 1);
    ts_attribute_int(c, "sliding_window_cache", 0);
    return *y ? TS_OK : TS_FAILED;
}

ts_status ts_attend_to_one_token(ts_invocation *c, const ts_tensor *const *heads, ts_tensor **y) {
    ts_briefing own = {0}, *briefing = c->fusion.briefing ? c->fusion.briefing : &own;
    if (!is_one_token(c, heads))
        return TS_OK;
    ts_status status = briefing == &own ? brief(c, &own) : TS_OK;
    if (status == TS_OK && briefing->facts)
        status = attend(c, heads, briefing, y);
    ts_briefing_clear(&own);
    return status;
}
