// Leaves to a convolution the zeros that a Pad puts around its input, which saves a copy.
#include "graph/passes/passes.h"
#include "tensor/ops/copy.h"

static bool read_pads(const ts_plan *plan, const ts_step *pad, ts_invocation *c, ts_list *pads) {
    if (c->opset < 11) {
        *pads = ts_attribute_list(c, "pads");
        return pad->input_count == 1 && ts_attribute_float(c, "value", 0) == 0;
    }
    const ts_tensor *given = ts_plan_constant(plan, pad->inputs[1]);
    double value = 0;
    if (!given || given->dtype != TS_INT64 || given->shape.rank != 1 ||
        given->size > TS_COUNT(pads->items) || pad->input_count > 4 ||
        pad->inputs[3] != TS_NO_VALUE ||
        (pad->inputs[2] != TS_NO_VALUE && !ts_plan_number(plan, pad->inputs[2], &value)))
        return false;
    pads->count = (int)given->size;
    return value == 0 && ts_read(given, TS_INT64, pads->items) == TS_OK;
}

// Whether the step only adds zeros to the spatial axes of a tensor of that rank.
static bool adds_zeros(const ts_plan *plan, const ts_step *pad, int rank, ts_list *pads) {
    if (!ts_step_is(pad, "Pad") || pad->inputs[0] == TS_NO_VALUE ||
        pad->node->proto->output_count != 1)
        return false;
    ts_invocation c = ts_step_attributes(pad);
    if (strcmp(ts_attribute_string(&c, "mode", "constant"), "constant") != 0 ||
        !read_pads(plan, pad, &c, pads) || ts_require_understood(&c) || pads->count != 2 * rank)
        return false;
    for (int i = 0; i < pads->count; i++)
        if (pads->items[i] < 0 || pads->items[i] > (i % rank < 2 ? 0 : INT16_MAX))
            return false;
    return true;
}

static ts_status merge(ts_plan *plan, ts_step *conv) {
    const ts_tensor *weights = ts_plan_constant(plan, conv->inputs[TS_LAYER_WEIGHTS]);
    int padded = conv->inputs[0];
    ts_invocation c = ts_step_attributes(conv);
    if (!weights || padded == TS_NO_VALUE || plan->slots[padded].uses != 1 ||
        strncmp(ts_attribute_string(&c, "auto_pad", ""), "SAME", 4) == 0)
        return TS_OK;
    ts_step *pad = plan->slots[padded].producer;
    ts_list pads = {0};
    if (!adds_zeros(plan, pad, weights->shape.rank, &pads))
        return TS_OK;
    int64_t *padding = ts_arena_alloc(&plan->arena, (size_t)pads.count, sizeof *padding);
    ts_merged *merged = ts_arena_alloc(&plan->arena, 1, sizeof *merged);
    if (!padding || !merged)
        return TS_FAILED;
    memcpy(padding, pads.items, (size_t)pads.count * sizeof *padding);
    merged->node = pad->node;
    conv->merged = merged;
    conv->padding = padding;
    conv->inputs[0] = pad->inputs[0];
    for (int i = 1; i < pad->input_count; i++)
        ts_plan_drop_use(plan, pad->inputs[i]);
    pad->node = NULL;
    return TS_OK;
}

ts_status ts_merge_padding(ts_plan *plan) {
    for (ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        if (ts_step_is(step, "Conv"))
            TS_TRY(merge(plan, step));
    return TS_OK;
}
