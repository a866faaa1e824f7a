#include "graph/model/function.h"

#include <string.h>

const ts_onnx_function *ts_function_for(const ts_onnx_model *file, const ts_onnx_node *call) {
    for (const ts_onnx_function *f = file->functions; f < file->functions + file->function_count;
         f++)
        if (strcmp(f->name, call->op) == 0 && strcmp(f->domain, call->domain) == 0 &&
            strcmp(f->overload, call->overload) == 0)
            return f;
    return NULL;
}

typedef struct {
    ts_arena *arena;
    const ts_onnx_function *function;
    const ts_onnx_node *call;
} binding;

static void *copy_items(const binding *b, const void *items, int count, size_t size) {
    void *copy = ts_arena_alloc(b->arena, (size_t)count, size);
    return copy ? memcpy(copy, items, (size_t)count * size) : NULL;
}

static const ts_onnx_attribute *find(const ts_onnx_attribute *list, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (strcmp(list[i].name, name) == 0)
            return &list[i];
    return NULL;
}

static bool is_left_out(const binding *b, const char *name) {
    for (int i = 0; i < b->function->input_count; i++)
        if (strcmp(b->function->inputs[i], name) == 0)
            return i >= b->call->input_count || !*b->call->inputs[i];
    return false;
}

static ts_onnx_graph *bind_graph(const binding *b, const ts_onnx_graph *graph);

// A reference to an attribute that has no value is dropped.
static ts_status bind_attribute(const binding *b, ts_onnx_node *node, ts_onnx_attribute a) {
    if (*a.reference) {
        const ts_onnx_attribute *value =
            find(b->call->attributes, b->call->attribute_count, a.reference);
        value =
            value ? value : find(b->function->defaults, b->function->default_count, a.reference);
        if (!value)
            return TS_OK;
        const char *name = a.name;
        a = *value;
        a.name = name;
    } else if (a.type == TS_ATTRIBUTE_GRAPH && !(a.graph = bind_graph(b, a.graph))) {
        return TS_FAILED;
    }
    node->attributes[node->attribute_count++] = a;
    return TS_OK;
}

static ts_status bind_node(const binding *b, ts_onnx_node *node) {
    int count = node->attribute_count;
    if (!(node->inputs = copy_items(b, node->inputs, node->input_count, sizeof(char *))) ||
        !(node->attributes = copy_items(b, node->attributes, count, sizeof *node->attributes)))
        return TS_FAILED;
    for (int i = 0; i < node->input_count; i++)
        node->inputs[i] = is_left_out(b, node->inputs[i]) ? "" : node->inputs[i];
    while (node->input_count > 0 && !*node->inputs[node->input_count - 1] &&
           strcmp(node->op, "Loop") != 0)
        node->input_count--;
    node->attribute_count = 0;
    for (int i = 0; i < count; i++)
        TS_TRY(bind_attribute(b, node, node->attributes[i]));
    return TS_OK;
}

static ts_onnx_graph *bind_graph(const binding *b, const ts_onnx_graph *graph) {
    ts_onnx_graph *bound = copy_items(b, graph, 1, sizeof *graph);
    if (!bound ||
        !(bound->nodes = copy_items(b, graph->nodes, graph->node_count, sizeof *graph->nodes)))
        return NULL;
    for (int i = 0; i < bound->node_count; i++)
        if (bind_node(b, &bound->nodes[i]))
            return NULL;
    return bound;
}

static ts_onnx_port *named_ports(const binding *b, const char **formal, const char **actual,
                                 int given, int *count) {
    ts_onnx_port *ports = ts_arena_alloc(b->arena, (size_t)given, sizeof *ports);
    for (int i = 0; ports && i < given; i++)
        if (*actual[i])
            ports[(*count)++] = (ts_onnx_port){formal[i], .dtype = TS_NO_DTYPE};
    return ports;
}

ts_onnx_graph *ts_function_body(ts_arena *arena, const ts_onnx_function *function,
                                const ts_onnx_node *call) {
    if (call->input_count > function->input_count || call->output_count > function->output_count)
        return ts_fail_null("it has more inputs or outputs than its function");
    binding b = {arena, function, call};
    ts_onnx_graph *body =
        bind_graph(&b, &(ts_onnx_graph){function->node_count, .nodes = function->nodes});
    if (!body)
        return NULL;
    body->inputs =
        named_ports(&b, function->inputs, call->inputs, call->input_count, &body->input_count);
    body->outputs =
        named_ports(&b, function->outputs, call->outputs, call->output_count, &body->output_count);
    return body->inputs && body->outputs ? body : NULL;
}
