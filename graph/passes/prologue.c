// Moves to the front of a plan the steps that work on tokens, masks and lengths, up to and with the
// first that reads a table of weights. Their shapes and their values on the host change from one
// call to the next, so they are run each time. The rest then sees the same tensors in each call,
// and a card can replay it.
#include "base/heap.h"
#include "graph/passes/passes.h"

static bool reads_weights(const ts_plan *plan, const ts_step *step) {
    ts_slots reads = ts_step_reads(step);
    for (int i = 0; i < reads.count; i++) {
        const ts_tensor *x = ts_plan_constant(plan, reads.items[i]);
        if (x && x->shape.rank > 1 && !ts_is_bookkeeping(x))
            return true;
    }
    return false;
}

static bool belongs_in_prologue(const ts_plan *plan, const ts_step *step, const bool *changes) {
    if (step->shortcut || step->node->op->briefer || ts_node_varies(step->node))
        return false;
    bool reads_any = false;
    for (const int *slot = step->inputs; slot < step->inputs + step->input_count; slot++) {
        if (*slot == TS_NO_VALUE || ts_plan_constant(plan, *slot))
            continue;
        if (!changes[*slot])
            return false;
        reads_any = true;
    }
    return reads_any;
}

// Integers, and caches, of which the prologue may take the length.
static void mark_feeds(const ts_plan *plan, bool *changes) {
    for (int i = 0; i < plan->model->value_count; i++) {
        const ts_onnx_port *port = plan->model->values[i].input;
        changes[i] =
            plan->slots[i].fed && port && (port->dtype == TS_INT64 || port->dtype == TS_INT32);
    }
    for (const ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const ts_briefer *briefer = step->shortcut ? NULL : step->node->op->briefer;
        for (int i = 0; briefer && i < TS_MIN(step->input_count, 32); i++)
            if (briefer->inputs >> i & 1 && step->inputs[i] != TS_NO_VALUE)
                changes[step->inputs[i]] |= plan->slots[step->inputs[i]].fed;
    }
}

ts_status ts_find_prologue(ts_plan *plan) {
    bool *changes = ts_arena_alloc(&plan->arena, (size_t)plan->slot_count, sizeof *changes);
    ts_step *later = changes ? ts_heap_zeros((size_t)plan->step_count + 1, sizeof *later) : NULL;
    if (!later)
        return TS_FAILED;
    mark_feeds(plan, changes);
    int later_count = 0;
    for (const ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (!belongs_in_prologue(plan, step, changes)) {
            later[later_count++] = *step;
            continue;
        }
        for (int i = 0; i < step->node->proto->output_count; i++)
            if (step->outputs[i] != TS_NO_VALUE)
                changes[step->outputs[i]] = !reads_weights(plan, step);
        plan->steps[plan->prologue_count++] = *step;
    }
    memcpy(plan->steps + plan->prologue_count, later, (size_t)later_count * sizeof *later);
    free(later);
    return TS_OK;
}
