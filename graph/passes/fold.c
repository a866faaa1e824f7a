// Runs, once, each step whose inputs are all constants.
#include "graph/passes/passes.h"

static bool gather_constants(const ts_plan *plan, const ts_step *step, const ts_tensor **in) {
    for (int i = 0; i < step->input_count; i++)
        if (!(in[i] = ts_plan_constant(plan, step->inputs[i])) && step->inputs[i] != TS_NO_VALUE)
            return false;
    return true;
}

ts_status ts_fold_constants(ts_plan *plan) {
    const ts_tensor **in = ts_arena_alloc(&plan->arena, (size_t)plan->widest, sizeof(ts_tensor *));
    ts_tensor **out = ts_arena_alloc(&plan->arena, (size_t)plan->widest, sizeof(ts_tensor *));
    if (!in || !out)
        return TS_FAILED;
    for (ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (!step->node || !gather_constants(plan, step, in) || ts_node_varies(step->node))
            continue;
        TS_TRY(plan->evaluate(plan, step, in, out));
        for (int i = 0; i < step->node->proto->output_count; i++) {
            if (step->outputs[i] != TS_NO_VALUE)
                plan->slots[step->outputs[i]].constant = out[i];
            out[i] = NULL;
        }
        for (int i = 0; i < step->input_count; i++)
            ts_plan_drop_use(plan, step->inputs[i]);
        step->node = NULL;
    }
    return TS_OK;
}
