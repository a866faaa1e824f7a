// ONNX Runtime's fused operators, other than attention.
#include "graph/operator.h"
#include "graph/ops/terms.h"
#include "tensor/gather.h"
#include "tensor/matmul.h"
#include "tensor/normalize.h"
#include "tensor/reduce.h"

#define DEFAULT_EPSILON 1e-12

static const ts_tensor *plus_input(ts_invocation *c, const ts_tensor *x, int index) {
    return ts_input(c, index) ? ts_term2(&c->temps, TS_OP_add, x, c->in[index]) : x;
}

static ts_tensor *biased_gelu(ts_invocation *c) {
    return ts_unary((ts_op)ts_variant(c), plus_input(c, c->in[0], 1));
}

static ts_tensor *quick_gelu(ts_invocation *c) {
    ts_tensor *scaled =
        ts_keep(c, ts_with_float(TS_OP_multiply, c->in[0], ts_attribute_float(c, "alpha", 1.702)));
    return ts_binary(TS_OP_multiply, c->in[0], ts_term1(&c->temps, TS_OP_sigmoid, scaled));
}

// The sum is also output `sum_at`.
static ts_tensor *normalize_sum(ts_invocation *c, const ts_tensor *sum, int sum_at,
                                ts_affine affine, ts_normalization kind) {
    if (c->output_count > sum_at)
        c->out[sum_at] = ts_tensor_retain(sum);
    return ts_layer_norm(
        sum, -1, affine,
        (ts_normalize_parameters){kind, ts_attribute_float(c, "epsilon", DEFAULT_EPSILON)});
}

static ts_tensor *skip_norm(ts_invocation *c) {
    bool shifts = ts_variant(c) == TS_LAYER_NORM;
    const ts_tensor *sum = plus_input(c, plus_input(c, c->in[0], 1), 3 + shifts);
    return normalize_sum(c, sum, 3, (ts_affine){c->in[2], shifts ? ts_input(c, 3) : NULL},
                         (ts_normalization)ts_variant(c));
}

static ts_tensor *embed_and_normalize(ts_invocation *c) {
    enum { WORDS, SEGMENTS, WORD_TABLE, PLACE_TABLE, SEGMENT_TABLE, WEIGHT, BIAS, MASK, PLACES };
    ts_temps *t = &c->temps;
    const ts_tensor *words = c->in[WORDS], *mask = ts_input(c, MASK);
    ts_attribute_int(c, "mask_index_type", 1); // lengths are the only kind that there is
    if (words->shape.rank != 2 || !ts_input(c, BIAS) || !c->in[WEIGHT] || !c->in[WORD_TABLE] ||
        !c->in[PLACE_TABLE] || !c->in[SEGMENTS] != !c->in[SEGMENT_TABLE])
        return ts_fail_null("it needs a matrix of ids, its tables, a weight and a bias");
    const ts_tensor *places =
        ts_input(c, PLACES) ? c->in[PLACES] : ts_term_count(t, words, words->shape.dims[1], 1, 2);
    ts_tensor *sum = ts_term2(t, TS_OP_add, ts_keep(c, ts_take(c->in[WORD_TABLE], words, 0)),
                              ts_keep(c, ts_take(c->in[PLACE_TABLE], places, 0)));
    if (c->in[SEGMENTS])
        sum = ts_term2(t, TS_OP_add, sum,
                       ts_keep(c, ts_take(c->in[SEGMENT_TABLE], c->in[SEGMENTS], 0)));
    if (c->output_count > 1)
        c->out[1] = mask ? ts_reduce(TS_REDUCE_sum, mask, (ts_over){TS_SHAPE(-1)}, TS_INT32)
                         : ts_zeros(&ts_cpu, TS_INT32, TS_SHAPE(words->shape.dims[0]));
    return normalize_sum(c, sum, 2, (ts_affine){c->in[WEIGHT], c->in[BIAS]}, TS_LAYER_NORM);
}

static const ts_tensor *arranged(ts_invocation *c, const ts_tensor *x, const char *batch_moved,
                                 const char *transposed) {
    if (ts_attribute_int(c, batch_moved, 0))
        x = ts_keep(c, ts_move_axis(x, 0, -2));
    return ts_attribute_int(c, transposed, 0) && x && x->shape.rank > 1
               ? ts_keep(c, ts_move_axis(x, -1, -2))
               : x;
}

