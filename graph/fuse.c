// Merges into a float32 convolution what follows it: batch normalisation or a constant for each
// channel, which go into its weights, then an addition, then a Relu.
#include <string.h>

#include "graph/plan.h"
#include "tensor/copy.h"
#include "tensor/map.h"
#include "tensor/normalize.h"
#include "tensor/view.h"

enum { WEIGHTS = 1, BIAS = 2 };

static bool is(const ts_step *step, const char *op) {
    return step->node && strcmp(step->node->op->name, op) == 0;
}

static bool is_plain(const ts_step *step, const char *op, int inputs) {
    if (!is(step, op) || step->input_count != inputs || step->node->proto->output_count != 1)
        return false;
    for (int i = 0; i < inputs; i++)
        if (step->inputs[i] == TS_NO_VALUE)
            return false;
    return step->node->proto->attribute_count == 0 || strcmp(op, "BatchNormalization") == 0;
}

static bool is_vector(const ts_tensor *x, int64_t length) {
    return x && x->dtype == TS_FLOAT32 && x->shape.rank == 1 && x->size == length;
}

static bool can_fuse(const ts_plan *plan, const ts_step *step) {
    if (!is(step, "Conv") || step->input_count > BIAS + 1 || step->node->proto->output_count != 1)
        return false;
    const ts_tensor *weights = ts_plan_constant(plan, step->inputs[WEIGHTS]);
    return weights && weights->dtype == TS_FLOAT32 && weights->shape.rank >= 3 &&
           (step->inputs[BIAS] == TS_NO_VALUE ||
            is_vector(ts_plan_constant(plan, step->inputs[BIAS]), weights->shape.dims[0]));
}

// Takes over `x`. The model's own slots are left as they are, since other steps may read them.
static ts_status set_constant(ts_plan *plan, int *slot, ts_tensor *x) {
    if (!x)
        return TS_FAILED;
    if (*slot < plan->model->value_count) {
        ts_plan_drop_use(plan, *slot);
        plan->slots[ *slot = plan->slot_count++].uses = 1;
    }
    return ts_tensor_replace(&plan->slots[*slot].constant, x);
}

// Makes the convolution give its result times `scale`, plus `shift`. Either may be NULL.
static ts_status rescale(ts_plan *plan, ts_step *conv, const ts_tensor *scale,
                         const ts_tensor *shift) {
    ts_temps t = {0};
    const ts_tensor *weights = ts_plan_constant(plan, conv->inputs[WEIGHTS]),
                    *bias = ts_plan_constant(plan, conv->inputs[BIAS]);
    if (scale && bias && !(bias = ts_temp(&t, ts_binary(TS_OP_multiply, bias, scale))))
        return ts_temps_end_status(&t, TS_FAILED);
    bool has_bias = bias || shift;
    bias = bias && shift ? ts_temp(&t, ts_binary(TS_OP_add, bias, shift)) : bias ? bias : shift;
    ts_status status =
        has_bias ? set_constant(plan, &conv->inputs[BIAS], ts_cast(bias, TS_FLOAT32)) : TS_OK;
    conv->input_count = BIAS + 1;
    if (scale && status == TS_OK) {
        ts_tensor *column =
            ts_temp(&t, ts_along_axis(ts_temp(&t, ts_cast(scale, TS_FLOAT32)), weights, 0));
        status =
            set_constant(plan, &conv->inputs[WEIGHTS], ts_binary(TS_OP_multiply, weights, column));
    }
    return ts_temps_end_status(&t, status);
}

static ts_status merge_batch_norm(ts_plan *plan, ts_step *conv, const ts_step *next, bool *merged) {
    const ts_tensor *in[5] = {0}, *weights = ts_plan_constant(plan, conv->inputs[WEIGHTS]);
    for (int i = 1; i < 5; i++)
        if (!is_vector(in[i] = ts_plan_constant(plan, next->inputs[i]), weights->shape.dims[0]))
            return TS_OK;
    ts_invocation c = {next->node, .opset = next->node->opset};
    double epsilon = ts_batch_norm_epsilon(&c);
    if (ts_require_understood(&c))
        return TS_OK; // it will say so when it runs
    ts_tensor *scale, *shift;
    TS_TRY(ts_batch_norm_fold(in[3], in[4], (ts_affine){in[1], in[2]}, epsilon, &scale, &shift));
    ts_status status = rescale(plan, conv, scale, shift);
    ts_tensor_release(scale);
    ts_tensor_release(shift);
    *merged = true;
    return status;
}

