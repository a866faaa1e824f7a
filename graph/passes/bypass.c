// Lets the readers of an Identity, or of a Dropout that does not train, read its input instead.
#include "graph/passes/passes.h"

static bool passes_on(const ts_step *step) {
    if (ts_step_is_plain(step, "Identity", 1))
        return true;
    // The second input is the ratio, and only a third could make it train.
    if (!ts_step_is(step, "Dropout") || step->input_count < 1 || step->input_count > 2 ||
        step->node->opset < 7 || step->inputs[0] == TS_NO_VALUE)
        return false;
    ts_invocation c = ts_step_attributes(step);
    ts_attribute_float(&c, "ratio", 0);
    return ts_require_understood(&c) == TS_OK &&
           (step->node->proto->output_count == 1 ||
            (step->node->proto->output_count == 2 && step->outputs[1] == TS_NO_VALUE));
}

// The steps before have been rewritten, so one hop is enough.
static void redirect(ts_plan *plan, int *slot) {
    ts_step *source = *slot == TS_NO_VALUE ? NULL : plan->slots[*slot].producer;
    if (!source || !passes_on(source))
        return;
    if (--plan->slots[*slot].uses == 0)
        source->node = NULL;
    else
        plan->slots[source->inputs[0]].uses++;
    *slot = source->inputs[0];
}

ts_status ts_bypass_identities(ts_plan *plan) {
    for (ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        for (int i = 0; step->node && i < step->input_count; i++)
            redirect(plan, &step->inputs[i]);
    return TS_OK;
}
