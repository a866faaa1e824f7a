#include "graph/run/body.h"

#include "base/heap.h"

static int capture_count(const ts_model *model) {
    return model ? model->value_count - model->first_capture : 0;
}

static int feed_count(const ts_body *body) {
    return body->input_count + capture_count(body->model);
}

ts_status ts_body_init(ts_body *body, ts_invocation *c, const char *attribute) {
    *body = (ts_body){0};
    const ts_onnx_attribute *a = attribute ? ts_attribute(c, attribute, TS_ATTRIBUTE_GRAPH) : NULL;
    if (attribute && !a)
        return ts_fail("the attribute '%s' is missing", attribute);
    const ts_tensor *const *captured = c->in + c->node->proto->input_count;
    ts_model *const *model = c->node->bodies;
    while (a && model - c->node->bodies < a - c->node->proto->attributes)
        captured += capture_count(*model++);
    const ts_onnx_graph *graph = (*model)->graph;
    size_t total =
        (size_t)graph->input_count + (size_t)capture_count(*model) + (size_t)graph->output_count;
    if (!(body->values = ts_heap_zeros(total, sizeof(int))) ||
        !(body->in = ts_heap_zeros(total, sizeof(ts_tensor *))))
        return TS_FAILED;
    body->model = *model;
    body->input_count = graph->input_count;
    body->output_count = graph->output_count;
    body->out = body->in + feed_count(body);
    ts_model_move(*model, c->device);
    int at = 0;
    for (; at < body->input_count; at++)
        body->values[at] = ts_model_find(*model, graph->inputs[at].name);
    for (int value = (*model)->first_capture; value < (*model)->value_count; value++, at++) {
        body->values[at] = value;
        body->in[at] = ts_tensor_retain(*captured++);
    }
    for (int i = 0; i < body->output_count; i++)
        body->values[at + i] = ts_model_find(*model, graph->outputs[i].name);
    return TS_OK;
}

void ts_body_clear(ts_body *body) {
    for (int i = 0; body->in && i < feed_count(body) + body->output_count; i++)
        ts_tensor_release(body->in[i]);
    free(body->in);
    free(body->values);
}

ts_status ts_body_run(const ts_body *body) {
    for (int i = 0; i < feed_count(body); i++)
        if (!body->in[i])
            return ts_fail("%s has no value for '%s'", body->model->path,
                           body->model->values[body->values[i]].name);
    const ts_hooks *hooks = body->model->root->hooks;
    if (hooks && hooks->enter)
        return hooks->enter(hooks->context, body);
    return ts_model_run(
        body->model, (ts_bindings){feed_count(body), body->values, body->in},
        (ts_bindings){body->output_count, body->values + feed_count(body), body->out});
}

ts_tensor *ts_with_body(ts_invocation *c, const char *attribute,
                        ts_status (*work)(ts_invocation *c, const ts_body *body)) {
    ts_body body;
    if (ts_body_init(&body, c, attribute) || work(c, &body))
        ts_tensor_replace(&c->out[0], NULL);
    ts_body_clear(&body);
    return c->out[0];
}
