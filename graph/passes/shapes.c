// Marks the steps that work on shapes alone, which need not run again until a shape changes.
#include "graph/passes/passes.h"

static bool follows_from_shapes(const ts_plan *plan, const ts_step *step) {
    if (step->shortcut || step->node->proto->output_count != 1 || ts_node_varies(step->node))
        return false;
    if (ts_step_is(step, "Shape") || ts_step_is(step, "Size"))
        return step->input_count == 1 && step->inputs[0] != TS_NO_VALUE;
    for (const int *slot = step->inputs; slot < step->inputs + step->input_count; slot++) {
        const ts_step *source = *slot == TS_NO_VALUE ? NULL : plan->slots[*slot].producer;
        if (*slot != TS_NO_VALUE && !ts_plan_constant(plan, *slot) && !(source && source->memo))
            return false;
    }
    return true;
}

ts_status ts_remember_shapes(ts_plan *plan) {
    for (ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (!step->node || !follows_from_shapes(plan, step))
            continue;
        if (!(step->memo = ts_arena_alloc(&plan->arena, 1, sizeof *step->memo)))
            return TS_FAILED;
        step->memo->measures = ts_step_is(step, "Shape") || ts_step_is(step, "Size");
    }
    return TS_OK;
}
