#include "graph/run/step.h"

#include <stdio.h>

static ts_status fail_at(const ts_step *step, const ts_tensor *const *in) {
    enum { MOST_SHOWN = 5 };
    char given[MOST_SHOWN * (sizeof(ts_shape_text) + 2) + 16] = "", *at = given;
    for (int i = 0, shown = 0; i < step->input_count && shown <= MOST_SHOWN; i++)
        if (in[i]) {
            at += sprintf(at, "%s%s", shown ? ", " : " of ",
                          shown < MOST_SHOWN ? ts_value_describe(in[i]).text : "...");
            shown++;
        }
    return ts_fail_within("node '%s' (%s%s)", step->node->name, step->node->proto->op, given);
}

static ts_status require_outputs(const ts_plan *plan, const ts_step *step, ts_tensor *const *out) {
    for (int i = 0; i < step->node->proto->output_count; i++)
        if (step->outputs[i] != TS_NO_VALUE && !out[i] && plan->slots[step->outputs[i]].uses > 0)
            return ts_fail("output %d ('%s') is not supported", i, step->node->proto->outputs[i]);
    return TS_OK;
}

// A step may run on the host for small inputs and on a card for large ones. What it prepares is
// kept only for the model's own device.
static void offer_to_keep(const ts_plan *plan, ts_step *step, const ts_tensor *const *in,
                          ts_fusion *fusion) {
    int traits = step->node->op->traits;
    bool usual = step->input_count > 0 && in[0] && !ts_plan_constant(plan, step->inputs[0]) &&
                 (ts_tensor_device(in[0]) == plan->model->device || traits & TS_ON_HOST);
    bool fixed = usual; // everything after the first input, but for an addend
    for (int i = 1; usual && i < step->input_count; i++) {
        bool constant = step->inputs[i] == TS_NO_VALUE || ts_plan_constant(plan, step->inputs[i]);
        fixed &= constant || (step->fused && i == TS_LAYER_ADDEND);
        fusion->constants |= constant && i < 32 ? 1u << i : 0;
    }
    fusion->prepared = fixed || traits & TS_VARIES ? &step->prepared : NULL;
    fusion->kept =
        usual && plan->model->optimize && plan->model->device->packer ? &step->prepared : NULL;
}

void ts_step_prepare(const ts_plan *plan, ts_step *step, const ts_tensor *const *in,
                     ts_tensor **out, ts_invocation *c) {
    *c = (ts_invocation){.node = step->node,
                         .model = plan->model,
                         .device = plan->ready ? plan->model->device : ts_host(),
                         .opset = step->node->opset,
                         .input_count = step->input_count,
                         .output_count = step->node->proto->output_count,
                         .in = in,
                         .out = out,
                         .fusion = {step->activation, .defers = step->defers,
                                    .padding = step->padding, .briefing = step->briefing}};
    if (plan->as_written) { // its inputs may be replaced, so it keeps only a random generator
        c->fusion.prepared = step->node->op->traits & TS_VARIES ? &step->prepared : NULL;
        return;
    }
    offer_to_keep(plan, step, in, &c->fusion);
    if (step->input_count > TS_LAYER_WEIGHTS && step->inputs[TS_LAYER_WEIGHTS] != TS_NO_VALUE)
        c->fusion.packed = plan->slots[step->inputs[TS_LAYER_WEIGHTS]].packed;
}

ts_status ts_step_conclude(const ts_plan *plan, const ts_step *step, const ts_invocation *c,
                           ts_status status) {
    if (status == TS_OK)
        status = require_outputs(plan, step, c->out);
    for (int i = 0; i < TS_MAX(c->output_count, 1); i++)
        if (status || step->outputs[i] == TS_NO_VALUE)
            ts_tensor_replace(&c->out[i], NULL);
    return status ? fail_at(step, c->in) : TS_OK;
}
