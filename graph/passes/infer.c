#include "graph/passes/infer.h"

#include <stdio.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "graph/passes/cost.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/transfer.h"

// What is known inside one graph.
typedef struct {
    ts_inference *result;
    const ts_sizes *sizes;
    const ts_model *model;
    const char *scope;
    ts_tensor **values;
    int64_t **uncounted;           // for each weight, also a captured one: its elements, or now 0
    const ts_onnx_port **declared; // for each value, once one has been needed
} frame;

static void *items_new(const frame *f, int count, size_t size) {
    return ts_arena_alloc(&f->result->arena, (size_t)count, size);
}

static bool is_small(const ts_shape *shape) {
    return ts_shape_span(shape, 0, shape->rank) <= TS_SHAPE_SIZED;
}

static ts_tensor *meta_of(const frame *f, ts_dtype dtype, const ts_shape *shape) {
    uint64_t hash = dtype;
    for (int i = 0; i < shape->rank; i++)
        hash = hash * 31 + (uint64_t)shape->dims[i];
    ts_tensor **recent = &f->result->metas[hash % TS_COUNT(f->result->metas)];
    if (!*recent || (*recent)->dtype != dtype || !ts_shape_equal(&(*recent)->shape, shape))
        ts_tensor_replace(recent, ts_tensor_new(&ts_meta, dtype, shape));
    return ts_tensor_retain(*recent);
}

static ts_tensor *weight_or_meta(const frame *f, const ts_onnx_tensor *weight) {
    ts_tensor *x = is_small(&weight->shape) ? ts_onnx_load(f->model->file, weight) : NULL;
    return x ? x : meta_of(f, weight->dtype, &weight->shape);
}

static ts_status frame_init(frame *f) {
    int count = f->model->value_count;
    int64_t *sizes = items_new(f, count, sizeof *sizes);
    if (!sizes || !(f->uncounted = items_new(f, count, sizeof *f->uncounted)) ||
        !(f->values = items_new(f, count, sizeof(ts_tensor *))))
        return TS_FAILED;
    for (int i = 0; i < count; i++) {
        const ts_onnx_tensor *weight = f->model->values[i].weight;
        f->values[i] = weight ? weight_or_meta(f, weight) : NULL;
        sizes[i] = f->values[i] ? f->values[i]->size : 0;
        f->uncounted[i] = &sizes[i];
    }
    return TS_OK;
}

static void release_all(ts_tensor **values, int count) {
    for (int i = 0; values && i < count; i++)
        ts_tensor_replace(&values[i], NULL);
}

static void declare(const frame *f, const ts_onnx_port *ports, int count) {
    for (int i = 0; i < count; i++)
        if (ports[i].ranked && ports[i].dtype != TS_NO_DTYPE &&
            ts_model_find(f->model, ports[i].name) != TS_NO_VALUE)
            f->declared[ts_model_find(f->model, ports[i].name)] = &ports[i];
}

static int64_t length_named(const frame *f, const char *symbol) {
    for (int i = 0; symbol && i < f->sizes->count; i++)
        if (strcmp(symbol, f->sizes->symbols[i]) == 0)
            return f->sizes->lengths[i];
    f->result->guessed = true;
    return f->sizes->guess;
}

static ts_tensor *as_declared(frame *f, int value) {
    if (!f->declared &&
        (f->declared = items_new(f, f->model->value_count, sizeof(ts_onnx_port *)))) {
        ts_onnx_port *inner;
        int count;
        if (ts_onnx_parse_inner_ports(&f->result->arena, f->model->graph, &inner, &count) == TS_OK)
            declare(f, inner, count);
        declare(f, f->model->graph->outputs, f->model->graph->output_count);
    }
    const ts_onnx_port *port = f->declared ? f->declared[value] : NULL;
    if (!port)
        return NULL;
    ts_shape shape = port->shape;
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = shape.dims[i] >= 0 ? shape.dims[i] : length_named(f, port->symbols[i]);
    return ts_tensor_new(&ts_meta, port->dtype, &shape);
}

static bool is_meta(const ts_tensor *x) {
    return x && ts_tensor_device(x) == &ts_meta;
}

