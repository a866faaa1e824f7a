// The executor: a loop over a plan's steps, which frees each value at its last use.
#include "base/heap.h"
#include "base/interrupt.h"
#include "base/progress.h"
#include "graph/run/replay.h"
#include "graph/run/timing.h"
#include "tensor/core/layout.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/transfer.h"

typedef struct {
    ts_tensor *tensor, *placed;
    int uses; // so far
} live_value;

typedef struct {
    ts_plan *plan;
    live_value *values;
    const ts_tensor **in;
    ts_tensor **out;
} execution;

static const ts_tensor *value_at(const execution *e, int slot) {
    if (slot == TS_NO_VALUE)
        return NULL;
    return e->values[slot].tensor ? e->values[slot].tensor : e->plan->slots[slot].constant;
}

static bool is_last_use(const execution *e, int slot) {
    return e->values[slot].uses + 1 == e->plan->slots[slot].uses;
}

// Whether nothing else can see the value's memory after this use.
static bool is_expendable(const execution *e, int slot) {
    const ts_tensor *x = e->values[slot].tensor;
    return x && is_last_use(e, slot) && x->references == 1 && x->storage->references == 1 &&
           !x->storage->read_only && !ts_layout_is_broadcast(x);
}

static void count_use(const execution *e, int slot) {
    if (is_last_use(e, slot)) {
        ts_tensor_replace(&e->values[slot].tensor, NULL);
        ts_tensor_replace(&e->values[slot].placed, NULL);
    }
    e->values[slot].uses++;
}

static int count_data_inputs(const ts_step *step) {
    return ts_count_data_inputs(step->node->op, step->input_count);
}

static bool belongs_on_card(const execution *e, const ts_step *step) {
    bool belongs = false;
    for (int i = 0; i < step->input_count; i++) {
        const ts_tensor *x = e->in[i];
        belongs |=
            x &&
            (ts_tensor_device(x) != &ts_cpu ||
             (i < count_data_inputs(step) && x->size > TS_SHAPE_SIZED && x->dtype != TS_STRING));
    }
    return belongs;
}

// Brings the step's data to a device. A constant stays there, and any other value for this run.
static ts_status place_inputs(const execution *e, const ts_step *step, ts_device *device) {
    for (int i = 0; i < (device == &ts_cpu ? step->input_count : count_data_inputs(step)); i++) {
        if (!e->in[i] || ts_collection_in(e->in[i]))
            continue;
        live_value *value = &e->values[step->inputs[i]];
        ts_tensor **placed =
            value->tensor ? &value->placed : &e->plan->slots[step->inputs[i]].placed;
        if (ts_tensor_device(e->in[i]) == device)
            continue;
        if (device == &ts_cpu)
            ts_count_fallback(e->plan->model->device, step->node->op->name);
        if (!*placed)
            TS_TRY(ts_tensor_replace(placed, ts_to_device(e->in[i], device)));
        if (!value->tensor) // it is the plan's, and must not go home with a GPU function's results
            (*placed)->storage->epoch = 0;
        e->in[i] = *placed;
    }
    return TS_OK;
}

static void count_uses(const execution *e, ts_slots slots) {
    for (int i = 0; i < slots.count; i++)
        if (slots.items[i] != TS_NO_VALUE)
            count_use(e, slots.items[i]);
}

static ts_status gather_inputs(const execution *e, const ts_step *step) {
    for (int i = 0; i < step->input_count; i++)
        e->in[i] = value_at(e, step->inputs[i]);
    if (e->plan->model->device == &ts_cpu || !belongs_on_card(e, step))
        return TS_OK;
    return place_inputs(e, step,
                        step->node->op->traits & TS_ON_HOST ? &ts_cpu : e->plan->model->device);
}

static ts_status run_node(const execution *e, ts_step *step) {
    TS_TRY(gather_inputs(e, step));
    bool has_addend = step->fused && step->input_count > TS_LAYER_ADDEND;
    TS_TRY(ts_step_run(e->plan, step, e->in, e->out,
                       has_addend && is_expendable(e, step->inputs[TS_LAYER_ADDEND])));
    for (int i = 0; i < step->node->proto->output_count; i++) {
        if (step->outputs[i] != TS_NO_VALUE)
            e->values[step->outputs[i]].tensor = e->out[i];
        e->out[i] = NULL;
    }
    return TS_OK;
}

static ts_status run_with_memo(const execution *e, ts_step *step) {
    const ts_tensor *first = value_at(e, step->inputs[0]);
    ts_tensor **result = &e->values[step->outputs[0]].tensor;
    if ((*result = ts_memo_recall(e->plan, step, first)))
        return TS_OK;
    TS_TRY(run_node(e, step));
    ts_memo_store(e->plan, step, first, *result);
    return TS_OK;
}

