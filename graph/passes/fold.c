// Runs, once, each step whose inputs are all constants.
#include "graph/passes/passes.h"

static bool gather_constants(const ts_plan *plan, const ts_step *step, const ts_tensor **in) {
    for (int i = 0; i < step->input_count; i++)
        if (!(in[i] = ts_plan_constant(plan, step->inputs[i])) && step->inputs[i] != TS_NO_VALUE)
            return false;
    return true;
}

// Such weights may stay bytes, in an integer layer.
static bool dequantizes_weights(const ts_plan *plan, const ts_step *step) {
    if (!ts_step_is(step, "DequantizeLinear") || step->outputs[0] == TS_NO_VALUE)
        return false;
    const ts_step *reader = plan->slots[step->outputs[0]].reader;
    return (ts_step_is(reader, "Conv") || ts_step_is(reader, "MatMul") ||
            ts_step_is(reader, "Gemm")) &&
           reader->inputs[TS_LAYER_WEIGHTS] == step->outputs[0];
}

// A Cast of halves to float32 that only a product reads. The packed kernels widen as they go.
static bool widens_weights(const ts_plan *plan, const ts_step *step, const ts_tensor *x) {
    if (!ts_step_is(step, "Cast") || step->input_count != 1 || !x || !plan->model->device->packer ||
        (x->dtype != TS_FLOAT16 && x->dtype != TS_BFLOAT16) || x->shape.rank != 2)
        return false;
    const ts_step *reader = ts_plan_sole_reader(plan, step->outputs[0]);
    ts_invocation c = ts_step_attributes(step);
    return ts_step_is_plain(reader, "MatMul", 2) && reader->inputs[0] != step->outputs[0] &&
           ts_attribute_dtype(&c, "to", TS_NO_DTYPE) == TS_FLOAT32 &&
           ts_require_understood(&c) == TS_OK;
}

static ts_status fold(ts_plan *plan, bool weights_too) {
    const ts_tensor **in = ts_arena_alloc(&plan->arena, (size_t)plan->widest, sizeof(ts_tensor *));
    ts_tensor **out = ts_arena_alloc(&plan->arena, (size_t)plan->widest, sizeof(ts_tensor *));
    if (!in || !out)
        return TS_FAILED;
    for (ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (!step->node || step->shortcut || !gather_constants(plan, step, in) ||
            ts_node_varies(step->node) || (!weights_too && dequantizes_weights(plan, step)))
            continue;
        if (step->input_count > 0 && widens_weights(plan, step, in[0])) {
            out[0] = ts_tensor_retain(in[0]);
            plan->slots[step->outputs[0]].stands_for_float32 = true;
        } else {
            TS_TRY(plan->evaluate(plan, step, in, out));
        }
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

ts_status ts_fold_constants(ts_plan *plan) {
    return fold(plan, false);
}

// What no integer layer has taken, and what follows from it.
ts_status ts_fold_weights(ts_plan *plan) {
    return fold(plan, true);
}