// Like a card, it computes on the host until a meta tensor takes part.
static ts_status gather(const frame *f, const ts_node *node, ts_tensor **in) {
    bool metas = false;
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] != TS_NO_VALUE &&
            !(in[i] = ts_tensor_retain(f->values[node->inputs[i]])))
            return TS_FAILED;
        metas |= is_meta(in[i]);
    }
    int data = ts_count_data_inputs(node->op, node->input_count);
    for (int i = 0; metas && i < data; i++)
        if (in[i] && !ts_collection_in(in[i]))
            TS_TRY(ts_tensor_replace(&in[i], ts_to_device(in[i], &ts_meta)));
    return metas && node->op->traits & TS_ON_HOST ? TS_FAILED : TS_OK;
}

static const ts_onnx_tensor *large_constant(const ts_node *node) {
    const ts_onnx_attribute *a = node->proto->attributes;
    return ts_node_is(node, "Constant") && node->proto->attribute_count == 1 &&
                   a->type == TS_ATTRIBUTE_TENSOR && !is_small(&a->tensor->shape)
               ? a->tensor
               : NULL;
}

// Random operators are left out, since they would move the generator on.
static ts_status invoke(const frame *f, ts_invocation *c, ts_tensor **in) {
    const ts_node *node = c->node;
    if (!node->op || (node->op->traits & TS_VARIES && !ts_node_is(node, "Dropout")))
        return TS_FAILED;
    if (large_constant(node))
        return ts_tensor_replace(&c->out[0], weight_or_meta(f, large_constant(node)));
    TS_TRY(gather(f, node, in));
    if (!ts_node_is(node, "NonZero") || !is_meta(in[0]))
        return ts_invoke(c);
    const ts_shape *shape = TS_SHAPE(in[0]->shape.rank, length_named(f, NULL));
    return ts_tensor_replace(&c->out[0], ts_tensor_new(&ts_meta, TS_INT64, shape));
}

static void infer_plain(const frame *f, ts_inferred_node *row, ts_tensor **out) {
    const ts_node *node = row->node;
    ts_tensor **in = items_new(f, node->input_count + 1, sizeof(ts_tensor *));
    ts_invocation c = {node,
                       f->model,
                       &ts_meta,
                       node->opset,
                       node->input_count,
                       node->proto->output_count,
                       (const ts_tensor *const *)in,
                       out};
    if (in && invoke(f, &c, in) == TS_OK)
        row->multiply_adds = ts_multiply_adds(&c);
    else
        release_all(out, TS_MAX(c.output_count, 1));
    release_all(in, node->input_count);
    row->parameters = large_constant(node) && out[0] ? out[0]->size : 0;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] != TS_NO_VALUE) {
            row->parameters += *f->uncounted[node->inputs[i]];
            *f->uncounted[node->inputs[i]] = 0;
        }
}

static ts_status infer_graph(frame *f);

static ts_status enter(const frame *f, const ts_node *node, frame *inner) {
    bool branches = ts_node_is(node, "If");
    size_t room = strlen(f->scope) + strlen(node->name) + strlen(inner->model->path) + 3;
    char *scope = ts_arena_alloc(&f->result->arena, room, 1);
    if (!scope || frame_init(inner))
        return TS_FAILED;
    snprintf(scope, room, "%s%s/%s%s", f->scope, node->name, branches ? inner->model->path : "",
             branches ? "/" : "");
    inner->scope = scope;
    for (int i = inner->model->first_capture; i < inner->model->value_count; i++) {
        int outer = ts_model_find(f->model, inner->model->values[i].name);
        inner->values[i] = ts_tensor_retain(f->values[outer]);
        inner->uncounted[i] = f->uncounted[outer];
    }
    const ts_onnx_port *port = inner->model->graph->inputs;
    for (int i = 0; node->op == &ts_function_operator && i < node->proto->input_count; i++)
        if (node->inputs[i] != TS_NO_VALUE) {
            int own = ts_model_find(inner->model, port++->name);
            ts_tensor_replace(&inner->values[own], ts_tensor_retain(f->values[node->inputs[i]]));
            inner->uncounted[own] = f->uncounted[node->inputs[i]];
        }
    return TS_OK;
}

// With `again`, another branch has given its outputs, and only those that agree are kept.
static void take_outputs(const frame *inner, const ts_node *node, ts_tensor **out, bool again) {
    const ts_onnx_graph *graph = inner->model->graph;
    for (int i = 0, made = 0; i < node->proto->output_count && made < graph->output_count; i++) {
        if (node->op == &ts_function_operator && node->outputs[i] == TS_NO_VALUE)
            continue;
        const ts_tensor *x =
            inner->values[ts_model_find(inner->model, graph->outputs[made++].name)];
        bool agrees =
            x && out[i] && !ts_collection_in(x) && ts_shape_equal(&x->shape, &out[i]->shape);
        if (!again)
            ts_tensor_replace(&out[i], ts_tensor_retain(x));
        else
            ts_tensor_replace(&out[i], agrees ? ts_to_device(x, &ts_meta) : NULL);
    }
}

