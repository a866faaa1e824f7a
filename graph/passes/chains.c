// Marks each elementwise step whose result only another one reads. It may then be recorded and not
// computed, so that the whole chain is one kernel.
#include "graph/passes/passes.h"

static bool can_chain(const ts_step *step) {
    return step && step->node && !step->shortcut && !step->memo && step->node->opset >= 7 &&
           step->node->op->traits & TS_CHAINS;
}

ts_status ts_chain_elementwise(ts_plan *plan) {
    for (ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        step->defers = can_chain(step) && can_chain(ts_plan_sole_reader(plan, step->outputs[0]));
    return TS_OK;
}
