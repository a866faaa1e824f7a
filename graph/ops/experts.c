// Mixtures of experts, as onnxruntime-genai writes them. Each token goes through the few pairs of
// layers that its router likes best, and gets a weighted sum of their results.
#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "graph/ops/coded.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/sort.h"

enum { TOKENS, ROUTER };
enum { UP, DOWN, LAYERS };

// The numbers of a layer's inputs, each with an entry for each expert. Floats have no scales.
typedef struct {
    int weights, bias, scales, zeros;
} layer_inputs;

static const layer_inputs FLOAT_LAYERS[] = {{2, 3}, {4, 5}};
static const layer_inputs CODED_LAYERS[] = {{2, 4, 3, 11}, {5, 7, 6, 12}};

// Coded weights, each packed when its expert is first chosen.
typedef struct {
    ts_prepared base;
    int64_t count;
    ts_packed *packed[];
} packed_experts;

static void destroy_experts(ts_prepared *prepared) {
    packed_experts *all = (packed_experts *)prepared;
    for (int64_t i = 0; i < all->count; i++)
        ts_prepared_destroy(ts_packed_base(all->packed[i]));
    free(all);
}

typedef enum { RELU, GELU, SILU, IDENTITY, SWIGLU } activation;

typedef struct {
    const layer_inputs *layers;
    int64_t bits, block; // of coded weights; a block of 0 is a whole row
    packed_experts *kept;
    activation activation;
    double alpha, beta, limit; // of SwiGLU
    const ts_tensor *tokens;   // (tokens, features)
    const ts_tensor *choices;  // (tokens, k), on the host
    const ts_tensor *shares;   // (tokens, k, 1)
    ts_tensor *results;        // (tokens * k, features)
} mixture;

static ts_tensor *coded_product(ts_invocation *c, ts_temps *t, const mixture *m, int layer,
                                int64_t expert, const ts_tensor *x) {
    layer_inputs in = m->layers[layer];
    ts_packed **packed = m->kept ? &m->kept->packed[expert * LAYERS + layer] : NULL;
    if (packed && *packed)
        return ts_temp(t, ts_packed_product(x, *packed, (ts_finish){0}));
    int64_t k = x->shape.dims[1], n = c->in[in.weights]->shape.dims[1];
    ts_coded_matrix w = {k, m->bits, m->block ? m->block : k};
    w.codes = ts_term_at(t, c->in[in.weights], 0, expert);
    w.scales = ts_temp(t, ts_reshape(ts_term_at(t, c->in[in.scales], 0, expert), TS_SHAPE(n, -1)));
    if (!w.codes || !w.scales)
        return NULL;
    if (ts_input(c, in.zeros)) {
        // With one for each row, the zero points of several rows share a byte.
        const ts_tensor *like = m->block ? w.scales : ts_temp(t, ts_transpose(w.scales, NULL));
        w.zeros = ts_block_zeros(t, ts_term_at(t, c->in[in.zeros], 0, expert), like, m->bits);
        if (!(w.zeros = ts_temp(t, ts_reshape(w.zeros, &w.scales->shape))))
            return NULL;
    }
    if (!packed || !ts_codes_suit_packing(w))
        return ts_temp(t, ts_matmul(x, ts_expand_codes(t, w)));
    *packed = c->device->packer->pack_coded_matrix(w);
    ts_constant_page_out(w.codes);
    return *packed ? ts_temp(t, ts_packed_product(x, *packed, (ts_finish){0})) : NULL;
}

static ts_tensor *through_layer(ts_invocation *c, const mixture *m, int layer, int64_t expert,
                                const ts_tensor *x) {
    if (!x)
        return NULL;
    ts_temps temps = {0}, *t = &temps;
    layer_inputs in = m->layers[layer];
    ts_tensor *y;
    if (in.scales) {
        y = coded_product(c, t, m, layer, expert, x);
    } else {
        ts_tensor *weights = ts_term_at(t, c->in[in.weights], 0, expert);
        y = ts_temp(t, ts_matmul(x, ts_temp(t, ts_transpose(weights, NULL))));
    }
    if (ts_input(c, in.bias))
        y = ts_term2(t, TS_OP_add, y, ts_term_at(t, c->in[in.bias], 0, expert));
    return ts_temps_end(t, ts_tensor_retain(y));
}