static int other_input(const ts_step *step, int slot) {
    return step->inputs[step->inputs[0] == slot];
}

// Whether `x`, broadcast against the result of these weights, varies by channel alone.
static bool is_per_channel(const ts_tensor *x, const ts_tensor *weights) {
    int axis = x ? x->shape.rank - weights->shape.rank + 1 : -1;
    return (axis == 0 || axis == 1) && x->dtype == TS_FLOAT32 &&
           x->size == weights->shape.dims[0] && x->shape.dims[axis] == x->size;
}

static ts_status merge_into_weights(ts_plan *plan, ts_step *conv, const ts_step *next,
                                    bool *merged) {
    if (is_plain(next, "BatchNormalization", 5))
        return merge_batch_norm(plan, conv, next, merged);
    if (!is_plain(next, "Add", 2) && !is_plain(next, "Mul", 2))
        return TS_OK;
    const ts_tensor *x = ts_plan_constant(plan, other_input(next, conv->outputs[0]));
    if (!is_per_channel(x, ts_plan_constant(plan, conv->inputs[WEIGHTS])))
        return TS_OK;
    ts_tensor *vector = ts_flatten(x);
    ts_status status = !vector           ? TS_FAILED
                       : is(next, "Mul") ? rescale(plan, conv, vector, NULL)
                                         : rescale(plan, conv, NULL, vector);
    ts_tensor_release(vector);
    *merged = true;
    return status;
}

// The convolution takes the place of the step that it has taken in, where all its inputs are ready.
static ts_step *absorb(ts_plan *plan, ts_step *conv, ts_step *next, ts_step **readers) {
    for (int i = 0; i < next->input_count; i++)
        ts_plan_drop_use(plan, next->inputs[i]);
    conv->outputs = next->outputs;
    *next = *conv;
    conv->node = NULL;
    for (int i = 0; i < next->input_count; i++)
        if (next->inputs[i] != TS_NO_VALUE && next->inputs[i] < plan->model->value_count)
            readers[next->inputs[i]] = next;
    return next;
}

// One step on. The convolution is met again at its new place.
static ts_status extend(ts_plan *plan, ts_step *conv, ts_step **readers) {
    int result = conv->outputs[0];
    ts_step *next = plan->slots[result].uses == 1 && !conv->relu ? readers[result] : NULL;
    if (!next)
        return TS_OK;
    bool merged = false, has_addend = conv->input_count > TS_CONV_ADDEND;
    if (!has_addend)
        TS_TRY(merge_into_weights(plan, conv, next, &merged));
    if (!merged && !has_addend && (is_plain(next, "Add", 2) || is_plain(next, "Sum", 2))) {
        conv->inputs[TS_CONV_ADDEND] = other_input(next, result);
        plan->slots[conv->inputs[TS_CONV_ADDEND]].uses++;
        conv->input_count = TS_CONV_ADDEND + 1;
        merged = true;
    }
    if (!merged && is_plain(next, "Relu", 1))
        merged = conv->relu = true;
    if (merged)
        absorb(plan, conv, next, readers)->fused = true;
    return TS_OK;
}

ts_status ts_fuse_convolutions(ts_plan *plan) {
    ts_step **readers = ts_arena_alloc(&plan->arena, (size_t)plan->slot_count, sizeof(ts_step *)),
            *end = plan->steps + plan->step_count;
    if (!readers)
        return TS_FAILED;
    for (ts_step *step = plan->steps; step < end; step++)
        for (int i = 0; step->node && i < step->input_count; i++)
            if (step->inputs[i] != TS_NO_VALUE)
                readers[step->inputs[i]] = step;
    for (ts_step *step = plan->steps; step < end; step++)
        if (step->node && (step->fused || can_fuse(plan, step)))
            TS_TRY(extend(plan, step, readers));
    return TS_OK;
}
