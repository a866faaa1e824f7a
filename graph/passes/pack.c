// Lays out the weights of a model's layers as its device's kernels read them, and lets go of the
// originals. A layer keeps a meta tensor of its weights, with their shape and no data.
#include "base/machine.h"
#include "graph/passes/passes.h"
#include "tensor/ops/transfer.h"
#include "tensor/ops/view.h"

// Whether the model declares every length of what it is fed, but for that of a batch.
static bool has_fixed_shapes(const ts_plan *plan) {
    const ts_onnx_graph *graph = plan->model->root->graph;
    for (const ts_onnx_port *port = graph->inputs; port < graph->inputs + graph->input_count;
         port++) {
        if (!port->ranked)
            return false;
        for (int axis = 1; axis < port->shape.rank; axis++)
            if (port->shape.dims[axis] < 0)
                return false;
    }
    return true;
}

// The number of groups, or for a matrix -1 when it is transposed and else -2. 0 for neither.
static int64_t form_of(const ts_plan *plan, const ts_step *step) {
    int axis = ts_layer_axis(plan, step);
    if (axis < 0 || !ts_node_is(step->node, "Conv"))
        return axis < 0 ? 0 : -1 - axis;
    ts_invocation c = ts_step_attributes(step);
    const ts_tensor *weights = ts_plan_constant(plan, step->inputs[TS_LAYER_WEIGHTS]);
    int64_t groups = ts_attribute_int(&c, "group", 1);
    if (groups < 1 || weights->shape.dims[0] % groups)
        return 0;
    return plan->model->device->packer->prefers_packed_filters(weights, has_fixed_shapes(plan))
               ? groups
               : 0;
}

static ts_packed *pack(ts_device *device, const ts_tensor *weights, int64_t form) {
    ts_tensor *there = ts_to_device(weights, device);
    if (form == -1)
        ts_tensor_replace(&there, ts_transpose(there, NULL));
    if (!there)
        return NULL;
    ts_packed *packed =
        form > 0 ? device->packer->pack_filters(there, form) : device->packer->pack_matrix(there);
    ts_tensor_release(there);
    return packed;
}

// Weights that are mapped from their file can be paged out, and packed ones cannot. Those that
// would not fit stay as they are.
static bool has_room(const ts_tensor *weights, size_t *unchecked) {
    enum { CHECKED_EVERY = 256 << 20 };
    size_t bytes = ts_tensor_bytes(weights);
    if ((*unchecked += bytes) < CHECKED_EVERY)
        return true;
    bool fits = ts_machine_free_memory() / 4 > bytes + CHECKED_EVERY;
    *unchecked = fits ? 0 : CHECKED_EVERY;
    return fits;
}

static ts_status add_meta(ts_plan *plan, ts_slot *source, int64_t form) {
    ts_slot *meta = &plan->slots[plan->slot_count];
    source->meta = plan->slot_count++;
    source->form = form;
    meta->constant = ts_tensor_new(&ts_meta, source->constant->dtype, &source->constant->shape);
    return meta->constant && (meta->packed = pack(plan->model->device, source->constant, form))
               ? TS_OK
               : TS_FAILED;
}

ts_status ts_pack_weights(ts_plan *plan) {
    size_t unchecked = 0;
    for (ts_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        int64_t form = plan->model->device->packer ? form_of(plan, step) : 0;
        if (!form)
            continue;
        ts_slot *source = &plan->slots[step->inputs[TS_LAYER_WEIGHTS]];
        if (source->form != form && ts_device_is_host(plan->model->device) &&
            !has_room(source->constant, &unchecked))
            continue;
        TS_TRY(source->form == form ? TS_OK : add_meta(plan, source, form));
        ts_plan_drop_use(plan, step->inputs[TS_LAYER_WEIGHTS]);
        step->inputs[TS_LAYER_WEIGHTS] = source->meta;
        plan->slots[source->meta].uses++;
    }
    return TS_OK;
}
