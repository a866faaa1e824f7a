// Attention, in the forms of ONNX Runtime's own domain other than GroupQueryAttention.
#include "tensor/ops/attention.h"

#include <math.h>

#include "graph/ops/heads.h"
#include "graph/ops/operator.h"
#include "graph/ops/quantize.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/matmul.h"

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
    ts_attention_options options = {bias, ts_attribute_int(c, "unidirectional", 0),
                                    ts_read_scale(c)};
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
    require_unset(c, "do_rotary");
    require_unset(c, "past_present_share_buffer");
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
        heads[i] = ts_extend_past(c, i, i == TS_QUERY ? NULL : ts_input(c, PAST_KEY + i - TS_KEY),
                                  ts_split_heads(t, x, count));
    }
    give_present(c, heads);
    return attend(c, heads, ts_input(c, PADDING), ts_input(c, SCORE_BIAS));
}

const ts_operator ts_microsoft_attention_operators[] = {
    {"com.microsoft.Attention", 1, 2, 6, projected_attention},
    {"com.microsoft.MultiHeadAttention", 1, 3, 8, multi_head_attention},
    {"com.microsoft.QAttention", 1, 5, 9, quantized_attention},
    {0}};
