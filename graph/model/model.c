// What can be asked of a model as a whole.
#include "graph/model/model.h"

int ts_model_find(const ts_model *model, const char *name) {
    const struct ts_name_slot *slot = ts_names_slot(&model->names, name);
    return slot->name ? slot->number : TS_NO_VALUE;
}

void ts_model_for_each_graph(ts_model *model, void (*action)(ts_model *, void *), void *context) {
    for (const ts_node *node = model->nodes; node != model->nodes + model->node_count; node++)
        for (int i = 0; i < node->body_count; i++)
            if (node->bodies[i])
                ts_model_for_each_graph(node->bodies[i], action, context);
    action(model, context);
}

bool ts_node_has_bodies(const ts_node *node) {
    bool any = false;
    for (int i = 0; i < node->body_count; i++)
        any |= node->bodies[i] != NULL;
    return any;
}

bool ts_node_any(const ts_node *node, bool (*test)(const ts_node *)) {
    if (test(node))
        return true;
    for (int i = 0; !node->is_supplied && i < node->body_count; i++)
        for (int k = 0; node->bodies[i] && k < node->bodies[i]->node_count; k++)
            if (ts_node_any(&node->bodies[i]->nodes[k], test))
                return true;
    return false;
}

static bool is_unsupported(const ts_node *node) {
    return !node->op;
}

bool ts_node_can_run(const ts_node *node, const bool *known) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] != TS_NO_VALUE && !known[node->inputs[i]])
            return false;
    return !ts_node_any(node, is_unsupported);
}

void ts_model_reach(const ts_model *model, bool *known) {
    for (int i = 0; i < model->value_count; i++)
        known[i] |= model->values[i].weight != NULL;
    for (const ts_node *node = model->nodes; node != model->nodes + model->node_count; node++)
        for (int i = ts_node_can_run(node, known) ? node->proto->output_count : 0; i-- > 0;)
            if (node->outputs[i] != TS_NO_VALUE)
                known[node->outputs[i]] = true;
}