// For SwiGLU, gates and values take turns along a row.
static ts_tensor *activate(const mixture *m, const ts_tensor *x) {
    static const ts_op ops[] = {TS_OP_relu, TS_OP_gelu_tanh, TS_OP_silu, TS_OP_positive};
    if (m->activation != SWIGLU)
        return ts_unary(ops[m->activation], x);
    ts_temps temps = {0}, *t = &temps;
    ts_tensor *gate = ts_temp(t, ts_slice_axis(x, 1, (ts_slice){0, TS_SLICE_OPEN, 2}));
    ts_tensor *value = ts_temp(t, ts_slice_axis(x, 1, (ts_slice){1, TS_SLICE_OPEN, 2}));
    gate = ts_term2(t, TS_OP_minimum, gate, ts_term_of(t, m->limit));
    value = ts_term3(t, TS_OP_clip, value, ts_term_of(t, -m->limit), ts_term_of(t, m->limit));
    ts_tensor *opening =
        ts_term1(t, TS_OP_sigmoid, ts_term2(t, TS_OP_multiply, gate, ts_term_of(t, m->alpha)));
    return ts_temps_end(t, ts_binary(TS_OP_multiply, ts_term2(t, TS_OP_multiply, gate, opening),
                                     ts_term2(t, TS_OP_add, value, ts_term_of(t, m->beta))));
}

// All the tokens that chose an expert go through it together.
static ts_status run_expert(ts_invocation *c, const mixture *m, int64_t expert) {
    ts_temps temps = {0}, *t = &temps;
    ts_tensor *places = ts_temp(
        t, ts_flat_nonzero(ts_term2(t, TS_OP_equal, m->choices, ts_term_integer(t, expert))));
    if (!places || places->size == 0)
        return ts_temps_end_status(t, places ? TS_OK : TS_FAILED);
    ts_tensor *rows =
        ts_term2(t, TS_OP_floor_divide, places, ts_term_integer(t, m->choices->shape.dims[1]));
    ts_tensor *y =
        ts_temp(t, through_layer(c, m, UP, expert, ts_temp(t, ts_take(m->tokens, rows, 0))));
    y = ts_temp(t, through_layer(c, m, DOWN, expert, ts_temp(t, activate(m, y))));
    places = ts_temp(t, ts_expand_dims(places, TS_SHAPE(1)));
    return ts_temps_end_status(t, ts_put_along_axis(m->results, places, y, 0, TS_OVERWRITE));
}

static ts_status route(ts_invocation *c, mixture *m) {
    ts_temps *t = &c->temps;
    int64_t k = ts_attribute_int(c, "k", 1);
    // ONNX Runtime's QMoE always makes the shares of the chosen experts add up to 1.
    bool among_chosen = ts_attribute_int(c, "normalize_routing_weights", 0) || m->layers[UP].scales;
    if (k < 1 || k > c->in[ROUTER]->shape.dims[1])
        return ts_fail("k must be from 1 to the number of experts");
    ts_tensor *scores = ts_term_host(t, c->in[ROUTER], TS_FLOAT32);
    m->choices = ts_keep(c, ts_top_positions(scores, k, 1, true));
    if (!among_chosen)
        scores = ts_keep(c, ts_softmax(scores, 1, false));
    ts_tensor *shares = ts_keep(c, ts_take_along_axis(scores, m->choices, 1));
    if (among_chosen)
        shares = ts_keep(c, ts_softmax(shares, 1, false));
    m->shares = ts_term_beside(t, ts_keep(c, ts_expand_dims(shares, TS_SHAPE(2))), m->tokens);
    return m->shares ? TS_OK : TS_FAILED;
}

