// Merges into a convolution or a product with constant weights what follows it: batch normalisation
// or a constant for each channel, which go into its weights and bias; then an addition; then an
// activation. A device that computes in halves does that for halves too, and one with a recorder
// also for coded weights, since there each step costs a launch.
#include "graph/ops/terms.h"
#include "graph/passes/passes.h"
#include "tensor/ops/normalize.h"

static bool is_vector(const ts_tensor *x, int64_t length, ts_dtype dtype) {
    return x && x->dtype == dtype && x->shape.rank == 1 && x->size == length;
}

static int results_axis(const ts_step *step, int rank) {
    if (ts_node_is(step->node, "Conv"))
        return rank >= 3 && rank <= 2 + TS_MAX_SPATIAL ? 0 : -1;
    if (rank != 2 || ts_node_is(step->node, "MatMul"))
        return rank == 2 && step->node->input_count == 2 ? 1 : -1;
    ts_invocation c = ts_step_attributes(step);
    bool plain = ts_attribute_float(&c, "alpha", 1) == 1 && ts_attribute_float(&c, "beta", 1) == 1;
    if (!plain)
        return -1;
    return ts_attribute_int(&c, "transB", 0) ? 0 : 1;
}

static ts_dtype dtype_of_weights(const ts_plan *plan, const ts_step *step) {
    const ts_slot *slot = &plan->slots[step->inputs[TS_LAYER_WEIGHTS]];
    return slot->stands_for_float32 ? TS_FLOAT32 : slot->constant->dtype;
}

int ts_layer_axis(const ts_plan *plan, const ts_step *step) {
    if (!step->node || step->shortcut ||
        !(ts_node_is(step->node, "Conv") || ts_node_is(step->node, "MatMul") ||
          ts_node_is(step->node, "Gemm")) ||
        step->node->input_count > TS_LAYER_BIAS + 1 || step->node->proto->output_count != 1)
        return -1;
    const ts_tensor *weights = ts_plan_constant(plan, step->inputs[TS_LAYER_WEIGHTS]);
    if (!weights || !weights->size || ts_dtype_kind(weights->dtype) != TS_KIND_FLOAT ||
        weights->dtype == TS_FLOAT64)
        return -1;
    int axis = results_axis(step, weights->shape.rank), bias = step->inputs[TS_LAYER_BIAS];
    return axis >= 0 && (bias == TS_NO_VALUE ||
                         is_vector(ts_plan_constant(plan, bias), weights->shape.dims[axis],
                                   dtype_of_weights(plan, step)))
               ? axis
               : -1;
}

typedef struct {
    ts_plan *plan;
    ts_step *step, *next;
    const ts_tensor *weights; // NULL if they are codes
    ts_dtype dtype;           // of its result
    int axis;
    int64_t channels;
    bool convolves, merged;
} layer;

// Makes the layer give its result times `scale`, plus `shift`. Either may be NULL.
static ts_status rescale(layer *l, const ts_tensor *scale, const ts_tensor *shift) {
    ts_temps t = {0};
    int *inputs = l->step->inputs;
    const ts_tensor *bias = ts_plan_constant(l->plan, inputs[TS_LAYER_BIAS]);
    bool has_bias = bias || shift;
    if (!bias)
        bias = ts_term_of(&t, 0);
    else if (scale)
        bias = ts_term2(&t, TS_OP_multiply, bias, scale);
    bias = shift ? ts_term2(&t, TS_OP_add, bias, shift) : bias;
    ts_status status =
        has_bias ? ts_plan_set_constant(l->plan, &inputs[TS_LAYER_BIAS], ts_cast(bias, l->dtype))
                 : TS_OK;
    if (scale && status == TS_OK) {
        scale = ts_temp(&t, ts_along_axis(ts_term_as(&t, scale, TS_FLOAT32), l->weights, l->axis));
        const ts_tensor *scaled = ts_term2(&t, TS_OP_multiply, l->weights, scale);
        status =
            ts_plan_set_constant(l->plan, &inputs[TS_LAYER_WEIGHTS], ts_cast(scaled, l->dtype));
    }
    l->step->input_count = TS_LAYER_BIAS + 1;
    l->merged = true;
    return ts_temps_end_status(&t, status);
}

static ts_status merge_batch_norm(layer *l) {
    const ts_tensor *in[5] = {0};
    for (int i = 1; i < 5; i++) {
        in[i] = ts_plan_constant(l->plan, l->next->inputs[i]);
        if (!is_vector(in[i], l->channels, TS_FLOAT32) && !is_vector(in[i], l->channels, l->dtype))
            return TS_OK;
    }
    ts_invocation c = ts_step_attributes(l->next);
    double epsilon = ts_batch_norm_epsilon(&c);
    if (ts_require_understood(&c))
        return TS_OK; // it will say so when it runs
    ts_tensor *scale, *shift;
    TS_TRY(ts_batch_norm_fold(in[3], in[4], (ts_affine){in[1], in[2]}, epsilon, &scale, &shift));
    ts_status status = rescale(l, scale, shift);
    ts_tensor_release(scale);
    ts_tensor_release(shift);
    return status;
}

static int other_input(const layer *l) {
    return l->next->inputs[l->next->inputs[0] == l->step->outputs[0]];
}

