// Finding and calling operators.
#include "graph/ops/operator.h"

#include <stdio.h>
#include <string.h>

#include "io/store/mapping.h"
#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/ops/view.h"

// Each family has a file in ops/, and a table that ends with an empty row.
// clang-format off
#define FAMILIES(X) \
    X(elementwise) X(shape) X(window) X(constant) X(select) X(matmul) X(normalize) X(reduce) \
    X(resize) X(control) X(recurrent) X(scatter) X(quantize) X(mask) X(attention) X(fused) \
    X(activation) X(cast) X(sequence) X(random) X(signal) X(sample) X(region) X(unique) X(loss) \
    X(legacy) X(linear_attention) X(pack) X(gguf) X(text) X(ngram) X(unfold) \
    X(microsoft_attention) X(quantized_fused) X(quantized_layers) X(preprocess) X(lookup) X(linear) X(tree) X(training) X(image) \
    X(blocked) X(coded) X(experts) X(rotary) X(grouped_attention)
// clang-format on
#define DECLARE(family) extern const ts_operator ts_##family##_operators[];
#define LIST(family) ts_##family##_operators,
FAMILIES(DECLARE)
static const ts_operator *const families[] = {FAMILIES(LIST)};

const ts_operator *ts_operator_find(const char *domain, const char *name, int opset) {
    char full[128];
    if (snprintf(full, sizeof full, "%s%s%s", domain, *domain ? "." : "", name) >= (int)sizeof full)
        return NULL;
    for (int i = 0; i < TS_COUNT(families); i++)
        for (const ts_operator *op = families[i]; op->name; op++)
            if (*op->name == *full && op->since <= opset && strcmp(op->name, full) == 0)
                return op;
    return NULL;
}

const ts_operator *ts_operator_at(int index) {
    for (int i = 0; i < TS_COUNT(families); i++)
        for (const ts_operator *op = families[i]; op->name; op++)
            if (index-- == 0)
                return op;
    return NULL;
}

ts_status ts_require_known_opset(const ts_node *node) {
    if (!*node->proto->domain && node->opset > TS_NEWEST_OPSET)
        return ts_fail("opset %d is newer than tshell, which knows up to %d", node->opset,
                       TS_NEWEST_OPSET);
    return TS_OK;
}

static bool varies(const ts_node *node) {
    return node->op && node->op->traits & TS_VARIES;
}

bool ts_node_varies(const ts_node *node) {
    return ts_node_any(node, varies);
}

ts_status ts_require_inputs(const ts_invocation *c) {
    const ts_operator *op = c->node->op;
    for (int i = op->most_inputs; i < c->node->proto->input_count; i++)
        if (*c->node->proto->inputs[i])
            return ts_fail("it has %d inputs, and takes at most %d", c->node->proto->input_count,
                           op->most_inputs);
    int needed =
        op->most_inputs == TS_MANY ? TS_MAX(c->input_count, op->least_inputs) : op->least_inputs;
    for (int i = 0; i < needed; i++)
        if (!ts_input(c, i))
            return ts_fail("input %d is missing", i);
    for (int i = 0; i < c->input_count && !(op->traits & TS_COLLECTS); i++)
        if (ts_collection_in(c->in[i]))
            return ts_fail("input %d must be a tensor", i);
    return TS_OK;
}

ts_status ts_require_understood(const ts_invocation *c) {
    if (c->failed)
        return ts_fail("%s", c->refusal);
    const ts_onnx_node *proto = c->node->proto;
    for (int i = 0; i < proto->attribute_count; i++)
        if (i >= 64 || !(c->attributes_read >> i & 1))
            return ts_fail("the attribute '%s' is not supported in opset %d",
                           proto->attributes[i].name, c->opset);
    return TS_OK;
}

ts_status ts_invoke(ts_invocation *c) {
    TS_TRY(ts_require_inputs(c));
    if (!c->node->op->run)
        return ts_fail("only the executor can run its body");
    if (c->opset < 6 && !*c->node->proto->domain)
        ts_attribute(c, "consumed_inputs", TS_ATTRIBUTE_INTS); // a hint about memory
    c->out[0] = ts_temps_end(&c->temps, c->node->op->run(c));
    ts_prepared_destroy(c->unkept);
    ts_status status = c->out[0] || c->failed ? ts_require_understood(c) : TS_FAILED;
    // What is kept stands for attributes that were read once, and not again.
    if (status && c->fusion.prepared && c->node->op->traits & TS_ON_HOST) {
        ts_prepared_destroy(*c->fusion.prepared);
        *c->fusion.prepared = NULL;
    }
    // A tracer has heard of the operations inside, and learns here whether those were all of it.
    return TS_OPERATION_STATUS(
        status, "operator", .input_count = c->input_count, .inputs = c->in,
        .result_count = TS_MAX(c->output_count, 1), .results = (const ts_tensor *const *)c->out,
        TS_SETTINGS(TS_TEXT("op", c->node->op->name), TS_TEXT("node", c->node->name)));
}

const ts_prepared *ts_prepare(ts_invocation *c, ts_prepared *(*make)(ts_invocation *c)) {
    ts_prepared **kept = c->fusion.prepared ? c->fusion.prepared : &c->unkept;
    if (*kept)
        c->attributes_read = UINT64_MAX;
    return *kept ? *kept : (*kept = make(c));
}

void ts_briefing_clear(ts_briefing *briefing) {
    ts_tensor_release(briefing->facts);
    for (int i = 0; i < TS_COUNT(briefing->outputs); i++)
        ts_tensor_release(briefing->outputs[i]);
    for (int i = 0; i < TS_COUNT(briefing->held); i++)
        ts_tensor_release(briefing->held[i]);
    *briefing = (ts_briefing){0};
}

const ts_tensor *ts_rows_wanted(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    if (!c->fusion.only_last_row || x->shape.rank != 3 || x->shape.dims[1] <= 1)
        return x;
    return ts_keep(c, ts_narrow(x, 1, x->shape.dims[1] - 1, 1));
}

void ts_constant_page_out(const ts_tensor *x) {
    if (x && x->storage->read_only && x->size > 0) {
        ts_extent extent = ts_layout_extent(x);
        ts_file_forget(x->storage, x->storage->base + extent.start, extent.end - extent.start);
    }
}

ts_device *ts_device_for(const ts_invocation *c, const ts_shape *shape) {
    int64_t size = 0;
    return ts_shape_size(shape, &size) || size <= TS_SHAPE_SIZED ? ts_host() : c->device;
}

static ts_tensor *call_supplier(ts_invocation *c) {
    const ts_supplier *supplier = c->model->root->supplier;
    c->attributes_read = UINT64_MAX;
    if (!supplier)
        return ts_fail_null("nothing supplies its operator");
    if (supplier->run(supplier->context, c))
        ts_tensor_replace(&c->out[0], NULL);
    return c->out[0];
}

const ts_operator ts_supplied_operator = {
    "(supplied)", 0, 0, TS_ANY, call_supplier, .traits = TS_COLLECTS | TS_VARIES};
