// The layers of recurrent language models, which carry a state of fixed size.
#include <math.h>

#include "graph/ops/heads.h"
#include "graph/ops/operator.h"
#include "tensor/ops/conv.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/matmul.h"

static ts_tensor *causal_convolution(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *weights = c->in[1], *past = ts_input(c, 3);
    int64_t dilation = ts_attribute_int(c, "dilation", 1);
    bool activates = ts_attribute_choice(c, "activation", "none silu swish");
    if (x->shape.rank != 3 || weights->shape.rank != 3 || dilation < 1 || dilation > INT32_MAX ||
        weights->shape.dims[2] > INT32_MAX)
        return ts_fail_null("it needs three axes and a positive dilation");
    const int64_t *d = x->shape.dims, history = (weights->shape.dims[2] - 1) * dilation;
    if (past && !ts_shape_equal(&past->shape, TS_SHAPE(d[0], d[1], history)))
        return ts_fail_null("the state must hold the last %" PRId64 " samples", history);
    past = past
               ? past
               : ts_keep(c, ts_zeros(ts_tensor_device(x), x->dtype, TS_SHAPE(d[0], d[1], history)));
    ts_tensor *all = ts_keep(c, ts_concat((const ts_tensor *[]){past, x}, 2, 2));
    ts_conv_parameters p = {.groups = d[1]};
    if (ts_give(c, 1, ts_keep(c, ts_narrow(all, 2, d[2], history))))
        return NULL;
    if (x->size == 0)
        return ts_tensor_retain(x);
    ts_dtype dtype = ts_dtype_computed(x->dtype);
    all = ts_term_as(&c->temps, all, dtype);
    weights = ts_term_as(&c->temps, weights, dtype);
    if (!all || !weights ||
        ts_conv_init(&p, all, weights, (ts_window_lists){.dilation = {1, {dilation}}}))
        return NULL;
    ts_tensor *y = ts_keep(c, ts_conv(all, weights, ts_input(c, 2), p));
    return ts_cast(activates ? ts_term1(&c->temps, TS_OP_silu, y) : y, x->dtype);
}

enum { STATE = 3, DECAY, RATE, INPUTS };

// Each input is (batch, state heads, time, queries of a head or 1, width), in float32.
typedef struct {
    const ts_tensor *in[INPUTS];
    ts_tensor *state;          // owned; (batch, state heads, key width, value width)
    ts_tensor *output, *trail; // with time as axis 2
} recurrence;

static ts_tensor *column(ts_temps *t, const ts_tensor *row) {
    return ts_temp(t, ts_move_axis(row, -1, -2));
}

static ts_status step(recurrence *r, int64_t at) {
    ts_temps temps = {0}, *t = &temps;
    const ts_tensor *now[INPUTS], *state = r->state;
    for (int i = 0; i < INPUTS; i++)
        now[i] = ts_term_at(t, r->in[i], 2, at);
    if (r->in[DECAY])
        state = ts_term2(t, TS_OP_multiply, state, column(t, ts_term1(t, TS_OP_exp, now[DECAY])));
    const ts_tensor *news = now[TS_VALUE];
    if (r->in[RATE])
        news =
            ts_term2(t, TS_OP_multiply, now[RATE],
                     ts_term2(t, TS_OP_subtract, news, ts_temp(t, ts_matmul(now[TS_KEY], state))));
    bool done = !ts_tensor_replace(&r->state, ts_ternary(TS_OP_multiply_add, column(t, now[TS_KEY]),
                                                         news, state)) &&
                !ts_copy_into(ts_term_at(t, r->output, 2, at),
                              ts_temp(t, ts_matmul(now[TS_QUERY], r->state))) &&
                !(r->trail && ts_copy_into(ts_term_at(t, r->trail, 2, at), r->state));
    return ts_temps_end_status(t, done ? TS_OK : TS_FAILED);
}

// From (batch, time, heads * each * width), with each head repeated up to `wanted`.
static ts_tensor *by_head(const ts_tensor *x, int64_t heads, int64_t each, int64_t wanted) {
    if (x->shape.rank != 3)
        return ts_fail_null("its inputs must be (batch, time, features)");
    ts_temps t = {0};
    const int64_t *d = x->shape.dims;
    ts_tensor *y = ts_temp(&t, ts_reshape(ts_term_as(&t, x, TS_FLOAT32),
                                          TS_SHAPE(d[0], d[1], heads, each, d[2] / heads / each)));
    if (wanted != heads)
        y = ts_temp(&t, ts_take(y,
                                ts_term2(&t, TS_OP_floor_divide,
                                         ts_temp(&t, ts_positions(ts_host(), wanted)),
                                         ts_term_integer(&t, wanted / heads)),
                                2));
    return ts_temps_end(&t, ts_move_axis(y, 2, 1));
}