static ts_tensor *fused_matmul(ts_invocation *c) {
    ts_tensor *product = ts_keep(c, ts_matmul(arranged(c, c->in[0], "transBatchA", "transA"),
                                              arranged(c, c->in[1], "transBatchB", "transB")));
    return ts_with_float(TS_OP_multiply, product, ts_attribute_float(c, "alpha", 1));
}

// The numbers of `bits` bits in each of `rows` rows of bytes, lowest first, as (rows, count).
static ts_tensor *unpack(ts_temps *t, const ts_tensor *bytes, int64_t rows, int64_t bits) {
    ts_tensor *shifts = ts_temp(t, ts_ramp(ts_tensor_device(bytes), TS_UINT8, 8 / bits,
                                           (ts_ramp_parameters){true, .step.integer = bits}));
    ts_tensor *shifted = ts_term2(t, TS_OP_right_shift,
                                  ts_temp(t, ts_reshape(bytes, TS_SHAPE(rows, -1, 1))), shifts);
    return ts_temp(
        t, ts_reshape(ts_term2(t, TS_OP_bitwise_and, shifted, ts_term_whole(t, (1 << bits) - 1)),
                      TS_SHAPE(rows, -1)));
}

typedef struct {
    int64_t k, n, bits, block;
} packing;

// As (k, n), in the dtype of the scales.
static ts_tensor *expand_weights(ts_invocation *c, packing p) {
    ts_temps *t = &c->temps;
    ts_tensor *scales = ts_keep(c, ts_reshape(c->in[2], TS_SHAPE(p.n, -1, 1)));
    if (!scales)
        return NULL;
    int64_t blocks = scales->shape.dims[1];
    const ts_tensor *zeros = ts_input(c, 3);
    if (!zeros)
        zeros = ts_term_whole(t, 1 << (p.bits - 1));
    else
        zeros = ts_keep(
            c, ts_reshape(zeros->dtype == TS_UINT8
                              ? ts_keep(c, ts_narrow(unpack(t, zeros, p.n, p.bits), 1, 0, blocks))
                              : zeros,
                          &scales->shape));
    ts_tensor *steps = ts_term_as(
        t, ts_keep(c, ts_reshape(unpack(t, c->in[1], p.n, p.bits), TS_SHAPE(p.n, blocks, p.block))),
        scales->dtype);
    ts_tensor *rows = ts_keep(
        c,
        ts_reshape(ts_term2(t, TS_OP_multiply, ts_term2(t, TS_OP_subtract, steps, zeros), scales),
                   TS_SHAPE(p.n, -1)));
    return ts_transpose(ts_keep(c, ts_narrow(rows, 1, 0, p.k)), NULL);
}

static ts_tensor *packed_matmul(ts_invocation *c) {
    packing p = {ts_attribute_needed_int(c, "K"), ts_attribute_needed_int(c, "N"),
                 ts_attribute_int(c, "bits", 4), ts_attribute_needed_int(c, "block_size")};
    ts_attribute_int(c, "accuracy_level", 0); // the least that it asks for; this is the most
    if ((p.bits != 2 && p.bits != 4 && p.bits != 8) || ts_input(c, 4))
        return ts_fail_null("only weights of 2, 4 or 8 bits, in their own order, are supported");
    ts_tensor *weights = ts_prepared_tensor(c->fusion.prepared);
    weights =
        ts_keep(c, weights ? weights : ts_prepared_keep(c->fusion.prepared, expand_weights(c, p)));
    return ts_tensor_retain(plus_input(c, ts_keep(c, ts_matmul(c->in[0], weights)), 5));
}

const ts_operator ts_fused_operators[] = {
    {"com.microsoft.BiasGelu", 1, 2, 2, biased_gelu, TS_OP_gelu},
    {"com.microsoft.EmbedLayerNormalization", 1, 1, 9, embed_and_normalize},
    {"com.microsoft.FastGelu", 1, 1, 2, biased_gelu, TS_OP_gelu_tanh},
    {"com.microsoft.FusedMatMul", 1, 2, 2, fused_matmul},
    {"com.microsoft.Gelu", 1, 1, 1, biased_gelu, TS_OP_gelu},
    {"com.microsoft.MatMulNBits", 1, 3, 6, packed_matmul},
    {"com.microsoft.QuickGelu", 1, 1, 1, quick_gelu},
    {"com.microsoft.SkipLayerNormalization", 1, 3, 5, skip_norm, TS_LAYER_NORM},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, 3, 4, skip_norm, TS_RMS_NORM},
    {0}};
