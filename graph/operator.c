// Finding and calling operators.
#include "graph/operator.h"

#include <stdio.h>
#include <string.h>

static const ts_operator *const families[] = {
    ts_elementwise_operators, ts_shape_operators,   ts_window_operators,    ts_constant_operators,
    ts_select_operators,      ts_matmul_operators,  ts_normalize_operators, ts_reduce_operators,
    ts_resize_operators,      ts_control_operators, ts_recurrent_operators, ts_scatter_operators,
    ts_quantize_operators,    ts_mask_operators,    ts_attention_operators, ts_fused_operators};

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

static ts_status check_inputs(const ts_invocation *c) {
    const ts_operator *op = c->node->op;
    if (c->node->proto->input_count > op->most_inputs)
        return ts_fail("it has %d inputs, and takes at most %d", c->node->proto->input_count,
                       op->most_inputs);
    int needed =
        op->most_inputs == TS_MANY ? TS_MAX(c->input_count, op->least_inputs) : op->least_inputs;
    for (int i = 0; i < needed; i++)
        if (!ts_input(c, i))
            return ts_fail("input %d is missing", i);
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
    TS_TRY(check_inputs(c));
    c->out[0] = ts_temps_end(&c->temps, c->node->op->run(c));
    return c->out[0] || c->failed ? ts_require_understood(c) : TS_FAILED;
}