static ts_status read_sequences(ts_invocation *c, recurrence *r) {
    int rule = ts_attribute_choice(c, "update_rule", "gated_delta gated delta linear");
    int64_t queries = ts_attribute_needed_int(c, "q_num_heads"),
            keys = ts_attribute_needed_int(c, "kv_num_heads"),
            values = ts_attribute_int(c, "v_num_heads", 0);
    ts_attribute_int(c, "chunk_size", 0); // a hint
    values = values ? values : keys;
    // In ONNX Runtime's form, kv_num_heads counts the values, and the keys may have fewer heads.
    const ts_tensor *query = c->in[TS_QUERY], *key = c->in[TS_KEY];
    if (*c->node->proto->domain && query->shape.rank == 3 && key->shape.rank == 3 && queries > 0 &&
        query->shape.dims[2] >= queries)
        keys = key->shape.dims[2] / (query->shape.dims[2] / queries);
    if (keys < 1 || queries < 1 || values < 1 || queries % keys || values % keys)
        return ts_fail("its numbers of heads do not fit each other");
    if (!ts_input(c, DECAY) != (rule > 1) || !ts_input(c, RATE) != (rule % 2 == 1))
        return ts_fail("its update rule does not match the decay and the rate that it was given");
    for (int i = 0; i < INPUTS; i++) {
        const ts_tensor *x = i == STATE ? NULL : ts_input(c, i);
        int64_t heads = values;
        if (i <= TS_KEY)
            heads = keys;
        else if (i == RATE && x && x->shape.dims[2] == 1)
            heads = 1;
        if (x &&
            !(r->in[i] = ts_keep(c, by_head(x, heads, i == TS_QUERY ? queries / keys : 1, values))))
            return TS_FAILED;
    }
    return TS_OK;
}

static ts_tensor *linear_attention(ts_invocation *c) {
    recurrence r = {0};
    if (read_sequences(c, &r))
        return NULL;
    const int64_t *q = r.in[TS_QUERY]->shape.dims, width = r.in[TS_VALUE]->shape.dims[4];
    const ts_tensor *past = ts_input(c, STATE);
    ts_device *device = ts_tensor_device(c->in[0]);
    double scale = ts_attribute_float(c, "scale", 0);
    r.output =
        ts_keep(c, ts_tensor_new(device, TS_FLOAT32, TS_SHAPE(q[0], q[1], q[2], q[3], width)));
    if (ts_wants(c, 2) &&
        !(r.trail = ts_keep(
              c, ts_tensor_new(device, TS_FLOAT32, TS_SHAPE(q[0], q[1], q[2], q[4], width)))))
        return NULL;
    r.state = past ? ts_cast(past, TS_FLOAT32)
                   : ts_zeros(device, TS_FLOAT32, TS_SHAPE(q[0], q[1], q[4], width));
    for (int64_t at = 0; r.state && at < q[2]; at++)
        if (step(&r, at))
            ts_tensor_replace(&r.state, NULL);
    ts_dtype kept = (past ? past : c->in[0])->dtype;
    if (ts_give(c, 1, ts_term_as(&c->temps, ts_keep(c, r.state), kept)) ||
        (r.trail &&
         ts_give(c, 2, ts_term_as(&c->temps, ts_keep(c, ts_move_axis(r.trail, 2, 1)), kept))))
        return NULL;
    ts_tensor *y =
        ts_keep(c, ts_with_float(TS_OP_multiply, ts_keep(c, ts_move_axis(r.output, 2, 1)),
                                 scale ? scale : 1 / sqrt((double)q[4])));
    return ts_cast(ts_keep(c, ts_reshape(y, TS_SHAPE(q[0], q[2], q[1] * q[3] * width))),
                   c->in[0]->dtype);
}

// ONNX Runtime's own forms can also keep the states after each of several tokens.
static void refuse_window(ts_invocation *c) {
    if (ts_attribute_int(c, "state_window", 0))
        ts_refuse(c, "state_window is not supported");
}

static ts_tensor *microsoft_convolution(ts_invocation *c) {
    refuse_window(c);
    if (ts_attribute_int(c, "ndim", 1) != 1 || ts_attribute_int(c, "channels_last", 0))
        return ts_fail_null("only (batch, channels, time) is supported");
    return causal_convolution(c);
}

static ts_tensor *microsoft_attention(ts_invocation *c) {
    refuse_window(c);
    return linear_attention(c);
}

// The decay and the rate of LinearAttention.
static ts_tensor *gates(ts_invocation *c) {
    ts_temps *t = &c->temps;
    if (ts_wants(c, 1) && !ts_input(c, 3))
        return ts_fail_null("input 3 is missing");
    if (ts_wants(c, 1) && ts_give(c, 1, ts_term1(t, TS_OP_sigmoid, c->in[3])))
        return NULL;
    ts_tensor *step = ts_term1(t, TS_OP_softplus, ts_term2(t, TS_OP_add, c->in[0], c->in[1]));
    return ts_cast(ts_term2(t, TS_OP_multiply, step, c->in[2]), c->in[0]->dtype);
}

const ts_operator ts_linear_attention_operators[] = {
    {"CausalConvWithState", 27, 2, 4, causal_convolution},
    {"LinearAttention", 27, 3, 6, linear_attention},
    {"com.microsoft.CausalConvWithState", 1, 2, 4, microsoft_convolution},
    {"com.microsoft.LinearAttention", 1, 3, 6, microsoft_attention},
    {"com.microsoft.LinearAttentionGate", 1, 3, 4, gates},
    {0}};
