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
    value->name =
        name; // NOLINT(clang-analyzer-core.NullDereference): number_values checks the array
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

static ts_status add_node(ts_model *m, ts_node *node, const ts_onnx_node *proto) {
    node->proto = proto;
    for (int i = 0; i < m->file->opset_count; i++)
        if (strcmp(m->file->opsets[i].domain, proto->domain) == 0)
            node->opset = (int)TS_MIN(TS_MAX(m->file->opsets[i].version, 0), 9999);
    node->op = ts_operator_find(proto->domain, proto->op, node->opset);
    node->inputs = array_new(m, (size_t)proto->input_count, sizeof(int));
    node->outputs = array_new(m, (size_t)proto->output_count, sizeof(int));
    if (!node->inputs || !node->outputs || name_node(m, node))
        return TS_FAILED;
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
    const ts_onnx_graph *g = &m->file->graph;
    size_t most = (size_t)g->weight_count + (size_t)g->input_count;
    for (int i = 0; i < g->node_count; i++)
        most += (size_t)g->nodes[i].output_count;
    m->values = array_new(m, most, sizeof *m->values);
    m->nodes = array_new(m, (size_t)g->node_count, sizeof *m->nodes);
    if (!m->values || !m->nodes || ts_names_init(&m->names, most))
        return TS_FAILED;
    for (int i = 0; i < g->weight_count; i++)
        value_named(m, g->weights[i].name)->weight = &g->weights[i];
    for (int i = 0; i < g->input_count; i++)
        value_named(m, g->inputs[i].name)->input = &g->inputs[i];
    for (; m->node_count < g->node_count; m->node_count++)
        TS_TRY(add_node(m, &m->nodes[m->node_count], &g->nodes[m->node_count]));
    return TS_OK;
}

static ts_status connect(ts_model *m) {
    for (ts_node *node = m->nodes; node < m->nodes + m->node_count; node++)
        for (int i = 0; i < node->proto->input_count; i++) {
            const char *name = node->proto->inputs[i];
            node->inputs[i] = *name ? ts_model_find(m, name) : TS_NO_VALUE;
            if (*name && node->inputs[i] == TS_NO_VALUE)
                return ts_fail("node '%s' reads '%s', which nothing makes", node->name, name);
        }
    for (int i = 0; i < m->file->graph.output_count; i++)
        if (ts_model_find(m, m->file->graph.outputs[i].name) == TS_NO_VALUE)
            return ts_fail("nothing makes the output '%s'", m->file->graph.outputs[i].name);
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
        if (visits[at].next_input == node->proto->input_count) {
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

static ts_status load(ts_model *m, const char *path) {
    if (!(m->file = ts_onnx_open(path)) ||
        !(m->path = ts_arena_text(&m->file->arena, path, strlen(path))))
        return TS_FAILED;
    if (m->file->ir_version > NEWEST_IR_VERSION)
        ts_notice("%s has IR version %" PRId64
                  ", and tshell knows up to %d; it runs if its operators are known",
                  path, m->file->ir_version, NEWEST_IR_VERSION);
    return number_values(m) || connect(m) ? TS_FAILED : sort_nodes(m);
}

ts_model *ts_model_open(const char *path, bool optimize) {
    ts_model *m = ts_heap_zeros(1, sizeof *m);
    if (m && load(m, path) == TS_OK) {
        m->optimize = optimize;
        m->device = &ts_cpu;
        return m;
    }
    ts_model_close(m);
    ts_error_prefix("%s", path);
    return NULL;
}

static void forget_plans(ts_model *model) {
    for (int i = 0; i < TS_KEPT_PLANS; i++) {
        ts_plan_free(model->plans[i]);
        model->plans[i] = NULL;
    }
}

void ts_model_move(ts_model *model, ts_device *device) {
    if (device != model->device)
        forget_plans(model);
    model->device = device;
}

void ts_model_close(ts_model *model) {
    if (!model)
        return;
    forget_plans(model);
    free(model->names.slots);
    ts_onnx_close(model->file);
    free(model);
}
