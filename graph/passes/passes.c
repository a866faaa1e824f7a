// The order of the passes, and what they share.
#include "graph/passes/passes.h"

#include <string.h>

#include "tensor/ops/copy.h"

ts_status ts_optimize(ts_plan *plan) {
    static ts_status (*const passes[])(ts_plan *) = {
        ts_fold_constants, ts_bypass_identities, ts_find_norms,        ts_find_group_norms,
        ts_find_attention, ts_find_activations,  ts_find_integer_work, ts_fold_weights,
        ts_find_rounding,  ts_merge_padding,     ts_fuse_layers,       ts_find_channel_work,
        ts_pack_weights,   ts_remember_shapes,   ts_chain_elementwise};
    for (int i = 0; i < TS_COUNT(passes); i++) {
        for (ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
            if (step->node)
                ts_plan_link(plan, step);
        TS_TRY(passes[i](plan));
    }
    return TS_OK;
}

bool ts_step_is(const ts_step *step, const char *op) {
    return step && step->node && *step->node->op->name == *op && !step->shortcut && !step->fused &&
           strcmp(step->node->op->name, op) == 0;
}

bool ts_step_is_plain(const ts_step *step, const char *op, int inputs) {
    bool plain = ts_step_is(step, op) && step->input_count == inputs &&
                 step->node->proto->output_count == 1 && step->node->proto->attribute_count == 0;
    for (int i = 0; plain && i < inputs; i++)
        plain = step->inputs[i] != TS_NO_VALUE;
    return plain;
}

void ts_plan_link(ts_plan *plan, ts_step *step) {
    ts_slots reads = ts_step_reads(step);
    for (int i = 0; i < reads.count; i++)
        if (reads.items[i] != TS_NO_VALUE)
            plan->slots[reads.items[i]].reader = step;
    for (int i = 0; i < step->node->proto->output_count; i++)
        if (step->outputs[i] != TS_NO_VALUE)
            plan->slots[step->outputs[i]].producer = step;
}

void ts_plan_drop_use(ts_plan *plan, int slot) {
    if (slot == TS_NO_VALUE || --plan->slots[slot].uses > 0)
        return;
    ts_constant_page_out(plan->slots[slot].constant);
    ts_tensor_replace(&plan->slots[slot].constant, NULL);
}

ts_step *ts_plan_sole_reader(const ts_plan *plan, int slot) {
    ts_step *reader = slot == TS_NO_VALUE ? NULL : plan->slots[slot].reader;
    if (!reader || !reader->node)
        return NULL;
    ts_slots reads = ts_step_reads(reader);
    int uses = 0;
    for (int i = 0; i < reads.count; i++)
        uses += reads.items[i] == slot;
    return uses > 0 && uses == plan->slots[slot].uses ? reader : NULL;
}

ts_status ts_plan_set_constant(ts_plan *plan, int *input, ts_tensor *x) {
    if (!x)
        return TS_FAILED;
    if (*input < plan->model->value_count) {
        ts_plan_drop_use(plan, *input);
        *input = plan->slot_count++;
        plan->slots[*input].uses = 1;
    }
    ts_constant_page_out(plan->slots[*input].constant);
    return ts_tensor_replace(&plan->slots[*input].constant, x);
}

bool ts_plan_number(const ts_plan *plan, int slot, double *number) {
    const ts_tensor *x = ts_plan_constant(plan, slot);
    return x && !ts_collection_in(x) && x->size == 1 && x->shape.rank <= 1 &&
           ts_dtype_kind(x->dtype) <= TS_KIND_FLOAT && ts_read(x, TS_FLOAT64, number) == TS_OK;
}