static ts_status run_steps(const execution *e, ts_step *steps, int count);

static ts_status run_shortcut(const execution *e, ts_step *step) {
    ts_shortcut *shortcut = step->shortcut;
    TS_TRY(gather_inputs(e, step));
    bool fits = true;
    for (int i = 0; i < step->input_count; i++)
        fits &= !ts_collection_in(e->in[i]);
    if (!fits || !shortcut->fits(shortcut, e->in))
        return run_steps(e, shortcut->parts, shortcut->part_count);
    if (!(e->values[step->outputs[0]].tensor = shortcut->run(shortcut, e->in)))
        return ts_fail_within("the nodes up to '%s'", step->node->name);
    count_uses(e, shortcut->reads);
    return TS_OK;
}

static ts_status run_step(const execution *e, ts_step *step) {
    if (step->shortcut)
        return run_shortcut(e, step);
    TS_TRY((step->memo && e->plan->runs == 1 ? run_with_memo : run_node)(e, step));
    count_uses(e, (ts_slots){step->input_count, step->inputs});
    return TS_OK;
}

static ts_status run_timed(const execution *e, ts_step *step) {
    ts_timer timer;
    for (int i = 0; i < step->input_count; i++)
        e->in[i] = value_at(e, step->inputs[i]);
    bool ran = !ts_timer_start(&timer, e->plan, step, e->in) && !run_step(e, step);
    for (int i = 0; i < step->node->proto->output_count; i++)
        e->in[i] = value_at(e, step->outputs[i]);
    return ts_timer_stop(&timer, ran ? e->in : NULL);
}

static bool is_timed(const ts_model *model) {
    return model->root->hooks && model->root->hooks->time;
}

static ts_status run_steps(const execution *e, ts_step *steps, int count) {
    bool timed = is_timed(e->plan->model);
    ts_status status = TS_OK;
    for (int i = 0; i < count && status == TS_OK; i++) {
        ts_progress(e, "running the model", (double)i / count);
        if ((status = ts_interrupt_check()) == TS_OK)
            status = timed ? run_timed(e, steps + i) : run_step(e, steps + i);
    }
    ts_progress(e, "running the model", 1);
    return status;
}

ts_status ts_model_admit(const ts_model *model, int slot, const ts_tensor *x, ts_tensor **fed) {
    // What a subgraph declares need not hold from one round of a loop to the next.
    const ts_onnx_port *port = model->depth ? NULL : model->values[slot].input;
    // A Lua number is weak, and nothing in a graph may be.
    TS_TRY(ts_tensor_replace(fed, x->weak ? ts_copy(x) : ts_tensor_retain(x)));
    (*fed)->weak = false;
    ts_device *own = ts_tensor_device(x), *device = model->device;
    if (own != &ts_cpu && own != device)
        return ts_fail("'%s' is on %s, and the model on %s: move one with :to",
                       model->values[slot].name, own->name, device->name);
    TS_TRY(port ? ts_tensor_replace(fed, ts_port_admit(port, *fed)) : TS_OK);
    // Small integers may be lengths or axes, and are moved if an operator needs them on the card.
    bool stays = x->dtype == TS_STRING || ts_collection_in(*fed) ||
                 (x->size <= TS_SHAPE_SIZED && !ts_dtype_is_inexact((*fed)->dtype));
    return stays ? TS_OK : ts_tensor_replace(fed, ts_to_device(*fed, device));
}

static ts_tensor *take_result(const execution *e, int slot) {
    const ts_model *model = e->plan->model;
    const ts_tensor *x = value_at(e, slot);
    bool as_it_is = model->depth || e->plan->lone;
    ts_tensor *result;
    if (as_it_is)
        result = ts_tensor_retain(x);
    else if (is_expendable(e, slot))
        result = ts_contiguous(x);
    else
        result = ts_value_copy(x, model->device);
    count_use(e, slot);
    if (!as_it_is && !ts_collection_in(result))
        ts_tensor_replace(&result, ts_to_device(result, model->device));
    return result;
}

static ts_status execute(const execution *e, ts_bindings feeds, ts_bindings results) {
    for (int i = 0; i < feeds.count; i++)
        e->values[feeds.values[i]].tensor = ts_tensor_retain(feeds.tensors[i]);
    TS_TRY(run_steps(e, e->plan->steps, e->plan->step_count));
    for (int i = 0; i < results.count; i++)
        if (value_at(e, results.values[i]) || !e->plan->lone)
            TS_TRY(ts_tensor_replace(&results.tensors[i], take_result(e, results.values[i])));
    return TS_OK;
}