// Whether the body may give the node's outputs. Those of a loop are not worked out.
static bool may_give(const frame *f, const ts_node *node, const ts_model *body) {
    if (!ts_node_is(node, "If") || node->proto->input_count != 1 || node->inputs[0] == TS_NO_VALUE)
        return node->op == &ts_function_operator;
    const ts_tensor *condition = f->values[node->inputs[0]];
    bool holds;
    return !condition || condition->size != 1 || ts_read(condition, TS_BOOL, &holds) ||
           holds == (strcmp(body->path, "then_branch") == 0);
}

// The work of just one branch counts.
static ts_status infer_bodies(const frame *f, const ts_node *node, ts_tensor **out) {
    for (int i = 0, given = 0; i < node->body_count; i++) {
        if (!node->bodies[i])
            continue;
        frame inner = {f->result, f->sizes, node->bodies[i]};
        int first = f->result->node_count;
        bool gives = may_give(f, node, inner.model);
        ts_status status = enter(f, node, &inner) ? TS_FAILED : infer_graph(&inner);
        for (; (!gives || given) && first < f->result->node_count; first++)
            f->result->nodes[first].multiply_adds = 0;
        if (gives && status == TS_OK)
            take_outputs(&inner, node, out, given++);
        release_all(inner.values, inner.model->value_count);
        TS_TRY(status);
    }
    return TS_OK;
}

static void store(frame *f, int value, ts_tensor *x) {
    f->result->failures += !x;
    if (x && !ts_collection_in(x) && (is_meta(x) || !is_small(&x->shape)))
        ts_tensor_replace(&x, meta_of(f, x->dtype, &x->shape));
    f->values[value] = x ? x : as_declared(f, value);
}

static ts_status infer_graph(frame *f) {
    for (const ts_node *node = f->model->nodes; node < f->model->nodes + f->model->node_count;
         node++) {
        ts_inferred_node *row = &f->result->nodes[f->result->node_count++];
        ts_tensor **out = items_new(f, node->proto->output_count + 1, sizeof(ts_tensor *));
        *row = (ts_inferred_node){node, f->scope};
        TS_TRY(out ? ts_interrupt_check() : TS_FAILED);
        ts_status status = infer_bodies(f, node, out);
        if (!ts_node_has_bodies(node))
            infer_plain(f, row, out);
        for (int i = 0; i < node->proto->output_count; i++)
            if (node->outputs[i] != TS_NO_VALUE)
                store(f, node->outputs[i], out[i]), out[i] = NULL;
        release_all(out, node->proto->output_count + 1);
        if (node->proto->output_count && node->outputs[0] != TS_NO_VALUE)
            row->result = ts_tensor_retain(f->values[node->outputs[0]]);
        TS_TRY(status);
    }
    return TS_OK;
}

static ts_status infer_model(frame *f, ts_bindings feeds) {
    ts_inference *result = f->result;
    if (!(result->nodes = items_new(f, (int)f->model->all_nodes, sizeof *result->nodes)) ||
        frame_init(f))
        return TS_FAILED;
    result->values = f->values;
    result->value_count = f->model->value_count;
    for (int i = 0; i < feeds.count; i++)
        TS_TRY(ts_tensor_replace(&f->values[feeds.values[i]],
                                 ts_to_device(feeds.tensors[i], &ts_meta)));
    return infer_graph(f);
}

ts_inference *ts_infer(ts_model *model, ts_bindings feeds, const ts_sizes *sizes) {
    ts_inference *result = ts_heap_zeros(1, sizeof *result);
    long mishaps = ts_mishap_count();
    if (result && infer_model(&(frame){result, sizes, model, ""}, feeds) == TS_OK &&
        (ts_mishap_count() == mishaps || !ts_fail("out of memory, or a read has failed")))
        return result;
    ts_inference_free(result);
    return NULL;
}

void ts_inference_free(ts_inference *inference) {
    if (!inference)
        return;
    release_all(inference->values, inference->value_count);
    release_all(inference->metas, TS_COUNT(inference->metas));
    for (int i = 0; i < inference->node_count; i++)
        ts_tensor_release(inference->nodes[i].result);
    ts_arena_free(&inference->arena);
    free(inference);
}
