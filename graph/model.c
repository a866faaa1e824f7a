#include "graph/model.h"

#include <stdio.h>
#include <string.h>

#include "graph/operator.h"
#include "graph/plan.h"
#include "tensor/heap.h"

enum { NEWEST_IR_VERSION = 14 };

int ts_model_find(const ts_model *model, const char *name) {
    const struct ts_name_slot *slot = ts_names_slot(&model->names, name);
    return slot->name ? slot->number : TS_NO_VALUE;
}

static ts_value *value_named(ts_model *m, const char *name) {
    struct ts_name_slot *slot = ts_names_slot(&m->names, name);
    if (!slot->name)
        *slot = (struct ts_name_slot){name, m->value_count++};
    ts_value *value = &m->values[slot->number];
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): number_values has checked the array
    value->name = name;
    return value;
}

static void *array_new(ts_model *m, size_t count, size_t size) {
    return ts_arena_alloc(&m->file->arena, count, size);
}

static ts_status name_node(ts_model *m, ts_node *node) {
    char made[96];
    int length = snprintf(made, sizeof made, "%.64s_%d", node->proto->op, (int)(node - m->nodes));
    node->name = *node->proto->name ? node->proto->name
                                    : ts_arena_text(&m->file->arena, made, (size_t)length);
    return node->name ? TS_OK : TS_FAILED;
}

static ts_status load_graph(ts_model *m);

static ts_status load_bodies(const ts_model *m, ts_node *node) {
    for (int i = 0; i < node->proto->attribute_count; i++) {
        const ts_onnx_attribute *a = &node->proto->attributes[i];
        if (a->type != TS_ATTRIBUTE_GRAPH)
            continue;
        ts_model *body = node->bodies[i] = ts_arena_alloc(&m->file->arena, 1, sizeof *body);
        if (!body)
            return TS_FAILED;
        *body = (ts_model){a->name, a->graph, true, .file = m->file, m->optimize, &ts_cpu};
        if (load_graph(body))
            return ts_fail_within("node '%s': %s", node->name, a->name);
        node->input_count += body->value_count - body->first_capture;
    }
    return TS_OK;
}

static ts_status node_init(ts_model *m, ts_node *node, const ts_onnx_node *proto) {
    *node = (ts_node){proto, .input_count = proto->input_count};
    for (int i = 0; i < m->file->opset_count; i++)
        if (strcmp(m->file->opsets[i].domain, proto->domain) == 0)
            node->opset = (int)TS_MIN(TS_MAX(m->file->opsets[i].version, 0), 9999);
    node->op = ts_operator_find(proto->domain, proto->op, node->opset);
    node->bodies = array_new(m, (size_t)proto->attribute_count, sizeof(ts_model *));
    if (!node->bodies || name_node(m, node) || load_bodies(m, node))
        return TS_FAILED;
    node->inputs = array_new(m, (size_t)node->input_count, sizeof(int));
    node->outputs = array_new(m, (size_t)proto->output_count, sizeof(int));
    return node->inputs && node->outputs ? TS_OK : TS_FAILED;
}

static ts_status number_outputs(ts_model *m, ts_node *node) {
    const ts_onnx_node *proto = node->proto;
    for (int i = 0; i < proto->output_count; i++) {
        ts_value *value = *proto->outputs[i] ? value_named(m, proto->outputs[i]) : NULL;
        if (value && (value->producer || value->weight || value->input))
            return ts_fail("node '%s' makes '%s', which already has a value", node->name,
                           value->name);
        if (value)
            value->producer = node;
        node->outputs[i] = value ? (int)(value - m->values) : TS_NO_VALUE;
    }
    return TS_OK;
}

static ts_status number_values(ts_model *m) {
    const ts_onnx_graph *g = m->graph;
    size_t most = (size_t)g->weight_count + (size_t)g->input_count + (size_t)g->output_count;
    for (int i = 0; i < m->node_count; i++)
        most +=
            (size_t)g->nodes[i].output_count + (size_t)(m->nested ? m->nodes[i].input_count : 0);
    m->values = array_new(m, most, sizeof *m->values);
    if (!m->values || ts_names_init(&m->names, most))
        return TS_FAILED;
    for (int i = 0; i < g->weight_count; i++)
        value_named(m, g->weights[i].name)->weight = &g->weights[i];
    for (int i = 0; i < g->input_count; i++)
        value_named(m, g->inputs[i].name)->input = &g->inputs[i];
    for (int i = 0; i < m->node_count; i++)
        TS_TRY(number_outputs(m, &m->nodes[i]));
    m->first_capture = m->value_count;
    return TS_OK;
}

// A subgraph captures a name that it does not make.
static int resolve(ts_model *m, const char *name) {
    return m->nested ? (int)(value_named(m, name) - m->values) : ts_model_find(m, name);
}

static ts_status connect_input(ts_model *m, const ts_node *node, const char *name, int *input) {
    *input = *name ? resolve(m, name) : TS_NO_VALUE;
    return *name && *input == TS_NO_VALUE
               ? ts_fail("node '%s' reads '%s', which nothing makes", node->name, name)
               : TS_OK;
}

