// From the parsed graph to numbered values and sorted nodes.
#include <stdio.h>
#include <string.h>

#include "base/heap.h"
#include "graph/model/function.h"
#include "graph/model/model.h"

// Functions can call themselves, or double a graph at each level.
enum { DEEPEST = 100, MOST_NODES = 1 << 22, MOST_GRAPHS = 1 << 18 };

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

static ts_status load_body(const ts_model *m, ts_node *node, int index, ts_model body) {
    if (m->depth == DEEPEST)
        return ts_fail("graphs and functions are nested over %d deep", DEEPEST);
    size_t room = strlen(m->scope) + strlen(node->name) + 2;
    char *scope = ts_arena_alloc(&m->file->arena, room, 1);
    if (!scope || !body.graph ||
        !(node->bodies[index] = ts_arena_alloc(&m->file->arena, 1, sizeof body)))
        return TS_FAILED;
    snprintf(scope, room, "%s%s/", m->scope, node->name);
    body.root = m->root;
    body.scope = scope;
    body.depth = m->depth + 1;
    body.file = m->file;
    body.optimize = m->optimize;
    body.device = m->device;
    *node->bodies[index] = body;
    if (ts_model_load(node->bodies[index]))
        return m->depth < 4 ? ts_fail_within("node '%s': %s", node->name, body.path) : TS_FAILED;
    node->input_count += node->bodies[index]->value_count - node->bodies[index]->first_capture;
    return TS_OK;
}

static ts_status load_bodies(ts_model *m, ts_node *node, const ts_onnx_function *function) {
    int count = function ? 1 : node->proto->attribute_count;
    if (!(node->bodies = array_new(m, (size_t)count, sizeof(ts_model *))))
        return TS_FAILED;
    node->body_count = count;
    if (function)
        return load_body(m, node, 0,
                         (ts_model){function->name,
                                    ts_function_body(&m->file->arena, function, node->proto),
                                    &function->opsets});
    for (const ts_onnx_attribute *a = node->proto->attributes; a < node->proto->attributes + count;
         a++)
        if (a->type == TS_ATTRIBUTE_GRAPH)
            TS_TRY(load_body(m, node, (int)(a - node->proto->attributes),
                             (ts_model){a->name, a->graph, m->opsets}));
    return TS_OK;
}

static int opset_of(const ts_onnx_opsets *opsets, const char *domain, int otherwise) {
    for (int i = 0; i < opsets->count; i++)
        if (strcmp(opsets->items[i].domain, domain) == 0)
            otherwise = (int)TS_MIN(TS_MAX(opsets->items[i].version, 0), 9999);
    return otherwise;
}

static ts_status node_init(ts_model *m, ts_node *node, const ts_onnx_node *proto) {
    *node = (ts_node){proto, .input_count = proto->input_count};
    node->opset = opset_of(m->opsets, proto->domain,
                           opset_of(&m->file->opsets, proto->domain, *proto->domain != 0));
    node->op = m->root->operators->find(proto->domain, proto->op, node->opset);
    const ts_onnx_function *function =
        node->op && !*proto->domain ? NULL : ts_function_for(m->file, proto);
    if (function)
        node->op = m->root->operators->function;
    if (name_node(m, node) || load_bodies(m, node, function))
        return TS_FAILED;
    node->inputs = array_new(m, (size_t)node->input_count, sizeof(int));
    node->outputs = array_new(m, (size_t)proto->output_count, sizeof(int));
    node->lists = array_new(m, (size_t)proto->attribute_count, sizeof(ts_tensor *));
    return node->inputs && node->outputs && node->lists ? TS_OK : TS_FAILED;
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

// Before IR version 4 every weight was also listed as an input, but a node feeds only the others.
static ts_status unlist_weights(ts_model *m) {
    const ts_onnx_graph *listed = m->graph;
    ts_onnx_graph *g = array_new(m, 1, sizeof *g);
    ts_onnx_port *inputs = array_new(m, (size_t)listed->input_count, sizeof *inputs);
    if (!g || !inputs)
        return TS_FAILED;
    *g = *listed;
    g->inputs = inputs;
    g->input_count = 0;
    for (int i = 0; i < listed->input_count; i++)
        if (ts_model_find(m, listed->inputs[i].name) == TS_NO_VALUE)
            inputs[g->input_count++] = listed->inputs[i];
    m->graph = g;
    return TS_OK;
}

static ts_status number_values(ts_model *m) {
    const ts_onnx_graph *g = m->graph;
    size_t most = (size_t)g->weight_count + (size_t)g->input_count + (size_t)g->output_count;
    for (int i = 0; i < m->node_count; i++)
        most += (size_t)g->nodes[i].output_count + (size_t)(m->depth ? m->nodes[i].input_count : 0);
    m->values = array_new(m, most, sizeof *m->values);
    if (!m->values || ts_names_init(&m->names, most))
        return TS_FAILED;
    for (int i = 0; i < g->weight_count; i++)
        value_named(m, g->weights[i].name)->weight = &g->weights[i];
    TS_TRY(m->depth && g->weight_count ? unlist_weights(m) : TS_OK);
    for (int i = 0; i < m->graph->input_count; i++)
        value_named(m, m->graph->inputs[i].name)->input = &m->graph->inputs[i];
    for (int i = 0; i < m->node_count; i++)
        TS_TRY(number_outputs(m, &m->nodes[i]));
    m->first_capture = m->value_count;
    return TS_OK;
}

// A subgraph captures a name that it does not make.
static int resolve(ts_model *m, const char *name) {
    return m->depth ? (int)(value_named(m, name) - m->values) : ts_model_find(m, name);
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
    for (int i = 0; i < node->body_count; i++) {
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

ts_status ts_model_load(ts_model *m) {
    const ts_onnx_graph *g = m->graph;
    m->number = m->root->graph_count;
    if (!ts_heap_append((void *)&m->root->graphs, &m->root->graph_count, sizeof(ts_model *)))
        return TS_FAILED;
    m->root->graphs[m->number] = m;
    if ((m->root->all_nodes += g->node_count) > MOST_NODES)
        return ts_fail("the model has over %d nodes", MOST_NODES);
    if (m->number > MOST_GRAPHS)
        return ts_fail("the model has over %d subgraphs and calls of functions", MOST_GRAPHS);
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
