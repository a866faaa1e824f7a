#include "graph/ops/body.h"

#include "base/heap.h"

static int capture_count(const ts_model *model) {
    return model ? model->value_count - model->first_capture : 0;
}

// A node's inputs are its own, and then what each of its bodies captures.
static const ts_tensor *const *captures_of(const ts_invocation *c, int body_index) {
    const ts_tensor *const *captured = c->in + c->node->proto->input_count;
    for (int i = 0; i < body_index; i++)
        captured += capture_count(c->node->bodies[i]);
    return captured;
}

ts_status ts_body_choose(ts_body *body, ts_invocation *c, const char *attribute) {
    int index = 0;
    if (attribute) {
        const ts_onnx_attribute *found = ts_attribute(c, attribute, TS_ATTRIBUTE_GRAPH);
        if (!found)
            return ts_fail("the attribute '%s' is missing", attribute);
        index = (int)(found - c->node->proto->attributes);
    }
    ts_model *model = c->node->bodies[index];
    const ts_onnx_graph *graph = model->graph;
    int feed_count = graph->input_count + capture_count(model);
    size_t total = (size_t)feed_count + (size_t)graph->output_count;
    body->values = ts_heap_zeros(total, sizeof(int));
    body->in = ts_heap_zeros(total, sizeof(ts_tensor *));
    if (!body->values || !body->in)
        return TS_FAILED;
    body->model = model;
    body->input_count = graph->input_count;
    body->output_count = graph->output_count;
    body->feed_count = feed_count;
    body->out = body->in + feed_count;

    for (int i = 0; i < body->input_count; i++)
        body->values[i] = ts_model_find(model, graph->inputs[i].name);
    const ts_tensor *const *captured = captures_of(c, index);
    body->first_captured = (int)(captured - c->in);
    for (int i = 0; i < capture_count(model); i++) {
        body->values[body->input_count + i] = model->first_capture + i;
        body->in[body->input_count + i] = ts_tensor_retain(captured[i]);
    }
    for (int i = 0; i < body->output_count; i++)
        body->values[feed_count + i] = ts_model_find(model, graph->outputs[i].name);
    return TS_OK;
}

ts_status ts_body_request(ts_body *body) {
    for (int i = 0; i < body->feed_count; i++)
        if (!body->in[i])
            return ts_fail("%s has no value for '%s'", body->model->path,
                           body->model->values[body->values[i]].name);
    body->is_due = true;
    return TS_OK;
}

ts_status ts_body_advance(ts_body *body, ts_invocation *c) {
    if (!body->op) {
        TS_TRY(ts_require_inputs(c));
        // While a run stands inside the body, the node may be given another operator.
        body->op = c->node->op;
    }
    body->is_due = false;
    ts_status status = ts_temps_end_status(&c->temps, body->op->advance(c, body));
    if (c->failed || (status == TS_OK && !body->is_due))
        return ts_require_understood(c);
    return status;
}

void ts_record_clear(ts_record *record) {
    for (int i = 0; i < record->count; i++)
        ts_tensor_release(record->rounds[i]);
    free(record->rounds);
    *record = (ts_record){0};
}

void ts_body_clear(ts_body *body) {
    for (int i = 0; i < body->feed_count + body->output_count; i++)
        ts_tensor_release(body->in[i]);
    for (int i = 0; body->records && i < body->record_count; i++)
        ts_record_clear(&body->records[i]);
    free(body->records);
    free(body->in);
    free(body->values);
}