static ts_status connect(ts_model *m, const ts_node *node) {
    int *input = node->inputs;
    for (int i = 0; i < node->proto->input_count; i++)
        TS_TRY(connect_input(m, node, node->proto->inputs[i], input++));
    for (int i = 0; i < node->proto->attribute_count; i++) {
        const ts_model *body = node->bodies[i];
        for (int k = body ? body->first_capture : 0; body && k < body->value_count; k++)
            TS_TRY(connect_input(m, node, body->values[k].name, input++));
    }
    return TS_OK;
}

// A depth-first walk without recursion, since a chain of nodes may be very long.
typedef struct {
    enum { UNSEEN, OPEN, PLACED } state;
    int next_input, parent;
} visit;

static ts_status place_from(const ts_model *m, int at, visit *visits, ts_node **sorted) {
    for (visits[at] = (visit){OPEN, 0, -1}; at >= 0;) {
        const ts_node *node = &m->nodes[at];
        if (visits[at].next_input == node->input_count) {
            *(*sorted)++ = *node;
            visits[at].state = PLACED;
            at = visits[at].parent;
            continue;
        }
        int value = node->inputs[visits[at].next_input++];
        const ts_node *producer = value == TS_NO_VALUE ? NULL : m->values[value].producer;
        if (producer && visits[producer - m->nodes].state == OPEN)
            return ts_fail("the graph has a cycle, through node '%s' and value '%s'", node->name,
                           m->values[value].name);
        if (producer && visits[producer - m->nodes].state == UNSEEN) {
            visits[producer - m->nodes] = (visit){OPEN, 0, at};
            at = (int)(producer - m->nodes);
        }
    }
    return TS_OK;
}

// Nodes that are in order stay so.
static ts_status sort_nodes(ts_model *m) {
    ts_node *sorted = array_new(m, (size_t)m->node_count, sizeof *sorted), *end = sorted;
    visit *visits = array_new(m, (size_t)m->node_count, sizeof *visits);
    if (!sorted || !visits)
        return TS_FAILED;
    for (int i = 0; i < m->node_count; i++)
        if (visits[i].state == UNSEEN)
            TS_TRY(place_from(m, i, visits, &end));
    m->nodes = sorted;
    for (const ts_node *node = sorted; node < end; node++)
        for (int i = 0; i < node->proto->output_count; i++)
            if (node->outputs[i] != TS_NO_VALUE)
                m->values[node->outputs[i]].producer = node;
    return TS_OK;
}

static ts_status load_graph(ts_model *m) {
    const ts_onnx_graph *g = m->graph;
    if (!(m->nodes = array_new(m, (size_t)g->node_count, sizeof *m->nodes)))
        return TS_FAILED;
    while (m->node_count < g->node_count) {
        int at = m->node_count++;
        TS_TRY(node_init(m, &m->nodes[at], &g->nodes[at]));
    }
    TS_TRY(number_values(m));
    for (int i = 0; i < m->node_count; i++)
        TS_TRY(connect(m, &m->nodes[i]));
    for (int i = 0; i < g->output_count; i++)
        if (!*g->outputs[i].name || resolve(m, g->outputs[i].name) == TS_NO_VALUE)
            return ts_fail("nothing makes the output '%s'", g->outputs[i].name);
    return sort_nodes(m);
}

static ts_status load(ts_model *m, const char *path) {
    if (!(m->file = ts_onnx_open(path)) ||
        !(m->path = ts_arena_text(&m->file->arena, path, strlen(path))))
        return TS_FAILED;
    if (m->file->ir_version > NEWEST_IR_VERSION)
        ts_notice("%s has IR version %" PRId64
                  ", and tshell knows up to %d; it runs if its operators are known",
                  path, m->file->ir_version, NEWEST_IR_VERSION);
    m->graph = &m->file->graph;
    return load_graph(m);
}

ts_model *ts_model_open(const char *path, bool optimize) {
    ts_model *m = ts_heap_zeros(1, sizeof *m);
    if (m)
        *m = (ts_model){.optimize = optimize, &ts_cpu};
    if (m && load(m, path) == TS_OK)
        return m;
    ts_model_close(m);
    ts_error_prefix("%s", path);
    return NULL;
}

// Calls `action` on the model and on every subgraph in it.
static void visit_graphs(ts_model *model, void (*action)(ts_model *)) {
    for (const ts_node *node = model->nodes; node != model->nodes + model->node_count; node++)
        for (int i = 0; node->bodies && i < node->proto->attribute_count; i++)
            if (node->bodies[i])
                visit_graphs(node->bodies[i], action);
    action(model);
}

static void forget_plans(ts_model *model) {
    for (int i = 0; i < TS_KEPT_PLANS; i++) {
        ts_plan_free(model->plans[i]);
        model->plans[i] = NULL;
    }
}

void ts_model_move(ts_model *model, ts_device *device) {
    if (device != model->device)
        visit_graphs(model, forget_plans);
    model->device = device;
}

static void clear(ts_model *model) {
    forget_plans(model);
    free(model->names.slots);
}

void ts_model_close(ts_model *model) {
    if (!model)
        return;
    visit_graphs(model, clear);
    ts_onnx_close(model->file);
    free(model);
}