static ts_status check_layers(ts_invocation *c, const layer_inputs *layers) {
    uint32_t known = 1u << TOKENS | 1u << ROUTER;
    if (c->in[TOKENS]->shape.rank < 2 || c->in[ROUTER]->shape.rank != 2)
        return ts_fail("it needs rows of features, and a row of scores for each");
    for (const layer_inputs *in = layers; in < layers + LAYERS; in++) {
        const ts_tensor *weights = ts_input(c, in->weights);
        if (!weights || weights->shape.rank != 3 || !ts_input(c, in->scales) ||
            weights->shape.dims[0] != c->in[ROUTER]->shape.dims[1])
            return ts_fail("it needs two layers of weights for each expert that has a score");
        known |= 1u << in->weights | 1u << in->bias | 1u << in->scales | 1u << in->zeros;
    }
    for (int i = 0; i < c->input_count; i++)
        if (c->in[i] && (i >= 32 || !(known >> i & 1)))
            return ts_fail("input %d is not supported", i);
    return TS_OK;
}

static ts_tensor *mix(ts_invocation *c, mixture m) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[TOKENS];
    m.activation = ts_attribute_choice(c, "activation_type", "relu gelu silu identity swiglu");
    m.alpha = ts_attribute_float(c, "activation_alpha", 1);
    m.beta = ts_attribute_float(c, "activation_beta", 0);
    m.limit = ts_attribute_float(c, "swiglu_limit", INFINITY);
    if (ts_attribute_int(c, "swiglu_fusion", 0) != 1 && m.activation == SWIGLU)
        return ts_fail_null("only a swiglu_fusion of 1 is supported");
    if (ts_attribute_int(c, "use_sparse_mixer", 0))
        return ts_fail_null("use_sparse_mixer is not supported");
    if (!(m.tokens = ts_term_matrix(t, x, x->shape.rank - 1)) || route(c, &m))
        return NULL;
    const int64_t *chosen = m.choices->shape.dims, features = m.tokens->shape.dims[1];
    if (chosen[0] != m.tokens->shape.dims[0])
        return ts_fail_null("it needs a row of scores for each token");
    m.results = ts_keep(c, ts_tensor_new_like(x, TS_SHAPE(m.choices->size, features)));
    for (int64_t expert = 0; m.results && expert < c->in[ROUTER]->shape.dims[1]; expert++)
        if (run_expert(c, &m, expert))
            return NULL;
    ts_tensor *each = ts_keep(c, ts_reshape(m.results, TS_SHAPE(chosen[0], chosen[1], features)));
    ts_tensor *y = ts_term_sum(t, ts_term2(t, TS_OP_multiply, each, m.shares), TS_SHAPE(1), false);
    return ts_reshape(ts_term_as(t, y, x->dtype), &x->shape);
}

static ts_tensor *float_experts(ts_invocation *c) {
    return check_layers(c, FLOAT_LAYERS) ? NULL : mix(c, (mixture){FLOAT_LAYERS});
}

static bool keeps_codes(const ts_invocation *c) {
    for (int i = ROUTER + 1; i < c->input_count; i++)
        if (c->in[i] && !(c->fusion.constants >> i & 1))
            return false;
    return c->fusion.kept != NULL;
}

static ts_tensor *coded_experts(ts_invocation *c) {
    mixture m = {CODED_LAYERS, ts_attribute_int(c, "expert_weight_bits", 4),
                 ts_attribute_int(c, "block_size", 0)};
    ts_attribute_int(c, "accuracy_level", 0); // the least that it asks for; this is the most
    ts_attribute_choice(c, "quant_type", "int");
    if ((m.bits != 2 && m.bits != 4 && m.bits != 8) || m.block < 0 ||
        ts_attribute_int(c, "weights_prepacked", 0) > 0)
        return ts_fail_null("only weights of 2, 4 or 8 bits, in their own order, are supported");
    if (check_layers(c, CODED_LAYERS))
        return NULL;
    if (keeps_codes(c) && !*c->fusion.kept) {
        int64_t count = c->in[ROUTER]->shape.dims[1] * LAYERS;
        packed_experts *all = ts_heap_zeros(1, sizeof *all + (size_t)count * sizeof(ts_packed *));
        if (!all)
            return NULL;
        *all = (packed_experts){{destroy_experts}, count};
        *c->fusion.kept = &all->base;
    }
    m.kept = keeps_codes(c) ? (packed_experts *)*c->fusion.kept : NULL;
    return mix(c, m);
}

const ts_operator ts_experts_operators[] = {{"com.microsoft.MoE", 1, 3, 8, float_experts},
                                            {"com.microsoft.QMoE", 1, 3, TS_ANY, coded_experts},
                                            {0}};