static ts_status run_plan(ts_plan *plan, ts_bindings feeds, ts_bindings results) {
    execution e = {plan, ts_heap_zeros((size_t)plan->slot_count, sizeof *e.values),
                   ts_heap_zeros((size_t)plan->widest, sizeof(ts_tensor *)),
                   ts_heap_zeros((size_t)plan->widest, sizeof(ts_tensor *))};
    plan->runs++;
    ts_status status = e.values && e.in && e.out ? execute(&e, feeds, results) : TS_FAILED;
    plan->runs--;
    for (int i = 0; e.values && i < plan->slot_count; i++) {
        ts_tensor_release(e.values[i].tensor);
        ts_tensor_release(e.values[i].placed);
    }
    free(e.values);
    free(e.in);
    free(e.out);
    return status;
}

static ts_status admit_and_run(ts_plan *plan, ts_bindings feeds, ts_bindings results,
                               ts_tensor **admitted) {
    const ts_model *model = plan->model;
    for (int i = 0; i < feeds.count; i++)
        TS_TRY(ts_model_admit(model, feeds.values[i], feeds.tensors[i], &admitted[i]));
    feeds.tensors = admitted;
    return model->device->recorder && model->optimize && !model->depth && !plan->observed &&
                   !is_timed(model)
               ? ts_replay_run(plan, feeds, results, run_plan)
               : run_plan(plan, feeds, results);
}

static ts_status require_weights(const ts_model *model) {
    return model->depth ? TS_OK : ts_onnx_require_unchanged(model->file);
}

ts_status ts_model_run(ts_model *model, ts_bindings feeds, ts_bindings results) {
    ts_plan *plan = require_weights(model) ? NULL : ts_plan_for(model, feeds, results);
    ts_tensor **admitted =
        plan ? ts_heap_zeros((size_t)feeds.count + 1, sizeof(ts_tensor *)) : NULL;
    ts_status status = admitted ? admit_and_run(plan, feeds, results, admitted) : TS_FAILED;
    for (int i = 0; admitted && i < feeds.count; i++)
        ts_tensor_release(admitted[i]);
    free(admitted);
    status = require_weights(model) ? TS_FAILED : status;
    for (int i = 0; status && i < results.count; i++)
        ts_tensor_replace(&results.tensors[i], NULL);
    return status ? ts_fail_within("%s", model->path) : TS_OK;
}

// Each input and each output has a slot of its own, in that order.
static ts_status run_lone(ts_plan *plan, const ts_node *node, ts_tensor *const *in,
                          ts_tensor **out) {
    int inputs = node->input_count, outputs = node->proto->output_count;
    int *numbers = ts_arena_alloc(&plan->arena, 2 * (size_t)plan->slot_count + 1, sizeof(int));
    if (!numbers ||
        !(plan->slots = ts_arena_alloc(&plan->arena, (size_t)plan->slot_count, sizeof(ts_slot))))
        return TS_FAILED;
    int *own = numbers + plan->slot_count;
    for (int i = 0; i < plan->slot_count; i++) {
        numbers[i] = i;
        plan->slots[i].uses = 1;
        own[i] = (i < inputs ? in[i] != NULL : node->outputs[i - inputs] != TS_NO_VALUE)
                     ? i
                     : TS_NO_VALUE;
    }
    own[plan->slot_count] = TS_NO_VALUE;
    *plan->steps = (ts_step){node, inputs, own, own + inputs};
    return run_plan(plan, (ts_bindings){inputs, numbers, (ts_tensor **)in},
                    (ts_bindings){outputs, numbers + inputs, out});
}

ts_status ts_node_run(ts_model *graph, const ts_node *node, ts_tensor *const *in, ts_tensor **out) {
    if (!node->op)
        return ts_fail("node '%s' (opset %d): the operator %s%s%s is not supported", node->name,
                       node->opset, node->proto->domain, *node->proto->domain ? "." : "",
                       node->proto->op);
    TS_TRY(ts_require_known_opset(node));
    ts_model_move(graph, graph->root->device);
    int count = node->input_count + node->proto->output_count;
    ts_step step = {0};
    ts_plan plan = {graph,          .step_count = 1, count,       count + 1,
                    .steps = &step, .ready = true,   .lone = true};
    ts_status status = run_lone(&plan, node, in, out);
    ts_prepared_destroy(step.prepared);
    ts_arena_free(&plan.arena);
    return status;
}
