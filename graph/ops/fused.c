// ONNX Runtime's fused operators, other than attention.
#include "graph/ops/fused.h"

#include "graph/ops/terms.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/reduce.h"

#define DEFAULT_EPSILON 1e-12

static const ts_tensor *plus_input(ts_invocation *c, const ts_tensor *x, int index) {
    return ts_input(c, index) ? ts_term2(&c->temps, TS_OP_add, x, c->in[index]) : x;
}

static ts_tensor *biased_gelu(ts_invocation *c) {
    return ts_unary((ts_op)ts_variant(c), plus_input(c, c->in[0], 1));
}

// The sum is also output `sum_at`.
static ts_tensor *normalize_sum(ts_invocation *c, const ts_tensor *sum, int sum_at,
                                ts_affine affine, ts_normalization kind) {
    if (ts_give(c, sum_at, sum))
        return NULL;
    return ts_layer_norm(
        sum, -1, affine,
        (ts_normalize_parameters){kind, ts_attribute_float(c, "epsilon", DEFAULT_EPSILON)});
}

static ts_tensor *skip_norm(ts_invocation *c) {
    bool shifts = ts_variant(c) == TS_LAYER_NORM;
    ts_affine affine = {c->in[2], shifts ? ts_input(c, 3) : NULL};
    ts_normalize_parameters p = {(ts_normalization)ts_variant(c),
                                 ts_attribute_float(c, "epsilon", DEFAULT_EPSILON)};
    const ts_tensor *x = c->in[0], *last_term = c->in[1];
    if (ts_input(c, 3 + shifts)) {
        x = plus_input(c, x, 1);
        last_term = c->in[3 + shifts];
    }
    ts_tensor *sum = NULL, *y = ts_layer_norm_of_sum(x, last_term, affine, p, &sum);
    return ts_tensor_checked(y, ts_give(c, 3, ts_keep(c, sum)));
}

enum { WORDS, SEGMENTS, WORD_TABLE, PLACE_TABLE, SEGMENT_TABLE, WEIGHT, BIAS, MASK, PLACES };

// Entries of a table, or with no `ids` all of it. In the quantised form, the inputs after the mask
// are the scales of the five tables, and then their zero points.
static const ts_tensor *look_up(ts_invocation *c, int table, const ts_tensor *ids) {
    enum { SCALE = MASK + 1 - WORD_TABLE, ZERO = SCALE + MASK - WORD_TABLE };
    ts_temps *t = &c->temps;
    const ts_tensor *x = ids ? ts_keep(c, ts_take(c->in[table], ids, 0)) : c->in[table];
    if (!ts_variant(c))
        return x;
    if (!ts_input(c, table + SCALE) || !ts_input(c, table + ZERO))
        return ts_fail_null("input %d lacks its scale or its zero point", table);
    x = ts_term2(t, TS_OP_subtract, ts_term_as(t, x, TS_FLOAT32), c->in[table + ZERO]);
    return ts_term2(t, TS_OP_multiply, x, c->in[table + SCALE]);
}

static ts_tensor *embed_and_normalize(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *words = c->in[WORDS], *mask = ts_input(c, MASK);
    ts_attribute_int(c, "mask_index_type", 1); // lengths are the only kind that there is
    if (words->shape.rank != 2 || !ts_input(c, BIAS) || !c->in[WEIGHT] || !c->in[WORD_TABLE] ||
        !c->in[PLACE_TABLE] || !c->in[SEGMENTS] != !c->in[SEGMENT_TABLE])
        return ts_fail_null("it needs a matrix of ids, its tables, a weight and a bias");
    const ts_tensor *places = ts_variant(c) ? NULL : ts_input(c, PLACES);
    if (!places && !(places = ts_term_count(t, words, words->shape.dims[1], 1, 2)))
        return NULL;
    ts_tensor *sum =
        ts_term2(t, TS_OP_add, look_up(c, WORD_TABLE, words), look_up(c, PLACE_TABLE, places));
    if (c->in[SEGMENTS])
        sum = ts_term2(t, TS_OP_add, sum, look_up(c, SEGMENT_TABLE, c->in[SEGMENTS]));
    ts_affine affine = {look_up(c, WEIGHT, NULL), look_up(c, BIAS, NULL)};
    if (!affine.weight || !affine.bias)
        return NULL;
    if (c->output_count > 1)
        c->out[1] = mask ? ts_reduce(TS_REDUCE_sum, mask, (ts_over){TS_SHAPE(-1)}, TS_INT32)
                         : ts_zeros(ts_host(), TS_INT32, TS_SHAPE(words->shape.dims[0]));
    return normalize_sum(c, sum, 2, affine, TS_LAYER_NORM);
}

