// ONNX operators. Each is written over the tensor API, so it runs on any device.
#ifndef TS_OPERATOR_H
#define TS_OPERATOR_H

#include "graph/model.h"
#include "tensor/device.h"

// What the planner has merged into a convolution.
typedef struct {
    bool relu;
    bool addend_expendable; // nothing else will read the fourth input, which is added
    ts_prepared **prepared; // not NULL when the weights never change
} ts_fusion;

// One run of a node.
typedef struct {
    const ts_node *node;
    ts_onnx_model *file;
    ts_device *device; // the model's
    int opset, input_count, output_count;
    const ts_tensor *const *in; // NULL for one that is left out
    ts_tensor **out;            // the operator sets those after the first, if it has any
    ts_fusion fusion;
    ts_temps temps;           // released after the run
    uint64_t attributes_read; // a bit each
    bool failed;              // an attribute or a list could not be read
    char refusal[256];        // and why
} ts_invocation;

struct ts_operator {
    const char *name;              // after its domain and a dot, unless that is the default one
    int since;                     // the first opset in which it means what `run` does
    int least_inputs, most_inputs; // the least must all be given
    ts_tensor *(*run)(ts_invocation *c); // gives the first output
    int variant;                         // for operators that share a function
    int data_inputs; // if not 0: the inputs after so many are lists or numbers, read on the host
};

// On a card, tensors of up to this size stay on the host until they meet one that is not: they are
// mostly shapes, which an operator would have to wait for and read back.
enum { TS_SHAPE_SIZED = 64 };

// For `most_inputs`: any number, which must all be given, or of which some may be left out.
enum { TS_MANY = INT32_MAX, TS_ANY = INT32_MAX - 1 };
enum { TS_NEWEST_OPSET = 29 };

// Each family's table ends with an empty row.
extern const ts_operator ts_elementwise_operators[], ts_reduce_operators[], ts_shape_operators[],
    ts_select_operators[], ts_constant_operators[], ts_window_operators[], ts_normalize_operators[],
    ts_matmul_operators[], ts_resize_operators[], ts_control_operators[], ts_recurrent_operators[],
    ts_scatter_operators[], ts_quantize_operators[], ts_mask_operators[], ts_attention_operators[],
    ts_fused_operators[];

const ts_operator *ts_operator_find(const char *domain, const char *name, int opset);

// Operator number `index` of all, or NULL.
const ts_operator *ts_operator_at(int index);

// Runs the node and sets c->out. An attribute that the operator did not read makes it fail.
ts_status ts_invoke(ts_invocation *c);

// Whether the operator has read every attribute, and without failure.
ts_status ts_require_understood(const ts_invocation *c);

static inline const ts_tensor *ts_input(const ts_invocation *c, int index) {
    return index < c->input_count ? c->in[index] : NULL;
}

static inline int ts_variant(const ts_invocation *c) {
    return c->node->op->variant;
}

// Keeps a tensor until the end of the run.
static inline ts_tensor *ts_keep(ts_invocation *c, ts_tensor *x) {
    return ts_temp(&c->temps, x);
}

// The readers below never stop the operator: on a failure they set c->failed and give the default,
// and the run fails with the first such message whatever the operator returns.
void ts_refuse(ts_invocation *c, const char *format, ...) TS_PRINTF(2, 3);

// NULL when the node does not have it.
const ts_onnx_attribute *ts_attribute(ts_invocation *c, const char *name, ts_attribute_type type);

int64_t ts_attribute_int(ts_invocation *c, const char *name, int64_t otherwise);
int64_t ts_attribute_needed_int(ts_invocation *c, const char *name);
double ts_attribute_float(ts_invocation *c, const char *name, double otherwise);
const char *ts_attribute_string(ts_invocation *c, const char *name, const char *otherwise);

// Up to two numbers for each axis.
typedef struct {
    bool given;
    int count;
    int64_t items[2 * TS_MAX_RANK];
} ts_list;

ts_list ts_attribute_list(ts_invocation *c, const char *name);
ts_list ts_input_list(ts_invocation *c, int index);

// An attribute before opset `since`, and input `index` from then on.
ts_list ts_moved_list(ts_invocation *c, const char *name, int since, int index);

ts_shape ts_list_shape(ts_invocation *c, ts_list list);

// The one element of an input.
int64_t ts_input_int(ts_invocation *c, int index, int64_t otherwise);
double ts_input_float(ts_invocation *c, int index, double otherwise);

// Convolves by the node's attributes, and adds `addend` if there is one.
ts_tensor *ts_convolve(ts_invocation *c, const ts_tensor *x, const ts_tensor *weights,
                       const ts_tensor *bias, const ts_tensor *addend);

// Reads the attributes of a BatchNormalization node.
double ts_batch_norm_epsilon(ts_invocation *c);

#endif