// Whether `x`, broadcast against the layer's result, varies by channel alone and adds no axis.
static bool is_per_channel(const layer *l, const ts_tensor *x) {
    int rank = l->convolves ? l->weights->shape.rank : 1;
    if (!x || x->dtype != l->dtype || x->shape.rank > rank)
        return false;
    int axis = l->convolves ? x->shape.rank - rank + 1 : x->shape.rank - 1;
    return x->size == 1 || (axis >= 0 && x->size == l->channels && x->shape.dims[axis] == x->size);
}

static ts_status merge_into_weights(layer *l) {
    if (ts_step_is(l->next, "BatchNormalization") && l->next->input_count == 5 &&
        l->next->node->proto->output_count == 1 && !ts_node_is(l->step->node, "MatMul"))
        return merge_batch_norm(l);
    bool scales = ts_step_is_plain(l->next, "Mul", 2);
    const ts_tensor *x = scales || ts_step_is_plain(l->next, "Add", 2)
                             ? ts_plan_constant(l->plan, other_input(l))
                             : NULL;
    if (!is_per_channel(l, x))
        return TS_OK;
    ts_tensor *vector = ts_flatten(x);
    ts_tensor_replace(&vector, ts_broadcast_to(vector, TS_SHAPE(l->channels)));
    ts_status status =
        vector ? rescale(l, scales ? vector : NULL, scales ? NULL : vector) : TS_FAILED;
    ts_tensor_release(vector);
    return status;
}

static void merge_addend(layer *l) {
    if ((!ts_step_is_plain(l->next, "Add", 2) && !ts_step_is_plain(l->next, "Sum", 2)) ||
        other_input(l) == l->step->outputs[0])
        return;
    l->step->inputs[TS_LAYER_ADDEND] = other_input(l);
    l->plan->slots[other_input(l)].uses++;
    l->step->input_count = TS_LAYER_ADDEND + 1;
    l->merged = true;
}

// float16 is rounded at each node, which only a choice among values cannot tell.
static void merge_activation(layer *l, bool halves) {
    ts_activation a;
    l->merged = ts_step_activation(l->plan, l->next, &a) &&
                l->next->inputs[0] == l->step->outputs[0] &&
                (!halves || a.op == TS_OP_relu || (a.op == TS_OP_clip && !a.step));
    if (l->merged)
        l->step->activation = a;
}

static ts_status note_merged(const layer *l) {
    const ts_shortcut *shortcut = l->next->shortcut;
    for (int i = 0; i < (shortcut ? shortcut->part_count : 1); i++) {
        ts_merged *merged = ts_arena_alloc(&l->plan->arena, 1, sizeof *merged);
        if (!merged)
            return TS_FAILED;
        *merged = (ts_merged){shortcut ? shortcut->parts[i].node : l->next->node, l->step->merged};
        l->step->merged = merged;
    }
    return TS_OK;
}

// The layer takes the place of the step that it has taken in, where all its inputs are ready.
static void absorb(const layer *l) {
    ts_slots reads = ts_step_reads(l->next);
    for (int i = 0; i < reads.count; i++)
        ts_plan_drop_use(l->plan, reads.items[i]);
    l->step->outputs = l->next->outputs;
    l->step->fused = true;
    *l->next = *l->step;
    l->step->node = NULL;
    ts_plan_link(l->plan, l->next);
}

// One step on. The layer is met again at its new place.
static ts_status extend(layer *l) {
    bool halves = l->weights && l->dtype != TS_FLOAT32 &&
                  !ts_device_takes_halves(l->plan->model->device, TS_KERNEL_CONV, l->dtype);
    bool open = !halves && l->step->input_count <= TS_LAYER_ADDEND &&
                !ts_node_is(l->step->node, "com.microsoft.MatMulNBits"); // whose inputs differ
    TS_TRY(open && l->weights ? merge_into_weights(l) : TS_OK);
    if (!l->merged && open)
        merge_addend(l);
    if (!l->merged)
        merge_activation(l, halves);
    if (!l->merged)
        return TS_OK;
    TS_TRY(note_merged(l));
    absorb(l);
    return TS_OK;
}

static bool is_coded_layer(const ts_plan *plan, const ts_step *step) {
    return plan->model->device->recorder && step->node && !step->shortcut &&
           step->node->proto->output_count == 1 &&
           step->node->input_count <= step->node->op->most_inputs &&
           (ts_node_is(step->node, "com.microsoft.MatMulNBits") ||
            ts_node_is(step->node, "tshell.MatMulPacked"));
}

ts_status ts_fuse_layers(ts_plan *plan) {
    for (ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        layer l = {plan, step, .axis = ts_layer_axis(plan, step)};
        if ((l.axis < 0 && !is_coded_layer(plan, step)) || step->activation.given ||
            !(l.next = ts_plan_sole_reader(plan, step->outputs[0])))
            continue;
        if (l.axis >= 0) {
            l.weights = ts_plan_constant(plan, step->inputs[TS_LAYER_WEIGHTS]);
            l.dtype = dtype_of_weights(plan, step);
            l.channels = l.weights->shape.dims[l.axis];
            l.convolves = ts_node_is(step->node, "Conv");
        }
        TS_TRY(extend(&l));
    }
    return TS_OK;
}
