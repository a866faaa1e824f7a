#include "graph/passes/cost.h"

static double size_of(const ts_tensor *x) {
    return x ? (double)x->size : 0;
}

// 1 for an axis that is not there, and for an empty one, so that it can divide.
static double length_of(const ts_tensor *x, int axis) {
    axis += x && axis < 0 ? x->shape.rank : 0;
    return x && axis >= 0 && axis < x->shape.rank ? (double)TS_MAX(x->shape.dims[axis], 1) : 1;
}

static double per_filter(const ts_tensor *weights) {
    return size_of(weights) / length_of(weights, 0);
}

static double convolution(const ts_invocation *c) {
    return size_of(c->out[0]) * per_filter(ts_input(c, ts_node_is(c->node, "QLinearConv") ? 3 : 1));
}

static double transposed_convolution(const ts_invocation *c) {
    return size_of(c->in[0]) * per_filter(ts_input(c, 1));
}

static double product(const ts_invocation *c) {
    return size_of(c->out[0]) * length_of(c->in[0], -1);
}

// Its first operand may be transposed.
static double matrix_product(const ts_invocation *c) {
    return size_of(c->in[0]) * length_of(c->out[0], -1);
}

static double recurrence(const ts_invocation *c) {
    return size_of(c->in[0]) / length_of(c->in[0], -1) *
           (size_of(ts_input(c, 1)) + size_of(ts_input(c, 2)));
}

// The keys so far are its second output, if it has one.
static double attention(const ts_invocation *c) {
    const ts_tensor *keys = c->output_count > 1 && c->out[1] ? c->out[1] : ts_input(c, 1);
    return 2 * size_of(c->out[0]) * length_of(keys ? keys : c->in[0], -2);
}

static double projected_attention(const ts_invocation *c) {
    return size_of(c->in[0]) * length_of(ts_input(c, 1), -1) +
           2 * size_of(c->out[0]) * length_of(c->in[0], -2);
}

// One for each way of choosing all its letters. What an ellipsis stands for is left out.
static double einsum(const ts_invocation *c) {
    ts_invocation reader = {c->node};
    const char *at = ts_attribute_string(&reader, "equation", "");
    bool seen[UINT8_MAX + 1] = {0};
    double count = c->input_count > 1;
    for (int operand = 0, axis = 0; *at && *at != '-'; at++) {
        if (*at == ',') {
            operand++;
            axis = 0;
        } else if (*at == '.')
            axis = -(int)strcspn(at + 1, ",-");
        else if (*at != ' ') {
            count *= seen[(uint8_t)*at] ? 1 : length_of(ts_input(c, operand), axis);
            seen[(uint8_t)*at] = true;
            axis++;
        }
    }
    return count;
}

double ts_multiply_adds(const ts_invocation *c) {
    static const struct {
        const char *op;
        double (*count)(const ts_invocation *c);
    } known[] = {{"Conv", convolution},
                 {"ConvInteger", convolution},
                 {"QLinearConv", convolution},
                 {"ConvTranspose", transposed_convolution},
                 {"MatMul", product},
                 {"MatMulInteger", product},
                 {"QLinearMatMul", product},
                 {"Gemm", matrix_product},
                 {"Einsum", einsum},
                 {"RNN", recurrence},
                 {"GRU", recurrence},
                 {"LSTM", recurrence},
                 {"Attention", attention},
                 {"com.microsoft.FusedConv", convolution},
                 {"com.microsoft.FusedMatMul", matrix_product},
                 {"com.microsoft.QGemm", matrix_product},
                 {"com.microsoft.MatMulNBits", product},
                 {"tshell.MatMulPacked", product},
                 {"com.microsoft.DynamicQuantizeMatMul", product},
                 {"com.microsoft.MatMulIntegerToFloat", product},
                 {"com.microsoft.DynamicQuantizeLSTM", recurrence},
                 {"com.microsoft.MultiHeadAttention", attention},
                 {"com.microsoft.GroupQueryAttention", attention},
                 {"com.microsoft.Attention", projected_attention}};
    for (int i = 0; i < TS_COUNT(known); i++)
        if (ts_node_is(c->node, known[i].op))
            return known[i].count(c);
    return 0;
}

double ts_attention_multiply_adds(const ts_tensor *query, const ts_tensor *key_columns,
                                  const ts_tensor *result) {
    return (size_of(query) + size_of(result)) * length_of(key_columns, -1);
}