// Each run of as many elements as the weight has is normalised by itself.
static ts_tensor *gated_norm(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0], *weight = c->in[1];
    ts_op op = ts_attribute_choice(c, "activation", "silu swish sigmoid") == 2 ? TS_OP_sigmoid
                                                                               : TS_OP_silu;
    ts_normalize_parameters p = {TS_RMS_NORM, ts_attribute_float(c, "epsilon", 1e-5)};
    if (!ts_shape_equal(&x->shape, &c->in[2]->shape) || x->shape.rank < 1 || weight->size == 0 ||
        ts_length_from_end(x, 1) % weight->size)
        return ts_fail_null(
            "it needs a gate of its input's shape, and a weight that divides a row");
    ts_tensor *y = ts_keep(c, ts_reshape(ts_term_as(t, x, TS_FLOAT32), TS_SHAPE(-1, weight->size)));
    y = ts_keep(c, ts_reshape(ts_keep(c, ts_layer_norm(y, -1, (ts_affine){weight}, p)), &x->shape));
    ts_tensor *gate = ts_term1(t, op, ts_term_as(t, c->in[2], TS_FLOAT32));
    return ts_cast(ts_term2(t, TS_OP_multiply, y, gate), x->dtype);
}

static ts_tensor *gated_add(ts_invocation *c) {
    return ts_binary(TS_OP_add, c->in[0], ts_term2(&c->temps, TS_OP_multiply, c->in[1], c->in[2]));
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

ts_tensor *ts_activate_convolved(ts_invocation *c, const ts_tensor *x) {
    static const ts_op ops[] = {TS_OP_positive,   TS_OP_relu, TS_OP_tanh,        TS_OP_sigmoid,
                                TS_OP_leaky_relu, TS_OP_clip, TS_OP_hardsigmoid, TS_OP_hardswish};
    ts_op op = ops[ts_attribute_choice(
        c, "activation", "Identity Relu Tanh Sigmoid LeakyRelu Clip HardSigmoid HardSwish")];
    const ts_onnx_attribute *given = ts_attribute(c, "activation_params", TS_ATTRIBUTE_FLOATS);
    const ts_tensor *in[3] = {x};
    if (!x)
        return NULL;
    if (op == TS_OP_hardswish) // it may still have the fixed parameters of its HardSigmoid
        return ts_unary(op, x);
    if ((given ? given->count : 0) != ts_ops[op].arity - 1)
        return ts_fail_null("its activation takes %d parameters", ts_ops[op].arity - 1);
    for (int i = 0; given && i < given->count; i++)
        in[1 + i] = ts_term_of(&c->temps, given->floats[i]);
    return ts_map(op, in, NULL);
}

static ts_tensor *fused_convolution(ts_invocation *c) {
    ts_tensor *y = ts_keep(c, ts_convolve(c, c->in[0], c->in[1], ts_input(c, 2), ts_input(c, 3)));
    return ts_activate_convolved(c, y);
}

// The activation is run as a node of its own, with the attributes that begin with "activation_".
ts_tensor *ts_activate_product(ts_invocation *c, const ts_tensor *x) {
    static const char prefix[] = "activation_";
    enum { MOST_PARAMETERS = 3 };
    ts_attribute_choice(
        c, "activation",
        "Identity Relu Tanh Sigmoid Softplus Softsign Elu LeakyRelu HardSigmoid Selu "
        "ThresholdedRelu ScaledTanh ParametricSoftplus");
    if (!x || c->failed)
        return NULL;
    ts_onnx_attribute parameters[MOST_PARAMETERS];
    ts_onnx_node proto = *c->node->proto;
    proto.attributes = parameters;
    proto.attribute_count = 0;
    for (int i = 0; i < c->node->proto->attribute_count; i++) {
        const char *name = c->node->proto->attributes[i].name;
        if (strncmp(name, prefix, strlen(prefix)) != 0 || proto.attribute_count == MOST_PARAMETERS)
            continue;
        const ts_onnx_attribute *given = ts_attribute(c, name, TS_ATTRIBUTE_FLOAT);
        if (!given)
            return NULL;
        parameters[proto.attribute_count] = *given;
        parameters[proto.attribute_count++].name += strlen(prefix);
    }
    ts_node node = {.proto = &proto};
    node.op =
        ts_operator_find("", ts_attribute_string(c, "activation", "Identity"), TS_NEWEST_OPSET);
    proto.input_count = 1;
    ts_tensor *y = NULL;
    ts_invocation inner = {&node, c->model, c->device, TS_NEWEST_OPSET, 1, 1, &x, &y};
    ts_status status = ts_invoke(&inner);
    return ts_tensor_checked(y, status);
}

const ts_operator ts_fused_operators[] = {
    {"com.microsoft.BiasGelu", 1, 2, 2, biased_gelu, TS_OP_gelu},
    {"com.microsoft.EmbedLayerNormalization", 1, 1, 9, embed_and_normalize},
    {"com.microsoft.FastGelu", 1, 1, 2, biased_gelu, TS_OP_gelu_tanh},
    {"com.microsoft.FusedConv", 1, 2, 4, fused_convolution},
    {"com.microsoft.FusedMatMul", 1, 2, 2, fused_matmul},
    {"com.microsoft.GatedAdd", 1, 3, 3, gated_add},
    {"com.microsoft.GatedRMSNorm", 1, 3, 3, gated_norm},
    {"com.microsoft.Gelu", 1, 1, 1, biased_gelu, TS_OP_gelu},
    {"com.microsoft.QEmbedLayerNormalization", 1, 1, 18, embed_and_normalize, true},
    {"com.microsoft.SkipLayerNormalization", 1, 3, 5, skip_norm, TS_LAYER_NORM},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, 3, 4, skip_norm, TS_RMS_NORM},
    {"com.microsoft.TransposeMatMul", 1, 2, 2, fused_matmul},
    {0}};
